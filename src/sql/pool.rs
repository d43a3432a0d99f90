//! The connections to one database: never more than `connections`, and fewer if the server grants fewer.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bb8::PooledConnection;
use rowgate_adapters::database::{Connection, Driver, Reservation};
use rowgate_adapters::{Error, ErrorKind, Result};
use tokio::sync::{Notify, broadcast};
use tokio::time::{Instant, sleep, timeout};

use super::admission::{Admission, Permit, Purpose};
use super::login::LoginGate;

const IDLE_TIMEOUT: Duration = Duration::from_secs(20);
/// How often a borrower that waits checks for a deadlock, and idle connections are looked for.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// A server needs a moment to notice that a connection has closed.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(50);
/// A capture locks rows on one connection, and reads them on another.
pub(super) const MIN_CAPTURE_CONNECTIONS: usize = 2;

/// How `connections` is divided.
#[derive(Debug, Clone, Copy)]
pub(super) struct PoolSize {
    pub shared_count: usize,
    /// One connection is kept for heartbeats and reservations.
    pub has_heartbeat: bool,
    /// One connection listens for notifications.
    pub has_listener: bool,
    /// It is the store, or has a trigger table.
    pub has_ledger: bool,
}

pub(super) struct Pool {
    pub driver: Arc<dyn Driver>,
    pub size: PoolSize,
    pub admission: Admission,
    pub login_gate: Arc<LoginGate>,
    /// The statement timeout that a new connection has.
    default_timeout: Duration,
    shared: bb8::Pool<Slots>,
    heartbeat: bb8::Pool<Slots>,
    /// Each open connection in `shared` holds a clone.
    open_counter: Arc<()>,
    /// Raised when a connection is lost, since its idle siblings are then likely dead too.
    generation: AtomicU64,
    server_is_full: Notify,
    /// Why the server last refused a connection.
    last_refusal: Mutex<Option<Error>>,
}

/// An entry of a pool. It connects on first use, so that the caller gets the server's own error.
#[derive(Default)]
pub(super) struct Slot {
    pub connection: Option<Box<dyn Connection>>,
    /// In mid-call, or after an error that ended the connection.
    pub spoilt: bool,
    pub in_transaction: bool,
    /// What its connection has reserved.
    pub reservations: Vec<Reservation>,
    pub timeout: Duration,
    generation: u64,
    _open_counter: Option<Arc<()>>,
}

/// A borrowed slot. It returns to its pool before the permit admits the next borrower.
pub(super) struct Loan {
    pub slot: PooledConnection<'static, Slots>,
    _permit: Option<Permit>,
}

pub(super) struct Slots;

impl bb8::ManageConnection for Slots {
    type Connection = Slot;
    type Error = !;

    async fn connect(&self) -> Result<Slot, !> {
        Ok(Slot::default())
    }

    async fn is_valid(&self, _: &mut Slot) -> Result<(), !> {
        Ok(())
    }

    fn has_broken(&self, slot: &mut Slot) -> bool {
        slot.spoilt || slot.in_transaction || slot.connection.is_none()
    }
}

impl Pool {
    pub fn new(driver: Arc<dyn Driver>, size: PoolSize, login_gate: LoginGate, default_timeout: Duration) -> Self {
        let build_pool = |size: usize, idle_timeout: Option<Duration>| {
            let builder = bb8::Pool::builder().max_size(size as u32).queue_strategy(bb8::QueueStrategy::Lifo);
            let builder = builder.idle_timeout(idle_timeout).max_lifetime(None).reaper_rate(CHECK_INTERVAL);
            builder.connection_timeout(4 * default_timeout).test_on_check_out(false).build_unchecked(Slots)
        };
        Self {
            driver,
            size,
            admission: Admission::new(size.shared_count, size.has_ledger),
            login_gate: login_gate.into(),
            default_timeout,
            shared: build_pool(size.shared_count, Some(IDLE_TIMEOUT)),
            heartbeat: build_pool(1, None),
            open_counter: Arc::default(),
            generation: AtomicU64::default(),
            server_is_full: Notify::new(),
            last_refusal: Mutex::default(),
        }
    }

    /// Makes each idle connection reconnect before it is used again.
    pub fn discard_connections(&self) {
        self.generation.fetch_add(1, Ordering::Relaxed);
    }

    pub async fn borrow(&self, purpose: Purpose) -> Result<Loan> {
        if purpose == Purpose::Heartbeat
            && let Some(loan) = self.borrow_heartbeat().await?
        {
            return Ok(loan);
        }
        let mut has_retried = false;
        loop {
            let permit = self.wait_for_permit(purpose).await?;
            let mut slot = self.shared.get_owned().await.map_err(|_| build_exhausted_error())?;
            let Err(error) = self.connect_slot(&mut slot, Some(&self.open_counter)).await else {
                return Ok(Loan { slot, _permit: Some(permit) });
            };
            if !matches!(error.kind, ErrorKind::ConnectionLimit | ErrorKind::LoginRefused) {
                return Err(error);
            }
            drop(slot);
            let has_freed_any = self.note_refusal(&error).await;
            drop(permit);
            if self.count_open() == 0 && (!has_freed_any || std::mem::replace(&mut has_retried, true)) {
                return Err(error);
            }
            sleep(PAUSE_AFTER_REFUSAL).await;
        }
    }

    /// Returns `None` if heartbeats must share the other connections.
    async fn borrow_heartbeat(&self) -> Result<Option<Loan>> {
        if !self.size.has_heartbeat {
            return Ok(None);
        }
        let mut slot = self.heartbeat.get_owned().await.map_err(|_| build_exhausted_error())?;
        if slot.connection.is_none() && self.admission.is_restricted() {
            return Ok(None);
        }
        match self.connect_slot(&mut slot, None).await {
            Ok(()) => Ok(Some(Loan { slot, _permit: None })),
            Err(error) if matches!(error.kind, ErrorKind::ConnectionLimit | ErrorKind::LoginRefused) => {
                self.admission.restrict(self.count_open());
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    async fn wait_for_permit(&self, purpose: Purpose) -> Result<Permit> {
        let mut permit = self.admission.request(purpose);
        if let Ok(permit) = permit.try_recv() {
            return Ok(permit);
        }
        let started_at = Instant::now();
        loop {
            if self.admission.begin_probe() {
                self.open_more().await;
            }
            if let Ok(received) = timeout(CHECK_INTERVAL, &mut permit).await {
                return received.map_err(|_| build_exhausted_error());
            }
            let is_reader = matches!(purpose, Purpose::Read | Purpose::Heartbeat);
            if is_reader && self.admission.is_restricted() && self.admission.may_be_deadlocked() {
                let last_refusal = self.last_refusal.lock().unwrap_or_else(PoisonError::into_inner).clone();
                return Err(last_refusal.unwrap_or_else(build_exhausted_error));
            }
            // A stream waits for whole partitions to end.
            if purpose != Purpose::Stream && started_at.elapsed() > 4 * self.default_timeout {
                return Err(build_exhausted_error());
            }
        }
    }

    /// Asks a server that has been full for connections, until it refuses again.
    async fn open_more(&self) {
        // Borrowers open the slots up to the limit themselves.
        while self.admission.is_restricted() && self.count_open() == self.admission.get_limit() {
            let mut slot = Slot::default();
            if self.connect_slot(&mut slot, Some(&self.open_counter)).await.is_err() {
                return self.admission.restrict(self.count_open());
            }
            if self.shared.add(slot).is_err() {
                return self.admission.widen(self.size.shared_count);
            }
            self.admission.widen(self.count_open());
        }
    }

    /// Makes do with the open connections. Returns whether it may have closed one to make room.
    async fn note_refusal(&self, error: &Error) -> bool {
        self.admission.restrict(self.count_open());
        if error.kind != ErrorKind::ConnectionLimit {
            return false;
        }
        self.server_is_full.notify_waiters();
        if self.count_open() < MIN_CAPTURE_CONNECTIONS
            && let Ok(mut slot) = self.heartbeat.get().await
        {
            *slot = Slot::default();
        }
        self.size.has_heartbeat
    }

    fn count_open(&self) -> usize {
        Arc::strong_count(&self.open_counter) - 1
    }

    async fn connect_slot(&self, slot: &mut Slot, open_counter: Option<&Arc<()>>) -> Result<()> {
        let generation = self.generation.load(Ordering::Relaxed);
        if slot.connection.is_some() && slot.generation == generation {
            return Ok(());
        }
        *slot = Slot::default();
        let connection = Some(self.log_in().await?);
        let _open_counter = open_counter.cloned();
        *slot = Slot { connection, generation, timeout: self.default_timeout, _open_counter, ..Slot::default() };
        Ok(())
    }

    async fn log_in(&self) -> Result<Box<dyn Connection>> {
        let result = self.login_gate.log_in(&self.driver).await;
        result.map_err(|error| {
            let error = Error { message: format!("cannot connect: {error}"), ..error };
            if error.kind != ErrorKind::Unavailable {
                *self.last_refusal.lock().unwrap_or_else(PoisonError::into_inner) = Some(error.clone());
            }
            error
        })
    }

    /// Passes on the database's notifications, except while the server is short of connections.
    pub async fn forward_notifications(self: Arc<Self>, sender: broadcast::Sender<Arc<str>>) {
        if !self.size.has_listener {
            return;
        }
        loop {
            if !self.admission.is_restricted() {
                tokio::select! {
                    _ = self.listen(&sender) => {}
                    () = self.server_is_full.notified() => {}
                }
            }
            sleep(CHECK_INTERVAL).await;
        }
    }

    async fn listen(&self, sender: &broadcast::Sender<Arc<str>>) -> Result<()> {
        // The driver logs in by itself, so the gate first has to show that the password still holds.
        match self.log_in().await {
            Ok(connection) => drop(connection),
            Err(error) if error.kind == ErrorKind::ConnectionLimit => {
                self.admission.restrict(self.count_open());
                return Err(error);
            }
            Err(error) => return Err(error),
        }
        self.driver.listen(&|text| drop(sender.send(text.into()))).await
    }
}

fn build_exhausted_error() -> Error {
    Error::new(ErrorKind::ConnectionLimit, "no connection came free; raise `connections`")
}
