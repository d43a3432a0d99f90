//! The ledger through reused keys, second stores, lost stores and crashes.

use std::fs;

use crate::rig::{Bank, Consumer, Db, Kind, Needs, Store, Suite, World, tests, wait_until};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::EVERY_DATABASE; a_reused_rowkey_supersedes_no_other_order);
    tests!(suite, Needs { kinds: &[Kind::Sqlite, Kind::Postgres, Kind::SqlServer], variable: None };
        a_second_store_on_one_trigger_table_is_refused);
    tests!(suite, Needs::SQLITE;
        a_deleted_store_stops_capture,
        a_replaced_store_stops_capture,
        a_restored_store_posts_nothing_twice,
        a_restored_cursor_posts_nothing_twice,
        a_templated_name_gives_one_file_after_a_crash,
    );
}

fn get_store_path(world: &World) -> String {
    world.store().url.trim_start_matches("sqlite:").into()
}

fn a_reused_rowkey_supersedes_no_other_order(kind: Kind) {
    let consumer = Consumer::start(|request| if request.order_no() == 1 { 422 } else { 200 });
    let mut world = World::new(kind);
    world.deliver_to(&consumer);
    world.erp.add_orders(1..=1);
    world.once(3);
    world.erp.sql("DELETE FROM trig");
    world.erp.add_order_rows(2..=2);
    world.erp.add_families([(10, 2)], [0, 0]);
    world.once(3);
    assert_eq!(world.run("trace 1 --json", 0).json()["records"][0]["state"], "failed");
    assert_eq!(world.erp.statuses(), "1 1 1");
}

fn a_second_store_on_one_trigger_table_is_refused(kind: Kind) {
    let mut first = World::with(kind, Store::Outside);
    first.erp.add_orders(1..=1);
    let node = first.spawn("serve");
    wait_until("order 1 is sent", || first.files().len() == 1);
    node.signal("STOP");

    first.erp.add_orders(2..=2);
    let other_store = Db::new(Kind::Sqlite);
    first.write("second.toml", first.config.replace(&first.store().url, &other_store.url));
    let mut second = first.spawn("--config second.toml serve --once");
    assert!(!second.wait().success());
    assert!((second.log() + &second.printed()).contains("another store"), "{}", second.log());
    assert_eq!(first.erp.statuses(), "1 1 1 0 0 0");
    node.signal("CONT");
    wait_until("order 2 is sent", || first.files().len() == 2);
}

fn assert_capture_stops(kind: Kind, lose_store: impl Fn(&str)) {
    let mut world = World::with(kind, Store::Outside);
    world.erp.add_orders(1..=1);
    let node = world.spawn("serve");
    wait_until("order 1 is sent", || world.files().len() == 1);
    lose_store(&get_store_path(&world));
    world.erp.add_orders(2..=2);
    wait_until("it has noticed, or sent order 2", || {
        node.log().contains("deleted or replaced") || world.files().len() == 2
    });
    assert_eq!(world.erp.statuses(), "1 1 1 0 0 0");
}

fn a_deleted_store_stops_capture(kind: Kind) {
    assert_capture_stops(kind, |path| fs::remove_file(path).unwrap());
}

fn a_replaced_store_stops_capture(kind: Kind) {
    assert_capture_stops(kind, |path| {
        let copy = format!("{path}.copy");
        fs::copy(path, &copy).unwrap();
        fs::rename(copy, path).unwrap();
    });
}

fn a_restored_store_posts_nothing_twice(kind: Kind) {
    let mut bank = Bank::on(World::with(kind, Store::Outside));
    bank.add_postings(0..20);
    let backup = bank.path("backup.db");
    bank.ledger.script(&format!("VACUUM INTO '{}'", backup.display()));
    bank.cc_run("", 0);
    let store_path = get_store_path(&bank);
    bank.edit(&store_path, backup.to_str().unwrap());
    bank.cc_run("", 0);
    bank.assert_each_posted_once(20);
}

fn a_restored_cursor_posts_nothing_twice(kind: Kind) {
    let mut world = World::with(kind, Store::Outside);
    world.erp.sql("CREATE TABLE posting (order_no {int})");
    world.configure(
        "[routes.r]\nto = 'post'\n[routes.r.from]\ntype = 'query'\ndatabase = 'erp'\nelement = 'Order'\n\
         sql = 'SELECT order_no FROM order_head WHERE order_no > :order_no'\ncursor = { parameter = 'order_no', initial = 0 }\n\
         [services.post]\ntype = 'sql'\ndatabase = 'erp'\nsql = 'INSERT INTO posting VALUES (:order_no)'",
    );
    world.run("migrate", 0);
    world.erp.add_order_rows(1..=1);
    world.once(0);
    let (store_path, backup) = (get_store_path(&world), world.path("backup.db"));
    world.ledger.script(&format!("VACUUM INTO '{}'", backup.display()));
    world.erp.add_order_rows(2..=2);
    world.once(0);
    world.edit(&store_path, backup.to_str().unwrap());
    let mut restored = world.spawn("serve --once");
    assert!(!restored.wait().success());
    restored.logs("the store is an older copy");
    assert_eq!(world.erp.count("posting"), 2);
}

fn a_templated_name_gives_one_file_after_a_crash(kind: Kind) {
    let mut world = World::new(kind);
    world.set("services.warehouse", "file_name = 'order-{order_no}.xml'");
    world.erp.add_orders(1..=3);
    assert_eq!(world.spawn_with("serve --once", &[("FAILPOINTS", "before-settlement=return")]).wait().code(), None);
    world.once(0);
    assert_eq!(world.sent_orders(), [1, 2, 3]);

    // A new message with the same content is still a new file.
    world.erp.sql("UPDATE trig SET status = 0 WHERE rowkey = 10");
    world.once(0);
    assert_eq!(world.files().len(), 4);
}
