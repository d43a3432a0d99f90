//! One key or record holds up no other.

use std::time::Duration;

use crate::rig::{Consumer, Kind, Needs, Suite, Trigger, World, tests, wait_until};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::SQLITE; good_orders_between_runs_of_bad_ones_are_sent);
    tests!(suite, Needs::EVERY_DATABASE; a_hot_key_lets_others_pass_and_keeps_its_order, held_records_drain_in_groups_and_in_order);
}

fn good_orders_between_runs_of_bad_ones_are_sent(kind: Kind) {
    let consumer = Consumer::start(|request| if (201..=220).contains(&request.order_no()) { 200 } else { 500 });
    let mut world = World::new(kind);
    world.deliver_to(&consumer);
    world.edit("max_backoff = \"200ms\"", "");
    world.erp.add_orders(1..=420);
    let _node = world.spawn("serve");
    wait_until("the good ones are sent", || consumer.accepted_count() == 20);
}

fn a_hot_key_lets_others_pass_and_keeps_its_order(kind: Kind) {
    const HOT_COUNT: i64 = 10_000;
    let consumer = Consumer::start(|_| {
        std::thread::sleep(Duration::from_millis(50));
        200
    });
    let mut world = World::new(kind);
    world.deliver_to(&consumer);
    world.map("[{ columns = '*' }]");
    world.erp.add_order_rows(1..=2);
    let key = |rowkey| if rowkey <= HOT_COUNT { "1" } else { "2" };
    let triggers = (1..=HOT_COUNT + 1).map(|rowkey| Trigger(rowkey, 0, "order_head", "order_no", key(rowkey), 0));
    world.erp.add_triggers(&Vec::from_iter(triggers));
    let node = world.spawn("serve");
    wait_until("order 2 is sent", || consumer.accepted().iter().any(|request| request.order_no() == 2));
    let earlier_count = consumer.accepted_count();
    wait_until("order 1 goes on", || consumer.accepted_count() > earlier_count + 40);
    node.stop();
    let hot_requests = consumer.accepted().into_iter().filter(|request| request.order_no() == 1);
    let seqs =
        Vec::from_iter(hot_requests.map(|request| request.id().split('-').nth(2).unwrap().parse::<usize>().unwrap()));
    assert_eq!(seqs, Vec::from_iter(0..seqs.len()));
    world.run("reconcile", 0);
}

fn held_records_drain_in_groups_and_in_order(kind: Kind) {
    const RECORD_COUNT: i64 = 1000;
    let mut world = World::new(kind);
    world.erp.sql("CREATE TABLE booked (version {int}); CREATE TABLE closed (version {int}); INSERT INTO closed VALUES (0), (700)");
    world.erp.sql("INSERT INTO booked VALUES (-1)");
    // It changes a row only for the next record in order, and not for a closed one.
    let sql = "UPDATE booked SET version = version + 1 WHERE version + 1 = :rowgate_seq AND version + 1 NOT IN (SELECT version FROM closed)";
    world.edit("type = \"directory\"\npath = \"out\"", &format!("type = 'sql'\ndatabase = 'erp'\nsql = '{sql}'"));
    world.map("[{ columns = '*' }]");
    world.erp.add_order_rows(1..=1);
    let triggers = (1..=RECORD_COUNT).map(|rowkey| Trigger(rowkey, 0, "order_head", "order_no", "1", 0));
    world.erp.add_triggers(&Vec::from_iter(triggers));
    world.once(3);
    for (closed_version, exit_code, last_version) in [(0, 3, "699"), (700, 0, "999")] {
        world.erp.sql(&format!("DELETE FROM closed WHERE version = {closed_version}"));
        world.run("retry orders", 0);
        let log =
            world.spawn_with("serve --once", &[("ROWGATE_LOG", "rowgate::fail_point=trace")]).exits(exit_code).log();
        assert_eq!(world.erp.lines("SELECT version FROM booked"), [last_version]);
        assert!((1..100).contains(&log.matches("after-settlement").count()));
        world.run("reconcile", 0);
    }
}
