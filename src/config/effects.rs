//! Refuses settings that would have no effect where they stand.

use super::Config;
use crate::mapping::{MappingSettings, OnMissing};
use crate::services::ServiceKind;
use crate::setting::Located;
use crate::sources::SourceSettings;
use crate::{Error, Result};

impl Config {
    pub fn check_effects(&self) -> Result<()> {
        self.check_routes_are_not_center_cuts()?;
        for (name, mapping) in &self.mappings {
            self.check_mapping_direction(name, mapping)?;
        }
        Ok(())
    }

    fn check_routes_are_not_center_cuts(&self) -> Result<()> {
        for (route_name, route) in &self.routes {
            if let Some((name, _)) = self.center_cuts.get_key_value(route.id.as_ref().unwrap_or(route_name)) {
                let message = format!(
                    "`{name}` is the route `{route_name}`, which runs no hooks and takes its settings only from [routes.{route_name}]"
                );
                return Err(Error::setting(name, message));
            }
        }
        Ok(())
    }

    /// A mapping that nothing uses yet may be used in either direction.
    fn check_mapping_direction(&self, name: &Located, mapping: &MappingSettings) -> Result<()> {
        let is_written = self
            .routes
            .values()
            .any(|route| matches!(&route.from, SourceSettings::TriggerTable(from) if from.mapping == *name))
            || self.jobs.values().flat_map(|job| job.list_written_mappings()).any(|written| written == name);
        let is_read = self
            .services
            .values()
            .any(|service| matches!(&service.kind, ServiceKind::WriteTables(to) if to.mapping == *name))
            || self.jobs.values().flat_map(|job| job.list_read_mappings()).any(|read| read == name);
        let (setting, direction) = match (is_read, is_written) {
            (true, false) => (find_writing_setting(mapping), "only read"),
            (false, true) => (find_reading_setting(mapping), "only written"),
            _ => return Ok(()),
        };
        match setting {
            Some((located, effect)) => Err(Error::setting(located, format!("{effect}, and `{name}` is {direction}"))),
            None => Ok(()),
        }
    }
}

/// A setting that applies only to writing, with what it does.
fn find_writing_setting(mapping: &MappingSettings) -> Option<(&Located, &'static str)> {
    let entries = mapping.list_entries();
    let lookup = entries.iter().find_map(|entry| Some((entry.lookup.as_ref()?, "a `lookup` is only written")));
    let expression = entries.iter().find_map(|entry| Some((entry.sql.as_ref()?, "an `sql` entry is only written")));
    let deletes = mapping.on_missing == OnMissing::Delete || entries.iter().any(|entry| entry.on_missing.is_some());
    let on_missing = deletes.then_some((&mapping.table, "`on_missing` applies to messages that are written"));
    lookup.or(expression).or(on_missing)
}

/// A setting that applies only to reading, with what it does.
fn find_reading_setting(mapping: &MappingSettings) -> Option<(&Located, &'static str)> {
    let entries = mapping.list_entries();
    let sequencer = mapping.sequencer.as_ref().or(entries.iter().find_map(|entry| entry.sequencer.as_ref()));
    let unknown =
        mapping.unknown.is_some().then_some((&mapping.element, "`unknown` applies to messages that are read"));
    sequencer.map(|name| (name, "a `sequencer` numbers rows that are read")).or(unknown)
}
