//! The kinds of service, and what each guarantees.

use std::sync::Arc;

use async_trait::async_trait;
use rowgate_adapters::database::{Access, Passing};
use rowgate_adapters::{ErrorKind, Type};
use tokio::runtime::Handle;

use super::judge::classify_call_error;
use super::{Failure, failure_of};
use crate::fields::Fields;
use crate::record::Record;
use crate::setting::Limits;
use crate::sql::{Database, Progress, Session};
use crate::store::Receipts;
use crate::{Error, Result};

#[derive(Clone)]
pub enum Service {
    External(Arc<dyn External>),
    Transactional(Arc<dyn Transactional>),
}

/// A target that gets each record at least once, under [`Record::delivery_id`], and never two
/// records of one key at a time. No transaction is open during a call.
#[async_trait]
pub trait External: Send + Sync {
    /// How many records one call should carry.
    fn batch_size(&self) -> usize {
        1
    }

    /// Where its calls should be made, if they gain from a [thread of their own](super::next_reactor).
    fn reactor(&self) -> Option<&Handle> {
        None
    }

    /// Returns an outcome for each record, in order.
    async fn call(&self, records: &[&Record]) -> Vec<Result<(), Failure>>;
}

/// A service that writes to a database, and takes effect exactly once. The engine owns the
/// transaction: in the store it adds the records' status, and elsewhere [`WithReceipts`] a receipt.
#[async_trait]
pub trait Transactional: Send + Sync {
    fn database(&self) -> &Database;

    /// Whether several records may share a transaction.
    fn groups(&self) -> bool;

    /// Applies the records in order, running `after_each` after each, and returns for how many.
    ///
    /// It may stop before one that it expects to fail, leaving the transaction intact, unless that
    /// is the only one. An error need not say which record caused it.
    async fn apply(&self, transaction: &mut Session, records: &[&Record], after_each: Option<&str>) -> Result<usize>;

    /// The same, but it may go on past records that it expects to fail.
    async fn apply_passing(
        &self,
        transaction: &mut Session,
        records: &[&Record],
        after_each: Option<&str>,
        _passing: Passing<'_>,
    ) -> Result<Progress> {
        Ok(Progress { reached: self.apply(transaction, records, after_each).await?, passed: vec![] })
    }
}

/// What orders records that their source has given no key. It may find none, or a fault.
#[derive(Clone)]
pub struct Key {
    of: Arc<KeyOf>,
    /// A newer message with this key replaces the row, so no coarser key that came with a message may stand for it.
    pub names_the_row: bool,
}

type KeyOf = dyn Fn(&[u8]) -> Result<Option<Arc<str>>, String> + Send + Sync;

impl Key {
    pub fn new(of: impl Fn(&[u8]) -> Result<Option<Arc<str>>, String> + Send + Sync + 'static) -> Self {
        Self { of: Arc::new(of), names_the_row: false }
    }

    /// Spellings of one number are one key, as they are to a database. NULL is none.
    pub fn field(name: String, limits: Limits) -> Self {
        Self::new(move |payload| {
            let value = Fields::parse(payload, limits)?.get(&name)?;
            let Some(text) = value.text() else { return Ok(None) };
            let text = text.trim();
            let is_plain = !text.starts_with('0') && text.bytes().all(|byte| byte.is_ascii_digit());
            let number =
                if is_plain { None } else { Type::Decimal(None).parse(text).ok().and_then(|number| number.decimal()) };
            Ok(Some(number.map_or_else(|| text.into(), |number| number.normalized().to_plain_string().into())))
        })
    }

    pub(super) fn of(&self, payload: &[u8]) -> Result<Option<Arc<str>>, String> {
        (self.of)(payload)
    }
}

impl Service {
    pub(super) fn reactor(&self) -> Handle {
        let own = if let Self::External(service) = self { service.reactor() } else { None };
        own.cloned().unwrap_or_else(Handle::current)
    }

    /// Calls it for one record, in a transaction of its own if it takes one.
    pub async fn call_alone(&self, record: &Record) -> Result<(), Failure> {
        match self {
            Self::External(service) => service.call(&[record]).await.pop().unwrap_or(Err(no_outcome())),
            Self::Transactional(service) => {
                let call = async {
                    let mut transaction = service.database().begin(Access::Write).await?;
                    match service.apply(&mut transaction, &[record], None).await {
                        Ok(_) => transaction.commit("call").await,
                        Err(error) => transaction.abandon(error).await,
                    }
                };
                call.await.map_err(|error| failure_of(&error))
            }
        }
    }
}

pub(super) fn no_outcome() -> Failure {
    Failure::Unclear("the service gave no outcome".into())
}

/// Passes over records that have a receipt, and writes one for each that it applies.
pub struct WithReceipts {
    pub service: Arc<dyn Transactional>,
    pub receipts: Receipts,
}

#[async_trait]
impl Transactional for WithReceipts {
    fn database(&self) -> &Database {
        self.service.database()
    }

    fn groups(&self) -> bool {
        self.service.groups()
    }

    async fn apply(&self, transaction: &mut Session, records: &[&Record], after_each: Option<&str>) -> Result<usize> {
        let found = self.receipts.find(transaction, records).await?;
        let (positions, new): (Vec<_>, Vec<_>) =
            records.iter().copied().enumerate().filter(|(i, _)| !found[*i]).unzip();
        let applied = match new.len() {
            0 => 0,
            // Its failure would count, so it first waits out any earlier attempt that is still open.
            1 => {
                self.add_receipts(transaction, &new).await?;
                self.service.apply(transaction, &new, after_each).await?
            }
            _ => {
                let applied = self.service.apply(transaction, &new, after_each).await?;
                self.add_receipts(transaction, &new[..applied]).await.map(|()| applied)?
            }
        };
        Ok(positions.get(applied).copied().unwrap_or(records.len()))
    }
}

impl WithReceipts {
    async fn add_receipts(&self, transaction: &mut Session, records: &[&Record]) -> Result<()> {
        self.receipts.add(transaction, records).await.map_err(|error| match error.kind() {
            // An earlier attempt has committed after all, or may yet, as the next one will see.
            Some(ErrorKind::Duplicate | ErrorKind::Timeout) => Error::Failure(Failure::Outage(error.to_string())),
            _ => error,
        })
    }
}

/// A service on a database that has no receipts, or whose SQL commits by itself.
pub struct AtLeastOnce {
    pub service: Arc<dyn Transactional>,
    pub commits_itself: bool,
    /// Reports a connection that is lost during a commit as an unclear failure, and not as an outage.
    pub reports_unknown_outcome: bool,
}

impl AtLeastOnce {
    async fn send(&self, record: &Record) -> Result<(), Failure> {
        let database = self.service.database().for_calls_of(self);
        let to_failure = |error: Error| classify_call_error(&error);
        let committed = if self.commits_itself {
            let mut session = database.writer().await.map_err(to_failure)?;
            self.service.apply(&mut session, &[record], None).await.map(drop)
        } else {
            let mut transaction = database.begin(Access::Write).await.map_err(to_failure)?;
            if let Err(error) = self.service.apply(&mut transaction, &[record], None).await {
                return transaction.abandon(error).await.map_err(to_failure);
            }
            transaction.commit("call").await
        };
        committed.map_err(|error| match error.kind() {
            Some(ErrorKind::Unavailable) if self.reports_unknown_outcome => Failure::Unclear(error.to_string()),
            _ => classify_call_error(&error),
        })
    }
}

#[async_trait]
impl External for AtLeastOnce {
    async fn call(&self, records: &[&Record]) -> Vec<Result<(), Failure>> {
        let mut outcomes = Vec::new();
        for record in records {
            outcomes.push(self.send(record).await);
        }
        outcomes
    }
}
