//! One route, several services.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use crate::rig::{Consumer, Kind, Needs, Store, Suite, World, tests, wait_until};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::EVERY_DATABASE; rows_are_3_for_as_long_as_any_service_refuses, a_kill_leaves_no_service_out);
    tests!(suite, Needs::SQLITE; one_services_outage_holds_up_no_other, routes_that_would_compete_are_refused);
}

/// With the answer that it gives for order 2.
fn switchable(status: u16) -> (Consumer, Arc<AtomicU16>) {
    let answer = Arc::new(AtomicU16::new(status));
    let own = answer.clone();
    (Consumer::start(move |request| if request.order_no() == 2 { own.load(Ordering::SeqCst) } else { 200 }), answer)
}

fn fanned(kind: Kind, store: Store, warehouse: &Consumer, billing: &Consumer) -> World {
    let mut world = World::with(kind, store);
    world.deliver_to(warehouse);
    world.edit("to = \"warehouse\"", "to = ['warehouse', 'billing']");
    world.config += &format!("[services.billing]\ntype = 'http'\nurl = '{}'\n", billing.url);
    world.erp.add_orders(1..=2);
    world
}

fn rows_are_3_for_as_long_as_any_service_refuses(kind: Kind) {
    let [(warehouse, first), (billing, second)] = [422; 2].map(switchable);
    let mut world = fanned(kind, Store::Inside, &warehouse, &billing);
    world.once(3);
    for (answer, leg, code, statuses) in [(first, "warehouse", 3, "1 1 1 3 3 3"), (second, "billing", 0, "1 1 1 1 1 1")]
    {
        answer.store(200, Ordering::SeqCst);
        world.run(&format!("retry orders/{leg}"), 0);
        world.once(code);
        assert_eq!(world.erp.statuses(), statuses);
        world.run("reconcile", 0);
    }
    assert_eq!([&warehouse, &billing].map(|consumer| consumer.requests().len()), [3, 3]);
}

fn a_kill_leaves_no_service_out(kind: Kind) {
    for point in ["after-append", "after-capture"] {
        let [warehouse, billing] = [(); 2].map(|()| Consumer::start(|_| 200));
        let mut world = fanned(kind, Store::Outside, &warehouse, &billing);
        world.spawn_with("serve", &[("FAILPOINTS", &format!("{point}=return"))]).wait();
        world.once(0);
        assert_eq!(
            ([&warehouse, &billing].map(Consumer::accepted_count), world.record_statuses()),
            ([2, 2], "15 15 15 15".into())
        );
    }
}

fn one_services_outage_holds_up_no_other(kind: Kind) {
    let [warehouse, billing] = [503, 200].map(|status| Consumer::start(move |_| status));
    let mut world = fanned(kind, Store::Inside, &warehouse, &billing);
    let node = world.spawn("serve");
    wait_until("billing has both", || billing.accepted_count() == 2);
    world.erp.add_orders(3..=3);
    wait_until("and the third", || billing.accepted_count() == 3);
    node.stop();
    world.run("cc suspend orders", 0);
    world.run("cc resume orders/warehouse", 0);
    assert_eq!([0, 1].map(|leg| world.status()["routes"][leg]["suspended"] == true), [false, true]);
    assert_eq!(
        world.run("trace 3 --json", 0).json()["records"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|own| own["route"] == "orders/warehouse")
            .count(),
        1
    );
    world.run("retry orders", 2).logs("name orders/warehouse or orders/billing");
    world.edit("['warehouse', 'billing']", "['billing', 'warehouse']");
    world.run("serve --once", 1).logs("`billing` cannot move to the front while orders has unresolved records");
}

fn routes_that_would_compete_are_refused(kind: Kind) {
    let mut world = World::new(kind);
    for (one, other) in [
        ("type = 'directory', path = 'inbox'", "type = 'directory', path = './inbox/'"),
        (
            "type = 'amqp', url = 'amqp://127.0.0.1:1', queue = 'q'",
            "type = 'amqp', url = 'amqp://127.0.0.1:1', queue = 'q'",
        ),
    ] {
        world.configure(&format!("[mappings]\n[routes.a]\nfrom = {{ {one} }}\nto = 's'\n[routes.b]\nfrom = {{ {other} }}\nto = 's'\n[services.s]\ntype = 'directory'\npath = 'out'"));
        world.run("serve --once", 1).logs("route `a` has this source too");
    }
}
