//! Sessions that see what the ERP's own sessions see, and statements that must change a row.

use std::time::Duration;

use super::assert_reasons;
use crate::rig::{Bank, Db, Kind, Needs, Session, Store, Suite, World, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::POSTGRES; sessions_have_the_time_zone_of_psql, filtered_rows_are_refused_unless_allowed);
    tests!(suite, Needs::A_SERVER; a_bind_is_not_rounded_into_its_column);
    tests!(suite, Needs::POSTGRES.and("ROWGATE_TEST_CERTIFICATES"); sslrootcert_is_the_only_trusted_root);
    tests!(suite, Needs::EVERY_DATABASE; an_update_of_no_row_is_a_rejection, a_jobs_update_of_no_row_is_a_rejection);
}

fn sessions_have_the_time_zone_of_psql(kind: Kind) {
    let mut world = World::with(kind, Store::Outside);
    world.erp.sql("ALTER TABLE order_head ADD booked timestamptz DEFAULT '2026-12-31 23:30+00'");
    world.map(r#"[{ path = 'Local', sql = "to_char(t.booked, 'YYYY HH24')" }, { path = 'At', column = 'booked' }]"#);
    world.erp.add_order_rows(1..=1);
    let role = world.use_unprivileged_role();
    let assert_local_time = |world: &World, expected: &str| {
        let message = world.run("preview order 1", 0).printed();
        assert!(message.contains(&format!("<Local>{expected}</Local><At>2026-12-31T23:30:00")), "{message}");
    };
    let database = world.erp.lines("SELECT current_database()").remove(0);
    world.erp.sql(&format!("ALTER DATABASE {database} SET timezone = 'Europe/Stockholm'"));
    assert_local_time(&world, "2027 00");
    world.erp.sql(&format!("ALTER ROLE {role} SET timezone = 'Asia/Seoul'"));
    assert_local_time(&world, "2027 08");
    world.set("databases.erp", "time_zone = 'America/New_York'");
    assert_local_time(&world, "2026 18");
}

fn filtered_rows_are_refused_unless_allowed(kind: Kind) {
    let mut world = World::with(kind, Store::Outside);
    world.erp.add_order_rows(1..=1);
    world.erp.sql(
        "INSERT INTO trig VALUES (1, NULL, 'order_head', 'order_no', '1', 'O', 0);
        ALTER TABLE order_line ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON order_line USING (line_id = 11)",
    );
    world.edit("table = \"order_line\"", "table = \"order_line\", on = \"order_no\"");
    world.use_unprivileged_role();
    let mut refused = world.spawn("serve --once");
    assert!(!refused.wait().success());
    assert!((refused.log() + &refused.printed()).contains("allow_filtered_rows"));
    assert!(world.files().is_empty());

    world.set("databases.erp", "allow_filtered_rows = true");
    world.once(0);
    assert_eq!(world.messages()[0].texts("lines/line/line_id"), ["11"]);
}

fn sslrootcert_is_the_only_trusted_root(kind: Kind) {
    let directory = std::env::var("ROWGATE_TEST_CERTIFICATES").unwrap();
    let (own_root, other_root) = (format!("{directory}/ca.pem"), format!("{directory}/other-ca.pem"));
    let db = Db::new(kind);
    let format_url = |mode: &str, root: &str| format!("{}?sslmode={mode}&sslrootcert={root}", db.url);
    for mode in ["require", "verify-ca", "verify-full"] {
        let mut session = Session::try_open(kind, &format_url(mode, &own_root), Duration::from_secs(60)).unwrap();
        assert_eq!(session.lines("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"), ["true"]);

        // The system's roots have the server's authority, and must not count.
        let mut world = World::new(Kind::Sqlite);
        world.edit(&world.db.url.clone(), &format_url(mode, &other_root));
        world.spawn_with("migrate", &[("SSL_CERT_FILE", &own_root)]).exits(1).logs("certificate");
    }
}

fn a_bind_is_not_rounded_into_its_column(kind: Kind) {
    let mut bank = Bank::new(kind);
    bank.add_records("1", ["1.005", "1.50"].map(|amount| format!(r#"{{"id": 1, "account": 1, "amount": {amount}}}"#)));
    bank.cc_run("", 3);
    assert_reasons(&mut bank, &["1.005"]);
    bank.use_sql("UPDATE posting SET amount = amount + :amount");
    bank.cc_run("--retry", 3);
    assert_eq!(bank.erp.count("posting WHERE amount = 1.5"), 1);
}

fn an_update_of_no_row_is_a_rejection(kind: Kind) {
    let mut bank = Bank::new(kind);
    bank.erp.sql("INSERT INTO posting VALUES (0, 1, 0)");
    bank.use_sql("UPDATE posting SET amount = :amount WHERE account = :account");
    bank.add_postings([1, 2, 1]);
    bank.cc_run("", 3);
    assert_eq!(bank.record_statuses(), "15 16 15");
    assert_reasons(&mut bank, &["allow_no_rows"]);

    bank.set("services.post", "allow_no_rows = true");
    bank.cc_run("--retry", 0);
}

fn a_jobs_update_of_no_row_is_a_rejection(kind: Kind) {
    let mut world = World::new(kind);
    world.erp.add_order_rows(1..=1);
    world.configure(
        "[[jobs.j.tasks]]\nread = { type = 'csv', path = 'in.csv' }\n\
         write = { type = 'sql', sql = 'UPDATE order_head SET note = :note WHERE order_no = :id' }",
    );
    world.write("in.csv", "id,note\n1,a\n7,b\n");
    assert!(world.run("job run j", 3).printed().contains("in.csv:3"));
    world.edit("type = 'sql',", "type = 'sql', allow_no_rows = true,");
    world.run("job run j", 0);
    assert_eq!(world.erp.lines("SELECT note FROM order_head"), ["a"]);
}
