//! Due work that does not move shows in `status`, `/health` and alerts.

use super::get_health;
use crate::rig::{Api, Consumer, Kind, Needs, Suite, World, tests, wait_until};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::POSTGRES; a_locked_table_shows, a_locked_trigger_table_shows, a_locked_family_shows, a_locked_table_of_the_store_shows, a_store_that_is_out_raises_an_alert);
    tests!(suite, Needs::SQLITE; a_lone_record_that_keeps_failing_shows, timers_survive_a_clock_that_goes_back);
    tests!(suite, Needs::EVERY_DATABASE; inbound_rows_are_watched);
}

fn serve_with_alerts(world: &mut World) -> Api {
    world.config += "\n[alerts]\nservice = 'on_call'\noutage = '1ms'\nbacklog = '1s'\n[services.on_call]\ntype = 'directory'\npath = 'alerts'\n";
    Api::serve(world)
}

fn read_alerts(world: &World) -> String {
    let paths = std::fs::read_dir(world.path("alerts")).into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.filter_map(|path| std::fs::read_to_string(path).ok()).collect()
}

/// Holds `lock` in the ERP while an order is due.
fn assert_lock_shows(kind: Kind, lock: &str, cause: &str) {
    let mut world = World::new(kind);
    world.erp.add_order_rows(1..=1);
    world.erp.add_families([(10, 1)], [1, 1]);
    let api = serve_with_alerts(&mut world);
    api.node.logs("serving");
    api.node.signal("STOP");
    world.erp.sql(&format!("UPDATE trig SET status = 0; BEGIN; {lock}"));
    api.node.signal("CONT");
    wait_until("an alert names the cause", || read_alerts(&world).contains(cause));
    assert_eq!(get_health(&api), 503);
    assert!(api.get("status")["routes"][0]["source_outage_since"].is_i64());
    world.erp.sql("COMMIT");
    wait_until("it has recovered", || world.files().len() == 1 && get_health(&api) == 200);
}

fn a_locked_table_shows(kind: Kind) {
    assert_lock_shows(kind, "LOCK TABLE order_line", "lock timeout");
}

fn a_locked_trigger_table_shows(kind: Kind) {
    assert_lock_shows(kind, "LOCK TABLE trig", "a table may be locked");
}

fn a_locked_family_shows(kind: Kind) {
    assert_lock_shows(kind, "SELECT 1 FROM trig WHERE rowkey = 11 FOR UPDATE", "trigger row 10 locked");
}

fn a_locked_table_of_the_store_shows(kind: Kind) {
    assert_lock_shows(kind, "LOCK TABLE PO_CC_SVCM IN EXCLUSIVE MODE", "may be locked");
}

fn a_store_that_is_out_raises_an_alert(kind: Kind) {
    let mut world = World::new(kind);
    let role = world.use_unprivileged_role();
    let _api = serve_with_alerts(&mut world);
    world.erp.sql(&format!(
        "ALTER ROLE {role} NOLOGIN; SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{role}'"
    ));
    wait_until("an alert names the cause", || read_alerts(&world).contains("not permitted to log in"));
}

fn a_lone_record_that_keeps_failing_shows(kind: Kind) {
    let consumer = Consumer::start(|_| 500);
    let mut world = World::new(kind);
    world.deliver_to(&consumer);
    world.erp.add_orders(1..=1);
    let api = serve_with_alerts(&mut world);
    wait_until("an alert names the cause", || read_alerts(&world).contains("HTTP 500"));
    assert_eq!(get_health(&api), 503);
    assert!(world.run("status", 0).printed().contains("(since 2"));
}

fn timers_survive_a_clock_that_goes_back(kind: Kind) {
    const DAY_MS: i64 = 86_400_000;
    let mut world = World::new(kind);
    world.erp.sql("CREATE TABLE firing (n {int})");
    world.set("store", "lease = '1s'");
    world.config += "[[jobs.j.tasks]]\nrun = { type = 'sql', sql = 'INSERT INTO firing VALUES (1)' }\n[schedules.s]\njob = 'j'\nevery = '200ms'";
    let node = world.spawn("serve --node first");
    wait_until("it has fired", || world.erp.count("firing") > 0);
    drop(node);

    // This is how the store looks to a clock that has gone back by a day.
    world.ledger.sql(&format!(
        "UPDATE RG_TIMER SET DUE_AT = DUE_AT + {DAY_MS} WHERE DUE_AT > 0; UPDATE RG_LEASE SET EXPIRES_AT = EXPIRES_AT + {DAY_MS}"
    ));
    let firing_count = world.erp.count("firing");
    world.erp.add_orders(1..=1);
    let _node = world.spawn("serve --node second");
    wait_until("it fires again", || world.erp.count("firing") > firing_count + 1);
    wait_until("the route is taken over", || world.files().len() == 1);
}

fn inbound_rows_are_watched(kind: Kind) {
    let mut world = World::new(kind);
    world.configure(
        "[mappings.order]\nelement = 'Order'\ntable = 'order_head'\n\
         [routes.in]\nfrom = { type = 'directory', path = 'inbox' }\nto = 'save'\n\
         [services.save]\ntype = 'write_tables'\ndatabase = 'erp'\nmapping = 'order'\ntrigger_table = 'trig'\n",
    );
    for order_no in [7, 8] {
        world.receive(&format!("{order_no}.xml"), format!("<Order><order_no>{order_no}</order_no></Order>"));
    }
    world.once(0);
    world.erp.sql("UPDATE trig SET status = 3 WHERE tablekey = '8'");
    let api = serve_with_alerts(&mut world);
    let status = world.run("status", 0).printed();
    assert!(status.contains("1 at 0, which the ERP") && status.contains("1 at 3, which the ERP"), "{status}");
    let row = api.get("trace?key=8")["trigger_rows"][0].take();
    assert_eq!((row["status"].as_str(), row["is_inbound"].as_bool()), (Some("error"), Some(true)));
    let metrics = api.call("GET", "/metrics", "reading", "").1;
    assert!(
        metrics.lines().any(|line| line.starts_with("rowgate_inbound_rows") && line.ends_with("state=\"failed\"} 1"))
    );
    wait_until("both alerts are sent", || {
        ["inbound_failures", "inbound_backlog"].iter().all(|kind| read_alerts(&world).contains(kind))
    });
}
