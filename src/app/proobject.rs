//! `import-proobject`: ProObject's settings as a `rowgate.toml`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Serialize;
use toml::{Table, Value};

use crate::encoding::Encoding;
use crate::error::{Error, Result};
use crate::files::Lines;
use crate::sequencer::parse_line;
use crate::setting::Limits;
use crate::xml;

const MOST_LEVELS: usize = 12;

#[derive(Debug, Default, Serialize)]
pub struct Imported {
    pub written: Vec<PathBuf>,
    /// Settings that have no counterpart, by file. Their values are left out, since any may be a secret.
    pub not_carried: BTreeMap<String, Vec<String>>,
    /// What is left to do by hand.
    pub to_do: Vec<String>,
}

#[derive(Default)]
struct Import {
    config: Table,
    report: Imported,
    /// The lines of the new sequencer file, by id.
    counters: BTreeMap<String, (i64, i64)>,
    /// The sequencers that settings refer to.
    named: Vec<String>,
    /// Without it, ProObject keeps no sequencer in a table.
    is_enabled: bool,
    data_source: Option<String>,
    range: Option<i64>,
}

/// Writes `config`, and beside it the file `sequencers` if there is one to carry over. It replaces neither.
pub fn import_proobject(folder: &Path, config: &Path) -> Result<Imported> {
    let (mut files, mut import) = (Vec::new(), Import::default());
    list(folder, MOST_LEVELS, &mut files)
        .map_err(|error| Error::other(format!("cannot read {}: {error}", folder.display())))?;
    files.sort();
    let mut found = false;
    for path in &files {
        let shown = path.strip_prefix(folder).unwrap_or(path).display().to_string();
        found |= import.read(path, &shown).map_err(|why| Error::other(format!("{shown}: {why}")))?;
    }
    if !found {
        return Err(Error::other(format!(
            "{} has no proobject.xml, application.xml, properties or sequencer file",
            folder.display()
        )));
    }
    import.write(config)
}

fn list(folder: &Path, levels: usize, files: &mut Vec<PathBuf>) -> std::io::Result<()> {
    for entry in fs::read_dir(folder)? {
        match entry?.path() {
            path if path.is_file() => files.push(path),
            path if path.is_dir() && levels > 0 => list(&path, levels - 1, files)?,
            _ => {}
        }
    }
    Ok(())
}

/// The application or service group whose folder has the file, directly or in `config`.
fn owner(path: &Path) -> String {
    let path = std::path::absolute(path).unwrap_or_default();
    let folders = path.ancestors().skip(1).filter_map(Path::file_name);
    folders
        .map(|name| name.to_string_lossy().into_owned())
        .find(|name| !name.eq_ignore_ascii_case("config"))
        .unwrap_or_default()
}

impl Import {
    /// Returns whether it is one of ProObject's files.
    fn read(&mut self, path: &Path, shown: &str) -> Result<bool, String> {
        let (name, bytes) = (path.file_name().unwrap_or_default().to_string_lossy().to_lowercase(), || {
            fs::read(path).map_err(|error| error.to_string())
        });
        let mut left = Vec::new();
        match name.as_str() {
            "proobject.xml" | "application.xml" | "servicegroup.xml" => {
                let text = xml::decode(&bytes()?)?;
                let document = xml::parse(&text, Limits::default())?;
                for leaf in
                    document.descendants().filter(|node| node.is_element() && node.first_element_child().is_none())
                {
                    let (key, value) = (leaf.tag_name().name(), xml::text_of(leaf).unwrap_or_default());
                    if !self.carry_element(key, &value.trim().to_lowercase())? {
                        left.push(format!(
                            "{}/{key}",
                            leaf.parent_element().map_or("", |parent| parent.tag_name().name())
                        ));
                    }
                }
            }
            "system.properties" | "application.properties" | "servicegroup.properties" => {
                // Java reads them as Latin-1, unless they are marked otherwise.
                let bytes = bytes()?;
                let (text, encoding, _) = encoding_rs::WINDOWS_1252.decode(&bytes);
                let mut properties = BTreeMap::new();
                let read = java_properties::PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8)
                    .read_into(|key, value| drop(properties.insert(key, value)));
                read.map_err(|error| format!("line {} cannot be read", error.line_number().unwrap_or(0)))?;
                for (key, value) in properties {
                    if !self.carry_property(&key, value.trim(), path)? {
                        left.push(key);
                    } else if encoding == encoding_rs::WINDOWS_1252 && !value.is_ascii() && text.contains(&value) {
                        return Err(format!(
                            "{key} is not ASCII, and the file does not tell its encoding; save it with a byte order mark, or write \\uXXXX"
                        ));
                    }
                }
            }
            _ if ["sequencer", "sequencer.txt", "sequencer.dat", "sequencer.properties"].contains(&name.as_str()) => {
                self.carry_counters(path, &mut left).map_err(|error| error.to_string())?;
            }
            _ => return Ok(false),
        }
        left.sort();
        left.dedup();
        self.report.not_carried.extend((!left.is_empty()).then(|| (shown.into(), left)));
        Ok(true)
    }

    /// Returns false if another file has given it another value.
    fn set(&mut self, tables: &[&str], key: &str, value: impl Into<Value>) -> bool {
        let (mut table, value) = (&mut self.config, value.into());
        for name in tables {
            let Value::Table(inner) = table.entry(*name).or_insert(Table::new().into()) else { return false };
            table = inner;
        }
        *table.entry(key).or_insert(value.clone()) == value
    }

    fn carry_element(&mut self, key: &str, value: &str) -> Result<bool, String> {
        let (every, unknown) = (["center_cuts", "*"], || format!("{key} has a value that ProObject does not know"));
        let flag = || value.parse::<bool>().map_err(|_| unknown());
        let choice = |choices: [&str; 2]| choices.contains(&value).then_some(value).ok_or_else(unknown);
        Ok(match key {
            "centercut-service-tx-policy" => self.set(&every, "transaction", choice(["separate", "join"])?),
            "svcm-unit-enable" => self.set(&every, "log_calls", flag()?),
            "svcm-delete-enable" => self.set(&every, "keep_chunks", !flag()?),
            "node-allocator-type" => self.set(&every, "allocation", choice(["static", "dynamic"])?),
            "batch-duplicate-check" => self.set(&["batch"], "duplicate_check", flag()?),
            // CC_DATE always counts where it is filled.
            "cc-date-enable" => true,
            _ => false,
        })
    }

    fn carry_property(&mut self, key: &str, value: &str, path: &Path) -> Result<bool, String> {
        let (owner, upper) = (owner(path), key.to_ascii_uppercase());
        let service = upper
            .strip_prefix("SERVICE_")
            .and_then(|rest| rest.strip_suffix("_SEQUENCER_ID"))
            .map(|name| &key[8..][..name.len()]);
        let scope = match (upper.as_str(), service) {
            _ if value.is_empty() => return Ok(true),
            ("SYSTEM_SEQUENCER_ENABLE", _) => {
                self.is_enabled |= value.eq_ignore_ascii_case("true");
                return Ok(true);
            }
            ("SYSTEM_SEQUENCER_DATA_SOURCE", _) => return Ok(self.data_source.get_or_insert(value.into()) == value),
            ("SYSTEM_SEQUENCER_RANGE", _) => {
                let range = value
                    .parse::<std::num::NonZeroU32>()
                    .map_err(|_| format!("{key} is not a positive whole number"))?;
                return Ok(self.range.replace(range.get().into()).is_none());
            }
            ("APPLICATION_SEQUENCER_ID", _) => ["applications", &owner],
            ("SERVICEGROUP_SEQUENCER_ID", _) => ["groups", &owner],
            (_, Some(service)) => {
                self.set(&["services", service], "type", "rust");
                if !self.set(&["services", service], "group", owner.as_str()) {
                    return Ok(false);
                }
                self.report
                    .to_do
                    .push(format!("service `{service}` is Java; write it as SQL or Rust, and set its `type`"));
                ["services", service]
            }
            _ => return Ok(false),
        };
        self.named.push(value.into());
        Ok(self.set(&scope, "sequencer", value))
    }

    /// ProObject's file may lag a tenth of the range behind what has been handed out.
    fn carry_counters(&mut self, path: &Path, left: &mut Vec<String>) -> Result<()> {
        let mut lines = Lines::open(path, Encoding::default(), 4096)?;
        while let Some(line) = lines.next()?.map(|line| line.trim().to_owned()) {
            match parse_line(&line) {
                _ if line.is_empty() => {}
                Ok((id, maximum @ 9..1_000_000_000_000_000_000, current))
                    if maximum.to_string().bytes().all(|digit| digit == b'9') && (0..=maximum).contains(&current) =>
                {
                    self.counters
                        .entry(id.into())
                        .and_modify(|known| *known = (maximum, current).max(*known))
                        .or_insert((maximum, current));
                }
                Ok((id, ..)) => left.push(id.into()),
                Err(why) => return Err(Error::other(format!("line {}: {why}", lines.number))),
            }
        }
        Ok(())
    }

    fn write(mut self, config: &Path) -> Result<Imported> {
        self.set(&["store"], "database", "store");
        self.set(&["databases", "store"], "url", "${ROWGATE_STORE_URL}");
        self.report
            .to_do
            .push("set ROWGATE_STORE_URL to the database with the PO_* tables, and run `rowgate migrate`".into());
        let mut lines = String::new();
        let unused = self.data_source.take_if(|_| !self.is_enabled);
        self.report.to_do.extend(unused.map(|name| format!("SYSTEM_SEQUENCER_ENABLE is off, so the data source `{name}` is left out; check that the file is current")));
        // With a data source the table is what counts, and a line for the same id is left over.
        self.counters.retain(|id, _| self.data_source.is_none() || !self.named.contains(id));
        for (id, (maximum, current)) in self.counters.clone() {
            let current = (current + (maximum + 1) / 10 - 1) % maximum + 1;
            self.set(&["sequencers", &id], "file", "sequencers");
            self.set(&["sequencers", &id], "length", maximum.to_string().len() as i64);
            lines += &format!("{id}, {maximum}, {current}\n");
        }
        self.report.to_do.extend(
            (!lines.is_empty())
                .then(|| "the sequencer file does not tell each `initial`; set any that is not 1".into()),
        );
        for id in std::mem::take(&mut self.named) {
            if self.data_source.is_none() && !self.counters.contains_key(&id) {
                self.report.to_do.push(format!(
                    "nothing tells where sequencer `{id}` stands; add [sequencers.{id}] with a safe `initial`"
                ));
            } else if self.data_source.is_some() {
                self.set(&["sequencers", &id], "database", "store");
                self.set(&["sequencers", &id], "existing", true);
                self.range.map(|range| self.set(&["sequencers", &id], "range", range));
            }
        }
        let elsewhere = |name| {
            format!("if the data source `{name}` is not the store, add its database and name it in each sequencer")
        };
        self.report.to_do.extend(self.data_source.map(elsewhere));
        let files = [(config.to_owned(), self.config.to_string()), (config.with_file_name("sequencers"), lines)];
        self.report.written =
            super::write_new(&Vec::from_iter(files.into_iter().filter(|(_, text)| !text.is_empty())))?;
        Ok(self.report)
    }
}
