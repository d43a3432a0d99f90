//! The HTTP port.

use serde_json::json;

use super::*;
use crate::rig::{Api, Bank, Needs, request, tests, wait_until};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::EVERY_DATABASE; every_reading_operation_answers);
    tests!(suite, Needs::SQLITE;
        everything_but_health_needs_the_token,
        a_wrong_request_is_told_why,
        health_and_metrics_show_a_stalled_route,
        executions_are_steered,
        a_job_runs_on_another_node_with_the_manuals_flags,
    );
}

const JOB: &str = "[jobs.j]\napplication = 'bank'\n[[jobs.j.tasks]]\nrun = { type = 'sql', sql = 'INSERT INTO order_head (order_no, total) VALUES (:no, :total)' }\n";

fn every_reading_operation_answers(kind: Kind) {
    let (mut world, _consumer) = with_a_bad_order(kind, Store::Inside);
    let api = Api::serve(&mut world);
    wait_until("one has failed", || api.get("failures")["groups"][0]["count"] == 1);
    wait_until("there is a sample", || {
        !api.get("samples").as_array().unwrap().is_empty() || api.node.log().contains("cannot")
    });
    assert!(!api.node.log().contains("cannot"));
    for (path, operation) in api.get("openapi.json")["paths"].as_object().unwrap() {
        let needs_nothing =
            operation["get"]["parameters"].as_array().is_some_and(|all| all.iter().all(|one| one["required"] == false));
        assert!(!needs_nothing || api.call("GET", path, "reading", "").0 == 200, "{path}");
    }
    assert_eq!(api.get("trace?key=2")["records"][0]["state"], "failed");
    assert!(api.get("preview?mapping=order&key=3")["message"].as_str().unwrap().contains("3.25"));
}

fn everything_but_health_needs_the_token(kind: Kind) {
    let mut world = World::new(kind);
    let api = Api::serve(&mut world);
    let paths = api.get("openapi.json")["paths"].take();
    for (path, operation) in paths.as_object().unwrap().iter().filter(|(path, _)| *path != "/health") {
        let method = if operation["post"].is_object() { "POST" } else { "GET" };
        assert_eq!(["", "actin", "acting2"].map(|token| api.call(method, path, token, "{}").0), [401; 3], "{path}");
        assert_eq!(api.call(method, path, "reading", "{}").0 == 403, method == "POST", "{path}");
    }
    assert_eq!(["/", "/api/openapi.json", "/other"].map(|path| api.call("GET", path, "", "").0), [401; 3]);
    // What a form on another site can send.
    let forged = [("cookie", "token=acting"), ("content-type", "text/plain"), ("origin", "http://other.example")];
    assert_eq!(
        request("POST", &format!("{}/api/retry?token=acting", api.url), &forged, r#"{"route":"orders"}"#).0,
        401
    );
    assert!(!api.node.log().contains("acting"));
}

fn a_wrong_request_is_told_why(kind: Kind) {
    let mut world = World::new(kind);
    let api = Api::serve(&mut world);
    for (method, path, body, status, cause) in [
        ("GET", "failures?since=monday", "", 400, "since: expected a length of time"),
        ("GET", "failures?sinc=1h", "", 400, "unknown field `sinc`"),
        ("GET", "failures?route=order", "", 404, "did you mean `orders`"),
        ("GET", "trace", "", 400, "missing field `key`"),
        ("GET", "record?route=orders&id=7", "", 400, "is no record's id"),
        ("GET", "execution?cc_id=A&exe_id=1", "", 404, "no row for A 1"),
        ("GET", "retry", "", 405, "another method"),
        ("POST", "retry", "{", 400, "line 1"),
        ("POST", "retry", r#"{"route": "orders", "id": "1/2"}"#, 422, "unknown field `id`"),
        ("POST", "skip", r#"{"route": "orders", "note": "x"}"#, 400, "either ids"),
        ("POST", "jobs/run", r#"{"job": "none"}"#, 404, "there is no job"),
        ("POST", "sequencers/next", r#"{"id": "n", "count": 999999999}"#, 400, "from 1 to"),
    ] {
        let (own, reply) = api.call(method, &format!("/api/{path}"), "acting", body);
        assert!(own == status && reply.contains(cause), "{path}: {own} {reply}");
    }
}

fn health_and_metrics_show_a_stalled_route(kind: Kind) {
    let (mut world, consumer) = (World::new(kind), Consumer::start(|_| 503));
    world.deliver_to(&consumer);
    let api = Api::serve(&mut world);
    let health = || api.call("GET", "/health", "", "");
    wait_until("it is healthy", || health().0 == 200);
    world.erp.add_orders(1..=2);
    wait_until("it is stalled", || health() == (503, r#"{"routes":["orders"],"status":"stalled"}"#.into()));
    let metrics = api.call("GET", "/metrics", "reading", "").1;
    assert!(
        metrics.contains("rowgate_records_pending{route=\"orders\"} 2")
            && metrics.contains("rowgate_service_outage{route=\"orders\"} 1"),
        "{metrics}"
    );
    api.post("executions/suspend", json!({ "cc_id": "orders" }));
    assert_eq!(health().0, 200);
}

fn executions_are_steered(kind: Kind) {
    let mut bank = Bank::new(kind);
    bank.set("center_cuts.PAY", "rate = 20");
    bank.config += "[sequencers.n]\n";
    bank.add_postings(0..1000);
    let (api, name) = (Api::serve(&mut bank), json!({ "cc_id": "PAY", "exe_id": "1" }));
    for (order, status) in
        [("start", "running"), ("suspend", "suspended"), ("resume", "running"), ("terminate", "terminated")]
    {
        assert_eq!(api.post(&format!("executions/{order}"), name.clone())["status"], status);
    }
    assert_eq!(api.get("executions")[0]["totals"]["all"]["count"], 1000);
    assert_eq!(
        (api.get("actions")[0]["what"].take(), api.get("actions")[0]["who"].take()),
        (json!("terminate PAY 1"), json!("api from 127.0.0.1"))
    );
    assert_eq!(api.post("sequencers/next", json!({ "id": "n", "count": 2 })), json!([1, 2]));
}

fn a_job_runs_on_another_node_with_the_manuals_flags(kind: Kind) {
    let mut world = World::new(kind);
    world.config += JOB;
    world.config += "[http]\nlisten = '127.0.0.1:0'\ntoken = 'acting'\n";
    let api = Api::serve(&mut world);
    let client = format!("job run -i 127.0.0.1 -p {} -sg deposit -j j -rt 30000", api.url.rsplit(':').next().unwrap());
    let reply = world.run(&format!(r#"{client} -a bank -jin {{"no":7,"total":1.50}}"#), 0).json();
    assert_eq!(
        (&reply["job_id"], &reply["jobStatusCode"], world.erp.count("order_head WHERE total = '1.50'")),
        (&json!("j"), &json!(15), 1)
    );
    assert!(world.run(&format!("{client} no=7 total=1"), 3).json()["err_msg"].as_str().unwrap().contains("UNIQUE"));
    world.run(&format!("{client} -a other"), 1).logs("404");
    world.run(&format!("{client} --token wrong"), 1).logs("401");
}
