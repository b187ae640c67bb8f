//! The order in which jobs run, and the devices that they run on.

use super::harness::*;

/// The jobs of the timing lines that have `phase`, in their order.
fn jobs_with(daemon: &Daemon, phase: &str) -> Vec<String> {
    let job = |line: &str| Some(line.split("job=").nth(1)?.split(' ').next()?.into());
    daemon.log().lines().filter(|line| line.contains(phase)).filter_map(job).collect()
}

#[test]
fn the_most_urgent_ends_first_and_then_the_oldest() {
    // This backend can neither overlap nor cancel calls, so the queue alone decides the order.
    let setup =
        Setup { config: "pipeline.synthesis_lookahead = 9", env: &[("FAULTY_CAPABILITIES", "0")] };
    let daemon = Sandbox::with_keys("wpost-2k").serve(setup);
    let first = daemon.submit_held();
    let submit = |priority: Priority| {
        daemon.submit(SubmitProofRequest { priority: priority.into(), ..daemon.normal_request(1) })
    };
    let [low, older, younger, usual, critical] = [
        Priority::Low,
        Priority::Normal,
        Priority::Normal,
        Priority::Unspecified,
        Priority::Critical,
    ]
    .map(submit);
    daemon.wait_until("their witnesses", || daemon.log().matches("witness_ms").count() == 6);
    daemon.clear("hold");
    daemon.result(&low);
    assert_eq!(jobs_with(&daemon, "backend_ms"), [first, critical, usual, older, younger, low]);
}

#[test]
fn a_long_queue_ends_in_the_order_in_which_it_came() {
    let daemon = Daemon::start("pipeline.enabled = false");
    let mut jobs = vec![daemon.submit_held()];
    jobs.extend((0..12).map(|number| daemon.submit(daemon.normal_request(1 + number % 2))));
    daemon.clear("hold");
    jobs.iter().for_each(|job| assert_eq!(daemon.result(job).status(), Status::Completed));
    assert_eq!(jobs_with(&daemon, "backend_ms"), jobs);
}

#[test]
fn witnesses_are_made_while_the_device_works_as_far_as_the_lookahead() {
    let daemon = Daemon::start("pipeline.synthesis_lookahead = 2");
    daemon.submit_held();
    (0..4).for_each(|_| drop(daemon.submit(daemon.normal_request(2))));
    let count = |phase| daemon.log().matches(phase).count();
    daemon.wait_until("the checks and witnesses", || {
        count("check_ms") == 5 && count("witness_ms") == 3
    });
    assert_eq!((daemon.status().queues[2].pending, daemon.calls("prove").len()), (2, 1));
}

#[test]
fn a_winning_post_overtakes_a_full_queue_and_a_running_call() {
    // First with a backend that can overlap calls. Then with one that can only cancel, so that the running
    // call is cancelled and repeated.
    for (capabilities, cancelled) in [("7", 0), ("1", 1)] {
        let setup = Setup {
            config: "scheduler.max_queue = 3",
            env: &[("FAULTY_CAPABILITIES", capabilities)],
        };
        let daemon = Sandbox::with_keys("wpost-2k winning-2k").serve(setup);
        let jobs = [
            daemon.submit_held(),
            daemon.submit(daemon.normal_request(1)),
            daemon.submit(daemon.normal_request(1)),
        ];
        let waiting = daemon.start_call(daemon.normal_request(1));
        daemon
            .wait_until("the fourth", || daemon.jobs("")[0]["waiting_for"] == "room in the queue");

        daemon.assert_valid("winning-2k-1", &daemon.prove(daemon.request("winning-2k", 1)));
        assert!(!daemon.has_ended(&jobs[0]) && daemon.calls("cancelled").len() == cancelled);
        daemon.clear("hold");
        jobs.iter().for_each(|job| daemon.assert_valid("wpost-2k-1", &daemon.result(job)));
        daemon.assert_valid("wpost-2k-1", &waiting().unwrap());
        assert!(!daemon.log().contains("an attempt failed"));
    }
}

#[test]
#[ignore = "slow: fifteen PoRep partitions"]
fn sectors_are_batched_a_post_does_not_wait_and_partitions_spread_over_devices() {
    let _guard = crate::sandbox::POREP_LOCK.lock();
    let config = "scheduler.max_batch_size = 2\nscheduler.max_batch_wait_ms = 1000000\nbackend.watchdog = '1h'";
    let daemon = Sandbox::with_keys("porep-2k wpost-2k")
        .serve(Setup { config, env: &[("FAULTY_DEVICES", "2")] });
    let submit = |registered: u64| {
        daemon.succeeds(&format!(
            "sample porep-2k --registered-proof {registered} --seed 1 --out {registered}.json"
        ));
        daemon.submit(daemon.read_request(&format!("{registered}.json")))
    };

    let lone = submit(0);
    daemon.wait_for_log("witness_ms");
    daemon.assert_proves();
    assert!(!daemon.has_ended(&lone));
    let partner = submit(5);
    daemon.assert_valid("0", &daemon.result(&lone));
    daemon.assert_valid("5", &daemon.result(&partner));
    assert_eq!(
        daemon.calls("prove").iter().map(|call| call.contains("batch=2")).collect::<Vec<_>>(),
        [false, true]
    );

    // This PoRep has thirteen partitions. The last has no partner for a batch of two, and runs alone when the
    // wait for one is over.
    daemon.reload(&config.replace("1000000", "500"));
    daemon.inject("hold", "");
    let many = submit(15);
    daemon.wait_until("both devices", || {
        daemon.status().gpus.iter().all(|gpu| gpu.current_job_id == many)
    });
    kill(daemon.worker(), rustix::process::Signal::KILL);
    daemon.clear("hold");
    daemon.assert_valid("15", &daemon.result(&many));

    // With a streamed key, a sector's partitions are batched by default: seven and six here.
    daemon.inject("streamed_keys", "");
    daemon.reload("backend.watchdog = '2h'");
    let before = daemon.calls("prove").len();
    daemon.assert_valid("15", &daemon.result(&submit(15)));
    let sizes = daemon.calls("prove").split_off(before);
    assert!(
        sizes.len() == 2 && sizes[0].contains("batch=7") && sizes[1].contains("batch=6"),
        "{sizes:?}"
    );
}
