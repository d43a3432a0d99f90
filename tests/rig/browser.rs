//! Headless Chromium, through WebDriver.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::{Process, request, wait_until};

pub struct Browser {
    session: String,
    _driver: Process,
}

impl Browser {
    pub fn start() -> Self {
        let program = std::env::var("ROWGATE_TEST_CHROMEDRIVER").unwrap();
        let spawn = || Process::spawn_program(Path::new(&program), Path::new("."), "--port=0", &[]);
        let (mut driver, mut port) = (spawn(), None);
        wait_until("the driver listens", || {
            let printed = driver.printed();
            // It picks a port that is free on IPv6, and gives up if another test has that port on IPv4.
            if printed.contains("port not available") {
                driver = spawn();
            }
            port = printed
                .split_once("successfully on port ")
                .and_then(|(_, rest)| rest.split_once('.')?.0.parse::<u16>().ok());
            port.is_some()
        });
        let mut flags = Vec::from_iter("--headless --disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync".split(' '));
        // Chromium refuses to run as root with its sandbox.
        flags.extend((Command::new("id").arg("-u").output().unwrap().stdout == b"0\n").then_some("--no-sandbox"));
        let mut browser = Self { session: format!("http://127.0.0.1:{}/session", port.unwrap()), _driver: driver };
        let opened = browser
            .post("", json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": { "args": flags } } } }))
            .unwrap();
        browser.session += &format!("/{}", opened["sessionId"].as_str().unwrap());
        browser
    }

    fn post(&self, path: &str, body: Value) -> Result<Value, String> {
        let (status, reply) = request("POST", &format!("{}{path}", self.session), &[], body.to_string());
        if status == 200 { Ok(serde_json::from_str::<Value>(&reply).unwrap()["value"].take()) } else { Err(reply) }
    }

    pub fn open(&self, url: &str) {
        self.post("/url", json!({ "url": url })).unwrap();
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] })).unwrap()
    }

    #[track_caller]
    pub fn shows(&self, text: &str) {
        wait_until(&format!("the page shows {text}"), || {
            self.evaluate("document.body.innerText").as_str().unwrap().contains(text)
        });
    }

    /// The page may be drawn anew between finding the element and acting on it.
    #[track_caller]
    fn act(&self, xpath: &str, action: &str, body: Value) {
        wait_until(&format!("{xpath} takes a {action}"), || {
            let found = self.post("/element", json!({ "using": "xpath", "value": xpath })).unwrap_or_default();
            let id = found.as_object().and_then(|found| found.values().next()?.as_str());
            id.is_some_and(|id| self.post(&format!("/element/{id}/{action}"), body.clone()).is_ok())
        });
    }

    #[track_caller]
    pub fn click(&self, text: &str) {
        self.act(&format!("(//a | //button)[normalize-space() = '{text}']"), "click", json!({}));
    }

    /// Replaces what is in the field with this label.
    #[track_caller]
    pub fn enter(&self, label: &str, text: &str) {
        let xpath = format!("//*[@aria-label = '{label}']");
        self.act(&xpath, "clear", json!({}));
        self.act(&xpath, "value", json!({ "text": text }));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        request("DELETE", &self.session, &[], "");
    }
}
