//! `rowgate.toml`. Each module has its own settings; this gathers them.

mod center_cut;
mod effects;
mod file;
mod operations;
mod reference;
mod route;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::jobs::{BatchSettings, JobSettings};
use crate::mapping::MappingSettings;
use crate::schedule::ScheduleSettings;
use crate::sequencer::SequencerSettings;
use crate::services::ServiceSettings;
use crate::setting::{Limits, Located, Period};
use crate::sql::DatabaseSettings;
use crate::{Error, Result};
pub use center_cut::{CenterCutSettings, HookSettings};
pub use file::ConfigFile;
pub use operations::{AlertSettings, ListenSettings, RetentionSettings};
pub use reference::{json_schema, reference};
pub use route::RouteSettings;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub store: StoreSettings,
    pub databases: Named<DatabaseSettings>,
    pub mappings: Named<MappingSettings>,
    pub routes: Named<RouteSettings>,
    pub services: Named<ServiceSettings>,
    pub center_cuts: Named<CenterCutSettings>,
    pub hooks: Named<HookSettings>,
    pub jobs: Named<JobSettings>,
    pub batch: BatchSettings,
    pub schedules: Named<ScheduleSettings>,
    pub sequencers: Named<SequencerSettings>,
    pub applications: Named<ScopeSettings>,
    pub groups: Named<ScopeSettings>,
    pub http: Option<ListenSettings>,
    pub alerts: Option<AlertSettings>,
    pub retention: Option<RetentionSettings>,
    pub limits: Limits,
}

/// What holds for the services and jobs of an application, or of a service group.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ScopeSettings {
    /// The sequencer that they mean when they name none.
    pub sequencer: Located,
}

pub type Named<T> = BTreeMap<Located, T>;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StoreSettings {
    /// The database that holds the ledger. Left out, the SQLite file `rowgate.db`.
    pub database: Option<Located>,
    /// How long a silent node keeps its work. Default 10s.
    pub lease: Period,
}

impl Default for StoreSettings {
    fn default() -> Self {
        Self { database: None, lease: Period::seconds(10) }
    }
}

/// The one of `all` that `name` refers to; `what` is their kind.
pub fn find<'a, T>(all: &'a Named<T>, name: &Located, what: &str) -> Result<&'a T> {
    all.get(name).ok_or_else(|| {
        Error::unknown(name, &format!("{what} in this file"), all.keys().map(|known| known.get_ref().as_str()))
    })
}
