//! What rowgate takes from the ERP's database: connections, logins, settings and reads.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::sleep;
use std::time::Duration;

use super::format_route;
use crate::rig::{Bank, Crashing, Kind, Needs, Process, Session, Store, Suite, Trigger, World, tests, wait_until};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::POSTGRES;
        connections_is_an_upper_bound,
        idle_connections_are_closed,
        a_role_with_few_connections_delivers_everything,
        check_says_when_concurrency_needs_more_connections,
        a_refused_login_is_not_repeated_by_a_restart,
        check_ends_the_pause_after_a_refused_login,
        idle_routes_share_one_scan_of_stray_rows,
    );
    tests!(suite, Needs::POSTGRES.and("ROWGATE_TEST_PGBOUNCER"); only_a_transaction_pooler_is_refused);
    tests!(suite, Needs::POSTGRES.and("ROWGATE_TEST_CRASH_COMMAND"); generated_triggers_allow_a_two_phase_commit);
}

fn count_connections(world: &mut World, role: &str) -> usize {
    world.erp.count(&format!("pg_stat_activity WHERE usename = '{role}'"))
}

fn add_idle_routes(world: &mut World, route_count: usize) {
    for index in 0..route_count {
        world.erp.sql(&format!("CREATE TABLE item{index} (id int PRIMARY KEY, name text)"));
        world.config += &format_route(&format!("item{index}"));
    }
}

/// A slow center-cut and ten routes, on one database.
fn create_busy_bank(kind: Kind) -> (Bank, String) {
    let mut world = World::new(kind);
    add_idle_routes(&mut world, 9);
    world.erp.add_orders(1..=200);
    let routes = world.config[world.config.find("[mappings").unwrap()..].to_owned();
    let mut bank = Bank::on(world);
    bank.use_sql("INSERT INTO posting SELECT :id, :account, :amount FROM pg_sleep(0.01)");
    bank.set("services.post", "grouped = false");
    bank.config += &routes;
    bank.add_postings(0..200);
    bank.run("cc start PAY 1", 0);
    let role = bank.use_unprivileged_role();
    (bank, role)
}

fn connections_is_an_upper_bound(kind: Kind) {
    for (setting, max_count) in [("", 10), ("connections = 4", 4)] {
        let (mut bank, role) = create_busy_bank(kind);
        bank.set("databases.erp", setting);
        let _node = bank.spawn("serve");
        let mut counts = Vec::new();
        wait_until("all is done", || {
            counts.push(count_connections(&mut bank, &role));
            bank.summary() == "15 200 0" && bank.files().len() == 200
        });
        assert!(counts.iter().all(|count| *count <= max_count), "{counts:?}");
    }
}

fn idle_connections_are_closed(kind: Kind) {
    let mut bank = Bank::new(kind);
    bank.use_sql("INSERT INTO posting SELECT :id, :account, :amount FROM pg_sleep(0.05)");
    bank.set("services.post", "grouped = false");
    bank.add_postings(0..50);
    bank.run("cc start PAY 1", 0);
    let role = bank.use_unprivileged_role();
    let _node = bank.spawn("serve");
    bank.until("15 50 0");
    assert!(count_connections(&mut bank, &role) > 5);
    wait_until("most are closed", || count_connections(&mut bank, &role) <= 5);
}

fn a_role_with_few_connections_delivers_everything(kind: Kind) {
    for limit in [4, 2] {
        let (mut bank, role) = create_busy_bank(kind);
        bank.erp.sql(&format!("ALTER ROLE {role} CONNECTION LIMIT {limit}"));
        let _node = bank.spawn("serve");
        wait_until("all is done", || bank.summary() == "15 200 0" && bank.files().len() == 200);
        bank.assert_each_posted_once(200);
    }
}

fn check_says_when_concurrency_needs_more_connections(kind: Kind) {
    let mut bank = Bank::new(kind);
    bank.set("center_cuts.PAY", "concurrency = 20");
    let findings = bank.run("check", 0).printed();
    assert!(findings.contains("CONCURRENT_NUM is 20") && findings.contains("`connections` by 14"), "{findings}");
    bank.set("databases.erp", "connections = 24");
    assert!(!bank.run("check", 0).printed().contains("CONCURRENT_NUM"));
}

/// Answers each connection as PostgreSQL answers a wrong password. Returns the port, and the count of attempts.
fn start_refusing_server() -> (u16, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, attempt_count) = (listener.local_addr().unwrap().port(), Arc::new(AtomicUsize::new(0)));
    let own_count = attempt_count.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            own_count.fetch_add(1, Ordering::SeqCst);
            let fields = b"SFATAL\0VFATAL\0C28P01\0Mpassword authentication failed\0\0";
            let length = (4 + fields.len() as u32).to_be_bytes();
            if stream.read(&mut [0; 1024]).is_ok() {
                stream.write_all(&[&b"E"[..], &length, fields].concat()).ok();
            }
        }
    });
    (port, attempt_count)
}

fn a_refused_login_is_not_repeated_by_a_restart(kind: Kind) {
    let (port, attempt_count) = start_refusing_server();
    let mut world = World::with(kind, Store::Outside);
    add_idle_routes(&mut world, 3);
    world.edit(&world.db.url.clone(), &format!("postgres://app:old@127.0.0.1:{port}/erp?sslmode=disable"));
    for _ in 0..2 {
        let node = world.spawn("serve");
        node.logs("the next attempt is at");
        sleep(Duration::from_secs(1));
    }
    assert!(world.status()["routes"][0]["source_outage"].as_str().unwrap().contains("authentication failed"));
    assert_eq!(attempt_count.load(Ordering::SeqCst), 1);

    world.edit(":old@", ":new@");
    world.run("serve --once", 1);
    assert_eq!(attempt_count.load(Ordering::SeqCst), 2);
}

fn check_ends_the_pause_after_a_refused_login(kind: Kind) {
    let mut world = World::with(kind, Store::Outside);
    world.erp.add_orders(1..=1);
    let role = world.use_unprivileged_role();
    world.erp.sql(&format!("ALTER ROLE {role} NOLOGIN"));
    let node = world.spawn("serve");
    node.logs("the next attempt is at");
    world.erp.sql(&format!("ALTER ROLE {role} LOGIN"));
    sleep(Duration::from_secs(1));
    assert!(world.files().is_empty());
    world.run("check", 0);
    wait_until("the order is sent", || world.files().len() == 1);
}

fn idle_routes_share_one_scan_of_stray_rows(kind: Kind) {
    const STRAY_COUNT: usize = 2000;
    let mut world = World::new(kind);
    world.edit("every = \"50ms\"", "every = \"100ms\"");
    add_idle_routes(&mut world, 19);
    world.erp.sql(&format!(
        "INSERT INTO trig (rowkey, tablename, direction, status) \
         SELECT -n, 'unmapped', CASE n % 2 WHEN 0 THEN 'I' ELSE 'O' END, 0 FROM generate_series(1, {STRAY_COUNT}) n"
    ));
    // Each route has a family that is never due.
    for index in 0..19 {
        let (table, rowkey) = (format!("item{index}"), 2 * index + 1);
        world.erp.add_triggers(&[
            Trigger(rowkey, 0, &table, "id", "1", 0),
            Trigger(rowkey + 1, rowkey, &table, "id", "1", -1),
        ]);
    }
    let node = world.spawn("serve");
    node.logs("started");
    let started_at = std::time::Instant::now();
    sleep(Duration::from_secs(3));
    node.stop();
    let sweep_count = started_at.elapsed().as_millis() as usize / 100;
    sleep(Duration::from_millis(500));
    let read_count =
        world.erp.lines("SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'trig'");
    let scan_count = read_count[0].parse::<usize>().unwrap() / STRAY_COUNT;
    assert!((1..=20 + 2 * sweep_count).contains(&scan_count), "{scan_count} scans in {sweep_count} sweeps");
}

/// Returns the pooler, and the URL of the ERP through it.
fn start_pgbouncer(world: &World, pool_mode: &str) -> (Process, String) {
    let mut url = url::Url::parse(&world.db.url).unwrap();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let is_root = std::fs::metadata(world.path("")).unwrap().uid() == 0;
    world.write(
        "pgbouncer.ini",
        format!(
            "[databases]\n* = host=127.0.0.1 port={} user=postgres\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\nauth_type = any\npool_mode = {pool_mode}\nignore_startup_parameters = extra_float_digits\n{}",
            url.port().unwrap(),
            if is_root { "user = nobody" } else { "" }
        ),
    );
    let program = std::env::var("ROWGATE_TEST_PGBOUNCER").unwrap();
    let pooler = Process::spawn_program(program.as_ref(), &world.path(""), "pgbouncer.ini", &[]);
    wait_until("the pooler listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    url.set_port(Some(port)).unwrap();
    (pooler, url.into())
}

fn only_a_transaction_pooler_is_refused(kind: Kind) {
    let mut world = World::new(kind);
    world.erp.add_orders(1..=2);
    let (_pooler, transaction_url) = start_pgbouncer(&world, "transaction");
    world.edit(&world.db.url.clone(), &transaction_url);
    world.run("serve", 1).logs("pooler in transaction mode");
    assert_eq!(world.erp.statuses(), "0 0 0 0 0 0");
    assert!(Session::try_open(kind, &transaction_url, Duration::from_secs(10)).is_err());

    let (_pooler, session_url) = start_pgbouncer(&world, "session");
    world.edit(&transaction_url, &session_url);
    world.once(0);
    assert_eq!(world.sent_orders(), [1, 2]);
}

fn generated_triggers_allow_a_two_phase_commit(_: Kind) {
    let server = Crashing::take();
    let mut world = World::on(server.database(), None);
    world.run(&format!("--config new.toml init {} order_head", world.db.url), 0);
    for name in ["rowgate-trigger-table.sql", "rowgate-triggers.sql"] {
        let script = world.read(name);
        world.erp.steps(&script);
    }
    world.erp.sql(
        "BEGIN; INSERT INTO order_head (order_no) VALUES (1); PREPARE TRANSACTION 'order'; COMMIT PREPARED 'order'",
    );
    assert_eq!(world.erp.count("rowgate_trigger WHERE status = 0"), 1);
}
