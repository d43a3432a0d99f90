//! Defaults that keep a wrong result from being reported as a success.

mod brokers;
mod center_cuts;
mod databases;
mod jobs;
mod ledger;
mod mappings;
mod operators;
mod polling;
mod transports;

use crate::rig::{Suite, World};

pub fn register(suite: &mut Suite) {
    brokers::register(suite);
    center_cuts::register(suite);
    databases::register(suite);
    jobs::register(suite);
    ledger::register(suite);
    mappings::register(suite);
    operators::register(suite);
    polling::register(suite);
    transports::register(suite);
}

/// Asserts that the failed records' reasons contain these texts, in order.
#[track_caller]
fn assert_reasons(world: &mut World, expected: &[&str]) {
    let reasons = world.reasons();
    let is_match = reasons.iter().zip(expected).all(|(reason, part)| reason.contains(part));
    assert!(is_match && reasons.len() == expected.len(), "expected {expected:?} in {reasons:#?}");
}

/// Replaces the routes with one that imports `inbox` through the mapping `doc`, whose root element is `Doc`.
fn configure_import(world: &mut World, mapping: &str) {
    world.configure(&format!(
        "[mappings.doc]\nelement = 'Doc'\n{mapping}\n\
         [routes.in]\nfrom = {{ type = 'directory', path = 'inbox' }}\nto = 'save'\nconcurrency = 1\n\
         [services.save]\ntype = 'write_tables'\ndatabase = 'erp'\nmapping = 'doc'\n"
    ));
}

/// Puts one `Doc` in the inbox for each content, in order.
fn receive_documents(world: &World, contents: &[&str]) {
    for (index, content) in contents.iter().enumerate() {
        world.receive(&format!("{index}.xml"), format!("<Doc>{content}</Doc>"));
    }
}
