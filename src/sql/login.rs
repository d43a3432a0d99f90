//! Logins, one at a time, and minutes apart after a refusal: a server locks an account after a few.
//!
//! A refusal is kept in a file, so that a process that is restarted does not try again at once.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use rowgate_adapters::database::{Connection, Driver};
use rowgate_adapters::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::record::Fingerprint;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The pause after the first refusal. It doubles with each further one.
const FIRST_PAUSE: SignedDuration = SignedDuration::from_mins(5);
const MAX_PAUSE: SignedDuration = SignedDuration::from_hours(4);

pub(super) struct LoginGate {
    path: PathBuf,
    url_hash: u16,
    /// Held during each login.
    state: Arc<Mutex<State>>,
    is_attempt_requested: AtomicBool,
}

#[derive(Default)]
struct State {
    /// The latest refusal, if it could not be written to the file.
    unsaved_refusal: Option<Refusal>,
    /// When an attempt last failed to reach the server. Those that were waiting behind it fail with it.
    last_failure: Option<(Instant, Error)>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Refusal {
    /// Tells that the password has changed. It is too short to test guesses against.
    url_hash: u16,
    count: u32,
    /// In seconds since 1970.
    refused_at: i64,
    message: String,
}

impl Refusal {
    fn get_remaining_pause(&self) -> SignedDuration {
        let pause = (FIRST_PAUSE * (1 << self.count.saturating_sub(1).min(10))).min(MAX_PAUSE);
        // The clock may have been set back.
        pause - SignedDuration::from_secs(Timestamp::now().as_second() - self.refused_at).abs()
    }

    fn to_error(&self) -> Error {
        let next_attempt = Timestamp::now() + self.get_remaining_pause();
        let advice = "correct the password, or run `rowgate check` to try at once";
        let message =
            format!("{}; the next attempt is at {}, so {advice}", self.message, next_attempt.strftime("%H:%M UTC"));
        Error::new(ErrorKind::LoginRefused, message)
    }
}

impl LoginGate {
    /// The file is in systemd's state directory, or else in `config_directory`.
    pub fn new(database_name: &str, url: &str, config_directory: &Path) -> Self {
        let directory = std::env::var_os("STATE_DIRECTORY").map_or(config_directory.into(), PathBuf::from);
        Self {
            path: directory.join(format!(".rowgate-login-{:.8}", Fingerprint::of(&[database_name]).to_string())),
            url_hash: Fingerprint::of(&[url]).short() as u16,
            state: Arc::default(),
            is_attempt_requested: AtomicBool::new(false),
        }
    }

    /// Lets the next login through, even during a pause.
    pub fn request_attempt(&self) {
        self.is_attempt_requested.store(true, Ordering::Relaxed);
    }

    pub async fn log_in(self: &Arc<Self>, driver: &Arc<dyn Driver>) -> Result<Box<dyn Connection>> {
        if driver.kind().is_a_file() {
            return connect_in_time(&**driver).await;
        }
        let asked_at = Instant::now();
        let mut state = self.state.clone().lock_owned().await;
        if let Some((_, error)) = state.last_failure.as_ref().filter(|(failed_at, _)| *failed_at > asked_at) {
            return Err(error.clone());
        }
        // A refusal must be noted even if the caller stops waiting for it.
        let (gate, driver) = (self.clone(), driver.clone());
        let attempt = tokio::spawn(async move { gate.attempt_login(&*driver, &mut state).await });
        attempt.await.map_err(|error| Error::new(ErrorKind::Unavailable, error))?
    }

    async fn attempt_login(&self, driver: &dyn Driver, state: &mut State) -> Result<Box<dyn Connection>> {
        let State { unsaved_refusal, last_failure } = state;
        let saved_refusal = self.read_refusal();
        let earlier = unsaved_refusal.clone().or(saved_refusal.clone()).filter(|own| own.url_hash == self.url_hash);
        let is_requested = self.is_attempt_requested.swap(false, Ordering::Relaxed);
        if let Some(refusal) = earlier.as_ref().filter(|own| !is_requested && own.get_remaining_pause().is_positive()) {
            return Err(refusal.to_error());
        }
        match connect_in_time(driver).await {
            Err(error) if error.kind == ErrorKind::LoginRefused => {
                let refusal = Refusal {
                    url_hash: self.url_hash,
                    count: earlier.map_or(1, |earlier| earlier.count + 1),
                    refused_at: Timestamp::now().as_second(),
                    message: error.message,
                };
                let saving = std::fs::write(&self.path, serde_json::to_vec(&refusal).unwrap_or_default());
                *unsaved_refusal = saving.is_err().then(|| refusal.clone());
                Err(refusal.to_error())
            }
            Err(error) => Err(last_failure.insert((Instant::now(), error)).1.clone()),
            Ok(connection) => {
                *unsaved_refusal = None;
                if saved_refusal.is_some() {
                    std::fs::remove_file(&self.path).ok();
                }
                Ok(connection)
            }
        }
    }

    fn read_refusal(&self) -> Option<Refusal> {
        serde_json::from_slice(&std::fs::read(&self.path).ok()?).ok()
    }
}

async fn connect_in_time(driver: &dyn Driver) -> Result<Box<dyn Connection>> {
    let result = tokio::time::timeout(CONNECT_TIMEOUT, driver.connect()).await;
    result.unwrap_or_else(|_| Err(Error::new(ErrorKind::Unavailable, "the server does not answer")))
}
