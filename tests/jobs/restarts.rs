//! Kills, bad items and what a restart makes of them.

use super::*;
use crate::rig::{Consumer, Needs, tests, wait_until};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::EVERY_DATABASE;
        a_killed_import_writes_each_row_once,
        a_killed_export_gives_the_undisturbed_file,
        a_restart_begins_with_the_item_that_failed,
        a_restart_goes_on_in_the_order_of_a_text_key,
        bad_items_are_skipped_only_within_the_limit,
    );
    tests!(suite, Needs::SQLITE;
        a_restart_refuses_a_file_that_has_changed_before_its_checkpoint,
        a_key_that_is_not_unique_is_refused,
        a_service_is_retried_and_its_outage_sat_out,
    );
    tests!(suite, Needs::POSTGRES; a_thawed_node_cannot_commit_a_job_that_was_taken_over);
}

fn kill_at(world: &World, points: &[&str]) {
    for point in points {
        let point = if point.contains('=') { format!("{point}return") } else { format!("{point}=return") };
        assert_eq!(world.spawn_with("job run j", &[("FAILPOINTS", &point)]).wait().code(), None, "{point}");
    }
}

fn a_killed_import_writes_each_row_once(kind: Kind) {
    for store in [Store::Inside, Store::Outside] {
        let mut world = world(kind, store, &[FROM_CSV, TO_TABLE, "commit_interval = 150\nskip_limit = 2"]);
        world.set("store", "lease = '1s'");
        world.write("in.csv", csv((1..=1000).map(|id| if id % 400 == 0 { -id } else { id })));
        kill_at(
            &world,
            &[
                "after-tasks=2*off->",
                "before-chunk=1*off->",
                "after-chunk=2*off->",
                "after-skipped=1*off->",
                "before-job-end",
            ],
        );
        assert!(world.run("job run j", 0).printed().contains("skipped in.csv:801: "));
        assert_copied_once(&mut world, 998);
        assert_eq!(tasks(&mut world), "STEP 15 998 2, ETL 15 998 2, PART 15 998 2");
        assert_eq!(world.ledger.lines("SELECT STATUS FROM PO_JOB_STATUS"), ["15"]);
        // An outside store may be restored from a backup, so its checkpoint in the target stays until a purge.
        let checkpoint_count = usize::from(store == Store::Outside);
        assert_eq!((world.ledger.count("RG_SKIPPED"), world.erp.count("RG_CHECKPOINT")), (2, checkpoint_count));
    }
}

fn a_restart_goes_on_in_the_order_of_a_text_key(kind: Kind) {
    restart_on_a_text_key(kind, "read = { type = 'table', table = 'part' }");
    restart_on_a_text_key(kind, "read = { type = 'query', sql = 'SELECT code FROM part', key = 'code' }");
}

fn restart_on_a_text_key(kind: Kind, read: &str) {
    let write = "write = { type = 'csv', path = 'out.csv' }";
    let mut world = world(kind, Store::Inside, &[read, write, "commit_interval = 1"]);
    world.set("store", "lease = '1s'");
    let mut codes = ["é-c", "é-a", "éb", "Z"];
    world.erp.sql("CREATE TABLE part (code varchar(9) PRIMARY KEY)");
    world.erp.insert("part", &codes.map(|code| vec![code.into()]));
    kill_at(&world, &["after-chunk=1*off->", "after-chunk"]);
    world.run("job run j", 0);
    let written = world.read("out.csv");
    let mut written = Vec::from_iter(written.lines().skip(1));
    written.sort_unstable();
    codes.sort_unstable();
    assert_eq!(written, codes);
}

fn a_killed_export_gives_the_undisturbed_file(kind: Kind) {
    let write = "write = { type = 'csv', path = 'out/all.csv', columns = ['id', 'name', 'amount'] }";
    let mut world = world(
        kind,
        Store::Inside,
        &[FROM_TABLE, write, "partition = { type = 'range', count = 3 }\ncommit_interval = 40"],
    );
    world.set("store", "lease = '1s'");
    add_items(&mut world, 1000);
    kill_at(&world, &["before-chunk=2*off->", "after-chunk=5*off->", "before-chunk=4*off->", "before-publish"]);
    assert!(!world.path("out/all.csv").exists());
    // As on a node with another disk.
    std::fs::remove_dir_all(world.path("out")).unwrap();
    kill_at(&world, &["after-chunk=9*off->", "after-publish"]);

    let serving = world.spawn("serve");
    wait_until("a node has finished the job unasked", || {
        world.ledger.lines("SELECT STATUS FROM PO_JOB_STATUS") == ["15"]
    });
    serving.stop();
    assert_eq!(world.read("out/all.csv"), csv(1..=1000));
    assert_eq!(std::fs::read_dir(world.path("out")).unwrap().count(), 1);
    assert!(tasks(&mut world).starts_with("STEP 15 1000 0, ETL 15 1000 0, PART 15 334 0"));
    assert!(world.run("job run j", 3).printed().contains("all.csv exists already"));
}

fn a_restart_begins_with_the_item_that_failed(kind: Kind) {
    let sql = "write = { type = 'sql', database = 'erp', sql = 'INSERT INTO copy (id) VALUES (:amount)' }";
    let mut world = world(
        kind,
        Store::Inside,
        &[
            "read = { type = 'query', sql = 'SELECT id, id * LENGTH(name) - 4 AS amount FROM item', key = 'id' }",
            sql,
            "commit_interval = 1",
        ],
    );
    if kind == Kind::SqlServer {
        world.edit("LENGTH", "LEN");
    }
    add_items(&mut world, 20);
    world.erp.sql("UPDATE item SET name = 'four'; UPDATE item SET name = 'x' WHERE id = 2");
    assert!(world.run("job run j --id first", 3).printed().contains("task1, item 2: "));
    assert_eq!(tasks(&mut world), "STEP 16 1 0, ETL 16 1 0, PART 16 1 0");
    world.erp.sql("UPDATE item SET name = 'four'; DELETE FROM item WHERE id = 1");
    world.run("job restart first", 0);
    assert_copied_once(&mut world, 20);
    world.run("job restart first", 1).logs("is done or running");
    world.run("job run j --id first", 1).logs("has been used");
}

fn bad_items_are_skipped_only_within_the_limit(kind: Kind) {
    let mut world = world(kind, Store::Outside, &[FROM_CSV, TO_TABLE]);
    for (line, cause) in [
        ("x,a,1", "in.csv:302: field `"),
        ("-1,a,1", "in.csv:302: "),
        ("1,a", "in.csv:302: the row has 2 fields"),
        ("1,\"a,1", "in.csv:302: a quote is never closed"),
    ] {
        world.write("in.csv", format!("{}{line}\n7,b,1\n", csv(1..=300)));
        assert!(world.run("job run j --fresh", 3).printed().contains(cause), "{cause}");
        assert_copied_once(&mut world, 0);
    }
    world.config += "skip_limit = 2";
    assert!(world.run("job run j --fresh", 3).printed().contains("never closed"));
    world.write("in.csv", "id,name,amount\n1,good,1\nx,unreadable,1\n-3,refused,1\n4,good,1\n-5,refused,1\n");
    assert!(world.run("job run j --fresh", 3).printed().contains("the skip limit of 2 is spent"));
    world.edit("skip_limit = 2", "skip_limit = 3");
    let report = world.run("job run j --json", 0).json();
    assert_eq!((&report["done"], &report["errors"], &report["jobStatusCode"]), (&2.into(), &3.into(), &15.into()));
    assert_eq!(report["skipped"][0]["content"], r#"{"id":"x","name":"unreadable","amount":"1"}"#);
    assert_copied_once(&mut world, 2);
}

fn a_restart_refuses_a_file_that_has_changed_before_its_checkpoint(kind: Kind) {
    let mut world = world(kind, Store::Inside, &[FROM_CSV, TO_TABLE, "commit_interval = 2"]);
    world.write("in.csv", csv([1, 2, 3, -4, 5]));
    world.run("job run j", 3);
    for changed in [csv([9, 1, 2, 3, 4, 5]), csv([1])] {
        world.write("in.csv", changed);
        assert!(world.run("job run j", 3).printed().contains("the first 2 items are not those"));
    }
    world.write("in.csv", csv(1..=5).replace('\n', "\r\n"));
    world.run("job run j", 0);
    assert_copied_once(&mut world, 5);
}

fn a_key_that_is_not_unique_is_refused(kind: Kind) {
    let mut world = world(
        kind,
        Store::Inside,
        &["read = { type = 'query', sql = 'SELECT * FROM item', key = 'amount' }", TO_TABLE],
    );
    add_items(&mut world, 2);
    assert!(world.run("job run j", 3).printed().contains("`key` must be unique"));
    world.config += "partition = { type = 'range', from = 1, to = '{last}' }";
    assert!(world.run("job run j last=9", 3).printed().contains("several partitions would read the same items"));
    world.edit("item', key = 'amount'", "item WHERE id + 0 BETWEEN :start AND :end', key = ['amount', 'id']");
    world.run("job run j last=9", 0);
    assert_copied_once(&mut world, 2);
}

fn a_service_is_retried_and_its_outage_sat_out(kind: Kind) {
    let consumer = Consumer::start(|request| match (request.body.as_bytes()[7], request.repeats) {
        (b'1', 0) => 503,
        (b'2', 0) => 500,
        (b'3', _) => 400,
        _ => 200,
    });
    let mut world = world(
        kind,
        Store::Inside,
        &[FROM_CSV, "write = { type = 'service', service = 's' }\nretry_limit = 1\nskip_limit = 1"],
    );
    world.config += &format!("[services.s]\ntype = 'http'\nurl = '{}'", consumer.url);
    world.write("in.csv", csv(1..=4));
    assert!(world.run("job run j", 0).printed().contains("skipped in.csv:4: HTTP 400"));
    assert_eq!(
        Vec::from_iter(consumer.requests().iter().map(|request| request.status)),
        [503, 200, 500, 200, 400, 200]
    );
}

fn a_thawed_node_cannot_commit_a_job_that_was_taken_over(kind: Kind) {
    let mut world = world(kind, Store::Outside, &[FROM_CSV, TO_TABLE, "commit_interval = 10"]);
    world.set("store", "lease = '1s'");
    world.write("in.csv", csv(1..=200));
    let frozen = world.spawn_with("job run j", &[("FAILPOINTS", "after-chunk=sleep(100)")]);
    wait_until("it has begun", || world.erp.count("copy") > 0);
    frozen.signal("STOP");
    let _other = world.spawn("serve");
    wait_until("the other has finished", || world.ledger.lines("SELECT STATUS FROM PO_JOB_STATUS") == ["15"]);
    frozen.signal("CONT");
    frozen.exits(0);
    assert_copied_once(&mut world, 200);
}
