//! Calls with an unknown outcome, and hooks that run once.

use super::assert_reasons;
use crate::rig::{Bank, Consumer, Kind, Needs, Suite, tests, wait_until};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::SQLITE; an_unknown_outcome_spends_a_retry, a_run_of_unknown_outcomes_pauses_the_calls);
    tests!(suite, Needs::EVERY_DATABASE; at_most_once_holds_across_a_crash, execution_hooks_count_each_record_once);
}

fn an_unknown_outcome_spends_a_retry(kind: Kind) {
    for retry_count in [0, 2] {
        let consumer = Consumer::start(|request| if request.body.contains("\"account\": 7") { 500 } else { 200 });
        let mut bank = Bank::new(kind);
        bank.post_to(&consumer);
        bank.set("center_cuts.PAY", &format!("retries = {retry_count}"));
        bank.add_postings([1, 7, 2]);
        bank.cc_run("", 3);
        assert_eq!(consumer.requests().len() - consumer.accepted_count(), 1 + retry_count);
        assert_reasons(&mut bank, &["the outcome is unknown"]);
    }
}

fn a_run_of_unknown_outcomes_pauses_the_calls(kind: Kind) {
    let consumer = Consumer::start(|_| 502);
    let mut bank = Bank::new(kind);
    bank.post_to(&consumer);
    bank.edit("max_backoff = \"100ms\"", "concurrency = 4");
    bank.add_postings(0..500);
    let _run = bank.spawn("cc run PAY 1");
    wait_until("some have failed", || !bank.reasons().is_empty());
    std::thread::sleep(std::time::Duration::from_secs(1));
    let requests = consumer.requests();
    assert!(requests.len() < 100 && requests.iter().all(|request| request.repeats == 0), "{}", requests.len());
}

fn at_most_once_holds_across_a_crash(kind: Kind) {
    let consumer = Consumer::start(|_| 200);
    let mut bank = Bank::new(kind);
    bank.post_to(&consumer);
    bank.set("store", "lease = '1s'");
    bank.set("center_cuts.PAY", "delivery = 'at_most_once'\nconcurrency = 2\nretries = 3");
    bank.add_postings(0..20);
    assert_eq!(bank.spawn_with("cc run PAY 1", &[("FAILPOINTS", "before-settlement=return")]).wait().code(), None);
    bank.cc_run("", 3);
    bank.cc_run("--retry", 3);
    assert!(consumer.requests().iter().all(|request| request.repeats == 0));
    let reasons = bank.reasons();
    assert!(reasons.iter().all(|reason| reason.contains("the outcome is unknown")), "{reasons:?}");
    assert_eq!(bank.done() + reasons.len(), 20);

    bank.cc_run("--retry --resend-unknown", 0);
    assert_eq!(bank.summary(), "15 20 0");
}

fn execution_hooks_count_each_record_once(kind: Kind) {
    let mut bank = Bank::new(kind);
    bank.erp
        .sql("CREATE TABLE account (id {int} PRIMARY KEY); CREATE TABLE entry (account {int} REFERENCES account (id))");
    bank.erp.sql("INSERT INTO account VALUES (1); CREATE TABLE trail (hook {text}, n {int})");
    bank.use_sql("INSERT INTO entry VALUES (:account)");
    bank.set("center_cuts.PAY", "hooks = 'day'");
    bank.config += "[hooks.day]\nbefore_execution = 'open'\nafter_execution = 'close'\n";
    for (name, value) in [("open", ":all.count"), ("close", ":done.count")] {
        let sql = format!("INSERT INTO trail VALUES ('{name}', {value})");
        bank.config += &format!("[services.{name}]\ntype = 'sql'\ndatabase = 'erp'\nsql = \"{sql}\"\n");
    }
    bank.add_postings([1, 1, 2]);
    bank.cc_run("", 3);
    bank.erp.sql("INSERT INTO account VALUES (2)");
    bank.cc_run("--retry", 0);
    assert_eq!(bank.erp.lines("SELECT hook, n FROM trail ORDER BY hook, n"), ["close 1", "close 2", "open 3"]);
}
