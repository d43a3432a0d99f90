//! Cursors that lose no row, and the order of a polled route without a key.

use std::time::Duration;

use crate::rig::{Consumer, Kind, Needs, Suite, World, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs { kinds: &[Kind::Sqlite, Kind::Postgres], variable: None };
        a_query_pages_through_ties_that_fill_a_page);
    tests!(suite, Needs::POSTGRES; a_row_that_commits_late_is_sent_once, a_procedure_whose_page_is_all_ties_fails, a_limit_that_the_query_does_not_show_is_detected);
    tests!(suite, Needs::SQLITE; a_row_behind_the_cursor_is_sent_within_the_overlap, a_route_without_a_key_keeps_result_order);
}

const CURSOR: &str = "element = 'Order', cursor = { parameter = 'since', from = 'version', initial = 0 }";

fn create_poller(kind: Kind, source: &str) -> World {
    let mut world = World::new(kind);
    world.erp.sql("CREATE TABLE change (order_no {int} PRIMARY KEY, version {int})");
    world.configure(&format!(
        "[routes.changes]\nfrom = {{ database = 'erp', {CURSOR}, {source} }}\nto = 'out'\n\
         [services.out]\ntype = \"directory\"\npath = \"out\"\n"
    ));
    world
}

fn create_query_poller(kind: Kind) -> World {
    let query = "SELECT order_no, version FROM change WHERE version > :since ORDER BY version LIMIT 3";
    create_poller(kind, &format!("type = 'query', sql = '{query}'"))
}

fn add_changes(world: &mut World, versions: &[i64]) {
    for (order_no, version) in (1..).zip(versions) {
        world.erp.sql(&format!("INSERT INTO change VALUES ({order_no}, {version})"));
    }
}

fn a_query_pages_through_ties_that_fill_a_page(kind: Kind) {
    let mut world = create_query_poller(kind);
    add_changes(&mut world, &[1, 2, 2, 2, 2, 2, 2, 2, 3]);
    world.once(0);
    world.once(0);
    let mut sent_orders = world.sent_orders();
    sent_orders.sort();
    assert_eq!(sent_orders, Vec::from_iter(1..=9));
}

fn a_procedure_whose_page_is_all_ties_fails(kind: Kind) {
    let mut world = create_poller(kind, "type = 'procedure', call = 'list_changes'");
    world.erp.script(
        "CREATE FUNCTION list_changes(since bigint) RETURNS SETOF change LANGUAGE sql AS
         $$ SELECT * FROM change WHERE version > since ORDER BY version LIMIT 3 $$",
    );
    add_changes(&mut world, &[1, 1, 1, 1, 2]);
    world.run("serve --once", 3).logs("page");
    assert!(!world.sent_orders().contains(&5));
}

fn a_limit_that_the_query_does_not_show_is_detected(kind: Kind) {
    let mut world = create_poller(kind, "type = 'query', sql = 'SELECT c.* FROM dual, list_changes(:since) c'");
    world.erp.script(
        "CREATE VIEW dual AS SELECT 1; CREATE FUNCTION list_changes(since bigint) RETURNS SETOF change LANGUAGE sql AS
         $$ SELECT * FROM change WHERE version > since ORDER BY version LIMIT 3 $$",
    );
    add_changes(&mut world, &[1, 1, 1, 1, 2]);
    world.run("serve --once", 3).logs("page");
}

fn a_row_that_commits_late_is_sent_once(kind: Kind) {
    let mut world = create_query_poller(kind);
    let mut slow_writer = world.db.session();
    slow_writer.sql("BEGIN; INSERT INTO change VALUES (1, 1)");
    world.erp.sql("INSERT INTO change VALUES (2, 2), (3, 3), (4, 4), (5, 5)");
    world.once(0);
    slow_writer.sql("COMMIT");
    world.once(0);
    world.once(0);
    assert_eq!(world.sent_orders(), [2, 3, 4, 5, 1]);
}

fn a_row_behind_the_cursor_is_sent_within_the_overlap(kind: Kind) {
    let mut world = create_query_poller(kind);
    add_changes(&mut world, &[10, 20]);
    world.once(0);
    world.erp.sql("INSERT INTO change VALUES (3, 15), (4, 20)");
    world.once(0);
    assert_eq!(world.sent_orders(), [1, 2, 3, 4]);
}

fn a_route_without_a_key_keeps_result_order(kind: Kind) {
    let consumer = Consumer::start(|request| match request.order_no() {
        1 => {
            std::thread::sleep(Duration::from_millis(300));
            200
        }
        2 => 422,
        _ => 200,
    });
    let mut world = create_query_poller(kind);
    world.deliver_to(&consumer);
    add_changes(&mut world, &[1, 2, 3, 4]);
    world.once(3);
    assert_eq!(Vec::from_iter(consumer.requests().iter().map(|request| request.order_no())), [1, 2, 3, 4]);
    assert_eq!(world.record_statuses(), "15 16 15 15");
}
