//! Procedures and queries as sources.

use super::formats::sample;
use crate::rig::{Api, Kind, Needs, Store, Suite, World, row, tests, wait_until};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::EVERY_DATABASE; a_query_marks_its_rows_and_keeps_one_that_has_no_message);
    tests!(suite, Needs::A_SERVER; a_procedures_further_result_sets_are_children);
    tests!(suite, Needs::POSTGRES; an_error_after_the_rows_sends_and_marks_nothing, a_call_that_hangs_is_cancelled_and_the_next_poll_works, a_procedure_that_only_reads_is_called_once);
    tests!(suite, Needs { kinds: &[Kind::SqlServer], variable: None }; for_xml_in_pieces_is_one_message);
    tests!(suite, Needs::SQLITE; a_cursor_is_carried_from_poll_to_poll, a_query_that_only_reads_is_run_once, a_result_beyond_the_limit_is_refused, a_cron_waits_for_its_time, a_firing_is_neither_lost_nor_repeated_by_a_new_node, a_page_that_ends_in_a_tie_loses_no_row, a_mark_that_could_pass_the_limit_is_refused, pieces_under_the_name_of_for_xml_are_joined, a_kill_between_the_two_commits_loses_nothing);
}

fn poller(kind: Kind, store: Store, from: &str) -> World {
    let mut world = World::with(kind, store);
    world.erp.add_order_rows(1..=3);
    world.configure(&format!(
        "[routes.stock]\nfrom = {{ database = 'erp', {from} }}\nto = 'out'\n[services.out]\ntype = 'directory'\npath = 'out'\n"
    ));
    world
}

fn marking_query(kind: Kind) -> String {
    let (hint, lock) = match kind {
        Kind::Sqlite => ("", "LIMIT 2"),
        Kind::SqlServer => ("WITH (UPDLOCK)", ""),
        _ => ("", "FOR UPDATE"),
    };
    format!(
        "type = 'query', element = 'Line', mark = 'UPDATE order_line SET order_no = 0 WHERE line_id = :line_id', \
         sql = 'SELECT line_id, item FROM order_line {hint} WHERE order_no > 0 ORDER BY line_id {lock}'"
    )
}

fn a_query_marks_its_rows_and_keeps_one_that_has_no_message(kind: Kind) {
    let mut world = poller(kind, Store::Inside, &marking_query(kind));
    world.erp.insert("order_line", &[row![13, 1, "end\u{1A}"]]);
    world.once(3);
    world.once(3);
    let sent: Vec<_> = world.messages().iter().map(|message| message.text("line_id").to_owned()).collect();
    assert_eq!((sent.join(" "), world.erp.count("order_line WHERE order_no > 0")), ("11 12 21 22 31 32".into(), 0));
    let kept = world.ledger.lines("SELECT LOWER(DATA1) FROM PO_CC_DATA WHERE DATA_STATUS = 16");
    assert_eq!(kept, [r#"{"line_id":13,"item":"end\u001a"}"#]);
}

fn a_kill_between_the_two_commits_loses_nothing(kind: Kind) {
    let mut world = poller(kind, Store::Outside, &marking_query(kind));
    for point in ["before-append=return", "after-capture=return"] {
        assert_eq!(world.spawn_with("serve --once", &[("FAILPOINTS", point)]).wait().code(), None, "{point}");
    }
    world.once(0);
    assert_eq!(world.messages().len(), 6);
}

fn a_query_that_only_reads_is_run_once(kind: Kind) {
    let mut world = poller(
        kind,
        Store::Inside,
        "type = 'query', element = 'Order', sql = 'SELECT order_no, random() r FROM order_head'",
    );
    world.once(0);
    assert_eq!(world.sent_orders(), [1, 2, 3]);
}

fn a_cursor_is_carried_from_poll_to_poll(kind: Kind) {
    let from = "type = 'query', element = 'Order', cursor = { parameter = 'last', from = 'order_no', initial = 1 }, \
        sql = 'SELECT order_no FROM order_head WHERE order_no > :last ORDER BY 1 LIMIT 3'";
    let mut world = poller(kind, Store::Inside, from);
    world.once(0);
    world.erp.add_order_rows(8..=12);
    world.once(0);
    assert_eq!(world.sent_orders(), [2, 3, 8, 9, 10, 11, 12]);
}

fn a_procedures_further_result_sets_are_children(kind: Kind) {
    let mut world = World::new(kind);
    world.erp.add_order_rows(1..=3);
    world.erp.script(sample(&format!("procedure/{}.sql", kind.name())).trim());
    world.configure(sample("procedure/rowgate.toml").split_once("_URL}\"").unwrap().1);
    world.once(0);
    assert_eq!(world.sent_orders(), [2, 3]);
    assert_eq!(world.messages()[1].texts("Line/item"), ["item 1", "item 2"]);
    assert_eq!(world.status()["routes"][0]["totals"]["done"]["amount"], "5.50");
}

fn an_error_after_the_rows_sends_and_marks_nothing(kind: Kind) {
    let mut world = poller(kind, Store::Inside, "type = 'procedure', call = 'changed'");
    world.erp.script(
        "CREATE FUNCTION changed() RETURNS SETOF xml LANGUAGE plpgsql AS $$ BEGIN
            RETURN QUERY DELETE FROM order_head RETURNING xmlelement(name o, xmlforest(order_no));
            IF EXISTS (SELECT FROM order_line) THEN RAISE 'not today'; END IF;
        END $$",
    );
    world.run("serve --once", 3).logs("not today");
    assert_eq!((world.files().len(), world.erp.count("order_head")), (0, 3));
    world.erp.sql("DELETE FROM order_line");
    world.once(0);
    assert_eq!(world.sent_orders(), [1, 2, 3]);
}

fn for_xml_in_pieces_is_one_message(kind: Kind) {
    let mut world = poller(kind, Store::Inside, "type = 'procedure', call = 'changed', drain = false");
    world.erp.add_order_rows(4..=1000);
    world
        .erp
        .script("CREATE PROCEDURE changed AS SELECT line_id, item FROM order_line FOR XML PATH('line'), ROOT('lines')");
    world.once(0);
    assert_eq!(world.messages().iter().map(|message| message.all("line").len()).collect::<Vec<_>>(), [2000]);
}

fn a_call_that_hangs_is_cancelled_and_the_next_poll_works(kind: Kind) {
    let mut world = poller(kind, Store::Inside, "type = 'procedure', call = 'changed', timeout = '200ms'");
    world.erp.script(
        "CREATE FUNCTION changed() RETURNS SETOF xml LANGUAGE plpgsql AS $$ BEGIN
            RETURN QUERY DELETE FROM order_head RETURNING xmlelement(name o, xmlforest(order_no));
            IF EXISTS (SELECT FROM order_line) THEN PERFORM pg_sleep(600); END IF;
        END $$",
    );
    let api = Api::serve(&mut world);
    let outage = |world: &World| world.status()["routes"][0]["source_outage"].as_str().map(String::from);
    wait_until("the outage shows", || outage(&world).is_some_and(|why| why.contains("statement timeout")));
    assert_eq!(api.call("GET", "/health", "", "").0, 503);
    world.erp.sql("DELETE FROM order_line");
    wait_until("all is sent", || world.files().len() == 3 && api.call("GET", "/health", "", "").0 == 200);
    api.node.stop();
}

fn a_result_beyond_the_limit_is_refused(kind: Kind) {
    let mut world =
        poller(kind, Store::Inside, "type = 'query', element = 'Order', sql = 'SELECT zeroblob(9000) FROM order_head'");
    world.config += "[limits]\nmessage = '20KiB'";
    world.run("serve --once", 3).logs("the query returned more than 20480 bytes");
}

fn a_cron_waits_for_its_time(kind: Kind) {
    let hour = (jiff::Timestamp::now().as_second() / 3600 + 12) % 24;
    let from = format!(
        "type = 'query', element = 'Order', sql = 'SELECT * FROM order_head', cron = '0 {hour} * * *', time_zone = 'UTC'"
    );
    let mut world = poller(kind, Store::Inside, &from);
    world.config += "[routes.often]\nfrom = { type = 'query', database = 'erp', element = 'Tick', sql = 'SELECT 0 order_no', every = '50ms' }\nto = 'out'";
    let node = world.spawn("serve");
    wait_until("the other route has been polled thrice", || world.files().len() >= 3);
    node.stop();
    assert!(world.sent_orders().iter().all(|order| *order == 0));
}

fn a_firing_is_neither_lost_nor_repeated_by_a_new_node(kind: Kind) {
    let hour = (jiff::Timestamp::now().as_second() / 3600 + 12) % 24;
    let from = format!(
        "type = 'query', element = 'Order', sql = 'SELECT * FROM order_head', cron = '0 {hour} * * *', time_zone = 'UTC'"
    );
    let mut world = poller(kind, Store::Inside, &from);
    let serve_until_waiting = |world: &mut World, node_id: &str| {
        let node = world.spawn(&format!("serve --node {node_id}"));
        node.logs("serving");
        wait_until("it waits for the next firing", || {
            world.ledger.count("RG_TIMER WHERE TIMER_ID = 'poll stock' AND DUE_AT > 1") == 1
        });
        node.stop();
        world.ledger.count("PO_CC_DATA")
    };
    assert_eq!(serve_until_waiting(&mut world, "a"), 0);
    world.ledger.sql("UPDATE RG_TIMER SET DUE_AT = 1 WHERE TIMER_ID = 'poll stock'");
    assert_eq!(["b", "c"].map(|node_id| serve_until_waiting(&mut world, node_id)), [3, 3]);
}

fn a_page_that_ends_in_a_tie_loses_no_row(kind: Kind) {
    let from = "type = 'query', element = 'Line', cursor = { parameter = 'last', from = 'order_no', initial = 0 }, \
        sql = 'SELECT order_no, line_id FROM order_line WHERE order_no > :last ORDER BY 1, 2 LIMIT 3'";
    let mut world = poller(kind, Store::Inside, from);
    world.once(0);
    assert_eq!(world.sent_orders(), [1, 1, 2, 2, 3, 3]);
}

fn a_mark_that_could_pass_the_limit_is_refused(kind: Kind) {
    let from = "type = 'query', element = 'Line', mark = 'DELETE FROM order_line WHERE order_no = :order_no', \
        sql = 'SELECT * FROM order_line ORDER BY line_id LIMIT 3'";
    let mut world = poller(kind, Store::Inside, from);
    world.run("serve --once", 3).logs("bind a unique key");
    assert_eq!((world.files().len(), world.erp.count("order_line")), (0, 6));
}

fn a_procedure_that_only_reads_is_called_once(kind: Kind) {
    let mut world = poller(kind, Store::Inside, "type = 'procedure', call = 'snapshot', element = 'Order'");
    world.erp.script(
        "CREATE FUNCTION snapshot() RETURNS TABLE (order_no bigint, at timestamptz) LANGUAGE sql \
        AS 'SELECT order_no, clock_timestamp() FROM order_head'",
    );
    world.once(0);
    assert_eq!(world.sent_orders(), [1, 2, 3]);
}

/// SQL Server cuts the text every 2033 characters, wherever that falls.
fn pieces_under_the_name_of_for_xml_are_joined(kind: Kind) {
    let from = r#"type = 'query', sql = 'SELECT note "XML_F52E2B61-18A1-11d1-B105-00805F49916B" FROM order_head WHERE order_no > 3'"#;
    let (mut world, xml) =
        (poller(kind, Store::Inside, from), format!("<lines>{}</lines>", "<line>a b</line>".repeat(6400)));
    let pieces =
        (4..).zip(xml.as_bytes().chunks(2033)).map(|(n, piece): (i64, _)| row![n, "0", str::from_utf8(piece).unwrap()]);
    world.erp.insert("order_head", &Vec::from_iter(pieces));
    world.once(0);
    assert_eq!(world.files(), [xml]);
}
