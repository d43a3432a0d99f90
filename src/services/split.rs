//! The `split` service: a document becomes an execution of a center-cut, with a record for each item.

use std::collections::BTreeMap;

use async_trait::async_trait;
use bigdecimal::BigDecimal;
use rowgate_adapters::{Type, Value};
use roxmltree::Node;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::engine::Transactional;
use crate::fields::to_json;
use crate::record::{Execution, NewRecord, Record, spell_amount};
use crate::setting::{Limits, Located, Names, Spanned};
use crate::sql::{Database, Session};
use crate::store::{Store, Tuning};
use crate::xsd::Schema;
use crate::{Error, Result, xml};

/// Paths are local names joined by `/`; `..` is the parent, and the last may be an `@attribute`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SplitSettings {
    /// The CC_ID of which each document becomes an execution.
    pub center_cut: Located,
    /// From the root to the items.
    each: String,
    /// From an item to each field of its record. With `?` at its end, an item may leave it out.
    fields: BTreeMap<String, String>,
    /// The field that fills AMT.
    amount: Option<Located>,
    /// From the root to the execution's id. Left out, a hash of the document.
    id: Option<String>,
    /// From the root to the number of items. With `?` at its end, a document may leave it out.
    count: Option<String>,
    /// From the root to the sum of the amounts, likewise.
    sum: Option<Located>,
    /// XSD files that a document must satisfy.
    pub schema: Option<Spanned<Names>>,
}

pub struct Split {
    settings: SplitSettings,
    store: Store,
    tuning: Tuning,
    schema: Option<Schema>,
    limits: Limits,
}

impl SplitSettings {
    pub fn build(&self, store: Store, tuning: Tuning, schema: Option<Schema>, limits: Limits) -> Result<Split> {
        match (&self.amount, &self.sum) {
            (Some(amount), _) if !self.fields.contains_key(amount.get_ref()) => {
                Err(Error::unknown(amount, "name in `fields`", self.fields.keys().map(String::as_str)))
            }
            (None, Some(sum)) => Err(Error::setting(sum, "`sum` needs an `amount` to check")),
            _ => Ok(Split { settings: self.clone(), store, tuning, schema, limits }),
        }
    }
}

impl Split {
    fn split(&self, record: &Record) -> Result<(Execution, Vec<NewRecord>), String> {
        let SplitSettings { center_cut, each, id, count, sum, .. } = &self.settings;
        let document =
            xml::parse(str::from_utf8(&record.payload).map_err(|_| "the record is not UTF-8")?, self.limits)?;
        self.schema.iter().try_for_each(|schema| schema.validate(document.input_text()))?;
        let (root, mut above) = (document.root_element(), None);
        // Each item has a copy of its ancestors' fields.
        let (most_bytes, mut bytes, mut records) = (self.limits.message.0.saturating_mul(2), 0, Vec::new());
        for item in elements(root, each) {
            let record = self.record(item, &mut above)?;
            bytes += record.payload.as_ref().map_or(0, String::len);
            if bytes > most_bytes {
                return Err(format!(
                    "its records would take more than {most_bytes} bytes; raise `message` in [limits]"
                ));
            }
            records.push(record);
        }
        if records.is_empty() {
            return Err(xml::fault(root, &format!("it has no {each}")));
        }
        let total: BigDecimal = records.iter().map(|record| &record.amount).sum();
        for (path, found, spelt) in [
            (count.as_ref(), &BigDecimal::from(records.len() as u64), format!("{} items", records.len())),
            (sum.as_ref().map(Located::get_ref), &total, format!("a sum of {}", spell_amount(&total))),
        ] {
            let Some(path) = path else { continue };
            let agrees = |declared: &str| {
                Type::Decimal(None).parse(declared).ok().and_then(|number| number.decimal()).as_ref() == Some(found)
            };
            match value(root, path.trim_end_matches('?'))? {
                Some(Value::Text(declared)) if agrees(&declared) => {}
                Some(Value::Text(declared)) => {
                    return Err(format!(
                        "{} says {}, and the document has {spelt}",
                        path.trim_end_matches('?'),
                        declared.trim()
                    ));
                }
                _ if path.ends_with('?') => {}
                _ => return Err(xml::fault(root, &lacking(path))),
            }
        }
        let exe_id = match id {
            Some(path) => value(root, path)?.and_then(Value::into_text).unwrap_or_default().trim().into(),
            None => crate::record::Fingerprint::of_bytes(&[&record.payload]).to_string(),
        };
        if !(1..=64).contains(&exe_id.len()) {
            return Err(format!("the execution's id, {}, must have 1 to 64 bytes", id.as_deref().unwrap_or_default()));
        }
        Ok((Execution::new(center_cut.get_ref(), &exe_id), records))
    }

    /// `above` keeps the ancestors' fields from item to item: finding them walks past all their siblings.
    fn record<'a, 'i>(
        &self,
        item: Node<'a, 'i>,
        above: &mut Option<(Option<Node<'a, 'i>>, Vec<Value>)>,
    ) -> Result<NewRecord, String> {
        let fields = &self.settings.fields;
        let known = above.take().filter(|(parent, _)| *parent == item.parent());
        let field = |(i, path): (usize, &String)| match &known {
            Some((_, values)) if path.starts_with("..") => Ok(values[i].clone()),
            _ => match value(item, path.trim_end_matches('?'))? {
                None if !path.ends_with('?') => Err(xml::fault(item, &lacking(path))),
                found => Ok(found.unwrap_or_default()),
            },
        };
        let values: Vec<_> = fields.values().enumerate().map(field).collect::<Result<_, _>>()?;
        let amount = match self
            .settings
            .amount
            .as_ref()
            .and_then(|name| fields.keys().zip(&values).find(|(own, _)| *own == name.get_ref()))
        {
            Some((name, Value::Null)) => Err(format!("it has no {}", fields[name])),
            Some((_, amount)) => self.store.amount(amount),
            None => Ok(0.into()),
        };
        let record = NewRecord::plain(
            to_json(&Vec::from_iter(fields.keys().cloned()), &values)?,
            amount.map_err(|why| xml::fault(item, &why))?,
        );
        *above = Some((item.parent(), values));
        Ok(record)
    }
}

fn elements<'a, 'i>(from: Node<'a, 'i>, path: &str) -> Vec<Node<'a, 'i>> {
    path.split('/').fold(vec![from], |found, step| match step {
        "" | "." => found,
        ".." => found.iter().filter_map(Node::parent_element).collect(),
        name => found
            .iter()
            .flat_map(Node::children)
            .filter(|child| child.is_element() && child.tag_name().name() == name)
            .collect(),
    })
}

fn lacking(path: &str) -> String {
    format!("it has no {path}; if it need not, end that path with `?`")
}

fn value(from: Node<'_, '_>, path: &str) -> Result<Option<Value>, String> {
    let (to_element, attribute) = path.split_once('@').map_or((path, None), |(path, name)| (path, Some(name)));
    match (elements(from, to_element).as_slice(), attribute) {
        ([], _) => Ok(None),
        ([only], Some(name)) => Ok(only.attribute(name).map(Value::from)),
        ([only], None) if only.children().any(|child| child.is_element()) => {
            Err(xml::fault(*only, "it has elements and no value"))
        }
        ([only], None) => Ok(Some(xml::text_of(*only).into())),
        _ => Err(xml::fault(from, &format!("it has more than one {path}"))),
    }
}

#[async_trait]
impl Transactional for Split {
    fn database(&self) -> &Database {
        self.store.database()
    }

    fn groups(&self) -> bool {
        false
    }

    async fn apply(&self, transaction: &mut Session, records: &[&Record], _: Option<&str>) -> Result<usize> {
        for record in records {
            let (execution, items) = self.split(record).map_err(Error::other)?;
            self.store.add_started(transaction, execution, items, &self.tuning).await?;
        }
        Ok(records.len())
    }
}
