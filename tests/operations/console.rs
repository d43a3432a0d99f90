//! The console, in a real browser.

use super::*;
use crate::rig::{Api, Browser, Needs, Process, tests, wait_until};

pub fn register(suite: &mut Suite) {
    tests!(suite, Needs::SQLITE.and("ROWGATE_TEST_CHROMEDRIVER"); a_failed_order_is_found_edited_and_delivered);
    tests!(suite, Needs::SQLITE; the_demo_serves_a_trickle);
}

fn a_failed_order_is_found_edited_and_delivered(kind: Kind) {
    let (mut world, consumer) = with_a_bad_order(kind, Store::Inside);
    world.erp.sql("UPDATE order_head SET note = 'bad <img src=x>' WHERE order_no = 2");
    let (api, browser) = (Api::serve(&mut world), Browser::start());
    browser.open(&api.url);
    browser.enter("Token", "wrong\n");
    browser.shows("That is not the token");
    browser.enter("Token", "acting\n");
    browser.click("Resolve them");
    browser.shows("answer 422");
    browser.click("order_head 2");
    browser.shows("Save and retry");
    let shown = browser.evaluate("document.querySelector('textarea').value");
    assert!(shown.as_str().unwrap().contains("\n  <note>bad &lt;img src=x&gt;</note>\n"), "{shown}");

    browser.enter("Message", "<Order><order_no>2</order_no></Order>");
    browser.click("Save and retry");
    browser.shows("the record has no field `total`");
    browser.enter("Message", "<Order><order_no>2</order_no><total>2.25</total><note><img/>mended</note></Order>");
    browser.click("Save and retry");
    browser.shows("delivered");
    assert!(consumer.accepted()[2].body.contains("mended"));
    browser.enter("Search by key", "<img src=x>\n");
    browser.shows("Trace of <img src=x>");
    browser.enter("Search by key", "2\n");
    browser.shows("order_head 2 in orders");
    assert_eq!(browser.evaluate("document.querySelectorAll('img').length"), 0);
    for (tab, text) in
        [("Executions", "No center-cut"), ("Jobs", "There are no jobs"), ("Activity", "console from 127.0.0.1")]
    {
        browser.click(tab);
        browser.shows(text);
    }
}

fn the_demo_serves_a_trickle(_: Kind) {
    let folder = tempfile::tempdir().unwrap();
    let demo = Process::spawn(folder.path(), "demo --serve", &[]);
    wait_until("it has printed the link", || demo.printed().contains("#token="));
    let printed = demo.printed();
    let (url, token) = printed.split_whitespace().last().unwrap().split_once("/#token=").unwrap();
    let api = Api { url: url.into(), node: demo };
    let status = || serde_json::from_str::<serde_json::Value>(&api.call("GET", "/api/status", token, "").1).unwrap();
    wait_until("orders go on being sent", || status()["routes"][0]["totals"]["done"]["count"].as_i64() > Some(6));
    api.node.stop();
}
