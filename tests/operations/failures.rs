//! Finding failures, and clearing them.

use serde_json::json;

use super::*;
use crate::rig::{Api, Needs, tests, wait_until};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::EVERY_DATABASE;
        a_failure_is_listed_traced_and_retried,
        a_skip_frees_what_is_held,
        the_last_edit_goes_once_and_the_original_is_kept,
        a_replay_is_a_new_record,
    );
    tests!(suite, Needs::SQLITE; a_replay_does_not_undo_a_newer_message, records_that_lose_their_route_are_reported, a_family_without_a_message_is_read_again, a_waiting_record_can_be_skipped, a_refused_file_comes_back_after_an_edit);
}

fn first_failure(world: &World) -> String {
    world.run("failures --json", 0).json()["groups"][0]["records"][0]["id"].as_str().unwrap().into()
}

fn a_failure_is_listed_traced_and_retried(kind: Kind) {
    let (mut world, consumer) = with_a_bad_order(kind, Store::Outside);
    world.erp.add_families([(100, 2)], [0, 0]);
    world.once(3);
    let group = world.run("failures orders --since 1h --json", 0).json()["groups"][0].take();
    assert_eq!((&group["count"], &group["records"][0]["held"]), (&json!(1), &json!(1)));
    assert!(group["records"][0]["reason"].as_str().unwrap().ends_with("answer 422"));
    assert!(world.run("failures --since 2999-01-01", 0).printed().contains("Nothing has failed"));
    assert!(world.status()["routes"][0]["oldest_seconds"].is_i64());

    world.run(&format!("retry orders --reason {}", group["reason_id"].as_str().unwrap()), 0);
    world.once(3);
    assert_eq!(consumer.requests().iter().filter(|request| request.status == 422).count(), 2);
    let mended = Consumer::start(|_| 200);
    world.edit(&consumer.url, &mended.url);
    let clicks = [(); 2].map(|()| world.spawn("retry orders --note mended --json"));
    assert_eq!(clicks.map(|click| click.exits(0).json()["records"].as_i64().unwrap()).iter().sum::<i64>(), 1);
    world.once(0);
    assert_eq!((accepted(&mended), world.erp.statuses()), (vec!["2 bad".into(); 2], ["1"; 12].join(" ")));

    let trace = world.run("trace 2 --json", 0).json();
    let kinds = Vec::from_iter(
        trace["records"][0]["events"].as_array().unwrap().iter().map(|event| event["kind"].as_str().unwrap()),
    );
    assert_eq!(
        (kinds, trace["trigger_rows"].as_array().unwrap().len()),
        (vec!["failed", "retry", "failed", "retry", "delivered"], 6)
    );
    assert!(world.run(&format!("trace {}", mended.requests()[0].id()), 0).printed().contains("): mended"));
    assert!(world.run("trace 99 --json", 0).json()["records"].as_array().unwrap().is_empty());
    assert!(world.run("actions", 0).printed().contains("retry orders (mended)"));
    world.run("reconcile", 0);
}

fn a_skip_frees_what_is_held(kind: Kind) {
    let (mut world, consumer) = with_a_bad_order(kind, Store::Inside);
    world.once(3);
    world.erp.sql("UPDATE order_head SET note = 'later' WHERE order_no = 2");
    world.erp.add_families([(100, 2)], [0, 0]);
    world.once(3);
    world.run("skip orders --note x", 2).logs("either ids, a reason, or `all`");
    world.run(&format!("skip orders {} --note by~phone", first_failure(&world)), 0);
    world.once(0);
    assert_eq!(accepted(&consumer), ["1 first", "2 later", "3 first"]);
    assert_eq!(
        (world.record_statuses(), world.erp.statuses()),
        ("15 16 15 15".into(), "1 1 1 3 3 3 1 1 1 1 1 1".into())
    );
    assert_eq!(world.run("trace 2 --json", 0).json()["records"][0]["state"], "skipped");
    world.run("reconcile", 0);
}

fn the_last_edit_goes_once_and_the_original_is_kept(kind: Kind) {
    let (mut world, consumer) = with_a_bad_order(kind, Store::Inside);
    let api = Api::serve(&mut world);
    let failed = |times: usize| {
        wait_until("it has failed", || {
            consumer.requests().len() == 2 + times && world.status()["routes"][0]["failed"] == 1
        })
    };
    failed(1);
    let id = first_failure(&world);
    let original = world.run(&format!("show orders {id}"), 0).printed();
    let edit = |note: &str| json!({ "route": "orders", "id": id, "payload": original.replace(">bad<", &format!(">{note}<")).replace("2.25", "7.5") });
    assert_eq!(api.call("POST", "/api/edit", "acting", &edit("<").to_string()).0, 400);
    api.post("edit", edit(&"bad".repeat(9000)));
    failed(2);
    let click = || api.call("POST", "/api/edit", "acting", &edit("good").to_string()).0;
    let mut statuses =
        std::thread::scope(|scope| [scope.spawn(click), scope.spawn(click)].map(|click| click.join().unwrap()));
    statuses.sort();
    assert_eq!((statuses, api.post("retry", json!({ "route": "orders" }))["records"].take()), ([200, 409], json!(0)));
    wait_until("its rows are 1 again", || world.erp.count("trig WHERE status = 1") == 9);
    assert_eq!(accepted(&consumer), ["1 first", "2 good", "3 first"]);
    assert!(consumer.requests().iter().all(|request| request.repeats == 0), "each version has an id of its own");
    assert_eq!(api.get(&format!("record?route=orders&id={id}"))["original"], original);
    assert_eq!(world.ledger.count("PO_CC_DATA WHERE AMT = 7.5"), 1);
    world.assert_ledger_adds_up();
}

fn a_replay_is_a_new_record(kind: Kind) {
    let (mut world, consumer) = with_a_bad_order(kind, Store::Outside);
    world.once(3);
    let delivered = consumer.accepted().remove(0);
    let printed = world.run(&format!("replay orders {} {}", delivered.id(), first_failure(&world)), 3).printed();
    assert!(printed.contains("node: 1.") && printed.contains("it has not been delivered"), "{printed}");
    world.once(3);
    let again = consumer.accepted().remove(2);
    assert!(again.body == delivered.body && again.id() != delivered.id());
}

fn a_family_without_a_message_is_read_again(kind: Kind) {
    let (mut world, consumer) = with_a_bad_order(kind, Store::Inside);
    world.erp.sql("UPDATE order_head SET note = char(26) WHERE order_no = 3");
    world.once(3);
    world.erp.sql("UPDATE order_head SET note = 'mended'");
    assert_eq!(world.run("retry orders --reason U+001a --json", 0).json()["reread"], 1);
    assert_eq!(world.run("retry orders --reason 422 --reread --json", 0).json()["reread"], 1);
    world.once(0);
    assert_eq!(accepted(&consumer), ["1 first", "2 mended", "3 mended"]);
}

fn a_waiting_record_can_be_skipped(kind: Kind) {
    let (mut world, consumer) =
        (World::new(kind), Consumer::start(|request| if request.repeats == 0 { 500 } else { 503 }));
    world.deliver_to(&consumer);
    world.erp.add_orders(1..=1);
    let _node = world.spawn("serve");
    wait_until("it waits", || world.status()["routes"][0]["waiting"] == 1);
    assert_eq!(world.run("skip orders --reason 500 --note x --json", 0).json()["records"], 0);
    world.run("skip orders --reason 500 --waiting --note hopeless", 0);
    wait_until("it is given up", || {
        world.erp.statuses() == "3 3 3" && world.status()["routes"][0]["is_stalled"] == false
    });
    assert_eq!((world.reasons(), world.erp.statuses()), (vec!["an operator has skipped it".into()], "3 3 3".into()));
}

fn a_refused_file_comes_back_after_an_edit(kind: Kind) {
    let mut world = World::new(kind);
    world.edit(
        "type = \"trigger_table\", database = \"erp\", table = \"trig\", mapping = \"order\"",
        "type = 'directory', path = 'inbox'",
    );
    world.edit("type = \"directory\"\npath = \"out\"", "type = 'write_tables'\ndatabase = 'erp'\nmapping = 'order'");
    world.edit("table = \"order_line\"", "table = 'order_line', on = 'order_no'");
    world.receive("Day One.xml", "<Order><order_no>x</order_no><total>1</total></Order>");
    world.once(3);
    assert_eq!(world.run("trace day~one.xml --json", 0).json()["records"][0]["state"], "failed");
    world.write("mended.xml", "<Order><order_no>7</order_no><total>1</total></Order>");
    world.run(&format!("edit orders {} mended.xml", first_failure(&world)), 0);
    world.once(0);
    assert_eq!((world.erp.count("order_head"), world.path("inbox/refused/Day One.xml").exists()), (1, false));
}

fn a_replay_does_not_undo_a_newer_message(kind: Kind) {
    let (mut world, consumer) = with_a_bad_order(kind, Store::Inside);
    for note in ["older", "newer"] {
        world.erp.sql(&format!(
            "UPDATE order_head SET note = '{note}'; UPDATE trig SET status = 0; DELETE FROM trig WHERE rowkey > 19"
        ));
        world.once(0);
    }
    let [older, newer] = [0, 1].map(|i| consumer.accepted()[i].id().to_owned());
    assert!(
        world.run(&format!("replay orders {older}"), 3).printed().contains("a newer message with its key has gone")
    );
    for ids in [format!("{newer} {older}"), newer, format!("{older} --outdated")] {
        world.run(&format!("replay orders {ids}"), 0);
        world.once(0);
    }
    let notes =
        Vec::from_iter(consumer.accepted().iter().skip(2).map(|request| request.message().text("note").to_owned()));
    assert_eq!(notes, ["older", "newer", "newer", "older"]);
}

fn records_that_lose_their_route_are_reported(kind: Kind) {
    let (mut world, consumer) = (World::new(kind), Consumer::start(|_| 503));
    world.edit("[store]\ndatabase = \"erp\"\n", "");
    world.deliver_to(&consumer);
    world.erp.add_orders(1..=2);
    world.run("serve --once", 3);
    world.edit("routes.orders", "routes.renamed");
    assert!(world.run("serve --once", 3).printed().contains("Route orders (no node serves it): 2 pending"));
    assert!(world.run("check", 1).printed().contains("orders has 2 pending"));
    world.config += "[store]\ndatabase = 'erp'";
    world.run("serve --once", 1).logs("rowgate.db has 2 pending for orders");
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&world.path("rowgate.db").metadata().unwrap()) & 0o077, 0);
}
