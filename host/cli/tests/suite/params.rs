//! `proofbay params`, against a local server that misbehaves.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, mpsc};

use proofbay_filecoin::CircuitId;
use rand::{RngCore, SeedableRng};

use crate::sandbox::{PROOFBAY, Sandbox, find_tool, text};

const SIZE: usize = 3 << 20;

enum Reply {
    Correct,
    /// Closes the connection after this many bytes.
    Drops(usize),
    IgnoresRanges,
    ErrorPage(u16),
    /// A 429 that asks the client to wait this many seconds.
    AsksForPause(u64),
    Empty,
    Corrupt,
    /// Sends its headers at once, and its body when the channel gets a message.
    Waits(mpsc::Receiver<()>),
}

/// A gateway with one file, which the manifest lists as both a circuit's `.params` and `.vk`.
struct Gateway {
    sandbox: Sandbox,
    url: String,
    contents: Vec<u8>,
    /// The start of each request's range.
    range_starts: Arc<Mutex<Vec<usize>>>,
    key: PathBuf,
}

impl Gateway {
    /// Starts a gateway that gives these replies in turn, and correct ones after that. The sandbox already
    /// has the `.vk`.
    fn new(replies: impl IntoIterator<Item = Reply, IntoIter: Send + 'static>) -> Self {
        let sandbox = Sandbox::with_keys("");
        let mut contents = vec![0; SIZE];
        rand_chacha::ChaCha8Rng::seed_from_u64(1).fill_bytes(&mut contents);
        let names = "wpost-2k".parse::<CircuitId>().unwrap().listings();
        let entry = serde_json::json!({"cid": "QmFile", "digest": blake2b_simd::blake2b(&contents).to_hex()[..32]});
        let manifest = serde_json::json!({&names[0].name: entry, &names[1].name: entry});
        fs::write(sandbox.path("manifest.json"), manifest.to_string()).unwrap();
        fs::write(sandbox.path("keys").join(&names[1].name), &contents).unwrap();

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let range_starts = Arc::<Mutex<Vec<_>>>::default();
        let url = format!("http://{}/ipfs/", listener.local_addr().unwrap());
        let key = sandbox.path("keys").join(&names[0].name);
        let file = contents.clone();
        let log = range_starts.clone();
        let mut replies = replies.into_iter();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let head: Vec<_> = BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty())
                    .collect();
                assert!(head[0].starts_with("GET /ipfs/QmFile "));
                let range = head.iter().find_map(|line| {
                    line.to_lowercase()
                        .strip_prefix("range: bytes=")?
                        .trim_end_matches('-')
                        .parse()
                        .ok()
                });
                log.lock().unwrap().push(range.unwrap_or(0));
                let _ = answer(&mut stream, replies.next().unwrap_or(Reply::Correct), range, &file);
            }
        });
        Self { sandbox, url, contents, range_starts, key }
    }

    fn fetch(&self) -> Command {
        let mut command =
            self.sandbox.command(PROOFBAY, "params fetch wpost-2k --manifest manifest.json");
        command
            .env("IPFS_GATEWAY", &self.url)
            .env("NO_PROXY", "*")
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    #[track_caller]
    fn fetches(&self) {
        let output = self.fetch().output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert!(
            fs::read(&self.key).unwrap() == self.contents
                && self.sandbox.path("keys").read_dir().unwrap().count() == 2
        );
    }

    #[track_caller]
    fn fails(&self, cause: &str) {
        let output = self.fetch().output().unwrap();
        assert!(!output.status.success() && text(&output.stderr).contains(cause), "{output:?}");
    }

    fn range_starts(&self) -> Vec<usize> {
        self.range_starts.lock().unwrap().clone()
    }
}

fn answer(
    stream: &mut impl Write,
    reply: Reply,
    range: Option<usize>,
    file: &[u8],
) -> std::io::Result<()> {
    let page = b"<html><body><h1>The gateway is down for maintenance</h1></body></html>";
    let (status, extra, body) = match (&reply, range) {
        (Reply::ErrorPage(status), _) => (*status, String::new(), &page[..]),
        (Reply::AsksForPause(seconds), _) => (429, format!("Retry-After: {seconds}\r\n"), &[][..]),
        (Reply::Empty, _) => (200, String::new(), &[][..]),
        (Reply::IgnoresRanges, _) | (_, None) => (200, String::new(), file),
        (_, Some(SIZE..)) => (416, String::new(), &[][..]),
        (_, Some(start)) => {
            (206, format!("Content-Range: bytes {start}-{}/{SIZE}\r\n", SIZE - 1), &file[start..])
        }
    };
    write!(
        stream,
        "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n{extra}\r\n",
        body.len()
    )?;
    match reply {
        Reply::Drops(after) => stream.write_all(&body[..after]),
        Reply::Corrupt => stream.write_all(&[&body[1..], &[0]].concat()),
        Reply::Waits(release) => release.recv().map_or(Ok(()), |()| stream.write_all(body)),
        _ => stream.write_all(body),
    }
}

#[test]
fn a_dropped_connection_is_resumed_even_if_the_server_then_ignores_ranges() {
    let gateway = Gateway::new([
        Reply::Drops(1_500_000),
        Reply::Drops(1000),
        Reply::ErrorPage(200),
        Reply::IgnoresRanges,
    ]);
    gateway.fetches();
    assert_eq!(gateway.range_starts(), [0, 1_500_000, 1_501_000, 1_501_000]);
    gateway.fetches();
    assert_eq!(gateway.range_starts().len(), 4);
}

#[test]
#[ignore = "slow: waits out the pauses between retries"]
fn an_error_page_never_becomes_a_key_and_what_was_fetched_is_kept() {
    let pages = [Reply::ErrorPage(503), Reply::Empty, Reply::ErrorPage(404), Reply::ErrorPage(200)];
    let gateway = Gateway::new([Reply::Drops(5000)].into_iter().chain(pages));
    gateway.fails("such as an error page");
    assert!(!gateway.key.exists());
    gateway.fetches();
    assert_eq!(gateway.range_starts().last(), Some(&5000));
}

#[test]
fn a_file_with_another_digest_replaces_nothing() {
    let gateway = Gateway::new([Reply::Corrupt, Reply::Corrupt]);
    let check = "params check wpost-2k --manifest manifest.json";
    gateway.sandbox.fails(check, "it is missing");
    fs::write(&gateway.key, "the old file").unwrap();
    gateway.fails("another digest");
    assert_eq!(fs::read(&gateway.key).unwrap(), b"the old file");
    gateway.sandbox.fails(check, "its digest is not the manifest's");

    // A partial download of another file is detected by its digest.
    fs::write(gateway.key.with_added_extension("partial"), vec![1; SIZE]).unwrap();
    gateway.fetches();
    assert_eq!(
        gateway.sandbox.succeeds(&format!("{check} --json")).matches(r#""state":"good""#).count(),
        2
    );
    gateway.sandbox.fails("params check wpost-2k", "2 of 2 files");
}

#[test]
fn another_key_is_set_aside_and_a_damaged_copy_is_not() {
    let gateway = Gateway::new([]);
    for damaged in [&gateway.contents[..SIZE / 2], &[]] {
        fs::write(&gateway.key, damaged).unwrap();
        gateway.fetches();
    }
    for number in [1, 2] {
        fs::write(&gateway.key, [number; 1000]).unwrap();
        let output = gateway.fetch().output().unwrap();
        assert!(text(&output.stderr).contains(&format!(".replaced-{number}")), "{output:?}");
        assert!(output.status.success() && fs::read(&gateway.key).unwrap() == gateway.contents);
    }
    for number in [1, 2] {
        let kept = gateway.key.with_added_extension(format!("replaced-{number}"));
        assert_eq!(fs::read(kept).unwrap(), [number; 1000]);
    }
}

#[test]
fn a_second_gateway_gives_what_the_first_damages_and_a_link_leads_to_the_file() {
    let gateway = Gateway::new([Reply::Corrupt, Reply::Corrupt]);
    let second = Gateway::new([]);
    let target = second.sandbox.path("script/key");
    std::os::unix::fs::symlink(&target, &gateway.key).unwrap();
    let output = gateway
        .fetch()
        .args(["--gateway", &gateway.url, "--gateway", &second.url])
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!([gateway.range_starts(), second.range_starts()], [vec![0, 0], vec![0]]);
    assert!(gateway.key.is_symlink() && fs::read(target).unwrap() == gateway.contents);
}

#[test]
fn each_gateways_failure_is_shown() {
    let gateway = Gateway::new([Reply::Corrupt, Reply::Corrupt]);
    let second = Gateway::new([Reply::AsksForPause(3600)]);
    let flags = ["--json", "--gateway", &gateway.url, "--gateway", &second.url];
    let output = gateway.fetch().args(flags).output().unwrap();
    assert!(text(&output.stderr).contains("trying the next gateway"), "{output:?}");
    for cause in [
        format!("{}QmFile gave a file with another digest", gateway.url),
        format!("{}QmFile: the server is busy, and asks for another pause of 3600 s", second.url),
    ] {
        assert!(!output.status.success() && text(&output.stdout).contains(&cause), "{output:?}");
    }
}

#[test]
fn a_key_that_has_only_its_prepared_file_is_not_fetched_again() {
    let (sandbox, [params, prepared]) = Sandbox::with_prepared_key();
    sandbox.list_in_manifest(&[&params, &params.with_extension("vk")]);
    fs::remove_file(&params).unwrap();
    let requests = |flags: &str| {
        let gateway = Gateway::new([Reply::AsksForPause(3600)]);
        let fetch = "params fetch wpost-2k --manifest manifest.json --prepared-dir fast";
        let mut command =
            sandbox.command(PROOFBAY, &format!("{fetch} --gateway {} {flags}", gateway.url));
        let output = command.env("NO_PROXY", "*").output().unwrap();
        (gateway.range_starts().len(), text(&output.stdout).contains("prepared: "))
    };
    assert_eq!(requests(""), (0, true));
    assert_eq!(requests("--all"), (1, false));

    let mut bytes = fs::read(&prepared).unwrap();
    bytes[100_000] ^= 4;
    fs::write(prepared, bytes).unwrap();
    assert_eq!(requests(""), (1, false));
}

#[test]
fn a_mirror_whose_authority_the_machine_knows_is_trusted() {
    let Some(openssl) = find_tool("openssl") else { return };
    let gateway = Gateway::new([]);
    let sandbox = &gateway.sandbox;
    let leaf = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    for (name, rest) in [("ca", ""), ("server", leaf)] {
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN={name} -keyout {name}.key -out {name}.pem {rest}"
        );
        assert!(sandbox.command(&openssl, &arguments).output().unwrap().status.success());
    }
    fs::write(sandbox.path("QmFile"), &gateway.contents).unwrap();
    let serve = "s_server -WWW -accept 127.0.0.1:0 -cert server.pem -key server.key";
    let mut server = sandbox.command(&openssl, serve).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines().map_while(Result::ok);
    let url = lines.find_map(|line| Some(format!("https://{}", line.strip_prefix("ACCEPT ")?)));
    let [unknown, known] = ["absent.pem", "ca.pem"].map(|authority| {
        let mut fetch = gateway.fetch();
        fetch.env("IPFS_GATEWAY", url.as_ref().unwrap()).env("SSL_CERT_FILE", authority);
        fetch.output().unwrap()
    });
    server.kill().and_then(|()| server.wait()).unwrap();

    let message = text(&unknown.stderr);
    assert!(message.contains("in SSL_CERT_FILE") && message.contains("absent.pem"), "{message}");
    assert!(
        known.status.success() && fs::read(&gateway.key).unwrap() == gateway.contents,
        "{known:?}"
    );
}

/// Waits until the process has written a line with these words to standard error, or has ended.
fn logs(process: &mut Child, words: &str) -> bool {
    let log = BufReader::new(process.stderr.as_mut().unwrap());
    log.lines().any(|line| line.unwrap().contains(words))
}

#[test]
fn long_work_tells_its_progress_to_a_log() {
    let (release, released) = mpsc::channel();
    let gateway = Gateway::new([Reply::Waits(released)]);
    let mut fetch = gateway.fetch().spawn().unwrap();
    assert!(logs(&mut fetch, "fetching: "));
    release.send(()).unwrap();
    assert!(fetch.wait_with_output().unwrap().status.success());
}

#[test]
fn two_at_once_fetch_it_once() {
    let (release, released) = mpsc::channel();
    let gateway = Gateway::new([Reply::Waits(released)]);
    let first = gateway.fetch().spawn().unwrap();
    while gateway.range_starts().is_empty() {
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    let mut second = gateway.fetch().spawn().unwrap();
    assert!(logs(&mut second, "waiting for another process") && !gateway.key.exists());
    release.send(()).unwrap();
    assert!(
        [first, second].into_iter().all(|process| process
            .wait_with_output()
            .unwrap()
            .status
            .success())
    );
    gateway.fetches();
    assert_eq!(gateway.range_starts(), [0]);
}

#[test]
#[ignore = "slow: waits out the pauses between retries"]
fn a_gateway_that_does_not_speak_tls_is_an_error() {
    let gateway = Gateway::new([]);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|mut stream| drop(stream.write_all(b"no TLS here")))
    });
    let output = gateway.fetch().env("IPFS_GATEWAY", url).output().unwrap();
    let stderr = text(&output.stderr);
    assert!(stderr.contains("cannot fetch https://") && !stderr.contains("panicked"), "{stderr}");
    assert_eq!(gateway.sandbox.path("keys").read_dir().unwrap().count(), 1);
}
