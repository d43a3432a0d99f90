//! Stopping jobs, the duplicate check, online tasks and schedules.

use super::*;
use crate::rig::{Bank, Needs, tests, wait_until};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::EVERY_DATABASE;
        a_running_job_shows_its_progress_and_can_be_stopped,
        an_online_task_is_an_execution_that_a_restart_retries,
        three_nodes_fire_a_schedule_once_each_time,
    );
    tests!(suite, Needs::SQLITE; a_killed_job_is_not_shown_as_running, stopping_a_dead_nodes_job_suspends_its_center_cut, an_edit_never_runs_a_task_twice, a_statement_that_times_out_fails_the_job, a_schedule_goes_on_with_a_job_that_has_failed, a_schedule_starts_ready_executions, a_wrong_task_is_named_by_its_line);
}

const SLOWLY: [(&str, &str); 1] = [("FAILPOINTS", "after-chunk=sleep(50)")];

fn a_running_job_shows_its_progress_and_can_be_stopped(kind: Kind) {
    let mut world = world(kind, Store::Inside, &[FROM_CSV, TO_TABLE, "commit_interval = 1"]);
    world.write("in.csv", csv(1..=2000));
    let running = world.spawn_with("job run j", &SLOWLY);
    wait_until("the counts are live", || world.ledger.count("PO_TASK_STATUS WHERE STATUS = '14' AND NML_CNT > 1") == 3);
    world.run("job run j", 1).logs("is running with these parameters");
    assert!(world.run("job stop j", 0).printed().contains("stopped"));
    running.exits(3);
    let done = world.erp.count("copy");
    assert_eq!(tasks(&mut world), format!("STEP 21 {done} 0, ETL 21 {done} 0, PART 21 {done} 0"));
    world.edit("commit_interval = 1\n", "");
    world.run("job restart j", 0);
    assert_copied_once(&mut world, 2000);
}

fn a_killed_job_is_not_shown_as_running(kind: Kind) {
    let mut world = world(kind, Store::Inside, &[FROM_CSV, TO_TABLE]);
    world.set("store", "lease = '1s'");
    world.write("in.csv", csv(1..=3));
    world.spawn_with("job run j", &[("FAILPOINTS", "before-chunk=return")]).wait();
    wait_until("it shows as interrupted", || world.run("job list", 0).printed().contains("interrupted"));
    world.run("job stop j", 0);
    assert_eq!(world.ledger.lines("SELECT STATUS FROM PO_JOB_STATUS"), ["21"]);
    assert_eq!(world.ledger.count("PO_TASK_STATUS WHERE STATUS = '14'"), 0);
}

fn an_online_task_is_an_execution_that_a_restart_retries(kind: Kind) {
    let mut bank = Bank::new(kind);
    bank.config += &format!(
        "[[jobs.j.tasks]]\n{FROM_CSV}\nonline = {{ center_cut = 'PAY', id = '{{run}}', amount = 'amount' }}\ncommit_interval = 30"
    );
    bank.set("store", "lease = '1s'");
    bank.write(
        "in.csv",
        (1..=100).fold("id,account,amount\n".to_owned(), |text, id| {
            text + &format!("{id},{},0.10\n", if id == 7 { -1 } else { 1 })
        }),
    );
    bank.spawn_with("job run j run=1", &[("FAILPOINTS", "after-chunk=1*off->return")]).wait();
    assert_eq!(bank.summary(), "20 0 0");
    bank.assert_ledger_adds_up();
    assert!(bank.run("job run j run=1", 3).printed().contains("center-cut PAY 1: 1 records have failed"));
    assert_eq!(tasks(&mut bank), "STEP 16 99 1, ONLINE 16 99 1, PART 15 100 0");
    bank.ledger.sql("UPDATE PO_CC_DATA SET DATA1 = REPLACE(DATA1, '-1', '1')");
    bank.run("job restart j", 0);
    bank.assert_each_posted_once(100);
}

fn three_nodes_fire_a_schedule_once_each_time(kind: Kind) {
    let run = "run = { type = 'sql', database = 'erp', sql = 'INSERT INTO copy (name) VALUES (:at)' }";
    let schedule = "[schedules.s]\njob = 'j'\nevery = '1s'\noverlap = 'allow'\nmissed = 'all'\nparameters = { at = '{date} {time}' }";
    let mut world = world(kind, Store::Inside, &[run, schedule]);
    let nodes = ["a", "b", "c"].map(|node| world.spawn(&format!("serve --node {node}")));
    wait_until("it has fired four times", || world.erp.count("copy") >= 4);
    nodes.into_iter().for_each(|node| drop(node.stop()));
    assert_eq!(world.erp.lines("SELECT name FROM copy GROUP BY name HAVING COUNT(*) > 1"), [""; 0]);
    assert!(world.run("job list", 0).printed().contains("every 1s"));
}

fn a_schedule_goes_on_with_a_job_that_has_failed(kind: Kind) {
    let mut world = world(
        kind,
        Store::Inside,
        &[FROM_CSV, TO_TABLE, "commit_interval = 2\n[schedules.s]\njob = 'j'\nevery = '100ms'"],
    );
    world.write("in.csv", csv([1, 2, -3]));
    let _node = world.spawn("serve");
    wait_until("it has been tried three times", || world.ledger.count("RG_JOB WHERE EPOCH >= 3") == 1);
    assert_copied_once(&mut world, 2);
}

fn a_schedule_starts_ready_executions(kind: Kind) {
    let mut bank = Bank::new(kind);
    bank.config += "[schedules.s]\ncenter_cut = 'PAY'\nevery = '100ms'";
    bank.add_postings(0..20);
    let _node = bank.spawn("serve");
    bank.until("15 20 0");
}

fn a_wrong_task_is_named_by_its_line(kind: Kind) {
    let mut world = world(kind, Store::Inside, &[FROM_CSV, TO_TABLE]);
    world.run("job run k", 1).logs("there is no job `k`");
    world.run("job run j day", 2);
    world.edit("'copy'", "'cpy'");
    world.run("job run j", 1).logs("rowgate.toml:7:53: `cpy` is not a table of database `erp`; did you mean `copy`?");
    world.edit("write =", "run =");
    world.run("job run j", 1).logs("a task needs `read` with one of");
    assert_eq!(world.ledger.count("PO_JOB_STATUS"), 0);
}

fn stopping_a_dead_nodes_job_suspends_its_center_cut(kind: Kind) {
    let mut bank = Bank::new(kind);
    bank.set("center_cuts.PAY", "rate = 20");
    bank.set("store", "lease = '1s'");
    bank.config += &format!("[[jobs.j.tasks]]\n{FROM_CSV}\nonline = {{ center_cut = 'PAY', id = '{{run}}' }}");
    bank.write("in.csv", (1..=2000).fold("id,account,amount\n".to_owned(), |text, id| text + &format!("{id},1,1\n")));
    bank.spawn_with("job run j run=1", &[("FAILPOINTS", "after-records=return")]).wait();
    assert_eq!(bank.summary(), "14 1 0");
    bank.run("job stop j", 0);
    assert_eq!(bank.summary(), "20 1 0");
}

fn an_edit_never_runs_a_task_twice(kind: Kind) {
    let insert = |id: i64| format!("run = {{ type = 'sql', sql = 'INSERT INTO copy (id) VALUES ({id})' }}");
    let mut world = world(kind, Store::Inside, &["name = 'credit'", &insert(1), "[[jobs.j.tasks]]", &insert(-2)]);
    world.run("job run j", 1).logs("needs a `name` of its own");
    world.config += "name = 'report'";
    world.run("job run j", 3);
    world.edit("(-2)", "(2)");
    world.edit("'credit'", "'pay'");
    assert!(world.run("job run j", 3).printed().contains("has run task `credit`"));
    world.edit("name = 'pay'", &format!("name = 'first'\n{}\n[[jobs.j.tasks]]\nname = 'credit'", insert(3)));
    world.run("job run j", 0);
    assert_copied_once(&mut world, 3);
}

fn a_statement_that_times_out_fails_the_job(kind: Kind) {
    let endless =
        "INSERT INTO copy (id) WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT MAX(i) FROM n";
    let world =
        world(kind, Store::Inside, &[&format!("timeout = '100ms'\nrun = {{ type = 'sql', sql = '{endless}' }}")]);
    assert!(world.run("job run j", 3).printed().contains("no answer within 100ms"));
}
