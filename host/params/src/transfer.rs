//! Appending the rest of a file over HTTP, with range requests and retries.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use proofbay_keys::KeyFile;
use ureq::tls::{Certificate, TlsConfig};
use ureq::{Agent, Proxy};

use crate::{BLOCK_BYTES, Event, FetchError, TransferError};

/// A download fails after this many requests in a row that bring no new byte.
const MAX_FAILURES: u32 = 4;
/// A download fails if a busy server asks for pauses that add up to more than this, with no new byte
/// between them.
const MAX_PAUSES: Duration = Duration::from_secs(600);
/// The pause after a 429 response that has no usable `Retry-After` header.
const DEFAULT_PAUSE: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(crate) struct HttpClient {
    agent: Agent,
    /// The longest wait for any one step, such as connecting or the next bytes of the body.
    timeout: Duration,
    /// The pause before a retry, which grows fourfold with each request that brings no new byte.
    backoff: Duration,
    sleep: fn(Duration),
    /// Why some of the machine's certificate authorities could not be read.
    unread_authorities: Vec<String>,
}

impl Default for HttpClient {
    fn default() -> Self {
        Self::new(Proxy::try_from_env(), Duration::from_secs(60), Duration::from_millis(100))
    }
}

impl HttpClient {
    fn new(proxy: Option<Proxy>, timeout: Duration, backoff: Duration) -> Self {
        // Use ring, as tonic does. ureq's default provider would add a second cryptography library.
        #[allow(
            deprecated,
            reason = "it lacks post-quantum ciphers, and these files are public and checked"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        // Trust the machine's certificate authorities, or those in SSL_CERT_FILE and SSL_CERT_DIR if set.
        // Mozilla's are always trusted too, so that a machine without any still works.
        let machine = rustls_native_certs::load_native_certs();
        let authorities = machine.certs.iter().chain(webpki_root_certs::TLS_SERVER_ROOT_CERTS);
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(provider)
            .root_certs(authorities.map(|der| Certificate::from_der(der).to_owned()).into());
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(proxy)
            .http_status_as_error(false)
            .timeout_resolve(Some(timeout))
            .timeout_connect(Some(timeout))
            .timeout_send_request(Some(timeout))
            .timeout_recv_response(Some(timeout))
            .timeout_per_read(Some(timeout));
        Self {
            agent: config.build().into(),
            timeout,
            backoff,
            sleep: std::thread::sleep,
            unread_authorities: machine.errors.iter().map(ToString::to_string).collect(),
        }
    }

    /// Appends to `file` the part of the file at `url` that it still lacks. Keeps retrying while the
    /// requests make progress, and pauses for as long as a busy server asks.
    pub(crate) fn complete(
        &self,
        url: &str,
        file: &mut File,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<(), FetchError> {
        let mut failures = 0;
        let mut paused = Duration::ZERO;
        loop {
            let before = file.metadata()?.len();
            on_event(Event::Downloading { done: before, total: None });
            let Err(error) = self.request_rest(url, file, on_event) else { return Ok(()) };
            if error.is_disk_fault() {
                return Err(FetchError::Disk(error));
            }
            if file.metadata()?.len() > before {
                failures = 0;
                paused = Duration::ZERO;
            } else if !matches!(error, TransferError::Busy(_)) {
                failures += 1;
            }
            let pause = match error {
                TransferError::Busy(pause) if pause <= MAX_PAUSES - paused => {
                    paused += pause;
                    on_event(Event::Pausing(pause));
                    Some(pause)
                }
                TransferError::Busy(_) | TransferError::UnknownAuthority { .. } => None,
                _ => (failures < MAX_FAILURES).then(|| self.backoff * 4u32.pow(failures)),
            };
            (self.sleep)(pause.ok_or_else(|| FetchError::Transfer { url: url.into(), error })?);
        }
    }

    fn request_rest(
        &self,
        url: &str,
        file: &mut File,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<(), TransferError> {
        let stored = file.metadata()?.len();
        let mut request = self.agent.get(url);
        if stored > 0 {
            request = request.header("Range", format!("bytes={stored}-"));
        }
        let (head, body) = request.call().map_err(|error| self.network_error(error))?.into_parts();

        let range = head.headers.get("content-range").and_then(|range| range.to_str().ok());
        let mut position = match head.status.as_u16() {
            // A server that ignores ranges sends the whole file, whose stored part is skipped.
            200 => 0,
            206 if range.is_some_and(|range| range.starts_with(&format!("bytes {stored}-"))) => {
                stored
            }
            // The range starts at the end, so the file is complete.
            416 if stored > 0 => return Ok(()),
            status => {
                let asked = head
                    .headers
                    .get("retry-after")
                    .and_then(|value| retry_after(value.to_str().ok()?));
                return Err(match (status, asked) {
                    (429 | 503, Some(pause)) => TransferError::Busy(pause),
                    (429, None) => TransferError::Busy(DEFAULT_PAUSE),
                    _ => TransferError::Status(head.status),
                });
            }
        };
        let range_total = range.and_then(|range| range.rsplit_once('/')?.1.parse::<u64>().ok());
        let total = body.content_length().map(|length| position.saturating_add(length));
        if let Some(total) = total {
            require_free_space(file, total.saturating_sub(stored))?;
        }

        let mut body = body.into_reader();
        let mut block = Vec::new();
        loop {
            block.clear();
            // The bytes that came before an error are stored too, so that a retry starts after them.
            let outcome = (&mut body).take(BLOCK_BYTES).read_to_end(&mut block);
            if position == 0
                && let Some(text) = KeyFile::leading_text(&block)
            {
                return Err(TransferError::Text(text.into()));
            }
            let skipped = block.len().min(stored.saturating_sub(position) as usize);
            file.write_all(&block[skipped..]).map_err(TransferError::Write)?;
            position += block.len() as u64;
            on_event(Event::Downloading { done: position, total });
            if outcome.map_err(|error| self.network_error(error.into()))? == 0 {
                let is_complete = position >= range_total.unwrap_or(stored.max(1));
                return if is_complete { Ok(()) } else { Err(TransferError::Truncated) };
            }
        }
    }

    fn network_error(&self, error: ureq::Error) -> TransferError {
        match error {
            ureq::Error::Timeout(_) => TransferError::Timeout(self.timeout),
            error if has_unknown_issuer(&error) => {
                TransferError::UnknownAuthority { unread: self.unread_authorities.clone() }
            }
            error => TransferError::Io(error.into_io()),
        }
    }
}

fn has_unknown_issuer(error: &ureq::Error) -> bool {
    let cause = match error {
        ureq::Error::Rustls(cause) => Some(cause),
        ureq::Error::Io(error) => error.get_ref().and_then(|cause| cause.downcast_ref()),
        _ => None,
    };
    cause == Some(&rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer))
}

/// The pause that a `Retry-After` header asks for, in seconds or as a date. The result is at least a
/// second, so that repeated pauses eventually reach [`MAX_PAUSES`].
fn retry_after(value: &str) -> Option<Duration> {
    let pause = match value.trim().parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => httpdate::parse_http_date(value)
            .ok()?
            .duration_since(SystemTime::now())
            .unwrap_or_default(),
    };
    Some(pause.max(Duration::from_secs(1)))
}

fn require_free_space(file: &File, needed: u64) -> Result<(), TransferError> {
    let disk = rustix::fs::fstatvfs(file).map_err(std::io::Error::from)?;
    let free = disk.f_bavail * disk.f_frsize;
    if needed <= free { Ok(()) } else { Err(TransferError::DiskFull { needed, free }) }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Seek};
    use std::net::TcpListener;

    use super::*;

    /// Downloads from a local server that gives `replies` in turn, and then leaves each connection
    /// open and silent. Returns the outcome and the stored bytes.
    fn download(scheme: &str, replies: Vec<Vec<u8>>) -> (Result<(), String>, Vec<u8>) {
        download_with_events(scheme, replies, &mut |_| ())
    }

    fn download_with_events(
        scheme: &str,
        replies: Vec<Vec<u8>>,
        on_event: &mut dyn FnMut(Event),
    ) -> (Result<(), String>, Vec<u8>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("{scheme}://{}/file", listener.local_addr().unwrap());
        let is_http = scheme == "http";
        let server = std::thread::spawn(move || {
            let serve = |reply: Vec<u8>| {
                let mut stream = listener.accept().unwrap().0;
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                if is_http {
                    lines.take_while(|line| !line.is_empty()).for_each(drop);
                }
                stream.write_all(&reply).unwrap();
                stream
            };
            replies.into_iter().map(serve).collect::<Vec<_>>()
        });
        let client = HttpClient {
            sleep: |_| (),
            ..HttpClient::new(None, Duration::from_secs(1), Duration::ZERO)
        };
        let mut file = tempfile::tempfile().unwrap();
        let outcome = client.complete(&url, &mut file, on_event);
        server.join().unwrap();
        let mut stored = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut stored)).unwrap();
        (outcome.map_err(|error| error.to_string()), stored)
    }

    fn reply(status: &str, length: usize, body: &[u8]) -> Vec<u8> {
        let head =
            format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n");
        [head.as_bytes(), body].concat()
    }

    #[test]
    fn a_stalled_body_times_out_and_is_resumed() {
        let stalled = reply("200 OK", 5, &[0, 1]);
        let rest = reply("206 Partial Content\r\nContent-Range: bytes 2-4/5", 3, &[2, 3, 4]);
        assert_eq!(download("http", vec![stalled, rest]), (Ok(()), vec![0, 1, 2, 3, 4]));
    }

    #[test]
    fn a_busy_server_gets_the_pauses_that_it_asks_for_up_to_a_limit() {
        let download = |statuses: &[&str]| {
            let replies = statuses.iter().map(|status| reply(status, 1, &[0])).collect();
            let mut pauses = Vec::new();
            let (outcome, _) = download_with_events("http", replies, &mut |event| {
                if let Event::Pausing(pause) = event {
                    pauses.push(pause.as_secs());
                }
            });
            (outcome, pauses)
        };
        let busy = "429 Busy\r\nRetry-After: 45";
        let past = "503 Down\r\nRetry-After: Sun, 06 Nov 1994 08:49:37 GMT";
        assert_eq!(
            download(&[busy, busy, busy, "429 Busy", past, "200 OK"]),
            (Ok(()), vec![45, 45, 45, 30, 1])
        );
        let (outcome, pauses) = download(&["429 Busy\r\nRetry-After: 400"; 2]);
        assert!(outcome.unwrap_err().contains("another pause of 400 s") && pauses == [400]);
    }

    #[test]
    fn a_full_disk_is_told_at_once_and_no_gateway_is_blamed() {
        let (outcome, stored) = download("http", vec![reply("200 OK", 1 << 60, b"")]);
        let message = outcome.unwrap_err();
        assert!(message.contains("and its disk has") && message.contains("make room"), "{message}");
        assert!(!message.contains("gateway") && stored.is_empty());
    }

    #[test]
    fn a_failure_names_its_cause_and_stores_nothing() {
        for (scheme, reply, cause) in [
            ("http", reply("503 Down", 0, b""), "the server answers 503"),
            ("http", reply("200 OK", 6, b"<html>"), "such as an error page"),
            ("http", reply("200 OK", 0, b""), "ends too soon"),
            ("https", b"no TLS here".to_vec(), "cannot fetch https://"),
        ] {
            let (outcome, stored) = download(scheme, vec![reply; MAX_FAILURES as usize]);
            let message = outcome.unwrap_err();
            assert!(message.contains(cause) && stored.is_empty(), "{message}");
        }
    }
}
