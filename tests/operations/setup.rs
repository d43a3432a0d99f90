//! `init`, `check`, `preview`, and the descriptions that are generated.

use std::path::Path;

use super::*;
use crate::rig::{Db, Message, Needs, Process, tests, wait_until};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::POSTGRES; init_spells_a_binary_key);
    tests!(suite, Needs::EVERY_DATABASE; init_follows_foreign_keys_down, check_names_the_guarantee_and_a_missing_index, a_preview_changes_nothing);
    tests!(suite, Needs::EVERY_DATABASE.and("ROWGATE_PUBLIC_DATA"); init_on_northwind_needs_no_edit);
    tests!(suite, Needs::POSTGRES; check_finds_a_missing_grant, a_notification_wakes_a_route);
    tests!(suite, Needs::ORACLE; triggers_spell_binary_and_time_keys_as_they_are_read);
    tests!(suite, Needs::SQLITE; the_generated_files_are_current);
}

/// A folder in which `init` has been run, and its SQL on the database.
fn initialised(db: &Db, table: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let run = |arguments: &str, code| Process::spawn(folder.path(), arguments, &[]).exits(code);
    run(&format!("init {} {table}", db.url), 0);
    for name in ["rowgate-trigger-table.sql", "rowgate-triggers.sql"].repeat(2) {
        db.session().steps(&std::fs::read_to_string(folder.path().join(name)).unwrap());
    }
    assert!(!run("check", 0).printed().contains("warning"));
    run(&format!("init {} {table}", db.url), 1).logs("exists already");
    folder
}

fn exported(folder: &Path) -> Vec<Message> {
    Process::spawn(folder, "serve --once", &[]).exits(0);
    let take = |file: std::io::Result<std::fs::DirEntry>| {
        let path = file.unwrap().path();
        let message = Message::parse(&std::fs::read_to_string(&path).unwrap());
        std::fs::remove_file(path).map(|()| message).unwrap()
    };
    std::fs::read_dir(folder.join("out")).unwrap().map(take).collect()
}

fn init_on_northwind_needs_no_edit(kind: Kind) {
    let db = Db::new(kind);
    let mut erp = db.session();
    crate::scenarios::northwind::load(&mut erp);
    let folder = initialised(&db, "orders");
    erp.sql("INSERT INTO orders (order_id, customer_id) VALUES (20000, 'ALFKI'); INSERT INTO order_details VALUES (20000, 11, 14, 12, 0)");
    let orders = exported(folder.path());
    assert_eq!(
        (orders.len(), orders[0].text("customer_id").trim(), orders[0].text("order_details/quantity")),
        (1, "ALFKI", "12")
    );
}

fn init_follows_foreign_keys_down(kind: Kind) {
    let db = Db::new(kind);
    let mut erp = db.session();
    erp.sql(
        "CREATE TABLE head (site {text}, nr {int}, PRIMARY KEY (site, nr));
        CREATE TABLE line (id {int} PRIMARY KEY, site {text}, nr {int}, FOREIGN KEY (site, nr) REFERENCES head (site, nr));
        CREATE TABLE part (id {int} PRIMARY KEY, line {int} REFERENCES line (id), name {text});
        CREATE INDEX line_head ON line (site, nr); CREATE INDEX part_line ON part (line)",
    );
    let folder = initialised(&db, "HEAD");
    erp.sql("INSERT INTO head VALUES ('a,\"b', 1); INSERT INTO line VALUES (1, 'a,\"b', 1); INSERT INTO part VALUES (1, 1, 'old')");
    assert_eq!(exported(folder.path()).len(), 1);
    erp.sql("UPDATE part SET name = 'new'");
    assert_eq!(exported(folder.path())[0].text("line/part/name"), "new");
    erp.sql("DELETE FROM part; DELETE FROM line; DELETE FROM head");
    assert!(exported(folder.path())[0].deleted);
}

fn triggers_spell_binary_and_time_keys_as_they_are_read(kind: Kind) {
    for (native, key) in [
        ("RAW(16)", "HEXTORAW('00112233445566778899AABBCCDDEEFF')"),
        ("DATE", "TO_DATE('2026-01-31 13:30:00', 'YYYY-MM-DD HH24:MI:SS')"),
        ("TIMESTAMP(9)", "TIMESTAMP '2026-01-31 13:30:00.123456789'"),
        ("TIMESTAMP WITH LOCAL TIME ZONE", "TIMESTAMP '2026-01-31 13:30:00.5 +09:00'"),
    ] {
        let db = Db::new(kind);
        db.session().sql(&format!("CREATE TABLE head (id {native} PRIMARY KEY, name {{text}})"));
        let folder = initialised(&db, "head");
        db.session().sql(&format!("INSERT INTO head VALUES ({key}, 'found')"));
        let messages = exported(folder.path());
        assert!(!messages[0].deleted && messages[0].text("name") == "found", "{native}");
    }
}

fn check_names_the_guarantee_and_a_missing_index(kind: Kind) {
    let mut world = World::new(kind);
    let printed = world.run("check", 0).printed();
    assert!(
        printed.contains("into the ledger exactly once; to warehouse at least once") && !printed.contains("warning"),
        "{printed}"
    );
    world.erp.sql(if kind == Kind::SqlServer { "DROP INDEX trig_parent ON trig" } else { "DROP INDEX trig_parent" });
    let printed = world.run("check", 0).printed();
    world.erp.sql(printed.split_once("is read whole: ").unwrap().1.lines().next().unwrap());
    assert!(!world.run("check", 0).printed().contains("warning"));
    world.edit("\"total\"", "\"totl\"");
    assert!(world.run("check", 1).printed().contains("`totl` is not a column"));
}

fn check_finds_a_missing_grant(kind: Kind) {
    let (mut world, user) = (World::with(kind, Store::Outside), format!("reader_{}", uuid::Uuid::new_v4().simple()));
    world.erp.sql(&format!(
        "CREATE ROLE {user} LOGIN PASSWORD 'test'; GRANT SELECT ON trig, order_head, order_line TO {user}"
    ));
    let mut url = url::Url::parse(&world.db.url).unwrap();
    url.set_username(&user).and_then(|()| url.set_password(Some("test"))).unwrap();
    world.edit(&world.db.url.clone(), url.as_str());
    assert!(world.run("check", 1).printed().contains("permission denied for table trig"));
    world.erp.sql(&format!("DROP OWNED BY {user}; DROP ROLE {user}"));
}

fn a_preview_changes_nothing(kind: Kind) {
    let mut world = World::new(kind);
    world.erp.add_orders(1..=1);
    world.erp.add_order_rows(2..=2);
    let previewed = world.run("preview order 1", 0).printed();
    world.run("preview order 2", 1).logs("each child table needs a foreign key or `on`");
    assert_eq!((world.erp.statuses(), world.record_statuses()), ("0 0 0".into(), String::new()));
    world.once(0);
    assert_eq!(world.files(), [previewed.trim_end()]);
    world.edit("table = \"order_line\"", "table = \"order_line\", on = \"order_no\"");
    assert_eq!(Message::parse(&world.run("preview order 2", 0).printed()).all("lines/line").len(), 2);
    world.run("preview order 3", 1).logs("has no row with");
}

fn a_notification_wakes_a_route(kind: Kind) {
    let mut world = World::new(kind);
    world.edit("every = \"50ms\"", "every = \"1h\"");
    world.erp.add_orders(1..=1);
    let _node = world.spawn("serve");
    wait_until("it has swept, and listens", || {
        world.files().len() == 1
            && world.erp.count("pg_stat_activity WHERE query LIKE 'LISTEN%' AND datname = current_database()") == 1
    });
    world.erp.add_orders(2..=2);
    world.erp.sql("NOTIFY rowgate, 'order_head'");
    wait_until("it has woken", || world.files().len() == 2);
}

/// To bring one up to date, run its command into it.
fn the_generated_files_are_current(_: Kind) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    for (what, file) in [
        ("schema", "schemas/rowgate.schema.json"),
        ("openapi", "schemas/openapi.json"),
        ("reference", "docs/reference.md"),
    ] {
        let printed = Process::spawn(root, &format!("describe {what}"), &[]).exits(0).printed();
        assert!(printed == std::fs::read_to_string(root.join(file)).unwrap(), "run: rowgate describe {what} > {file}");
    }
    assert!(Process::spawn(root, "completions bash", &[]).exits(0).printed().contains("import-proobject"));
}

fn init_spells_a_binary_key(kind: Kind) {
    let db = Db::new(kind);
    db.session().sql("CREATE TABLE head (id bytea PRIMARY KEY)");
    let folder = initialised(&db, "head");
    db.session().sql(r"INSERT INTO head VALUES ('\x00ff10')");
    assert_eq!(exported(folder.path())[0].text("id"), "AP8Q");
}
