//! The `write_tables` service: each message becomes a family of rows, whole or not at all.

mod rows;

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::engine::{Key, Transactional};
use crate::mapping::{Mapping, MappingSettings, Node, Received};
use crate::record::Record;
use crate::sequencer::Sequencers;
use crate::setting::{Limits, Located, yes};
use crate::sql::{Database, Session};
use crate::trigger_table::{ColumnNames, StatusValues, TriggerTable};
use crate::xsd::Schema;
use crate::{Error, Result, xml};
use rows::{Pending, Writer};

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WriteTablesSettings {
    /// The one that has the mapping's tables.
    pub database: Located,
    /// The mapping that makes rows of a message.
    pub mapping: Located,
    /// Gets a row in the direction I for each data row.
    pub trigger_table: Option<Located>,
    /// The trigger table's, as for a source.
    #[serde(default)]
    pub columns: ColumnNames,
    /// The trigger table's values of Status, as for a source.
    #[serde(default)]
    pub statuses: StatusValues,
    /// What to do if a row with the root's key is there. Default `"reject"`.
    #[serde(default)]
    pub on_existing: OnExisting,
    /// False does without RG_RECEIPT in a database other than the store, and gives at least once.
    #[serde(default = "yes")]
    pub receipt: bool,
}

/// What a message means whose root row is there already.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnExisting {
    #[default]
    Reject,
    /// Changes the columns and rows that it has, and leaves the rest.
    Update,
    /// Makes the family what the message says, and no more.
    Replace,
}

pub struct WriteTables {
    database: Database,
    mapping: Arc<Mapping>,
    triggers: Option<TriggerTable>,
    on_existing: OnExisting,
    sequencers: Sequencers,
    schema: Option<Schema>,
    limits: Limits,
}

impl WriteTablesSettings {
    pub async fn build(
        &self,
        database: &Database,
        mapping: &MappingSettings,
        sequencers: Sequencers,
        limits: Limits,
    ) -> Result<WriteTables> {
        if self.trigger_table.is_none()
            && (self.columns != ColumnNames::default() || self.statuses != StatusValues::default())
        {
            return Err(Error::setting(
                &self.mapping,
                "`columns` and `statuses` have no effect without `trigger_table`",
            ));
        }
        let catalog =
            database.reader().await?.catalog(&[Vec::from_iter(&self.trigger_table), mapping.tables()].concat()).await?;
        let mut mapping = Mapping::plan(mapping, &catalog, limits.depth)?;
        mapping.root.read_links();
        if self.on_existing != OnExisting::Reject {
            database.reader().await?.check_unfiltered(&mapping.root.list_tables()).await?;
        }
        check_sequencers(&mapping.root, &sequencers)?;
        self.check(&mapping.root, true).map_err(|why| Error::setting(&self.mapping, why))?;
        let describe = |name: &Located| {
            TriggerTable::new(&catalog[name.get_ref()], name, &self.columns, &self.statuses, limits.depth)
        };
        Ok(WriteTables {
            database: database.clone(),
            mapping: Arc::new(mapping),
            triggers: self.trigger_table.as_ref().map(describe).transpose()?,
            on_existing: self.on_existing,
            sequencers,
            schema: None,
            limits,
        })
    }

    fn check(&self, node: &Node, is_root: bool) -> Result<(), String> {
        let (name, changes_rows) = (node.table.name.name.as_str(), self.on_existing != OnExisting::Reject);
        if !is_root && node.link.is_empty() {
            return Err(format!("to be written, `{name}` needs a foreign key to its parent, or `on`"));
        }
        if is_root && node.key.is_empty() && (changes_rows || self.trigger_table.is_some()) {
            return Err(format!("`{name}` has no primary key; give the mapping a `key`"));
        }
        node.children.iter().filter(|child| !child.is_lookup).try_for_each(|child| self.check(child, false))
    }
}

fn check_sequencers(node: &Node, sequencers: &Sequencers) -> Result<()> {
    match &node.sequencer {
        Some(id) if node.key.is_empty() => return Err(Error::setting(id, "the table has no `key` to number")),
        Some(id) => sequencers.check(Some(id))?,
        None => {}
    }
    node.children.iter().try_for_each(|child| check_sequencers(child, sequencers))
}

impl WriteTables {
    /// A message that violates `schema` is rejected.
    pub fn validating(self, schema: Option<Schema>) -> Self {
        Self { schema, ..self }
    }

    /// Parsing comes first, as it keeps the limits.
    fn read(&self, message: &[u8]) -> Result<Received, String> {
        let text = str::from_utf8(message).map_err(|_| "the record is not UTF-8")?;
        let document = xml::parse(text, self.limits)?;
        self.schema.iter().try_for_each(|schema| schema.validate(text))?;
        self.mapping.read(&document)
    }

    /// Keeps the messages about one root row in order.
    pub fn key(&self) -> Key {
        let (mapping, limits) = (self.mapping.clone(), self.limits);
        let mut key = Key::new(move |payload| {
            let document = str::from_utf8(payload).ok().and_then(|text| xml::parse(text, limits).ok());
            let (root, family) = (&mapping.root, document.and_then(|document| mapping.read(&document).ok()));
            let key = family.and_then(|family| family.all(&root.key)).filter(|key| !key.is_empty());
            Ok(key.map(|key| root.label_of(key.iter()).into()))
        });
        key.names_the_row = true;
        key
    }
}

#[async_trait]
impl Transactional for WriteTables {
    fn database(&self) -> &Database {
        &self.database
    }

    fn groups(&self) -> bool {
        true
    }

    async fn apply(&self, transaction: &mut Session, records: &[&Record], after_each: Option<&str>) -> Result<usize> {
        let (root, mut keys) = (&self.mapping.root, HashSet::new());
        let read = |record: &&Record| self.read(&record.payload);
        // A second message about one root must see the rows of the first.
        let is_first = |family: &Received| family.all(&root.key).is_none_or(|key| key.is_empty() || keys.insert(key));
        let families: Vec<_> = match records {
            [only] => vec![read(only).map_err(Error::other)?],
            _ => records.iter().map_while(|record| read(record).ok()).take_while(is_first).collect(),
        };
        let mut families: Vec<_> = families.into_iter().map(|family| Pending::new(family, None)).collect();
        let mut writer = Writer::new(transaction, self.triggers.as_ref(), &self.sequencers, self.on_existing);
        writer.find_existing(root, &root.key, &mut families).await?;
        if let Some(at) = families.iter().position(|family| family.exists && self.on_existing == OnExisting::Reject) {
            if let ([_], Some(key)) = (records, families[at].row.all(&root.key)) {
                return Err(Error::other(format!("{} exists already; see `on_existing`", root.label_of(key.iter()))));
            }
            families.truncate(at);
        }
        let count = families.len();
        writer.write(root, families).await?;
        writer.finish().await?;
        if let Some(check) = after_each {
            transaction.script(check).await?;
        }
        Ok(count)
    }
}
