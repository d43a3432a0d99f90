//! Hooks are services that run before and after an execution, or each of its records.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rowgate_adapters::ErrorKind;
use rowgate_adapters::database::Access;
use serde_json::json;

use super::{External, Failure, Service, Transactional, failure_of};
use crate::record::{Record, RecordId, Tally};
use crate::sql::{Database, Session};
use crate::store::{Claim, Part, Phase};
use crate::{Error, Result};

/// The two around an execution, or the two around a record.
#[derive(Clone, Default)]
pub struct Hooks {
    pub before: Option<Service>,
    pub after: Option<Service>,
}

impl Hooks {
    /// `service` with these hooks around each record. If one fails, so does the record.
    pub fn around(self, service: Service) -> Service {
        if self.before.is_none() && self.after.is_none() {
            return service;
        }
        let steps = [self.before, Some(service.clone()), self.after].into_iter().flatten().collect();
        match service {
            Service::External(_) => Service::External(Arc::new(InTurn(steps))),
            Service::Transactional(main) => Service::Transactional(Arc::new(InOneTransaction { main, steps })),
        }
    }

    /// Runs the hook of `phase` and goes on to the next: in one transaction, if the hook is on the store.
    /// An outage leaves the phase as it is.
    pub(super) async fn pass(&self, claim: &Claim, part: &Part, phase: Phase) -> Result<()> {
        let (store, record) = (claim.store(), summary(claim, part, phase).await?);
        let outcome = match if phase == Phase::Before { &self.before } else { &self.after } {
            Some(Service::Transactional(hook)) if hook.database().is(store.database()) => {
                let mut transaction = store.database().begin(Access::Write).await?;
                match hook.apply(&mut transaction, &[&record], None).await {
                    Ok(_) => match store.pass_hook(transaction, &part.execution, phase, None).await {
                        // A deferred constraint speaks only at the commit.
                        Err(error) if matches!(error.kind(), Some(ErrorKind::Rejected | ErrorKind::Duplicate)) => {
                            Err(failure_of(&error))
                        }
                        passed => return passed,
                    },
                    Err(error) => transaction.abandon(error).await.map_err(|error| failure_of(&error)),
                }
            }
            Some(hook) => call_until_clear(hook, &record).await,
            None => Ok(()),
        };
        let failure = match outcome {
            Ok(()) => None,
            Err(outage @ Failure::Outage(_)) => return Err(Error::Failure(outage)),
            Err(failure) => Some(format!(
                "the hook {} the execution failed: {failure}",
                if phase == Phase::Before { "before" } else { "after" }
            )),
        };
        store.pass_hook(store.database().begin(Access::Write).await?, &part.execution, phase, failure).await
    }
}

/// There are no other records to tell whether an unclear failure is the hook's own.
async fn call_until_clear(hook: &Service, record: &Record) -> Result<(), Failure> {
    for pause in [100, 1000, 5000].map(Duration::from_millis) {
        match hook.call_alone(record).await {
            Err(Failure::Unclear(_)) => tokio::time::sleep(pause).await,
            clear => return clear,
        }
    }
    hook.call_alone(record).await
}

/// The record that an execution's hook gets. Its id differs for each phase, and for each
/// retry that has got further. Its `done` counts only what no earlier run has reported.
async fn summary(claim: &Claim, part: &Part, phase: Phase) -> Result<Record> {
    let report = claim.store().execution(&part.execution).await?;
    let totals = &report.totals;
    let reported = claim.store().get_reported_totals(&part.execution).await?;
    let done = Tally { count: totals.done.count - reported.count, amount: &totals.done.amount - reported.amount };
    let payload = json!({
        "cc_id": report.cc_id, "exe_id": report.id, "date": report.date,
        "all": totals.all, "done": done, "failed": totals.failed,
    });
    let id = RecordId {
        execution: part.execution.clone(),
        seq: -2 * totals.done.count - if phase == Phase::Before { 1 } else { 2 },
    };
    let amount = totals.all.amount.clone();
    Ok(Record { id, tag: part.tag, amount, payload: payload.to_string().into(), header: None, key: None, family: None })
}

struct InTurn(Vec<Service>);

#[async_trait]
impl External for InTurn {
    async fn call(&self, records: &[&Record]) -> Vec<Result<(), Failure>> {
        let mut outcomes = Vec::new();
        for record in records {
            let mut outcome = Ok(());
            for step in &self.0 {
                outcome = if outcome.is_ok() { step.call_alone(record).await } else { outcome };
            }
            outcomes.push(outcome);
        }
        outcomes
    }
}

/// A step that is not transactional is Rust in this process; the wiring allows no other.
struct InOneTransaction {
    main: Arc<dyn Transactional>,
    steps: Vec<Service>,
}

#[async_trait]
impl Transactional for InOneTransaction {
    fn database(&self) -> &Database {
        self.main.database()
    }

    fn groups(&self) -> bool {
        self.steps.iter().all(|step| matches!(step, Service::Transactional(step) if step.groups()))
    }

    async fn apply(&self, transaction: &mut Session, records: &[&Record], after_each: Option<&str>) -> Result<usize> {
        for record in records {
            for step in &self.steps {
                match step {
                    Service::Transactional(step) => drop(step.apply(transaction, &[record], None).await?),
                    Service::External(_) => {
                        transaction.alongside(async { step.call_alone(record).await.map_err(Error::Failure) }).await?
                    }
                }
            }
            if let Some(check) = after_each {
                transaction.script(check).await?;
            }
        }
        Ok(records.len())
    }
}
