//! A device whose memory is partly taken by another program, and partly by the WinningPoSt key, which is
//! never evicted.

use super::harness::*;

fn serve_with_winning_key(sandbox: Sandbox) -> Daemon {
    let daemon = sandbox.serve(Setup::default());
    daemon.assert_wins();
    daemon
}

#[test]
fn a_key_that_has_never_had_room_fails_its_job_with_figures_that_add_up() {
    let sandbox = Sandbox::with_keys("wpost-2k winning-2k");
    sandbox.inject("other_program", "");
    let daemon = serve_with_winning_key(sandbox);
    let figures = [
        "needs at least 1.0 GiB, which is 512.0 MiB more than the 512.0 MiB",
        "of its 8.0 GiB",
        "more than 1.5 GiB, and keys that are never evicted hold 1.0 GiB",
    ];
    daemon.assert_job_fails(daemon.normal_request(1), &figures);
    assert!(daemon.log().matches("an attempt failed").count() < 20);

    daemon.clear("other_program");
    daemon.assert_proves();
}

#[test]
fn room_that_another_program_has_taken_since_the_start_is_waited_for() {
    let daemon = serve_with_winning_key(Sandbox::with_keys("wpost-2k winning-2k"));
    daemon.inject("other_program", "");
    let job = daemon.submit(daemon.normal_request(1));
    // If the device had lacked the memory from the start, the job would have failed before this many
    // attempts.
    daemon.wait_until("the attempts", || daemon.log().matches("an attempt failed").count() > 16);
    daemon.clear("other_program");
    daemon.assert_valid("wpost-2k-1", &daemon.result(&job));
}
