//! The contexts of a job, a step and a task.

use super::Setup;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rowgate_adapters::database::{Column, Kind};
use rowgate_adapters::{Row, Value};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::engine::{Failure, failure_of};
use crate::error::{Error, Result};
use crate::sequencer::Sequencers;
use crate::setting::Located;
use crate::sql::{Database, Prepared};
use crate::store::TaskRow;
use crate::store::{JobExecution, Values};
use crate::template;

/// Named texts that a job's parts share. A task's context reaches its step's, and that the job's.
///
/// What a partition sets commits with its chunks. Later tasks see what it set in the step and the job.
#[derive(Clone)]
pub struct Context {
    pub(super) facts: Arc<Facts>,
    own: Arc<Mutex<Scopes>>,
    scope: usize,
}

#[derive(Clone)]
pub(super) struct Facts {
    pub job: JobExecution,
    /// That of the partition's row, or the task's.
    pub seq: i64,
    pub task_seq: i64,
    pub partition: Values,
    pub inherited: Scopes,
    pub sequencers: Sequencers,
    pub stop: CancellationToken,
}

/// Those of the task, the step and the job.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Scopes([Values; 3]);

impl Scopes {
    pub fn inherit(&mut self, from: &Self) {
        self.0.iter_mut().zip(&from.0).skip(1).for_each(|(own, theirs)| own.extend(theirs.clone()));
    }

    pub fn leave_step(&mut self) {
        self.0[1].clear();
    }
}

impl Facts {
    pub fn of_task(
        job: &JobExecution,
        task: &TaskRow,
        inherited: Scopes,
        setup: &Setup<'_>,
        stop: CancellationToken,
    ) -> Self {
        Self { seq: task.seq, task_seq: task.seq, inherited, stop, ..Self::of_job(job, setup) }
    }

    /// As they are before the first task.
    pub fn of_job(job: &JobExecution, setup: &Setup<'_>) -> Self {
        Self {
            job: job.clone(),
            seq: 0,
            task_seq: 0,
            partition: Values::new(),
            inherited: Scopes::default(),
            sequencers: setup.sequencers.clone(),
            stop: CancellationToken::new(),
        }
    }
}

impl Context {
    pub(super) fn new(facts: Facts) -> Self {
        Self { facts: Arc::new(facts), own: Arc::default(), scope: 0 }
    }

    pub fn step(&self) -> Self {
        Self { scope: 1, ..self.clone() }
    }

    pub fn job(&self) -> Self {
        Self { scope: 2, ..self.clone() }
    }

    /// From here or a parent. A task's context starts with its partition's values and its number as `partition`.
    /// The job's starts with its parameters, its `execution` id, and the `date` on which that was made or was due.
    pub fn get(&self, name: &str) -> Option<String> {
        let Facts { job, seq, task_seq, .. } = &*self.facts;
        self.given(name).or_else(|| match name {
            "partition" if self.scope == 0 => Some((seq - task_seq).to_string()),
            "execution" => Some(job.id.clone()),
            "date" => Some(job.date.clone()),
            _ => None,
        })
    }

    /// Without the built-in values, whose names a missing column could have.
    pub(super) fn given(&self, name: &str) -> Option<String> {
        let (Facts { job, partition, inherited, .. }, own) = (&*self.facts, self.own());
        let layers = [&own.0[0], partition, &own.0[1], &inherited.0[1], &own.0[2], &inherited.0[2], &job.parameters];
        layers[2 * self.scope..].iter().find_map(|values| values.get(name).cloned())
    }

    pub fn set(&self, name: &str, value: impl ToString) {
        self.own().0[self.scope].insert(name.into(), value.to_string());
    }

    /// Whether the job has been asked to stop. A reader or task that returns after that counts as
    /// unfinished, and one that goes on for five more seconds is dropped.
    pub fn is_stopping(&self) -> bool {
        self.facts.stop.is_cancelled()
    }

    /// The next number of a sequencer: the one named, or else that of the job, its group or its application.
    /// A [`Writer`](super::Writer) should ask its `Db`.
    pub async fn next_number(&self, sequencer: Option<&str>) -> Result<i64, Failure> {
        let taken = self.facts.sequencers.take(sequencer.map(Located::given).as_ref(), 1, None).await;
        taken.map(|numbers| numbers[0]).map_err(|error| failure_of(&error))
    }

    pub(super) fn unless_stopping(&self) -> Result<()> {
        if self.is_stopping() { Err(Error::other("the job is stopping")) } else { Ok(()) }
    }

    pub(super) fn own(&self) -> MutexGuard<'_, Scopes> {
        self.own.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn needed(&self, name: &str) -> Result<String, String> {
        self.get(name).ok_or_else(|| format!("`{name}` is neither a parameter of the job nor in a context"))
    }

    pub(super) fn fill(&self, template: &Located) -> Result<String> {
        template::fill(template.get_ref(), |name| self.needed(name)).map_err(|why| Error::setting(template, why))
    }

    /// Whoever starts the job may name any path. Other values are data, and stay within one name.
    pub(super) fn path(&self, base: &Path, template: &Located) -> Result<PathBuf> {
        let is_given = |name: &str, value: &String| self.facts.job.parameters.get(name) == Some(value);
        let part = |name: &str| {
            self.needed(name).map(|value| if is_given(name, &value) { value } else { template::in_file_name(&value) })
        };
        Ok(base.join(template::fill(template.get_ref(), part).map_err(|why| Error::setting(template, why))?))
    }

    pub(super) fn bind(&self, database: &Database, Column { name, ty, .. }: &Column) -> Result<Value, String> {
        let text = self.needed(name.as_str().trim_start_matches("context."))?;
        // To SQLite, any text is greater than any number.
        let number = text
            .parse()
            .ok()
            .filter(|number: &i64| database.driver().kind() == Kind::Sqlite && number.to_string() == text);
        ty.convert(number.map_or(text.into(), Value::Int)).map_err(|why| format!(":{}: {why}", name.as_str()))
    }

    pub(super) fn bind_all(&self, database: &Database, query: &Prepared) -> Result<Row> {
        query.parameters.iter().map(|bind| self.bind(database, bind).map_err(Error::other)).collect()
    }
}
