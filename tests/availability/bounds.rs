//! Limits on clients, messages and memory, and inbox files that are awkward to take.

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use super::get_health;
use crate::rig::{Api, Kind, Needs, Process, Suite, World, tests, wait_until};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::SQLITE;
        idle_and_slow_connections_are_closed,
        connections_beyond_the_limit_are_closed_at_once,
        a_post_waits_for_the_memory_budget,
        a_message_with_too_many_nodes_is_refused,
        an_upload_that_completes_late_can_be_retried,
    );
    tests!(suite, Needs::SQLITE.and("ROWGATE_TEST_CERTIFICATES"); tls_offers_only_the_protocol_that_has_timeouts);
    #[cfg(target_os = "linux")]
    tests!(suite, Needs::SQLITE; a_file_name_that_is_not_utf8_is_taken);
}

const INBOX: &str = "from = { type = 'directory', path = 'inbox', settle = '1ms' }\n";

fn connect(api: &Api, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(api.url.trim_start_matches("http://")).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

fn format_post_head(content_length: usize) -> String {
    format!(
        "POST /in/in HTTP/1.1\r\nhost: a\r\nauthorization: Bearer acting\r\nconnection: close\r\ncontent-length: {content_length}\r\n\r\n"
    )
}

#[track_caller]
fn read_until_closed(mut stream: TcpStream) -> String {
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

fn idle_and_slow_connections_are_closed(_: Kind) {
    let mut world = World::from_source("from = { type = 'http' }");
    let api = Api::serve(&mut world);
    let requests =
        ["", "POST /in/in HTTP/1.1\r\n", "GET /health HTTP/1.1\r\nhost: a\r\n\r\n", &(format_post_head(100) + "<a>")];
    let responses = requests.map(|request| connect(&api, request)).map(read_until_closed);
    assert!(responses[2].contains("status") && responses[3].starts_with("HTTP/1.1 408"), "{}", responses[3]);
}

fn connections_beyond_the_limit_are_closed_at_once(_: Kind) {
    let mut world = World::from_source("from = { type = 'http' }");
    let api = Api::serve(&mut world);
    let is_refused = || {
        let mut stream = connect(&api, "");
        stream.set_read_timeout(Some(Duration::from_millis(500))).unwrap();
        stream.read(&mut [0]).is_ok()
    };
    wait_until("a connection beyond the limit is closed", || {
        let _idle_streams = Vec::from_iter((0..512).map(|_| connect(&api, "")));
        is_refused()
    });
    wait_until("connections are taken again", || !is_refused());
    assert_eq!(get_health(&api), 200);
}

fn tls_offers_only_the_protocol_that_has_timeouts(_: Kind) {
    let directory = std::env::var("ROWGATE_TEST_CERTIFICATES").unwrap();
    let mut world = World::from_source(&format!(
        "from = {{ type = 'http' }}\n[http]\nlisten = '127.0.0.1:0'\ntoken = 'acting'\n\
         certificate = '{directory}/server.pem'\nprivate_key = '{directory}/server.key'"
    ));
    let api = Api::serve(&mut world);
    let arguments = format!("s_client -alpn h2,http/1.1 -connect {}", api.url.trim_start_matches("https://"));
    let mut client = Process::spawn_program("openssl".as_ref(), &world.path(""), &arguments, &[]);
    client.wait();
    assert!(client.printed().contains("ALPN protocol: http/1.1"));
}

fn a_post_waits_for_the_memory_budget(_: Kind) {
    let mut world = World::from_source("from = { type = 'http' }\n[limits]\ningest = '64KiB'");
    let api = Api::serve(&mut world);
    let message = format!("<a>{}</a>", "x".repeat(50_000));
    let start_upload = || {
        let mut stream =
            connect(&api, &format_post_head(message.len()).replace("host: a", "host: a\r\nexpect: 100-continue"));
        // The server asks for the body once it has the memory for it.
        stream.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();
        stream
    };
    let (mut first, _unfinished) = (start_upload(), start_upload());
    let second = connect(&api, &(format_post_head(message.len()) + &message));
    assert_eq!(api.call("POST", "/in/in", "acting", "<small/>").0, 202);
    std::thread::sleep(Duration::from_millis(300));
    assert_eq!(world.ledger.count("PO_CC_DATA"), 1);
    first.write_all(message.as_bytes()).unwrap();
    assert!([first, second].map(read_until_closed).iter().all(|response| response.starts_with("HTTP/1.1 202")));
}

fn a_message_with_too_many_nodes_is_refused(_: Kind) {
    let mut world = World::from_source(INBOX);
    world.receive("1.xml", format!("<a>{}</a>", "<b/>".repeat(8_000_000)));
    world.receive("2.xml", "<a/>");
    world.once(3);
    assert!(world.reasons()[0].contains("raise `nodes` in [limits]"));
    assert_eq!(world.files(), ["<a/>"]);
}

fn an_upload_that_completes_late_can_be_retried(_: Kind) {
    let mut world = World::from_source(INBOX);
    world.receive("1.xml", "<a>half");
    let mut upload = std::fs::File::options().append(true).open(world.path("inbox/1.xml")).unwrap();
    world.once(3);
    upload.write_all(b"</a>").unwrap();
    world.run("retry in", 0);
    world.once(0);
    assert_eq!(world.files(), ["<a>half</a>"]);
    assert_eq!(std::fs::read_dir(world.path("inbox/refused")).unwrap().count(), 0);
}

#[cfg(target_os = "linux")]
fn a_file_name_that_is_not_utf8_is_taken(_: Kind) {
    let mut world = World::from_source(INBOX);
    world.receive("best%E4llning.xml", "<a>1</a>");
    std::fs::write(world.path("inbox").join(OsStr::from_bytes(b"best\xE4llning.xml")), "<a>2</a>").unwrap();
    world.once(0);
    assert_eq!(world.files().len(), 2);
}
