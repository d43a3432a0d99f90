//! Messages that are posted to a route.

use rowgate_adapters::transport::KEY_HEADER;
use serde_json::Value;

use crate::rig::{Api, Consumer, Kind, Needs, Suite, World, request, tests, wait_until};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::EVERY_DATABASE;
        a_post_is_taken_once_by_any_node_and_its_outcome_told,
        posts_to_the_owner_and_to_another_node_keep_their_order,
    );
    tests!(suite, Needs::SQLITE; a_wrong_post_is_refused_with_its_cause);
}

fn world(kind: Kind, consumer: &Consumer) -> World {
    let mut world = World::new(kind);
    world.configure(&format!(
        "[limits]\nmessage = '1KiB'\n[routes.in]\nfrom = {{ type = 'http', token = 'partner' }}\nto = ['copy', 'out']\namount = 'sum'\n\
        [services.copy]\ntype = 'directory'\npath = 'out'\n[services.out]\ntype = 'http'\nurl = '{}'",
        consumer.url
    ));
    world
}

fn post(api: &Api, header: (&str, &str), body: impl Into<Vec<u8>>) -> (u16, Value) {
    let (status, reply) =
        request("POST", &format!("{}/in/in", api.url), &[("authorization", "Bearer partner"), header], body);
    (status, serde_json::from_str(&reply).unwrap())
}

fn a_post_is_taken_once_by_any_node_and_its_outcome_told(kind: Kind) {
    let consumer = Consumer::start(|request| if request.body.contains('2') { 422 } else { 200 });
    let mut world = world(kind, &consumer);
    let nodes = [Api::serve_as(&mut world, "a"), Api::serve_as(&mut world, "b")];
    let replies = std::thread::scope(|scope| {
        [0, 1, 0, 1]
            .map(|node| &nodes[node])
            .map(|api| scope.spawn(move || post(api, ("idempotency-key", "k"), r#"{"sum": 1.50}"#)))
            .map(|post| post.join().unwrap())
    });
    assert!(replies.iter().all(|reply| *reply == (202, replies[0].1.clone())), "{replies:?}");
    assert_eq!(world.ledger.count("PO_CC_DATA"), 2);
    assert_eq!(post(&nodes[1], ("idempotency-key", "k"), r#"{"sum": 9}"#).0, 409);

    let refused = post(&nodes[1], ("idempotency-key", "l"), r#"{"sum": 2}"#).1;
    let outcome = |id: &Value| nodes[1].call("GET", &format!("/in/in/{}", id["id"].as_str().unwrap()), "partner", "");
    wait_until("both have ended", || {
        outcome(&replies[0].1).1.contains("\"done\"") && outcome(&refused).1.contains("answer 422")
    });
    assert_eq!(outcome(&serde_json::json!({ "id": refused["id"].as_str().unwrap().to_owned() + "0" })).0, 404);
    assert_eq!(nodes[0].call("GET", "/api/status", "partner", "").0, 401);
    world.assert_ledger_adds_up();
}

/// The owner hands its own to the delivery in memory, and finds the other node's in the store.
fn posts_to_the_owner_and_to_another_node_keep_their_order(kind: Kind) {
    let consumer = Consumer::start(|_| 200);
    let mut world = world(kind, &consumer);
    let nodes = [Api::serve_as(&mut world, "a"), Api::serve_as(&mut world, "b")];
    let bodies = Vec::from_iter((0..40).map(|n| format!(r#"{{"sum": {n}}}"#)));
    for (n, body) in bodies.iter().enumerate() {
        assert_eq!(post(&nodes[n / 3 % 2], (KEY_HEADER, "one"), body.as_str()).0, 202);
    }
    wait_until("all are done", || world.ledger.count("PO_CC_DATA WHERE DATA_STATUS = 15") == 80);
    assert_eq!(Vec::from_iter(consumer.requests().into_iter().map(|request| request.body)), bodies);
    assert_eq!(world.files(), bodies);
    world.assert_ledger_adds_up();
}

fn a_wrong_post_is_refused_with_its_cause(kind: Kind) {
    let consumer = Consumer::start(|_| 200);
    let mut world = world(kind, &consumer);
    let (api, xml) = (Api::serve(&mut world), ("content-type", "text/xml"));
    let latin = b"<a><sum>1</sum>\xC5sa</a>".to_vec();
    for (body, status, cause) in [
        (b"<a>".to_vec(), 400, "malformed"),
        (vec![], 400, "neither a JSON object nor XML"),
        (b"<a><sum>x</sum></a>".to_vec(), 400, "is not a number"),
        (latin.clone(), 400, "is not UTF-8"),
        (vec![b' '; 2000], 413, "larger than the limit"),
    ] {
        let (own, reply) = post(&api, xml, body);
        assert!(own == status && reply["error"].as_str().unwrap().contains(cause), "{own} {reply}");
    }
    assert_eq!(world.ledger.count("PO_CC_DATA"), 0);
    assert_eq!(post(&api, ("content-type", "text/xml; Charset=\"ISO-8859-1\""), latin).0, 202);
    wait_until("it has gone on", || world.files() == ["<a><sum>1</sum>Åsa</a>"]);
}
