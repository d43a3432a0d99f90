//! `rowgate.toml`: one clear message for each fault, and the same result however the file is saved.

use crate::rig::{Kind, Needs, Process, Suite, World, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::SQLITE;
        each_fault_is_one_message_with_its_line,
        the_file_may_be_saved_as_windows_saves_it,
        values_come_from_the_environment_and_paths_start_at_the_file,
        secrets_never_reach_an_error,
    );
}

fn each_fault_is_one_message_with_its_line(kind: Kind) {
    let mut world = World::new(kind);
    let good = world.config.clone();
    for (old, new, expected) in [
        ("amount =", "amonut =", "12:1: unknown key `amonut`; did you mean `amount`?"),
        ("path = \"out\"", "paht = \"out\"", "16:1: unknown key `paht`; did you mean `path`?"),
        ("\"directory\"", "\"drectory\"", "15:8: unknown choice `drectory`; did you mean `directory`?"),
        ("every =", "evry =", "10:87: unknown key `evry`; did you mean `every`?"),
        ("\"50ms\"", "\"soon\"", "10:95: expected a length of time"),
        ("element = \"Order\"\n", "", "5:1: missing key `element`"),
        ("\"Order\"", "\"My Order\"", "6:11: `My Order` cannot name an XML element"),
        ("\"Order\"", "\"Order", "6:17: invalid basic string"),
        (
            "to = \"warehouse\"",
            "to = \"warehuose\"",
            "11:6: `warehuose` is not a service in this file; did you mean `warehouse`?",
        ),
        (
            "\"order_line\"",
            "\"order_lines\"",
            "8:62: `order_lines` is not a table of database `erp`; did you mean `order_line`?",
        ),
        ("\"total\"", "\"totl\"", "12:10: `totl` is not a column of `order_head`; did you mean `total`?"),
        ("\"trig\"", "\"order_line\"", "10:60: `order_line` has no column status"),
        ("{ columns = \"*\" }", "{ path = \"a\" }", "8:12: an entry needs"),
        ("amount = \"total\"", "concurrency = 0", "12:15: expected a number from 1 to 999"),
        ("[routes.orders]", "[routes.\"../orders\"]", "9:9: `../orders` cannot be a CC_ID"),
        ("sqlite:", "mysql:", "4:7: the URL cannot be used"),
        ("\"out\"", "\"${NOT_SET_ANYWHERE}\"", "16:8: the environment variable NOT_SET_ANYWHERE is not set"),
        (
            "[services.warehouse]",
            "[limits]\ndepth = 3\n[services.warehouse]",
            "6:11: the mapping nests deeper than 3 levels",
        ),
    ] {
        world.config = good.clone();
        world.edit(old, new);
        let log = world.run("serve --once", 1).log();
        assert!(
            log.starts_with(&format!("error: rowgate.toml:{expected}")) && log.lines().count() == 1,
            "{new}: {log}"
        );
    }
}

fn the_file_may_be_saved_as_windows_saves_it(kind: Kind) {
    let mut world = World::new(kind);
    let text = format!("# Åsa's orders\n{}", world.config).replace('\n', "\r\n");
    let with_bom = format!("\u{FEFF}{text}");
    let run = |world: &World, bytes: Vec<u8>, code| {
        std::fs::write(world.path("saved.toml"), bytes).unwrap();
        world.run("serve --once --config saved.toml", code)
    };
    for (order, bytes) in
        (1..).zip([with_bom.clone().into_bytes(), with_bom.encode_utf16().flat_map(u16::to_le_bytes).collect()])
    {
        world.erp.add_orders(order..=order);
        run(&world, bytes, 0);
    }
    assert_eq!(world.sent_orders(), [1, 2]);
    run(&world, text.chars().map(|character| character as u8).collect(), 1).logs("saved.toml:1:3: this is not UTF-8");
}

fn values_come_from_the_environment_and_paths_start_at_the_file(kind: Kind) {
    let mut world = World::new(kind);
    world.erp.add_orders(1..=1);
    world.edit("[store]\ndatabase = \"erp\"", "");
    world.edit("\"out\"", "\"${FIRST}t\"");
    std::fs::write(world.path("rowgate.toml"), &world.config).unwrap();
    let elsewhere = tempfile::tempdir().unwrap();
    Process::spawn(
        elsewhere.path(),
        &format!("serve --once --config {}", world.path("rowgate.toml").display()),
        &[("FIRST", "ou")],
    )
    .exits(0);
    assert_eq!((world.sent_orders(), world.path("rowgate.db").exists()), (vec![1], true));
    assert_eq!(std::fs::read_dir(elsewhere.path()).unwrap().count(), 0);
}

fn secrets_never_reach_an_error(kind: Kind) {
    let mut world = World::new(kind);
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("postgres://app:hunter2@{}/erp", closed.local_addr().unwrap());
    for (databases, cause) in [
        (format!("[databases.erp]\nurl = \"{url}\""), "database `erp`: cannot connect"),
        (format!("[databases.erp]\nurl = \"{url}?pasword=hunter2\""), "a parameter that is not one of"),
        (format!("[databases.erp]\nurl = \"{url}"), "invalid basic string"),
        (format!("[databases]\nerp = \"{url}\""), "expected a table"),
        ("[databases.erp]\nurl = \"postgres://app:hunter2/x@127.0.0.1/erp\"".into(), "percent-encode"),
    ] {
        world.config = format!("[store]\ndatabase = \"erp\"\n{databases}");
        let log = world.spawn_with("serve", &[("ROWGATE_LOG", "trace")]).exits(1).log();
        assert!(log.contains(cause) && !log.contains("hunter2") && log.lines().count() == 1, "{log}");
    }
}
