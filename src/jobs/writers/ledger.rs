//! The `ledger` writer: the items become a new execution of a center-cut.

use std::sync::Arc;

use async_trait::async_trait;
use bigdecimal::BigDecimal;
use rowgate_adapters::{Type, Value};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Sink, Target};
use crate::error::{Error, Result};
use crate::jobs::item::each_sound;
use crate::jobs::partition::Progress;
use crate::jobs::{Context, Item, Setup};
use crate::record::{Execution, NewRecord};
use crate::setting::Located;
use crate::sql::Database;
use crate::store::Store;

/// A new execution of a center-cut, with a record for each item.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LedgerSettings {
    /// Its CC_ID.
    center_cut: Located,
    /// CC_EXE_ID, in which `{name}` is a parameter. Left out, the job's execution id and the task's number.
    id: Option<Located>,
    /// The field that fills AMT.
    amount: Option<String>,
}

pub(in crate::jobs) struct IntoLedger {
    settings: LedgerSettings,
    store: Store,
}

impl LedgerSettings {
    pub(in crate::jobs) async fn build(&self, setup: &Setup<'_>) -> Result<IntoLedger> {
        setup.host.check_center_cut(&self.center_cut).await?;
        Ok(IntoLedger { settings: self.clone(), store: setup.store.clone() })
    }

    pub(in crate::jobs) fn execution(&self, context: &Context) -> Result<Execution> {
        let usual = format!("{}-{}", context.facts.job.id, context.facts.task_seq);
        // What a partition has or sets has no say, since all fill one execution.
        let of_task = Context::new(crate::jobs::context::Facts {
            partition: Default::default(),
            seq: context.facts.task_seq,
            ..(*context.facts).clone()
        });
        match self.id.as_ref().map_or(Ok(usual), |id| of_task.fill(id))? {
            id if (1..=64).contains(&id.len()) => Ok(Execution::new(self.center_cut.get_ref(), &id)),
            id => Err(Error::other(format!("`{id}` cannot be an execution id, which takes 1 to 64 bytes"))),
        }
    }
}

impl IntoLedger {
    /// The item must have been prepared.
    pub(in crate::jobs) fn build_record(&self, item: &Item) -> Result<NewRecord> {
        Ok(NewRecord::plain(item.output.clone(), self.amount(item).map_err(Error::other)?))
    }

    fn amount(&self, item: &Item) -> Result<BigDecimal, String> {
        let Some(name) = &self.settings.amount else { return Ok(0.into()) };
        item.check_exponent(name, item.field(name)?, Type::Decimal(None))?;
        let amount = match item.field(name)? {
            Value::Null => Err("it is empty".into()),
            value => self.store.amount(value),
        };
        amount.map_err(|why| format!("field `{name}`: {why}"))
    }
}

fn filler(context: &Context) -> String {
    format!("job {} {}", context.facts.job.id, context.facts.task_seq)
}

#[async_trait]
impl Sink for IntoLedger {
    fn database(&self) -> Option<&Database> {
        Some(self.store.database())
    }

    fn usual_chunk(&self) -> usize {
        5000
    }

    async fn begin(&self, task: &Context, _: &[Context]) -> Result<()> {
        self.store.begin_filling(&self.settings.execution(task)?, &filler(task)).await
    }

    async fn prepare(&self, items: &mut [Item], _: &Context) -> Result<()> {
        each_sound(items, |item| {
            item.check_exponents()?;
            self.amount(item)?;
            item.output = item.payload()?;
            Ok(())
        });
        Ok(())
    }

    async fn write(&self, target: Target<'_>, items: &mut [&mut Item], context: &Context) -> Result<()> {
        let records = items.iter().map(|item| self.build_record(item)).collect::<Result<_>>()?;
        self.store.fill(target.transaction(), &Arc::new(self.settings.execution(context)?), records).await
    }

    async fn finish(&self, task: &Context, _: Vec<(Context, Progress)>) -> Result<()> {
        self.store.end_filling(&self.settings.execution(task)?, &filler(task)).await
    }
}
