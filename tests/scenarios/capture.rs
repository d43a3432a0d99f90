//! Promises 1 to 6: what is due, and that nothing is lost while the ERP keeps writing.

use std::collections::HashSet;

use rowgate_adapters::database::Access;

use crate::rig::{Consumer, Kind, Needs, Suite, Trigger, World, tests, wait_until};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::SQLITE; many_routes_on_one_table_each_get_their_own);
    tests!(suite, Needs::EVERY_DATABASE;
        a_due_family_becomes_one_message_and_its_rows_become_1,
        families_still_being_written_hold_up_nothing,
        a_late_child_or_a_reset_sends_the_whole_family_again,
        a_family_re_armed_while_it_is_read_is_sent_again,
        a_message_never_mixes_two_versions_of_an_order,
        orphans_cycles_and_unmapped_roots_are_left_alone_and_reported_by_age,
        names_in_trigger_rows_are_data,
        families_spread_over_many_pages_arrive_whole,
        descendants_count_whatever_their_rowkeys,
    );
    tests!(suite, Needs::A_SERVER;
        a_row_that_commits_late_is_sent_once,
        a_family_with_a_locked_child_waits_whole_and_the_others_go,
        three_nodes_deliver_ten_thousand_families_exactly_once,
        two_connections_are_enough,
    );
    tests!(suite, Needs::POSTGRES;
        stale_statistics_never_widen_a_batch,
        batches_that_change_one_row_through_a_trigger_take_turns,
        a_batch_that_is_slow_to_mark_is_not_overtaken,
        a_notified_scan_may_outlast_the_lease,
        a_value_that_fails_the_query_fails_only_its_family,
        a_family_that_cannot_be_marked_is_shown_and_holds_up_nothing,
    );
}

fn a_due_family_becomes_one_message_and_its_rows_become_1(kind: Kind) {
    let mut world = World::new(kind);
    world.erp.add_orders(1..=2);
    world.once(0);
    let expected = concat!(
        r#"<?xml version="1.0" encoding="UTF-8"?><Order><order_no>1</order_no><total>1.25</total><note>first</note><lines>"#,
        "<line><line_id>11</line_id><order_no>1</order_no><item>item 1</item></line>",
        "<line><line_id>12</line_id><order_no>1</order_no><item>item 2</item></line></lines></Order>",
    );
    assert_eq!(world.files()[0].to_lowercase(), expected.to_lowercase());
    assert_eq!((world.erp.statuses(), world.record_statuses()), ("1 1 1 1 1 1".into(), "15 15".into()));
    assert_eq!(world.status()["routes"][0]["totals"]["done"]["amount"], "3.50");
    assert_eq!(world.ledger.count("PO_CC_SVCM"), 0);
    world.once(0);
    assert_eq!(world.sent_orders(), [1, 2]);
}

fn families_still_being_written_hold_up_nothing(kind: Kind) {
    let mut world = World::new(kind);
    world.erp.add_order_rows(1..=1000);
    world.erp.add_families((1..=1000).map(|n| (10 * n, n)), [0, -1]);
    world.erp.add_orders(1001..=1001);
    world.once(0);
    assert_eq!(world.sent_orders(), [1001]);
    assert_eq!([0, -1].map(|status| world.erp.count(&format!("trig WHERE status = {status}"))), [1000, 2000]);
    assert_eq!(world.status()["trigger_tables"][0]["stuck"]["rows"], 3000);

    world.erp.sql("UPDATE trig SET status = 0 WHERE rowkey IN (51, 52, 61)");
    world.once(0);
    assert_eq!(world.sent_orders(), [1001, 5]);
}

fn a_late_child_or_a_reset_sends_the_whole_family_again(kind: Kind) {
    let mut world = World::new(kind);
    world.erp.add_orders(1..=1);
    world.once(0);
    world.erp.sql("INSERT INTO order_line VALUES (13, 1, 'late')");
    world.erp.add_triggers(&[Trigger(99, 10, "order_line", "line_id", "13", 0)]);
    world.once(0);
    world.erp.sql("UPDATE trig SET status = 0 WHERE rowkey = 10; UPDATE trig SET status = 3 WHERE rowkey = 12");
    world.once(0);
    assert_eq!(world.messages().iter().map(|message| message.all("lines/line").len()).collect::<Vec<_>>(), [2, 3, 3]);
    assert_eq!(world.erp.statuses(), "1 1 1 1");
}

fn a_family_re_armed_while_it_is_read_is_sent_again(kind: Kind) {
    let mut world = World::new(kind);
    world.erp.add_orders(1..=1);
    let node = world.spawn_with("serve", &[("FAILPOINTS", "after-read=1*sleep(1000)"), ("ROWGATE_LOG", "trace")]);
    node.logs("after-read");
    world.erp.sql("UPDATE order_head SET note = 'second'; UPDATE trig SET status = 0");
    wait_until("both versions are out", || world.files().len() == 2);
    assert_eq!(world.messages().iter().map(|message| message.text("note")).collect::<Vec<_>>(), ["first", "second"]);
}

fn a_message_never_mixes_two_versions_of_an_order(kind: Kind) {
    let mut world = World::new(kind);
    world.edit("50ms", "1ms");
    world.erp.add_orders(1..=1);
    world.erp.sql("UPDATE order_head SET note = '0'; UPDATE order_line SET item = '0'");
    let (_node, mut version) = (world.spawn("serve"), 0);
    wait_until("many versions are out", || {
        world.erp.sql("UPDATE trig SET status = 0 WHERE rowkey = 10");
        for _ in 0..8 {
            version += 1;
            world.erp.begin(Access::Write);
            world
                .erp
                .sql(&format!("UPDATE order_head SET note = '{version}'; UPDATE order_line SET item = '{version}'"));
            world.erp.commit();
        }
        world.files().len() >= 15
    });
    let messages = world.messages();
    messages.iter().for_each(|message| assert_eq!(message.texts("lines/line/item"), [message.text("note"); 2]));
    assert!(messages.iter().map(|message| message.text("note").parse::<u32>().unwrap()).is_sorted());
}

fn orphans_cycles_and_unmapped_roots_are_left_alone_and_reported_by_age(kind: Kind) {
    let mut world = World::new(kind);
    let line = |rowkey, parent| Trigger(rowkey, parent, "order_line", "line_id", "11", 0);
    world.erp.add_triggers(&[
        line(1, 77),
        line(2, 78),
        line(3, 4),
        line(4, 3),
        line(5, 5),
        Trigger(6, 0, "customer", "id", "1", 0),
    ]);
    world.erp.add_triggers(&[Trigger(7, 0, "order_head", "order_no", "1", 0), line(8, 10)]);
    world.erp.add_orders(1..=1);
    world.erp.sql(
        "UPDATE trig SET direction = 'I' WHERE rowkey IN (7, 8);
        UPDATE trig SET created = '2026-02-01' WHERE rowkey = 1; UPDATE trig SET created = '2026-01-01' WHERE rowkey = 2",
    );
    world.once(0);
    assert_eq!((world.sent_orders(), world.erp.statuses()), (vec![1], "0 0 0 0 0 0 0 0 1 1 1".into()));
    let survey = &world.status()["trigger_tables"][0];
    assert_eq!(["due", "orphans", "cycles", "unmapped"].map(|kind| &survey[kind]["rows"]), [0, 2, 3, 1]);
    assert_eq!([0, 1].map(|i| &survey["orphans"]["oldest"][i]["rowkey"]), ["2", "1"]);
}

fn names_in_trigger_rows_are_data(kind: Kind) {
    let mut world = World::new(kind);
    world.erp.add_order_rows(1..=4);
    world.erp.add_triggers(&[
        Trigger(10, 0, " ORDER_Head  ", " Order_No ", " 1 ", 0),
        Trigger(20, 0, "order_head", "order_no = 2 OR 1=1 --", "2", 0),
        Trigger(30, 0, "order_head", "order_no", "3' OR '1'='1", 0),
        Trigger(40, 0, "order_head", "order_no", "4", 0),
        Trigger(41, 40, "order_line; DROP TABLE trig", "line_id", "41", 0),
    ]);
    world.once(3);
    assert_eq!((world.sent_orders(), world.erp.statuses()), (vec![1], "1 3 3 3 3".into()));
    let causes = [
        "trigger row 20: Tablekeyname",
        "trigger row 30: Tablekey does not fit",
        "trigger row 41: the mapping has no table",
    ];
    assert_eq!(
        world.reasons().iter().zip(causes).filter(|(reason, cause)| reason.starts_with(cause)).count(),
        3,
        "{:?}",
        world.reasons()
    );
}

fn families_spread_over_many_pages_arrive_whole(kind: Kind) {
    let mut world = World::new(kind);
    let consumer = Consumer::start(|_| 200);
    world.deliver_to(&consumer);
    world.erp.add_orders(1..=2200);
    world.erp.sql("UPDATE trig SET rowkey = rowkey + 1000000 WHERE parentrowkey IS NOT NULL");
    world.once(0);
    assert_eq!(
        consumer.requests().iter().map(|request| request.message().all("lines/line").len()).collect::<Vec<_>>(),
        [2; 2200]
    );
    assert_eq!(world.erp.count("trig WHERE status <> 1"), 0);
}

fn descendants_count_whatever_their_rowkeys(kind: Kind) {
    let mut world = World::new(kind);
    world.edit("every = \"50ms\"", "every = \"50ms\", ignore = [\"remark\"]");
    world.erp.add_orders(1..=5);
    let remark = |rowkey, parent, status| Trigger(rowkey, parent, "remark", "id", "1", status);
    world.erp.add_triggers(&[remark(13, 11, 0), remark(14, 13, 0), remark(1, 2, 0), remark(2, 21, 0)]);
    world.erp.add_triggers(&[remark(33, 31, -1), remark(43, 41, 1), remark(44, 43, -1), remark(3, 52, 3)]);
    world.once(0);
    assert_eq!(world.sent_orders(), [1, 2, 5]);
    assert_eq!(
        world.erp.lines("SELECT rowkey FROM trig WHERE status <> 1 ORDER BY 1").join(" "),
        "30 31 32 33 40 41 42 44"
    );
}

fn a_row_that_commits_late_is_sent_once(kind: Kind) {
    let mut world = World::new(kind);
    let (mut slow, node) = (world.db.session(), world.spawn("serve"));
    world.erp.add_order_rows(100..=101);
    slow.begin(Access::Write);
    slow.add_families([(100, 100)], [0, 0]);
    world.erp.add_families([(1010, 101)], [0, 0]);
    wait_until("the later row is out", || world.sent_orders() == [101]);
    slow.commit();
    wait_until("the earlier row is out", || world.files().len() == 2);
    node.stop();
    world.once(0);
    assert_eq!(world.sent_orders(), [101, 100]);
}

fn a_family_with_a_locked_child_waits_whole_and_the_others_go(kind: Kind) {
    let mut world = World::new(kind);
    world.erp.add_orders(1..=20);
    let mut holder = world.db.session();
    holder.begin(Access::Write);
    holder.sql("UPDATE trig SET createdby = 'erp' WHERE rowkey = 12");
    world.once(3);
    assert_eq!(world.sent_orders(), Vec::from_iter(2..=20));
    holder.commit();
    assert!(world.erp.statuses().starts_with("0 0 0 1"));
    world.once(0);
    assert_eq!(world.messages()[19].texts("lines/line/line_id"), ["11", "12"]);
}

fn three_nodes_deliver_ten_thousand_families_exactly_once(kind: Kind) {
    let mut world = World::new(kind);
    let consumer = Consumer::start(|_| 200);
    world.deliver_to(&consumer);
    world.erp.add_orders(1..=10_000);
    let nodes = ["a", "b", "c"].map(|id| world.spawn(&format!("serve --node {id}")));
    wait_until("all are delivered", || consumer.accepted_count() >= 10_000);
    nodes.into_iter().for_each(|node| drop(node.stop()));
    world.once(0);
    let requests = consumer.requests();
    assert_eq!(
        (requests.len(), requests.iter().map(|request| &request.body).collect::<HashSet<_>>().len()),
        (10_000, 10_000)
    );
}

fn stale_statistics_never_widen_a_batch(kind: Kind) {
    let mut world = World::new(kind);
    let consumer = Consumer::start(|_| 200);
    world.deliver_to(&consumer);
    world.erp.add_order_rows(1..=1200);
    world.erp.add_triggers(&[Trigger(1, 0, "order_head", "order_no", "1", 1)]);
    world.erp.sql(
        "ALTER TABLE trig SET (autovacuum_enabled = off); ANALYZE trig;
        INSERT INTO trig SELECT order_no + 1, NULL, 'order_head', 'order_no', order_no, 'O', 0 FROM order_head",
    );
    world.once(0);
    assert_eq!(
        world.erp.lines("SELECT COUNT(*) FROM trig WHERE rowkey > 1 GROUP BY xmin::text ORDER BY 1"),
        ["200", "500", "500"]
    );
    assert_eq!(consumer.accepted_count(), 1200);
}

fn a_value_that_fails_the_query_fails_only_its_family(kind: Kind) {
    let mut world = World::new(kind);
    world.erp.add_orders(1..=9);
    world.erp.sql("ALTER TABLE order_head RENAME TO heads; CREATE VIEW order_head AS SELECT *, 100 / (order_no - 4) ratio FROM heads");
    world.set("mappings.order", r#"key = "order_no""#);
    world.once(3);
    assert_eq!(world.sent_orders(), [1, 2, 3, 5, 6, 7, 8, 9]);
    assert!(world.reasons()[0].starts_with("order_head 4: ") && world.reasons()[0].contains("division by zero"));
    assert_eq!(world.erp.count("trig WHERE status = 3"), 3);
}

fn a_family_that_cannot_be_marked_is_shown_and_holds_up_nothing(kind: Kind) {
    let mut world = World::new(kind);
    world.erp.add_orders(1..=5);
    world.erp.script("CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'");
    world.erp.script(
        "CREATE TRIGGER veto BEFORE UPDATE ON trig FOR EACH ROW WHEN (OLD.rowkey = 21) EXECUTE FUNCTION veto()",
    );
    world.once(3);
    assert_eq!(world.sent_orders(), [1, 3, 4, 5]);
    assert!(world.status()["routes"][0]["source_outage"].as_str().unwrap().starts_with("trigger row 20: "));
}

fn many_routes_on_one_table_each_get_their_own(kind: Kind) {
    let mut world = World::new(kind);
    for n in 1..=4 {
        world
            .erp
            .sql(&format!("CREATE TABLE own{n} (order_no {{int}} PRIMARY KEY); INSERT INTO own{n} VALUES ({n}00)"));
        world.config += &format!(
            "[mappings.m{n}]\nelement = 'Order'\ntable = 'own{n}'\n[routes.r{n}]\nto = 'warehouse'\n\
            from = {{ type = 'trigger_table', database = 'erp', table = 'trig', mapping = 'm{n}' }}\n"
        );
    }
    world.erp.add_order_rows(1..=1);
    // Only the root tells whose work a late child is.
    world.erp.add_families([(10, 1)], [1, 0]);
    world.erp.add_triggers(&[Trigger(3, 0, " OWN3", "order_no", "300", 0)]);
    world.once(0);
    assert_eq!(world.sent_orders(), [1, 300]);
}

/// The last family is alone on its page, and is marked while the batch before it is still being appended.
fn batches_that_change_one_row_through_a_trigger_take_turns(kind: Kind) {
    let mut world = World::new(kind);
    world.erp.add_orders(1..=1000);
    world.erp.script(
        "CREATE TABLE counter AS SELECT 0 n;
        CREATE FUNCTION count_up() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE counter SET n = n + 1; RETURN NULL; END';
        CREATE TRIGGER counted AFTER UPDATE ON trig EXECUTE FUNCTION count_up();
        CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.4); RETURN NULL; END';
        CREATE TRIGGER slow AFTER INSERT ON PO_CC_DATA EXECUTE FUNCTION dawdle()",
    );
    world.once(0);
    assert_eq!(world.erp.count("trig WHERE status = 1"), 3000);
}

/// Order 999 ends the first page.
fn a_batch_that_is_slow_to_mark_is_not_overtaken(kind: Kind) {
    let mut world = World::new(kind);
    world.erp.add_orders(1..=1001);
    world.erp.script(
        "CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.5); RETURN NULL; END';
        CREATE TRIGGER slow AFTER UPDATE ON trig FOR EACH ROW WHEN (OLD.rowkey = 9990) EXECUTE FUNCTION dawdle()",
    );
    world.once(0);
    let orders = world.ledger.lines("SELECT AMT::int FROM PO_CC_DATA ORDER BY SEQ");
    assert_eq!(orders, Vec::from_iter((1..=1001).map(|n| n.to_string())));
}

fn two_connections_are_enough(kind: Kind) {
    let (mut world, consumer) = (World::new(kind), Consumer::start(|_| 200));
    world.deliver_to(&consumer);
    world.set("databases.erp", "connections = 2");
    world.erp.add_orders(1..=1100);
    world.once(0);
    assert_eq!(consumer.accepted_count(), 1100);
}

/// The capture's transaction begins before the scan, and the server ends one that idles for a lease.
fn a_notified_scan_may_outlast_the_lease(kind: Kind) {
    let mut world = World::new(kind);
    world.edit("every = \"50ms\"", "every = \"1h\"");
    world.set("store", "lease = '1s'");
    world.erp.add_orders(1..=1);
    let node = world.spawn("serve");
    wait_until("it has swept", || world.files().len() == 1);
    world.erp.begin(Access::Write);
    world.erp.sql("LOCK TABLE trig");
    world.erp.add_orders(2..=2);
    world.ledger.sql("NOTIFY rowgate");
    std::thread::sleep(std::time::Duration::from_millis(1500));
    world.erp.commit();
    wait_until("it has woken", || world.files().len() == 2);
    assert!(!node.log().contains("cannot capture"), "{}", node.log());
}
