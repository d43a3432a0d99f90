//! Three real processes on one execution.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use crate::rig::{Bank, Consumer, Crashing, Kind, Needs, Process, Suite, World, tests, wait_until};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::A_SERVER;
        static_weights_split_the_work,
        all_nodes_together_keep_to_concurrent_num,
        a_killed_nodes_work_is_taken_over,
    );
    tests!(suite, Needs::POSTGRES; a_node_frozen_past_its_lease_cannot_post_again, a_call_of_five_leases_posts_once);
    tests!(suite, Needs::POSTGRES.and("ROWGATE_TEST_CRASH_COMMAND"); a_crash_of_the_database_loses_and_doubles_nothing);
}

fn three_nodes(bank: &mut Bank) -> [Process; 3] {
    bank.set("store", r#"lease = "2s""#);
    let nodes = ["a", "b", "c"].map(|id| bank.spawn(&format!("serve --node {id}")));
    nodes.iter().for_each(|node| node.logs("started"));
    bank.run("cc start PAY 1", 0);
    nodes
}

/// Starts an execution that lasts a few seconds, and waits until node `a` is in the middle of it.
fn under_way(bank: &mut Bank) -> [Process; 3] {
    bank.set("center_cuts.PAY", "rate = 600");
    bank.add_postings((0..3000).map(|id| if id % 500 == 0 { -1 } else { id }));
    let nodes = three_nodes(bank);
    wait_until("`a` has posted some", || {
        bank.ledger.count("PO_NODE_JOB_SUMR WHERE NODE_ID = 'a' AND NML_CNT > 0") == 1
    });
    nodes
}

fn assert_ends_exactly(bank: &mut Bank) {
    bank.until("16 2994 6");
    bank.assert_each_posted_once(2994);
    assert_eq!(bank.ledger.lines("SELECT SUM(NML_CNT), SUM(ERR_CNT) FROM PO_NODE_JOB_SUMR"), ["2994 6"]);
}

fn static_weights_split_the_work(kind: Kind) {
    let mut bank = Bank::new(kind);
    bank.set("center_cuts.PAY", "allocation = \"static\"\nconcurrency = 1");
    bank.ledger.sql(
        "INSERT INTO PO_NODE_JOB (NODE_ID, JOB_ID, NODE_WEIGHT) VALUES ('a', 'PAY', 1);
        INSERT INTO PO_NODE_JOB (NODE_ID, JOB_ID, NODE_WEIGHT) VALUES ('b', 'PAY', 3)",
    );
    bank.add_postings(0..2000);
    let _nodes = three_nodes(&mut bank);
    bank.until("15 2000 0");
    let done: Vec<usize> = bank
        .ledger
        .lines("SELECT NML_CNT FROM PO_NODE_JOB_SUMR ORDER BY NODE_ID")
        .iter()
        .map(|n| n.parse().unwrap())
        .collect();
    assert!(done.len() == 2 && (450..=550).contains(&done[0]), "{done:?}");
    bank.assert_each_posted_once(2000);
}

fn all_nodes_together_keep_to_concurrent_num(kind: Kind) {
    let (now, most) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let peak = most.clone();
    let consumer = Consumer::start(move |_| {
        peak.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
        std::thread::sleep(Duration::from_millis(40));
        now.fetch_sub(1, SeqCst);
        200
    });
    let mut bank = Bank::new(kind);
    bank.post_to(&consumer);
    bank.edit("chunk_size = 50", "chunk_size = 5\nconcurrency = 5");
    bank.add_postings(0..500);
    let _nodes = three_nodes(&mut bank);
    bank.until("15 500 0");
    assert_eq!(
        (most.load(SeqCst), consumer.requests().len(), bank.ledger.count("PO_NODE_JOB_SUMR WHERE NML_CNT > 0")),
        (5, 500, 3)
    );
}

fn a_killed_nodes_work_is_taken_over(kind: Kind) {
    let mut bank = Bank::new(kind);
    let nodes = under_way(&mut bank);
    nodes[0].signal("KILL");
    assert_ends_exactly(&mut bank);
}

fn a_node_frozen_past_its_lease_cannot_post_again(kind: Kind) {
    let mut bank = Bank::new(kind);
    let nodes = under_way(&mut bank);
    nodes[0].signal("STOP");
    wait_until("its claim has been taken", || bank.ledger.count("RG_CLAIM WHERE NODE_ID = 'a'") == 0);
    nodes[0].signal("CONT");
    nodes[0].logs("starting over");
    assert_ends_exactly(&mut bank);
}

fn a_call_of_five_leases_posts_once(kind: Kind) {
    let mut bank = Bank::new(kind);
    bank.erp.sql("CREATE SEQUENCE calls");
    bank.use_sql("INSERT INTO posting SELECT nextval('calls') FROM pg_sleep(10)");
    bank.add_postings([1]);
    let _nodes = three_nodes(&mut bank);
    bank.until("15 1 0");
    assert_eq!(bank.erp.lines("SELECT id, last_value FROM posting, calls"), ["1 1"]);
}

fn a_crash_of_the_database_loses_and_doubles_nothing(_: Kind) {
    let server = Crashing::take();
    let mut bank = Bank::on(World::on(server.database(), None));
    let _nodes = under_way(&mut bank);
    server.crash();
    (bank.0.erp, bank.0.ledger) = (bank.db.session(), bank.db.session());
    assert!(bank.done() < 2994, "the crash came too late to test anything");
    assert_ends_exactly(&mut bank);
}
