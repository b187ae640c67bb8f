use super::file::IGNORED_KEYS;
use super::*;

fn parse(source: &str) -> Config {
    Config::parse(source, &Flags::default(), 64 * GIB).unwrap_or_else(|error| panic!("{error:#}"))
}

fn error(source: &str) -> String {
    Config::parse(source, &Flags::default(), 64 * GIB).err().expect("the file is wrong").to_string()
}

#[test]
fn every_key_of_cuzk_is_taken() {
    let config = parse(
        r#"
        [daemon]
        listen = "unix:///run/curio/cuzk.sock"
        status_listen = ""
        [srs]
        param_cache = "/data/zk/params"
        preload = ["porep-32g", "WPOST-32G"]
        [memory]
        total_budget = "500MB"
        safety_margin = "10GiB"
        eviction_min_idle = "5m"
        pinned_budget = "50GiB"
        working_memory_budget = "80GiB"
        [gpus]
        devices = [0, "GPU-1234"]
        gpu_threads = 0
        gpu_workers_per_device = 2
        [scheduler]
        max_batch_size = 2
        max_batch_wait_ms = 10000
        sort_by_type = true
        [synthesis]
        threads = 8
        partition_workers = 20
        [pipeline]
        enabled = false
        synthesis_lookahead = 3
        synthesis_concurrency = 2
        max_parallel_synthesis = 18
        slot_size = 0
        max_gpu_queue_depth = 8
        [logging]
        level = "DEBUG"
        format = "json"
        "#,
    );
    let EngineSettings { budget, eviction_min_idle, max_batch, lookahead, .. } = config.engine;
    assert_eq!(
        (budget, eviction_min_idle.as_secs(), max_batch, lookahead),
        (500_000_000, 300, 2, 0)
    );
    assert_eq!(config.startup.listen, [Address::Unix("/run/curio/cuzk.sock".into())]);
    assert_eq!(config.backend.devices, ["0", "GPU-1234"]);
    assert!(config.startup.json_log && config.startup.status_listen.is_none());
    assert_eq!((config.warnings.len(), config.preload.len()), (IGNORED_KEYS.len(), 2));
}

#[test]
fn a_kind_can_be_reserved_under_both_its_names() {
    let config = parse("gpus.reserve = { wpost = 0, window-post = [1], WINNING = 'GPU-1' }");
    let mut reserved: Vec<_> = config.backend.reserved.iter().map(|(k, d)| (*k, &**d)).collect();
    reserved.sort();
    assert_eq!(reserved, [("window-post", "0"), ("window-post", "1"), ("winning-post", "GPU-1")]);
}

#[test]
fn the_budget_stays_within_the_machine() {
    let budget = |memory| parse(&format!("[Memory]\n{memory}")).engine.budget;
    assert_eq!(budget(""), 59 * GIB);
    assert_eq!(budget("total_budget = 'Auto'\nsafety_margin = '1 gib'"), 63 * GIB);
    assert_eq!(budget("total_budget = '256GiB'"), 64 * GIB);
    assert_eq!(budget("TOTAL_BUDGET = 4096"), 4096);
    assert!(error("[memory]\nsafety_margin = '64GiB'").contains("lower it"));
}

#[test]
fn an_error_has_the_key_the_line_and_the_nearest_key() {
    for (source, expected) in [
        (
            "\n[daemon]\nlistn = 'a:1'",
            r#"line 3: there is no key "daemon.listn"; did you mean daemon.listen?"#,
        ),
        (
            "[deamon]\nlisten = 'a:1'",
            "line 2: there is no key \"deamon.listen\"; did you mean daemon.listen?",
        ),
        ("preload = []", "line 1: there is no key \"preload\"; did you mean srs.preload?"),
        (
            "[memory]\n\ntotal_budget = 'lots'",
            "line 3: memory.total_budget is \"lots\"; it takes a size",
        ),
        (
            "[memory]\neviction_min_idle = -1",
            "line 2: memory.eviction_min_idle is -1; it takes a time",
        ),
        ("[srs]\npreload = ['porep-3g']", "line 2: srs.preload is"),
        ("[gpus]\nreserve = { seal = 1 }", "line 2: gpus.reserve is"),
        ("[logging]\nlevel = 'loud'", "line 2: logging.level is"),
        ("[srs]\nparam_cache = /data", "line 2: "),
        ("[srs]\nallow_development = 'yes'", "line 2: srs.allow_development is \"yes\"; invalid"),
        ("[backend]\noptions = { a = [] }", "line 2: backend.options is { a = [] }; it takes"),
        ("[Srs]\npreload = []\n[srs]\npreload = []", "line 4: \"srs.preload\" is given twice"),
    ] {
        assert!(error(source).starts_with(expected), "{}", error(source));
    }
}

#[test]
fn one_error_names_every_wrong_key() {
    let error =
        error("[srs]\npreload = ['x']\nfolder = 1\n[logging]\nlevel = 'loud'\nformat = 'json'");
    let lines: Vec<_> = error.split("line ").skip(1).map(|problem| &problem[..1]).collect();
    assert_eq!(lines, ["2", "3", "5"], "{error}");
}
