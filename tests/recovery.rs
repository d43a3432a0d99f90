//! Promises 4 and 10: crashes, frozen nodes and lost connections.

use std::collections::HashMap;
use std::time::Duration;

use crate::rig::{Consumer, Kind, Needs, Store, Suite, World, tests, wait_until};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::EVERY_DATABASE;
        a_kill_around_any_commit_loses_nothing_with_the_store_inside,
        a_kill_around_any_commit_loses_nothing_with_the_store_outside,
        another_node_takes_over_from_a_killed_one,
        an_older_process_of_the_same_node_stops,
        a_call_of_five_leases_runs_once,
    );
    tests!(suite, Needs::A_SERVER;
        a_node_frozen_past_its_lease_neither_commits_nor_sends,
        a_node_frozen_between_its_two_commits_loses_and_doubles_nothing,
    );
    tests!(suite, Needs::POSTGRES; cut_connections_are_an_outage);
}

fn a_kill_around_any_commit_loses_nothing_with_the_store_inside(kind: Kind) {
    kill_around(World::with(kind, Store::Inside), &["claim", "capture", "settlement", "reflection", "verdicts"]);
}

fn a_kill_around_any_commit_loses_nothing_with_the_store_outside(kind: Kind) {
    kill_around(World::with(kind, Store::Outside), &["append", "capture", "confirm", "recovery", "settlement"]);
}

/// Three new orders for each kill, of which the target rejects one.
fn kill_around(mut world: World, commits: &[&str]) {
    let consumer = Consumer::start(|request| if request.order_no() % 3 == 0 { 400 } else { 200 });
    world.deliver_to(&consumer);
    // The restart must not need the lease to run out.
    world.set("store", r#"lease = "10m""#);
    let mut orders = 0;
    for point in commits.iter().flat_map(|commit| [format!("before-{commit}"), format!("after-{commit}")]) {
        world.erp.add_orders(orders + 1..=orders + 3);
        orders += 3;
        let first = point.ends_with("recovery").then_some("after-append");
        for point in first.into_iter().chain([point.as_str()]) {
            let mut node = world.spawn_with("serve --once", &[("FAILPOINTS", &format!("{point}=return"))]);
            assert_eq!(node.wait().code(), None, "{point} was never reached");
            world.assert_ledger_adds_up();
        }
        world.once(3);
        assert_eq!(world.record_statuses(), vec!["15 15 16"; orders as usize / 3].join(" "), "{point}");
        assert_eq!(world.erp.statuses(), vec!["1 1 1 1 1 1 3 3 3"; orders as usize / 3].join(" "), "{point}");
    }
    assert_one_id_each(&consumer, orders as usize);
}

/// Every order has arrived, and any repeat of one carried the same id.
fn assert_one_id_each(consumer: &Consumer, orders: usize) {
    let mut ids = HashMap::new();
    for request in consumer.requests() {
        assert_eq!(ids.entry(request.order_no()).or_insert_with(|| request.id().to_owned()), request.id());
    }
    assert_eq!(ids.len(), orders);
}

fn slow_world(kind: Kind, store: Store, call: Duration) -> (World, Consumer) {
    let consumer = Consumer::start(move |_| {
        std::thread::sleep(call);
        200
    });
    let mut world = World::with(kind, store);
    world.deliver_to(&consumer);
    world.set("store", r#"lease = "2s""#);
    (world, consumer)
}

fn until_done(world: &mut World, records: usize) {
    wait_until("all are done", || world.ledger.count("PO_CC_DATA WHERE DATA_STATUS = 15") == records);
    world.assert_ledger_adds_up();
}

fn another_node_takes_over_from_a_killed_one(kind: Kind) {
    let (mut world, consumer) = slow_world(kind, Store::Inside, Duration::from_millis(50));
    world.erp.add_orders(1..=300);
    let first = world.spawn("serve --node a");
    wait_until("it is in mid-chunk", || consumer.accepted_count() > 40);
    drop(first);
    let _second = world.spawn("serve --node b");
    until_done(&mut world, 300);
    assert_one_id_each(&consumer, 300);
}

fn an_older_process_of_the_same_node_stops(kind: Kind) {
    let mut world = World::new(kind);
    let older = world.spawn("serve --node a");
    older.logs("serving");
    let _newer = world.spawn("serve --node a");
    older.exits(1).logs("a newer process has started as node `a`");
    world.erp.add_orders(1..=1);
    until_done(&mut world, 1);
}

fn a_call_of_five_leases_runs_once(kind: Kind) {
    let (mut world, consumer) = slow_world(kind, Store::Inside, Duration::from_secs(10));
    world.erp.add_orders(1..=1);
    let nodes = ["a", "b"].map(|id| world.spawn(&format!("serve --node {id}")));
    until_done(&mut world, 1);
    assert_eq!(consumer.requests().iter().map(|request| request.repeats).collect::<Vec<_>>(), [0]);
    world.erp.add_orders(2..=2);
    wait_until("a second record is in", || world.ledger.count("PO_CC_DATA") == 2);
    assert_eq!(
        nodes.iter().map(|node| node.log().matches("serving").count()).sum::<usize>(),
        1,
        "the route never changed hands"
    );
}

fn a_node_frozen_past_its_lease_neither_commits_nor_sends(kind: Kind) {
    let (mut world, consumer) = slow_world(kind, Store::Inside, Duration::from_secs(1));
    world.set("routes.orders", "concurrency = 2");
    world.erp.add_orders(1..=4);
    let frozen = world.spawn("serve --node a");
    wait_until("the records are in", || world.ledger.count("PO_CC_DATA") == 4);
    // Between its transactions: only PostgreSQL ends those of a frozen client by itself.
    std::thread::sleep(Duration::from_millis(500));
    frozen.signal("STOP");
    let _second = world.spawn("serve --node b");
    until_done(&mut world, 4);
    let sent = consumer.requests().len();
    frozen.signal("CONT");
    frozen.logs("starting over");
    frozen.stop();
    world.erp.add_orders(5..=5);
    until_done(&mut world, 5);
    assert_eq!(consumer.requests().len(), sent + 1);
}

fn a_node_frozen_between_its_two_commits_loses_and_doubles_nothing(kind: Kind) {
    let (mut world, consumer) = slow_world(kind, Store::Outside, Duration::ZERO);
    world.erp.add_orders(1..=3);
    let frozen =
        world.spawn_with("serve --node a", &[("FAILPOINTS", "before-capture=1*sleep(2000)"), ("ROWGATE_LOG", "trace")]);
    frozen.logs("before-capture");
    frozen.signal("STOP");
    let second = world.spawn("serve --node b");
    if kind == Kind::Postgres {
        // It ends the transaction of a silent client by itself.
        until_done(&mut world, 3);
    } else {
        second.logs("cannot capture");
        assert_eq!((world.record_statuses(), consumer.requests().len()), ("0 0 0".into(), 0));
    }
    frozen.signal("CONT");
    frozen.logs("starting over");
    until_done(&mut world, 3);
    assert_eq!((world.record_statuses(), world.erp.count("trig WHERE status <> 1")), ("15 15 15".into(), 0));
    assert_one_id_each(&consumer, 3);
}

fn cut_connections_are_an_outage(kind: Kind) {
    let (mut world, consumer) = slow_world(kind, Store::Outside, Duration::ZERO);
    let node = world.spawn("serve");
    node.logs("serving");
    let pid = |session: &mut crate::rig::Session| session.lines("SELECT pg_backend_pid()").remove(0);
    let ours = format!("{}, {}", pid(&mut world.erp), pid(&mut world.ledger));
    let cut = format!(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND pid NOT IN ({ours})"
    );
    for round in 0..20 {
        world.erp.add_orders(50 * round + 1..=50 * round + 50);
        std::thread::sleep(Duration::from_millis(round as u64 * 37 % 150));
        if round % 2 == 0 { &mut world.erp } else { &mut world.ledger }.script(&cut);
    }
    until_done(&mut world, 1000);
    assert_eq!((world.ledger.count("PO_CC_DATA"), world.erp.count("trig WHERE status <> 1")), (1000, 0));
    assert_one_id_each(&consumer, 1000);
}
