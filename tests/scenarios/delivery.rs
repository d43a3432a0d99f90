//! Promises 7 to 9 and 11: order, retries, outages and totals.

use std::collections::HashSet;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use crate::rig::{Consumer, Kind, Needs, Request, Store, Suite, World, tests, wait_until};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::EVERY_DATABASE;
        a_waiting_record_holds_back_only_its_own_key,
        a_corrected_family_supersedes_its_failed_record,
        a_failed_record_holds_other_families_of_its_key_unless_the_route_lets_them_supersede,
        every_key_stays_in_order_among_random_failures,
        a_rejection_never_touches_a_row_at_0_or_minus_1,
        an_outage_uses_up_no_tries_and_drains_in_order,
        an_execution_ends_when_its_day_is_over,
        nodes_even_out_their_routes,
    );
    tests!(suite, Needs::SQLITE;
        refusals_of_login_load_or_address_are_outages,
        a_refused_connection_or_a_lost_directory_is_an_outage,
        a_record_that_breaks_the_target_fails_while_others_succeed_around_it,
        a_record_that_the_target_forbids_waits_aside,
        a_crowd_of_bad_records_never_stops_the_route,
        concurrency_is_live_and_a_restart_keeps_a_suspend,
    );
}

fn world_with(kind: Kind, script: impl Fn(&Request) -> u16 + Send + Sync + 'static) -> (World, Consumer) {
    let (mut world, consumer) = (World::new(kind), Consumer::start(script));
    world.deliver_to(&consumer);
    (world, consumer)
}

/// A consumer whose answer the test can change.
fn switch(status: u16) -> (Arc<AtomicU16>, impl Fn(&Request) -> u16 + Send + Sync) {
    let status = Arc::new(AtomicU16::new(status));
    (status.clone(), move |_: &Request| status.load(SeqCst))
}

fn seq(request: &Request) -> i64 {
    request.id().split('-').nth(2).unwrap().parse().unwrap()
}

fn assert_each_key_in_order(consumer: &Consumer, records: usize) {
    let mut accepted: Vec<_> = consumer.accepted().iter().map(|request| (request.order_no(), seq(request))).collect();
    accepted.sort_by_key(|(order, _)| *order);
    assert!(accepted.is_sorted_by(|a, b| a < b), "{accepted:?}");
    assert_eq!(accepted.len(), records);
}

fn a_waiting_record_holds_back_only_its_own_key(kind: Kind) {
    let (mut world, consumer) =
        world_with(kind, |request| if seq(request) == 0 && request.repeats < 2 { 409 } else { 200 });
    world.set("routes.orders", "retries = 2");
    world.erp.add_order_rows(1..=2);
    world.erp.add_families([(10, 1), (20, 1), (30, 2)], [0, 0]);
    world.once(0);
    assert_eq!(consumer.accepted().iter().map(seq).collect::<Vec<_>>(), [2, 0, 1]);
    let requests = consumer.requests();
    assert_eq!((requests.len(), requests.iter().map(Request::id).collect::<HashSet<_>>().len()), (5, 3));
    assert_eq!(requests[0].headers["content-type"], "application/xml; charset=utf-8");
    assert_eq!((world.erp.count("trig WHERE status <> 1"), world.ledger.count("RG_PARKED")), (0, 0));
}

fn a_corrected_family_supersedes_its_failed_record(kind: Kind) {
    let consumer = Consumer::start(|request| if request.message().text("note") == "first" { 422 } else { 200 });
    let mut world = World::with(kind, Store::Outside);
    world.deliver_to(&consumer);
    world.erp.add_orders(1..=1);
    world.once(3);
    assert_eq!(
        (world.erp.statuses(), world.reasons()),
        ("3 3 3".into(), vec!["HTTP 422 Unprocessable Entity: answer 422".into()])
    );
    world.once(3);

    world.erp.sql("UPDATE order_head SET note = 'mended'; UPDATE trig SET status = 0 WHERE rowkey = 10");
    world.once(0);
    assert_eq!(consumer.requests().iter().map(|request| request.status).collect::<Vec<_>>(), [422, 200]);
    assert_eq!((world.erp.statuses(), world.record_statuses()), ("1 1 1".into(), "16 15".into()));
}

fn a_failed_record_holds_other_families_of_its_key_unless_the_route_lets_them_supersede(kind: Kind) {
    let (mut world, consumer) = world_with(kind, |request| if seq(request) == 0 { 400 } else { 200 });
    world.erp.add_orders(1..=1);
    world.once(3);
    world.erp.add_families([(20, 1)], [0, 0]);
    world.once(3);
    assert_eq!((world.record_statuses(), consumer.requests().len()), ("16 0".into(), 1));
    assert_eq!(world.status()["routes"][0]["held"], 1);

    world.set("routes.orders", r#"supersede = "key""#);
    world.erp.add_families([(30, 1)], [0, 0]);
    world.once(0);
    assert_eq!(
        (world.record_statuses(), consumer.accepted().iter().map(seq).collect()),
        ("16 15 15".into(), vec![1, 2])
    );
}

fn every_key_stays_in_order_among_random_failures(kind: Kind) {
    let (mut world, consumer) = world_with(kind, |request| {
        match ((seq(request) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 58, request.repeats) {
            (0, 0..2) | (1, 0) => 409,
            (2, 0) => 500,
            (3, 0) => 429,
            _ => 200,
        }
    });
    world.set("routes.orders", "retries = 5\nchunk_size = 7");
    world.edit("200ms", "5ms");
    world.erp.add_order_rows(1..=60);
    world.erp.add_families((1..=1500).map(|n| (10 * n, 1 + n * n % 59)), [0, 0]);
    let node = world.spawn("serve");
    wait_until("all are delivered", || consumer.accepted_count() >= 1500);
    node.stop();
    world.once(0);
    assert_each_key_in_order(&consumer, 1500);
    assert_eq!(["RG_PARKED", "PO_CC_SVCM"].map(|table| world.ledger.count(table)), [0, 0]);
}

fn a_rejection_never_touches_a_row_at_0_or_minus_1(kind: Kind) {
    let (status, script) = switch(503);
    let (mut world, _consumer) = world_with(kind, script);
    world.erp.add_orders(1..=1);
    world.once(3);
    world.erp.sql("UPDATE trig SET status = 0 WHERE rowkey = 11; UPDATE trig SET status = -1 WHERE rowkey = 12");
    status.store(400, SeqCst);
    world.once(3);
    assert_eq!(world.erp.statuses(), "3 0 -1");
}

fn an_outage_uses_up_no_tries_and_drains_in_order(kind: Kind) {
    for down in [503, 502] {
        let (status, script) = switch(down);
        let (mut world, consumer) = world_with(kind, script);
        world.erp.add_order_rows(1..=10);
        world.erp.add_families((1..=30).map(|n| (10 * n, 1 + n % 10)), [0, 0]);
        let node = world.spawn("serve");
        wait_until("the outage has outlasted any retries", || {
            consumer.requests().iter().any(|request| request.repeats >= 4)
        });
        assert!(world.status()["routes"][0]["service_outage"].as_str().unwrap().contains(&down.to_string()));
        status.store(200, SeqCst);
        wait_until("all are delivered", || consumer.accepted_count() == 30);
        node.stop();
        assert_each_key_in_order(&consumer, 30);
        assert_eq!(world.erp.count("trig WHERE status <> 1"), 0);
        assert!(world.status()["routes"][0]["service_outage"].is_null());
    }
}

fn an_execution_ends_when_its_day_is_over(kind: Kind) {
    let (mut world, _consumer) = world_with(kind, |request| if request.order_no() == 2 { 400 } else { 200 });
    for (order, day, code) in [(1, "20200101", 0), (2, "20200102", 3)] {
        world.erp.add_orders(order..=order);
        world.once(code);
        for table in ["PO_CC_SUMR", "PO_CC_DATA", "RG_RECORD", "RG_PARKED", "RG_ROUTE"] {
            world.ledger.sql(&format!("UPDATE {table} SET CC_EXE_ID = '{day}' WHERE CC_EXE_ID > '2021'"));
        }
    }
    world.erp.add_families([(30, 2)], [0, 0]);
    world.once(3);
    assert_eq!(world.ledger.lines("SELECT CC_STATUS FROM PO_CC_SUMR ORDER BY CC_EXE_ID"), ["15", "16", "14"]);
    assert_eq!(
        world.ledger.lines("SELECT SEQ, DATA_STATUS FROM PO_CC_DATA ORDER BY CC_EXE_ID"),
        ["0 15", "0 16", "0 0"],
        "order holds across days"
    );
}

fn refusals_of_login_load_or_address_are_outages(kind: Kind) {
    let (status, script) = switch(0);
    let (mut world, consumer) = world_with(kind, script);
    world.edit("200ms", "5ms");
    world.erp.add_orders(1..=2);
    for refusal in [401, 403, 429, 302, 500] {
        status.store(refusal, SeqCst);
        let (asked, node) = (consumer.requests().len(), world.spawn("serve"));
        wait_until("it has been tried again", || consumer.requests().len() > asked + 6);
        node.stop();
        assert_eq!(
            (world.record_statuses(), world.erp.count("trig WHERE status <> 1")),
            ("0 0".into(), 0),
            "{refusal}"
        );
    }
    world.once(3);
    status.store(200, SeqCst);
    world.once(0);
}

fn a_refused_connection_or_a_lost_directory_is_an_outage(kind: Kind) {
    let mut world = World::new(kind);
    let node = world.spawn("serve");
    node.logs("serving");
    std::fs::remove_dir(world.path("out")).unwrap();
    std::fs::write(world.path("out"), "in the way").unwrap();
    world.erp.add_orders(1..=1);
    node.logs("the service is out");
    std::fs::remove_file(world.path("out")).unwrap();
    wait_until("it is delivered", || world.sent_orders() == [1]);
    node.stop();

    // Bound but not listening: connections are refused, and nobody else can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    world.deliver_to_url(&format!("http://user:hunter2@{}/?token=hunter2", socket.local_addr().unwrap()));
    world.erp.add_orders(2..=2);
    let node = world.spawn_with("serve", &[("ROWGATE_LOG", "trace")]);
    node.logs("refused");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener: TcpListener = runtime.block_on(async { socket.listen(16)?.into_std() }).unwrap();
    listener.set_nonblocking(false).unwrap();
    let consumer = Consumer::on(listener, |_| 200);
    wait_until("it is delivered", || consumer.accepted_count() == 1);
    assert!(!node.stop().log().contains("hunter2"));
}

fn a_record_that_breaks_the_target_fails_while_others_succeed_around_it(kind: Kind) {
    let (mut world, consumer) = world_with(kind, |request| match request.order_no() {
        3 => 500,
        5 => {
            std::thread::sleep(Duration::from_secs(3));
            504
        }
        _ => 200,
    });
    world.set("services.warehouse", r#"timeout = "1s""#);
    world.erp.add_orders(1..=40);
    world.once(3);
    assert_eq!(world.reasons().len(), 1, "nothing has got through since the timeout");
    let node = world.spawn("serve");
    world.erp.add_orders(41..=41);
    wait_until("both have failed", || world.erp.count("trig WHERE status = 3") == 6);
    node.stop();
    assert_eq!(
        world.reasons(),
        [
            "HTTP 500 Internal Server Error: answer 500; the outcome is unknown",
            "no answer within 1s; the outcome is unknown"
        ]
    );
    assert_eq!((consumer.accepted_count(), world.erp.count("trig WHERE status = 3")), (39, 6));
}

fn a_record_that_the_target_forbids_waits_aside(kind: Kind) {
    let (mut world, consumer) = world_with(kind, |request| if request.order_no() == 1 { 403 } else { 200 });
    world.erp.add_orders(1..=100);
    let node = world.spawn("serve");
    wait_until("the others are delivered, and the chunk has ended", || {
        consumer.accepted_count() == 99 && world.ledger.count("PO_CC_SVCM") == 0
    });
    node.stop();
    assert_eq!(["waiting", "failed"].map(|state| world.status()["routes"][0][state].clone()), [1, 0]);
}

fn nodes_even_out_their_routes(kind: Kind) {
    let mut world = World::new(kind);
    world.config += r#"[mappings.line]
element = "Line"
table = "order_line"
[routes.lines]
from = { type = "trigger_table", database = "erp", table = "trig", mapping = "line" }
to = "warehouse"
"#;
    let owners =
        |world: &World| [0, 1].map(|i| world.status()["routes"][i]["node"].as_str().unwrap_or("-").to_owned()).concat();
    let _first = world.spawn("serve --node a");
    wait_until("one node has both", || owners(&world) == "aa");
    let second = world.spawn("serve --node b");
    wait_until("each has one", || ["ab", "ba"].contains(&owners(&world).as_str()));
    second.stop();
    wait_until("the first has both again", || owners(&world) == "aa");
    assert_eq!(world.ledger.lines("SELECT NODE_ID, STATUS FROM PO_NODE ORDER BY NODE_ID"), ["a 1", "b 0"]);
}

fn a_crowd_of_bad_records_never_stops_the_route(kind: Kind) {
    for refusal in [500, 403] {
        let (mut world, consumer) =
            world_with(kind, move |request| if request.order_no() <= 60 { refusal } else { 200 });
        world.erp.add_orders(1..=60);
        let node = world.spawn("serve");
        node.logs("the service is out");
        world.erp.add_orders(61..=100);
        wait_until("the good ones are delivered", || consumer.accepted_count() == 40);
    }
}

fn concurrency_is_live_and_a_restart_keeps_a_suspend(kind: Kind) {
    let (now, most) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let peak = most.clone();
    let (mut world, consumer) = world_with(kind, move |_| {
        peak.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
        std::thread::sleep(Duration::from_millis(50));
        now.fetch_sub(1, SeqCst);
        200
    });
    world.set("routes.orders", "concurrency = 9");
    world.once(0);
    world.ledger.sql("UPDATE PO_CC_MAIN SET CONCURRENT_NUM = 0");
    world.erp.add_orders(1..=30);
    world.once(3);
    let node = world.spawn("serve");
    node.logs("serving");
    assert_eq!(
        (world.ledger.lines("SELECT CONCURRENT_NUM FROM PO_CC_MAIN"), consumer.accepted_count()),
        (vec!["0".into()], 0)
    );
    world.ledger.sql("UPDATE PO_CC_MAIN SET CONCURRENT_NUM = 3");
    wait_until("all are delivered", || consumer.accepted_count() == 30);
    assert_eq!(most.load(SeqCst), 3);
}
