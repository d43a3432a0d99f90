//! Steering an execution while it runs.

use std::time::{Duration, Instant};

use crate::rig::{Bank, Kind, Needs, Suite, tests, wait_until};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::EVERY_DATABASE;
        an_operator_suspends_resumes_and_terminates,
        concurrent_num_suspends_resumes_and_terminates,
        a_resume_restores_the_concurrency_and_a_serving_node_finishes_its_part,
        too_many_errors_suspend_the_execution,
        a_kill_in_mid_chunk_posts_each_record_once,
    );
    tests!(suite, Needs::SQLITE; the_rate_is_never_exceeded);
}

fn slow_bank(kind: Kind) -> Bank {
    let mut bank = Bank::new(kind);
    bank.set("center_cuts.PAY", "rate = 100");
    bank.add_postings(0..2000);
    bank
}

fn an_operator_suspends_resumes_and_terminates(kind: Kind) {
    let mut bank = slow_bank(kind);
    let run = bank.spawn("cc run PAY 1");
    wait_until("it is under way", || bank.done() > 0);
    assert_eq!(bank.run("cc suspend PAY 1 --json", 0).json()["suspended_by"], "operator");
    let paused_at = bank.done();
    bank.run("serve --once --node other", 3);
    assert_eq!(bank.summary(), format!("20 {paused_at} 0"));

    bank.run("cc resume PAY 1", 0);
    wait_until("it goes on", || bank.done() > paused_at);
    bank.run("cc terminate PAY 1", 0);
    run.exits(3);
    let done = bank.done();
    assert!(done < 2000 && bank.summary().starts_with("21 "));
    bank.assert_each_posted_once(done);
    bank.run("cc resume PAY 1", 1).logs("is not running");

    bank.edit("rate = 100", "");
    bank.run("cc run PAY 1 --retry", 1).logs("was terminated");
    bank.cc_run("--retry --remaining", 0);
    bank.assert_each_posted_once(2000);
}

fn concurrent_num_suspends_resumes_and_terminates(kind: Kind) {
    let mut bank = slow_bank(kind);
    let _node = bank.spawn("serve");
    bank.run("cc start PAY 1", 0);
    for (concurrency, status) in [(0, "20 "), (4, "14 "), (-1, "21 ")] {
        let before = bank.done();
        bank.ledger.sql(&format!("UPDATE PO_CC_MAIN SET CONCURRENT_NUM = {concurrency}"));
        wait_until(&format!("the status is {status}"), || {
            bank.summary().starts_with(status) && (concurrency <= 0 || bank.done() > before)
        });
    }
}

fn a_resume_restores_the_concurrency_and_a_serving_node_finishes_its_part(kind: Kind) {
    let mut bank = Bank::new(kind);
    bank.set("center_cuts.PAY", "rate = 40\nconcurrency = 8");
    bank.add_postings(0..200);
    bank.run("cc start PAY 1", 0);
    bank.ledger.sql("UPDATE PO_CC_MAIN SET CONCURRENT_NUM = 3");
    for order in ["suspend PAY", "suspend PAY", "resume PAY"] {
        bank.run(&format!("cc {order}"), 0);
    }
    let _node = bank.spawn("serve");
    wait_until("it is under way", || bank.done() > 0);
    bank.run("cc suspend PAY 1", 0);
    bank.cc_run("", 0);
    bank.assert_each_posted_once(200);
    assert_eq!(bank.ledger.lines("SELECT CONCURRENT_NUM FROM PO_CC_MAIN"), ["3"]);
}

fn too_many_errors_suspend_the_execution(kind: Kind) {
    let mut bank = Bank::new(kind);
    bank.set("center_cuts.PAY", "max_errors = 3\nconcurrency = 1");
    bank.add_postings((0..600).map(|id| if (100..500).contains(&id) { -1 } else { 1 }));
    assert!(bank.cc_run("", 3).contains("suspended after too many errors"));
    assert!(bank.summary().starts_with("20 100 ") && bank.reasons().len() < 200, "{}", bank.summary());
    bank.ledger.sql(r#"UPDATE PO_CC_DATA SET DATA1 = REPLACE(DATA1, '-1', '1')"#);
    bank.cc_run("", 3);
    bank.cc_run("--retry", 0);
    bank.assert_each_posted_once(600);
}

fn a_kill_in_mid_chunk_posts_each_record_once(kind: Kind) {
    let mut bank = Bank::new(kind);
    bank.set("store", r#"lease = "10m""#);
    bank.set("center_cuts.PAY", "concurrency = 2");
    bank.add_postings((0..1000).map(|id| if id % 100 == 0 { -1 } else { id }));
    let points = [
        "after-start",
        "after-chunks",
        "before-records=2*off->",
        "after-records=2*off->",
        "before-settlement",
        "after-settlement",
        "before-leave",
    ];
    for point in
        points.map(|point| if point.contains('=') { format!("{point}return") } else { format!("{point}=return") })
    {
        assert_eq!(bank.spawn_with("cc run PAY 1", &[("FAILPOINTS", &point)]).wait().code(), None, "{point}");
        let done = bank.done();
        bank.assert_each_posted_once(done);
    }
    bank.cc_run("", 3);
    assert_eq!(bank.summary(), "16 990 10");
    bank.assert_each_posted_once(990);
}

fn the_rate_is_never_exceeded(kind: Kind) {
    let mut bank = slow_bank(kind);
    let (began, _run) = (Instant::now(), bank.spawn("cc run PAY 1"));
    wait_until("some are done", || bank.done() >= 110);
    assert!(began.elapsed() >= Duration::from_secs(1));
}
