//! The `http` service: logins, pauses, TLS and SOAP.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::rig::{Api, Consumer, Kind, Needs, Suite, World, tests, wait_until};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::SQLITE;
        method_headers_and_logins_are_sent_and_never_shown,
        an_oauth_token_is_shared_and_renewed_once_after_a_401,
        retry_after_is_obeyed,
        a_redirect_is_not_followed,
        soap_faults_tell_whose_fault_it_is, a_soap_answer_that_is_cut_off_is_no_success,
    );
    tests!(suite, Needs::SQLITE.and("ROWGATE_TEST_CERTIFICATES"); a_private_ca_must_be_named, a_client_certificate_is_shown);
}

fn world(kind: Kind, consumer: &Consumer, settings: &str, orders: i64) -> World {
    let mut world = World::new(kind);
    world.deliver_to(consumer);
    world.config += settings;
    world.erp.add_orders(1..=orders);
    world
}

fn method_headers_and_logins_are_sent_and_never_shown(kind: Kind) {
    for (login, sent) in [
        ("login = { user = 'app', password = 'hunter2' }", "Basic YXBwOmh1bnRlcjI="),
        ("token = 'hunter2'", "Bearer hunter2"),
    ] {
        let consumer = Consumer::answering(|request| {
            (
                400,
                "",
                format!("{}: {} {} hunter2", request.line, request.headers["authorization"], request.headers["x-key"]),
            )
        });
        let mut world = world(
            kind,
            &consumer,
            &format!("method = 'put'\nheaders = {{ X-Key = 'opensesame', Content-Type = 'text/xml' }}\n{login}"),
            1,
        );
        world.edit("/orders\"", "/orders?key=swordfish\"");
        world.once(3);
        let request = consumer.requests().remove(0);
        assert_eq!(
            [&request.line, &request.headers["authorization"], &request.headers["content-type"]],
            ["PUT /orders?key=swordfish HTTP/1.1", sent, "text/xml"]
        );
        assert!(
            world.reasons()[0].contains("PUT …?key=… HTTP") && world.reasons()[0].ends_with(" … … …"),
            "{:?}",
            world.reasons()
        );
    }
}

fn an_oauth_token_is_shared_and_renewed_once_after_a_401(kind: Kind) {
    let issued = AtomicUsize::new(0);
    let issuer = Consumer::answering(move |_| {
        (200, "", format!(r#"{{"access_token": "t{}", "expires_in": 3600}}"#, issued.fetch_add(1, Ordering::SeqCst)))
    });
    let consumer = Consumer::start(|request| if request.headers["authorization"] == "Bearer t1" { 200 } else { 401 });
    let oauth =
        format!("oauth = {{ token_url = '{}', client_id = 'a', client_secret = 'b:c', scope = 'x y' }}", issuer.url);
    let mut world = world(kind, &consumer, &oauth, 20);
    world.once(0);
    let asked = issuer.requests();
    assert_eq!(
        (asked.len(), &*asked[0].body, &*asked[0].headers["authorization"]),
        (2, "grant_type=client_credentials&scope=x+y", "Basic YTpiJTNBYw==")
    );
    world.erp.add_orders(21..=21);
    world.once(3);
    assert_eq!(world.status()["routes"][0]["service_outage"], "HTTP 401 Unauthorized");
}

fn retry_after_is_obeyed(kind: Kind) {
    for header in ["retry-after: 600\r\n", "retry-after: Fri, 01 Jan 2100 00:00:00 GMT\r\n"] {
        let consumer = Consumer::answering(move |_| (429, header, String::new()));
        world(kind, &consumer, "", 1).once(3);
        assert_eq!(consumer.requests().len(), 1);
    }
    let consumer = Consumer::answering(|request| {
        (if request.repeats == 0 { 503 } else { 200 }, "retry-after: 1\r\n", String::new())
    });
    let world = world(kind, &consumer, "", 1);
    let _node = world.spawn("serve");
    wait_until("it is taken after the pause", || consumer.accepted_count() == 1);
}

fn a_redirect_is_not_followed(kind: Kind) {
    let elsewhere = Consumer::start(|_| 200);
    let location = format!("location: {}\r\n", elsewhere.url).leak();
    let consumer =
        Consumer::answering(|request| (if request.order_no() == 1 { 302 } else { 307 }, location, String::new()));
    let mut world = world(kind, &consumer, "token = 'hunter2'", 2);
    world.once(3);
    assert_eq!((world.record_statuses(), elsewhere.requests().len()), ("0 0".into(), 0));
}

fn soap_faults_tell_whose_fault_it_is(kind: Kind) {
    for (version, content_type, fault) in [
        (
            "1.1",
            "text/xml; charset=utf-8",
            "<faultcode>s:Client</faultcode><faultstring>hunter2: no stock</faultstring>",
        ),
        (
            "1.2",
            "application/soap+xml; charset=utf-8; action=\"urn:put\"",
            "<s:Code><s:Value>s:Sender</s:Value></s:Code><s:Reason><s:Text>no stock</s:Text></s:Reason>",
        ),
    ] {
        let envelope = |body: &str| format!("<s:Envelope xmlns:s='urn:s'><s:Body>{body}</s:Body></s:Envelope>");
        let consumer = Consumer::answering(move |request| match request.message().text("Body/Order/order_no") {
            "1" => (200, "", envelope("<Done/>")),
            "2" => (500, "", envelope(&format!("<s:Fault>{fault}</s:Fault>"))),
            "3" => (200, "", envelope(&format!("<s:Fault>{fault}</s:Fault>"))),
            _ => (200, "", "<html>Sign in</html>".into()),
        });
        let mut world = world(
            kind,
            &consumer,
            &format!("soap = {{ version = '{version}', action = 'urn:put', header = '<Who>hunter2</Who>' }}"),
            4,
        );
        world.once(3);
        assert!(world.record_statuses().starts_with("15 16 16 ") && !world.record_statuses().ends_with("15"));
        assert!(world.reasons()[0].ends_with(": no stock") && !world.reasons()[0].contains("hunter2"));
        let request = consumer.requests().remove(0);
        assert_eq!(
            (&*request.headers["content-type"], request.message().text("Header/Who")),
            (content_type, "hunter2")
        );
        assert_eq!(request.headers.get("soapaction").map(String::as_str), (version == "1.1").then_some("\"urn:put\""));
    }
}

fn a_soap_answer_that_is_cut_off_is_no_success(kind: Kind) {
    // With the end of the head among the headers, the body is shorter than its length says.
    let consumer = Consumer::answering(|_| (200, "content-length: 300\r\n\r\n", String::new()));
    let mut world = world(kind, &consumer, "soap = { version = '1.1', action = '' }\ntimeout = '200ms'", 1);
    world.once(3);
    assert_eq!(world.record_statuses(), "0");
}

fn a_private_ca_must_be_named(kind: Kind) {
    let (mut sender, mut receiver, folder) =
        (World::new(kind), World::new(kind), std::env::var("ROWGATE_TEST_CERTIFICATES").unwrap());
    receiver.configure(&format!(
        "[routes.in]\nfrom = {{ type = 'http' }}\nto = 'out'\n[services.out]\ntype = 'directory'\npath = 'out'\n\
        [http]\nlisten = '127.0.0.1:0'\ntoken = 'acting'\ncertificate = '{folder}/server.pem'\nprivate_key = '{folder}/server.key'"
    ));
    let api = Api::serve(&mut receiver);
    sender.deliver_to_url(&format!("{}/in/in", api.url));
    sender.config += "token = 'acting'\n";
    sender.erp.add_orders(1..=1);
    assert!(sender.run("serve --once", 3).printed().contains("UnknownIssuer"));
    sender.config += &format!("tls = {{ ca = '{folder}/ca.pem' }}");
    sender.once(0);
    wait_until("it has gone on", || receiver.sent_orders() == [1]);
}

fn a_client_certificate_is_shown(kind: Kind) {
    const SERVER: &str = "
import http.server, os, ssl
os.chdir(os.environ['ROWGATE_TEST_CERTIFICATES'])
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers['content-length'])); self.send_response(204); self.end_headers()
tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile='ca.pem')
tls.load_cert_chain('server.pem', 'server.key'); tls.verify_mode = ssl.CERT_REQUIRED; tls.verify_flags = ssl.VERIFY_DEFAULT
server = http.server.HTTPServer(('127.0.0.1', 0), Handler)
server.socket = tls.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True); server.serve_forever()";
    let mut world = World::new(kind);
    world.write("server.py", SERVER);
    let server = crate::rig::Process::spawn_program("python3".as_ref(), &world.path(""), "server.py", &[]);
    wait_until("it listens", || server.printed().ends_with('\n'));
    world.deliver_to_url(&format!("https://127.0.0.1:{}", server.printed().trim()));
    let (plain, tls) = (world.config.clone(), super::mutual_tls());
    world.erp.add_orders(1..=1);
    world.config += &format!("{} }}", tls.split_once(", certificate").unwrap().0);
    world.once(3);
    world.config = plain + &tls;
    world.once(0);
}
