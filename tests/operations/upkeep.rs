//! `reconcile`, `purge`, retention and alerts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::*;
use crate::rig::{Bank, Needs, tests, wait_until};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::EVERY_DATABASE; reconcile_names_what_disagrees, a_purge_takes_only_what_is_resolved, a_purged_execution_keeps_its_id);
    tests!(suite, Needs::SQLITE; alerts_tell_of_failures_outages_and_their_end);
}

fn reconcile_names_what_disagrees(kind: Kind) {
    let (mut world, _consumer) = with_a_bad_order(kind, Store::Inside);
    world.erp.add_families([(1, 1)], [1, 1]);
    world.once(3);
    let report = world.run("reconcile --json", 0).json();
    assert_eq!(["records", "families", "earlier_families"].map(|count| report[count].as_i64().unwrap()), [3, 3, 1]);

    world.erp.sql("UPDATE trig SET status = 4 - status WHERE rowkey IN (10, 20)");
    world.erp.add_families([(100, 1)], [1, 1]);
    world.ledger.sql("UPDATE PO_CC_DATA SET DATA_STATUS = 0 WHERE SEQ = 2");
    let printed = world.run("reconcile", 3).printed();
    for disagreement in [
        "trigger row 10 is 3, and its record is done",
        "trigger row 20 is 1, and its record has failed",
        "trigger row 100 was taken, and the ledger has no record of it",
        "record 2 is not done, and in no chunk or queue",
        "the done in PO_CC_SUMR are off by 1 of 3.25",
        "5 disagree",
    ] {
        assert!(printed.contains(disagreement), "{disagreement} in {printed}");
    }
}

fn a_purge_takes_only_what_is_resolved(kind: Kind) {
    let (mut world, _consumer) = with_a_bad_order(kind, Store::Inside);
    world.erp.add_orders(4..=2100);
    world.erp.add_families([(100_000, 2)], [0, 0]);
    world.once(3);
    world.erp.sql("UPDATE trig SET status = 0 WHERE rowkey = 41; UPDATE trig SET status = -1 WHERE rowkey = 52");
    world.run("purge", 2);
    assert_eq!(world.run("purge --older-than 1d --json", 0).json()["records"], 0);

    // Each batch commits by itself.
    world.spawn_with("purge --older-than 1ms --trigger-rows", &[("FAILPOINTS", "before-purge=2*off->return")]).wait();
    assert_eq!(world.ledger.count("PO_CC_DATA"), 2101 - 999);
    world.assert_ledger_adds_up();
    world.config += "[retention]\nkeep = '1ms'\ntrigger_rows = true";
    world.run("purge", 0);
    assert_eq!((world.record_statuses(), world.erp.statuses()), ("16 0".into(), "3 3 3 1 0 1 1 1 -1 1 1 1".into()));
    assert_eq!(world.ledger.count("RG_RECORD"), 2);
    world.assert_ledger_adds_up();
}

fn a_purged_execution_keeps_its_id(kind: Kind) {
    let mut bank = Bank::on(World::with(kind, Store::Outside));
    bank.add_postings([1, -1]);
    bank.cc_run("", 3);
    bank.ledger.sql("UPDATE PO_CC_SUMR SET CC_END_TIME = '20200101000000'");
    assert_eq!(bank.run("purge --older-than 1d --json", 0).json()["records"], 0);
    bank.ledger.sql("UPDATE PO_CC_DATA SET DATA1 = REPLACE(DATA1, '-1', '1')");
    bank.cc_run("--retry", 0);
    bank.ledger.sql("UPDATE PO_CC_SUMR SET CC_END_TIME = '20200101000000'");
    bank.config += "[retention]\nkeep = '1d'";
    let _node = bank.spawn("serve");
    wait_until("a serving node has purged it", || bank.ledger.count("PO_CC_DATA") + bank.erp.count("RG_RECEIPT") == 0);
    bank.write("in.csv", "id\n1\n");
    bank.run("cc load PAY 1 in.csv", 1).logs("exists already");
}

fn alerts_tell_of_failures_outages_and_their_end(kind: Kind) {
    let (mut world, is_down, pager) = (World::new(kind), Arc::new(AtomicBool::new(true)), Consumer::start(|_| 200));
    let seen = is_down.clone();
    let consumer = Consumer::start(move |_| if seen.load(Ordering::SeqCst) { 503 } else { 422 });
    world.deliver_to(&consumer);
    world.config += &format!(
        "[alerts]\nservice = 'pager'\noutage = '1ms'\nbacklog = '1s'\n[services.pager]\ntype = 'http'\nurl = '{}'",
        pager.url
    );
    world.erp.add_orders(1..=1);
    let _nodes = ["a", "b"].map(|node| world.spawn(&format!("serve --node {node}")));
    let told = || {
        let alerts = pager
            .requests()
            .into_iter()
            .map(|request| serde_json::from_str::<serde_json::Value>(&request.body).unwrap());
        let mut told = Vec::from_iter(alerts.map(|alert| {
            ["alert", "subject", "state"].map(|field| alert[field].as_str().unwrap().to_owned()).join(" ")
        }));
        told.sort();
        told
    };
    wait_until("both are told", || told() == ["backlog orders firing", "outage orders firing"]);
    is_down.store(false, Ordering::SeqCst);
    wait_until("their end and the failure are told", || told().len() >= 5);
    assert_eq!(
        told(),
        [
            "backlog orders firing",
            "backlog orders resolved",
            "failures orders firing",
            "outage orders firing",
            "outage orders resolved"
        ]
    );
}
