//! Answers of HTTP and SOAP targets that are easy to misread, and directories that cannot be listed.

use std::io::Write;
use std::net::TcpListener;
use std::time::Duration;

use super::assert_reasons;
use crate::rig::{Consumer, Kind, Needs, Suite, World, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::SQLITE;
        an_mtom_answer_is_an_acceptance,
        a_security_fault_is_an_outage,
        an_early_success_does_not_mark_a_half_sent_body,
        a_conflict_after_a_timeout_is_no_rejection,
        a_re_encoded_secret_stays_out_of_the_ledger,
    );
    #[cfg(target_os = "linux")]
    tests!(suite, Needs::SQLITE; a_write_only_directory_gets_each_message_once);
}

fn create_sender(kind: Kind, consumer: &Consumer, settings: &str) -> World {
    let mut world = World::new(kind);
    world.deliver_to(consumer);
    world.config += settings;
    world.erp.add_orders(1..=1);
    world
}

fn format_envelope(body: &str) -> String {
    format!("<s:Envelope xmlns:s='http://schemas.xmlsoap.org/soap/envelope/'><s:Body>{body}</s:Body></s:Envelope>")
}

fn an_mtom_answer_is_an_acceptance(kind: Kind) {
    let consumer = Consumer::answering(|_| {
        let content_type = "content-type: multipart/related; type=\"application/xop+xml\"; boundary=\"uuid:7\"\r\n";
        let part = format!(
            "Content-ID: <root@erp>\r\nContent-Type: application/xop+xml; charset=UTF-8\r\n\r\n{}",
            format_envelope("<ok/>")
        );
        (200, content_type, format!("\r\n--uuid:7\r\n{part}\r\n--uuid:7--\r\n"))
    });
    create_sender(kind, &consumer, "soap = { action = 'submit' }").once(0);
    assert_eq!(consumer.requests().len(), 1);
}

fn a_security_fault_is_an_outage(kind: Kind) {
    let consumer = Consumer::answering(|_| {
        let code = "<faultcode xmlns:n='http://ws.apache.org/wss4j'>n:SecurityError</faultcode>";
        (500, "", format_envelope(&format!("<s:Fault>{code}<faultstring>refused</faultstring></s:Fault>")))
    });
    let mut world = create_sender(kind, &consumer, "soap = { action = 'submit' }");
    world.once(3);
    assert!(world.status()["routes"][0]["service_outage"].as_str().unwrap().contains("SecurityError"));
    assert_eq!(world.ledger.count("RG_PARKED"), 0);
}

fn an_early_success_does_not_mark_a_half_sent_body(kind: Kind) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut world = World::new(kind);
    world.deliver_to_url(&format!("http://{}/", listener.local_addr().unwrap()));
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten().take(10) {
            stream.peek(&mut [0]).unwrap();
            stream.write_all(b"HTTP/1.1 202 Accepted\r\ncontent-length: 0\r\n\r\n").unwrap();
            std::thread::sleep(Duration::from_millis(300));
        }
    });
    world.erp.add_orders(1..=1);
    world.erp.sql("UPDATE order_head SET note = hex(zeroblob(6000000))");
    world.run("serve --once", 3);
    assert_eq!(world.record_statuses(), "0");
}

fn a_conflict_after_a_timeout_is_no_rejection(kind: Kind) {
    let consumer = Consumer::start(|request| match request.repeats {
        0 => 504,
        1 => 409,
        _ => 200,
    });
    let mut world = create_sender(kind, &consumer, "");
    world.once(0);
    assert_eq!(world.record_statuses(), "15");
}

fn a_re_encoded_secret_stays_out_of_the_ledger(kind: Kind) {
    let consumer = Consumer::answering(|_| (400, "", r#"bad signature "S3c\/ret+Key" or S3c%252Fret%252BKey"#.into()));
    let mut world = create_sender(kind, &consumer, "");
    world.edit("/orders\"", "/orders?sig=S3c%2Fret%2BKey\"");
    world.once(3);
    assert_reasons(&mut world, &["bad signature \"…\" or …"]);
}

#[cfg(target_os = "linux")]
fn a_write_only_directory_gets_each_message_once(kind: Kind) {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::{MetadataExt, PermissionsExt};

    let mut world = World::new(kind);
    world.erp.add_orders(1..=2);
    fs::create_dir(world.path("out")).unwrap();
    fs::set_permissions(world.path("out"), Permissions::from_mode(0o300)).unwrap();
    world.run("check", 0);
    let mut command = format!("{} serve --once", env!("CARGO_BIN_EXE_rowgate"));
    // Root reads any directory, unless it gives up these capabilities.
    if fs::metadata(world.path("out")).unwrap().uid() == 0 {
        command = format!("setpriv --bounding-set=-dac_override,-dac_read_search {command}");
    }
    crate::rig::Process::spawn_program("env".as_ref(), &world.path(""), &command, &[]).exits(0);
    fs::set_permissions(world.path("out"), Permissions::from_mode(0o700)).unwrap();
    assert_eq!((world.sent_orders(), world.record_statuses()), (vec![1, 2], "15 15".into()));
}
