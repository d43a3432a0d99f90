//! The configured databases, and which of them is the store.

use std::path::Path;

use crate::Result;
use crate::config::{Config, Named, find};
use crate::setting::Located;
use crate::sources::SourceSettings;
use crate::sql::{Database, DatabaseSettings, Roles};

/// The store's file, unless `[store]` names a database.
pub(super) const USUAL_STORE: &str = "rowgate.db";

pub(super) fn usual_store(config: &Config, directory: &Path) -> Result<Database> {
    let roles = Roles { is_store: true, ..Roles::default() };
    Database::new(USUAL_STORE, &DatabaseSettings::from_file_name(USUAL_STORE), directory, config.store.lease.0, roles)
}

/// The roles of a database under any name that has the same URL as `name`.
fn find_roles(config: &Config, name: &Located) -> Roles {
    let get_url = |name: &Located| config.databases.get(name).map(|settings| settings.url.get_ref().expose());
    let is_same = |other: &Located| get_url(other) == get_url(name);
    let mut roles = Roles { is_store: config.store.database.as_ref().is_some_and(is_same), ..Roles::default() };
    roles.has_sequencer = config.sequencers.values().any(|sequencer| sequencer.database.as_ref().is_some_and(is_same));
    for route in config.routes.values() {
        match &route.from {
            SourceSettings::TriggerTable(source) if is_same(&source.database) => roles.has_trigger_table = true,
            SourceSettings::Procedure(source) | SourceSettings::Query(source) => {
                roles.is_source |= is_same(&source.database);
            }
            _ => {}
        }
    }
    Roles { is_source: roles.is_source || roles.has_trigger_table, ..roles }
}

pub(super) struct Databases {
    named: Named<Database>,
    pub store: Database,
}

impl Databases {
    pub fn new(config: &Config, directory: &Path) -> Result<Self> {
        let (lease, mut named) = (config.store.lease.0, Named::<Database>::new());
        // Two names for one database must share transactions, or they would wait for each other.
        let shared = |named: &Named<Database>, database: Database| {
            named.values().find(|other| other.is(&database)).cloned().unwrap_or(database)
        };
        for (name, settings) in &config.databases {
            let roles = find_roles(config, name);
            let database = shared(&named, Database::new(name.get_ref(), settings, directory, lease, roles)?);
            named.insert(name.clone(), database);
        }
        let store = match &config.store.database {
            Some(name) => find(&named, name, "database")?.clone(),
            None => shared(&named, usual_store(config, directory)?),
        };
        Ok(Self { named, store })
    }

    /// Each once, however many names it has.
    pub fn all(&self) -> Vec<&Database> {
        let all = Vec::from_iter(self.named.values());
        all.iter()
            .enumerate()
            .filter(|(i, database)| !all[..*i].iter().any(|earlier| earlier.is(database)))
            .map(|(_, database)| *database)
            .collect()
    }

    pub fn or_store(&self, name: Option<&Located>) -> Result<&Database> {
        name.map_or(Ok(&self.store), |name| self.get(name))
    }

    pub fn get(&self, name: &Located) -> Result<&Database> {
        find(&self.named, name, "database")
    }
}
