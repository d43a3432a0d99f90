//! The commands around the main job.

use std::time::Duration;

use crate::rig::{Consumer, Db, Kind, Message, Needs, Process, Session, Suite, World, steps, tests, wait_until};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::SQLITE;
        the_demo_runs_and_its_advice_works,
        logs_can_be_json,
        a_log_file_also_gets_the_last_error,
        a_signal_lets_calls_in_flight_end,
        a_wrong_call_exits_2_and_a_missing_file_1,
        an_unreachable_server_of_any_kind_is_one_message,
    );
    tests!(suite, Needs::EVERY_DATABASE; migrations_can_be_printed_and_run_again_and_a_newer_store_is_refused);
    tests!(suite, Needs::A_SERVER; a_server_is_migrated_only_when_asked, tables_made_by_proobject_are_adopted_with_their_rows);
}

fn a_log_file_also_gets_the_last_error(kind: Kind) {
    let world = World::new(kind);
    assert_eq!(world.run("serve --once --log-file own.log", 0).log(), "");
    world.run("serve --log-file own.log --config absent.toml", 1);
    assert!(["started", "absent.toml"].iter().all(|word| world.read("own.log").contains(word)));
}

fn the_demo_runs_and_its_advice_works(kind: Kind) {
    let folder = tempfile::tempdir().unwrap();
    let run = |arguments, code| Process::spawn(folder.path(), arguments, &[]).exits(code);
    let messages = || {
        std::fs::read_dir(folder.path().join("rowgate-demo/out"))
            .unwrap()
            .map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap())
    };
    let screen = run("demo", 0).printed();
    assert!(
        ["0 0 0    3 3 3", "U+001A", "6209.65", "<customer>Fjord &amp; Field AB"]
            .iter()
            .all(|part| screen.contains(part)),
        "{screen}"
    );
    assert!(screen.lines().count() <= 40 && messages().count() == 3);

    let mend = std::fs::read_to_string(folder.path().join("rowgate-demo/mend.sql")).unwrap();
    Session::open(kind, &format!("sqlite:{}", folder.path().join("rowgate-demo/erp.db").display())).script(&mend);
    run("serve --once --config rowgate-demo/rowgate.toml", 0);
    assert_eq!(messages().map(|xml| Message::parse(&xml).order_no()).sum::<i64>(), 1001 + 1002 + 1003 + 1004);
    assert!(run("demo", 0).printed().contains("rowgate-demo-2/out"));
    run("demo rowgate-demo", 1).logs("it is not empty");
}

fn logs_can_be_json(kind: Kind) {
    let mut world = World::new(kind);
    world.erp.add_families([(10, 1)], [0, 0]);
    let log = world.run("serve --once --log-format json", 3).log();
    let events: Vec<serde_json::Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        events
            .iter()
            .any(|event| event["level"] == "WARN" && event["key"] == "order_head 1" && event["span"]["id"] == "orders"),
        "{log}"
    );
}

fn a_signal_lets_calls_in_flight_end(kind: Kind) {
    let mut world = World::new(kind);
    let consumer = Consumer::start(|_| {
        std::thread::sleep(Duration::from_millis(100));
        200
    });
    world.deliver_to(&consumer);
    world.erp.add_orders(1..=200);
    for (signal, node) in [("TERM", "a"), ("INT", "b")] {
        let (before, node) = (consumer.accepted_count(), world.spawn(&format!("serve --node {node}")));
        wait_until("calls are under way", || consumer.accepted_count() > before);
        node.signal(signal);
        node.exits(0);
        assert_eq!(world.ledger.count("PO_CC_DATA WHERE DATA_STATUS = 15"), consumer.accepted_count());
        assert!(world.status()["routes"][0]["node"].is_null(), "the route is free at once");
    }
    world.once(0);
    assert_eq!(consumer.requests().len(), 200);
}

fn a_wrong_call_exits_2_and_a_missing_file_1(kind: Kind) {
    let mut world = World::new(kind);
    world.run("serve --twice", 2);
    world.run("status --config nowhere.toml", 1).logs("cannot read nowhere.toml");
    world.edit("test.db", "missing.db");
    world.run("serve", 1).logs("there is no file");
}

fn migrations_can_be_printed_and_run_again_and_a_newer_store_is_refused(kind: Kind) {
    let mut world = World::new(kind);
    let (printed, by_hand) = (world.run(&format!("migrate --print {}", kind.name()), 0).printed(), Db::new(kind));
    let mut dba = by_hand.session();
    // A run that was cut short, and then two whole ones.
    steps(&printed).take(5).for_each(|step| dba.script(&step));
    dba.steps(&printed);
    dba.steps(&printed);
    world.edit(
        "[store]\ndatabase = \"erp\"",
        &format!("[store]\ndatabase = \"own\"\n[databases.own]\nurl = \"{}\"", by_hand.url),
    );
    assert!(world.run("migrate", 0).printed().contains("up to date"));
    world.erp.add_orders(1..=1);
    world.run("serve --once", 0);
    assert_eq!(dba.count("PO_CC_DATA WHERE DATA_STATUS = 15"), 1);
    dba.sql("INSERT INTO RG_MIGRATION (VERSION) VALUES (99)");
    world.run("serve", 1).logs("has migration 99, from a newer rowgate");
}

fn a_server_is_migrated_only_when_asked(kind: Kind) {
    let mut world = World::new(kind);
    world.ledger.sql("DROP TABLE RG_MIGRATION");
    world.run("serve", 1).logs("run `rowgate migrate`");
}

fn tables_made_by_proobject_are_adopted_with_their_rows(kind: Kind) {
    let mut world = World::new(kind);
    let text = if kind == Kind::SqlServer { "nvarchar" } else { "varchar" };
    let data = (1..=5).map(|n| format!("DATA{n} {text}(4000)")).collect::<Vec<_>>().join(", ");
    world.ledger.sql(&format!(
        "DROP TABLE RG_MIGRATION; DROP TABLE PO_CC_DATA; DROP TABLE PO_CC_SUMR;
        CREATE TABLE PO_CC_DATA (CC_ID varchar(20), CC_EXE_ID varchar(64), SEQ numeric(10), DATA_STATUS numeric(2), AMT numeric(18),
            {data}, HEADER_DATA varchar(4000), ERR_MSG varchar(4000), PRIMARY KEY (CC_ID, CC_EXE_ID, SEQ));
        CREATE TABLE PO_CC_SUMR (CC_ID varchar(20), CC_EXE_ID varchar(64), CC_STATUS numeric(2), CC_STT_TIME varchar(14),
            CC_END_TIME varchar(14), TOT_DSCNT numeric(10), TOT_DSAMT numeric(18,2), NML_CNT numeric(10), NML_AMT numeric(18,2),
            ERR_CNT numeric(10), ERR_AMT numeric(18,2), NODE_ID varchar(128), PRIMARY KEY (CC_ID, CC_EXE_ID));
        INSERT INTO PO_CC_DATA (CC_ID, CC_EXE_ID, SEQ, DATA_STATUS, AMT) VALUES ('INTEREST', 'jan', 0, 15, 12);
        INSERT INTO PO_CC_SUMR VALUES ('INTEREST', 'jan', 15, NULL, NULL, 1, 12, 1, 12, 0, 0, NULL)"
    ));
    world.run("migrate", 0);
    world.erp.add_orders(1..=2);
    world.erp.sql("UPDATE order_head SET total = 7 WHERE order_no = 1");
    world.once(3);
    assert_eq!(
        world.ledger.lines("SELECT AMT, DATA_STATUS FROM PO_CC_DATA ORDER BY CC_ID, SEQ"),
        ["12 15", "7 15", "0 16"]
    );
    assert!(world.reasons()[0].contains("the ledger cannot take it as an amount"), "{:?}", world.reasons());
}

fn an_unreachable_server_of_any_kind_is_one_message(kind: Kind) {
    let mut world = World::new(kind);
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let port = closed.local_addr().unwrap().port();
    for url in [
        format!("sqlserver://app:hunter2@127.0.0.1:{port}/erp"),
        format!("Server=tcp:127.0.0.1,{port};Database=erp;User Id=app;Password=hunter2"),
        format!("oracle://app:hunter2@127.0.0.1:{port}/erp"),
        format!("app/hunter2@//127.0.0.1:{port}/erp"),
    ] {
        world.config = format!("[store]\ndatabase = \"erp\"\n[databases.erp]\nurl = \"{url}\"");
        let log = world.run("migrate", 1).log();
        let named =
            ["refused", "ORA-12541", "Oracle Instant Client was not found"].iter().any(|cause| log.contains(cause));
        assert!(named && log.starts_with("error: database `erp`: cannot connect") && !log.contains("hunter2"), "{log}");
    }
}
