//! Actions that apply to what the operator has seen, and settings that would have no effect.

use serde_json::json;

use super::configure_import;
use crate::rig::{Api, Browser, Consumer, Kind, Needs, Suite, World, request, tests, wait_until};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::SQLITE;
        different_error_codes_are_different_groups,
        an_edit_over_a_newer_edit_is_a_conflict,
        a_setting_without_effect_is_an_error,
    );
    tests!(suite, Needs::SQLITE.and("ROWGATE_TEST_CHROMEDRIVER"); skip_all_skips_what_was_shown, a_double_click_acts_once);
}

/// Serves a route whose orders 1 to `order_count` have failed.
fn serve_failures(kind: Kind, consumer: &Consumer, order_count: usize) -> (World, Api) {
    let mut world = World::new(kind);
    world.deliver_to(consumer);
    world.erp.add_orders(1..=order_count as i64);
    let api = Api::serve(&mut world);
    wait_until("all have failed", || world.reasons().len() == order_count);
    (world, api)
}

fn open_failures(api: &Api) -> Browser {
    let browser = Browser::start();
    browser.open(&format!("{}/#token=acting", api.url));
    browser.click("Resolve them");
    browser.shows("Skip all");
    browser
}

fn different_error_codes_are_different_groups(kind: Kind) {
    let consumer = Consumer::answering(|request| {
        (422, "", json!({ "errorCode": 1001 + request.order_no() % 2, "order": 500 + request.order_no() }).to_string())
    });
    let (_world, api) = serve_failures(kind, &consumer, 5);
    let groups = api.get("failures")["groups"].take();
    assert_eq!(Vec::from_iter(groups.as_array().unwrap().iter().map(|group| &group["count"])), [3, 2]);
}

fn an_edit_over_a_newer_edit_is_a_conflict(kind: Kind) {
    let consumer = Consumer::start(|_| 422);
    let (mut world, api) = serve_failures(kind, &consumer, 1);
    let id = api.get("failures")["groups"][0]["records"][0]["id"].take();
    let post_edit = |user: &str| {
        let payload = format!("<Order><total>1</total><note>by {user}</note></Order>");
        let headers =
            [("authorization", "Bearer acting"), ("content-type", "application/json"), ("rowgate-user", user)];
        let body = json!({ "route": "orders", "id": id, "payload": payload });
        request("POST", &format!("{}/api/edit", api.url), &headers, body.to_string()).0
    };
    assert_eq!(post_edit("first"), 200);
    wait_until("the edit has failed", || {
        consumer.requests().len() == 2 && world.ledger.count("RG_PARKED WHERE STATE = 'failed'") == 1
    });
    assert_eq!(post_edit("second"), 409);
    assert_eq!(world.ledger.count("PO_CC_DATA WHERE DATA1 LIKE '%by first%'"), 1);
}

fn skip_all_skips_what_was_shown(kind: Kind) {
    let consumer = Consumer::start(|_| 422);
    let (mut world, api) = serve_failures(kind, &consumer, 2);
    let browser = open_failures(&api);
    browser.click("Skip all");
    browser.shows("Give up on 2 records?");
    world.erp.add_orders(3..=5);
    wait_until("more have failed", || world.reasons().len() == 5);
    browser.enter("Why, for the record", "entered by hand\n");
    let count_failed = || api.get("failures")["groups"][0]["count"].as_i64();
    wait_until("the skip has ended", || count_failed() != Some(5));
    assert_eq!(count_failed(), Some(3));
}

fn a_double_click_acts_once(kind: Kind) {
    let consumer = Consumer::start(|_| 422);
    let (mut world, api) = serve_failures(kind, &consumer, 1);
    let browser = open_failures(&api);
    let click = |click_count: u8| {
        let button = "[...document.querySelectorAll('button')].find(button => button.textContent === 'Retry all' && !button.disabled)";
        let script = format!("{button}?.dispatchEvent(new MouseEvent('click', {{ detail: {click_count} }})) ?? false");
        wait_until("the button takes a click", || browser.evaluate(&script) == true);
    };
    click(1);
    wait_until("it is retried", || consumer.requests().len() == 2);
    click(2);
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert_eq!(world.ledger.count("RG_ACTION"), 1);
}

fn a_setting_without_effect_is_an_error(kind: Kind) {
    let mut world = World::new(kind);
    let original = world.config.clone();
    world.config += "[center_cuts.orders]\nhooks = 'audit'\n[hooks.audit]\nbefore_record = 'warehouse'";
    world.run("serve --once", 1).logs("runs no hooks");

    world.config = original;
    world.deliver_to_url("http://127.0.0.1:1/orders/{order_no}");
    world.run("serve --once", 1).logs("takes no {field}");

    let lookup = "{ path = 'Head', lookup = 'order_head', on = 'order_no', column = 'note' }";
    configure_import(&mut world, &format!("table = 'order_line'\ncontent = [{{ columns = 'line_id' }}, {lookup}]"));
    world.run("serve --once", 1).logs("a `lookup` is only written");

    configure_import(&mut world, "table = 'order_line'");
    world.config += "[center_cuts.LINES]\nservice = 'save'\n\
        [services.cut]\ntype = 'split'\ncenter_cut = 'LINES'\neach = 'Line'\nfields = { line_id = 'Id' }";
    world.edit("to = 'save'", "to = 'cut'");
    world.run("serve --once", 1).logs("reads only XML");
}
