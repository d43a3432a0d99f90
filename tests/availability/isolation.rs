//! A fault in one route, table or record stays there.

use std::thread::sleep;
use std::time::Duration;

use super::format_route;
use crate::rig::{Bank, Consumer, Kind, Needs, Store, Suite, Trigger, World, tests, wait_until};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::EVERY_DATABASE; a_route_whose_table_has_changed_stalls_alone, a_missing_target_table_is_an_outage);
    tests!(suite, Needs::POSTGRES;
        a_missing_grant_is_an_outage,
        calls_that_wait_for_a_lock_stop_no_other_route,
        a_jobs_slow_partitions_stop_no_route,
        an_internal_error_fails_only_its_record,
        status_needs_only_the_store,
    );
    tests!(suite, Needs::SQLITE; serve_once_leaves_a_live_node_alone, a_store_that_refuses_outcomes_stops_the_calls);
}

fn book_orders(world: &mut World) {
    world.edit(
        "type = \"directory\"\npath = \"out\"",
        "type = 'sql'\ndatabase = 'erp'\nsql = 'INSERT INTO booked VALUES (:order_no)'",
    );
}

#[track_caller]
fn wait_for_outage(world: &World, route_index: usize, side: &str, cause: &str) {
    wait_until(&format!("the {side} is out because of {cause}"), || {
        world.status()["routes"][route_index][format!("{side}_outage")]
            .as_str()
            .is_some_and(|reason| reason.contains(cause))
    });
}

fn a_route_whose_table_has_changed_stalls_alone(kind: Kind) {
    let mut world = World::new(kind);
    world.erp.sql("CREATE TABLE item (id {int} PRIMARY KEY); INSERT INTO item VALUES (1)");
    world.config += &format_route("item");
    world.erp.add_orders(1..=1);
    world.erp.add_triggers(&[Trigger(1, 0, "item", "id", "1", 0)]);
    world.once(3);
    assert_eq!(world.sent_orders(), [1]);

    let _node = world.spawn("serve");
    wait_for_outage(&world, 0, "source", "`name`");
    assert_eq!(world.status()["routes"][0]["is_stalled"], true);
    world.erp.sql("ALTER TABLE item ADD name {text}");
    wait_until("the item is sent", || world.files().len() == 2);
    wait_until("the outage is over", || world.status()["routes"][0]["is_stalled"] == false);
}

fn a_missing_target_table_is_an_outage(kind: Kind) {
    let mut world = World::new(kind);
    book_orders(&mut world);
    world.erp.add_orders(1..=1);
    let _node = world.spawn("serve");
    wait_until("it is stalled", || world.status()["routes"][0].to_string().to_lowercase().contains("booked"));
    world.erp.sql("CREATE TABLE booked (order_no {int})");
    wait_until("it has started", || world.erp.count("booked") == 1);

    world.erp.sql("DROP TABLE booked");
    world.erp.add_orders(2..=100);
    wait_until("it is out", || world.status()["routes"][0]["service_outage"].is_string());
    world.erp.sql("CREATE TABLE booked (order_no {int})");
    wait_until("it has recovered", || world.erp.count("booked") == 99);
    assert!(world.reasons().is_empty());
}

fn a_missing_grant_is_an_outage(kind: Kind) {
    let mut bank = Bank::new(kind);
    bank.add_postings(0..100);
    let role = bank.use_unprivileged_role();
    bank.erp.sql(&format!("REVOKE INSERT ON posting FROM {role}"));
    let run = bank.spawn("cc run PAY 1");
    wait_until("it is out", || bank.status()["execution_outages"][0]["since"].is_i64());
    assert!(bank.run("status", 0).printed().contains("permission denied"));
    bank.erp.sql(&format!("GRANT INSERT ON posting TO {role}"));
    run.exits(0);
    bank.assert_each_posted_once(100);
}

fn calls_that_wait_for_a_lock_stop_no_other_route(kind: Kind) {
    let mut world = World::new(kind);
    world.erp.sql("CREATE TABLE booked (order_no {int})");
    book_orders(&mut world);
    let route = world.config[world.config.find("[mappings").unwrap()..].to_owned();
    let mut bank = Bank::on(world);
    bank.config += &route;
    bank.add_postings(0..100);
    bank.set("services.post", "grouped = false");
    bank.use_sql("INSERT INTO posting SELECT :id, :account, :amount FROM pg_advisory_xact_lock_shared(1)");
    bank.erp.sql("SELECT pg_advisory_lock(1)");
    bank.run("cc start PAY 1", 0);
    let _node = bank.spawn("serve");
    wait_until("calls wait", || {
        bank.erp.count("pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'") >= 5
    });
    bank.erp.add_orders(1..=3);
    let started_at = std::time::Instant::now();
    wait_until("the orders are booked", || bank.erp.count("booked") == 3);
    assert!(started_at.elapsed() < Duration::from_secs(30), "they have waited for the calls' timeout");
}

fn a_jobs_slow_partitions_stop_no_route(kind: Kind) {
    let mut world = World::new(kind);
    world.config += "[[jobs.j.tasks]]\nparallelism = 10\npartition = { type = 'range', from = 1, to = 10, count = 10 }\n\
        run = { type = 'sql', sql = 'SELECT pg_advisory_xact_lock_shared(1), :start::int' }";
    world.erp.sql("SELECT pg_advisory_lock(1)");
    world.run("job run j --no-wait", 0);
    let _node = world.spawn("serve");
    let waiting_sessions = "pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'";
    wait_until("partitions wait", || world.erp.count(waiting_sessions) >= 5);
    world.erp.add_orders(1..=1);
    wait_until("the order is sent", || world.files().len() == 1);
    assert_eq!(world.ledger.lines("SELECT STATUS FROM PO_JOB_STATUS"), ["14"]);
}

fn an_internal_error_fails_only_its_record(kind: Kind) {
    let mut bank = Bank::new(kind);
    bank.erp.script(
        "CREATE FUNCTION post(account int) RETURNS void LANGUAGE plpgsql AS
         $$ BEGIN IF account = 7 THEN RAISE internal_error; END IF; END $$",
    );
    bank.use_sql("SELECT post(:account)");
    bank.add_postings([1, 7, 2]);
    bank.cc_run("", 3);
    assert_eq!(bank.record_statuses(), "15 16 15");
}

fn status_needs_only_the_store(kind: Kind) {
    let mut world = World::with(kind, Store::Outside);
    world.erp.sql("BEGIN; LOCK TABLE trig");
    assert!(world.status()["unreachable"][0].as_str().unwrap().contains("no answer"));
    world.erp.sql("DROP TABLE order_line; COMMIT");
    assert!(world.status()["unreachable"][0].as_str().unwrap().contains("order_line"));
    world.run("trace 1", 0);
}

fn serve_once_leaves_a_live_node_alone(kind: Kind) {
    let mut world = World::new(kind);
    let node = world.spawn("serve");
    node.logs("serving");
    world.run("serve --once", 1).logs("is running");
    world.erp.add_orders(1..=1);
    wait_until("the order is sent", || world.files().len() == 1);
    node.stop();
}

fn a_store_that_refuses_outcomes_stops_the_calls(kind: Kind) {
    let consumer = Consumer::start(|_| 200);
    let mut world = World::new(kind);
    world.deliver_to(&consumer);
    world.erp.add_orders(1..=20);
    world
        .ledger
        .script("CREATE TRIGGER is_full BEFORE UPDATE ON PO_CC_DATA BEGIN SELECT RAISE(ABORT, 'no space'); END");
    let _node = world.spawn("serve");
    wait_for_outage(&world, 0, "service", "no space");
    sleep(Duration::from_secs(2));
    world.ledger.script("DROP TRIGGER is_full");
    wait_until("all are done", || world.ledger.count("PO_CC_DATA WHERE DATA_STATUS = 15") == 20);
    assert_eq!(consumer.requests().len(), 20);
}
