//! From result sets to records. The source may have marked its rows, so none may be dropped.

use std::borrow::Cow;
use std::collections::HashMap;

use rowgate_adapters::database::{Name, ResultSet};
use rowgate_adapters::{Row, Value};

use super::{PollSettings, Polled};
use crate::engine::Inlet;
use crate::fields::to_json;
use crate::mapping::{Mapping, Member};
use crate::record::NewRecord;
use crate::setting::Located;
use crate::{Error, Result, xml};

/// What SQL Server calls the column in which FOR XML comes, cut into rows.
const FOR_XML: &str = "XML_F52E2B61-18A1-11d1-B105-00805F49916B";

/// A record, and the row that it was made from.
pub(super) struct ConvertedRow<'a> {
    pub record: NewRecord,
    pub set: &'a ResultSet,
    pub values: Cow<'a, [Value]>,
    /// A row of a further result set that has no parent in the first.
    pub is_orphan: bool,
}

pub(super) fn column(set: &ResultSet, name: &Located) -> Result<usize> {
    let found = set.columns.iter().position(|own| Name::from(own.as_str()).matches(name.get_ref()));
    found.ok_or_else(|| Error::unknown(name, "column of the result", set.columns.iter().map(String::as_str)))
}

impl PollSettings {
    pub(super) fn check_names(&self) -> Result<()> {
        let children: Vec<_> = self.children.iter().map(|children| (&children.element, &[][..])).collect();
        match (&self.element, children.first()) {
            (Some(element), _) => Mapping::of_result_sets((element, &[]), &children).map(drop),
            (None, Some((child, _))) => Err(Error::setting(child, "`children` need an `element` to be in")),
            (None, None) => Ok(()),
        }
    }
}

impl Polled {
    pub(super) fn convert_rows<'a>(&self, sets: &'a [ResultSet], inlet: &Inlet) -> Result<Vec<ConvertedRow<'a>>> {
        let Some(element) = &self.settings.element else {
            return sets
                .iter()
                .map(|set| self.ready_made(set, inlet))
                .collect::<Result<Vec<_>>>()
                .map(|all| all.into_iter().flatten().collect());
        };
        let (Some((first, others)), children) = (sets.split_first(), &self.settings.children) else {
            return Ok(vec![]);
        };
        if others.iter().skip(children.len()).any(|set| !set.rows.is_empty()) {
            return Err(Error::other(format!(
                "the call returns {} result sets; declare each after the first in `children`",
                sets.len()
            )));
        }
        let named: Vec<_> =
            children.iter().zip(others).map(|(children, set)| (&children.element, set.columns.as_slice())).collect();
        let (mapping, mut orphans) = (Mapping::of_result_sets((element, &first.columns), &named)?, Vec::new());
        let mut below: Vec<Vec<Vec<&Row>>> = vec![vec![vec![]; named.len()]; first.rows.len()];
        for (i, (children, set)) in children.iter().zip(others).enumerate().filter(|(_, (_, set))| !set.rows.is_empty())
        {
            let (own, mut parents) = (column(set, &children.on)?, HashMap::<_, Vec<_>>::new());
            for (at, row) in first.rows.iter().enumerate() {
                parents.entry(link(&row[column(first, &children.on)?])).or_default().push(at);
            }
            for row in &set.rows {
                let in_any_case = || {
                    parents.iter().find(|(key, _)| {
                        key.as_deref().map(str::to_lowercase) == link(&row[own]).map(|own| own.to_lowercase())
                    })
                };
                match parents
                    .get(&link(&row[own]))
                    .or_else(|| in_any_case().map(|(_, found)| found))
                    .filter(|_| row[own] != Value::Null)
                {
                    Some(parents) => parents.iter().for_each(|&at| below[at][i].push(row)),
                    None => {
                        let reason = format!("no `{element}` has the {} of this `{}`", children.on, children.element);
                        let record = NewRecord::failed(reason, raw(set, row));
                        orphans.push(ConvertedRow { record, set, values: row.into(), is_orphan: true });
                    }
                }
            }
        }
        let member = |row: &Row, children| Member::Present { values: row.clone(), children };
        let record = |(row, below): (&'a Row, Vec<Vec<&Row>>)| {
            let family =
                member(row, below.iter().map(|rows| rows.iter().map(|row| member(row, vec![])).collect()).collect());
            let remains = || {
                let children =
                    below.iter().zip(others).flat_map(|(rows, set)| rows.iter().map(move |row| raw(set, row)));
                [raw(first, row)].into_iter().chain(children).collect::<Vec<_>>().join("\n")
            };
            let record = self.record(first, row, mapping.render(&family, self.limits.message.0), remains, inlet)?;
            Ok(ConvertedRow { record, set: first, values: row.into(), is_orphan: false })
        };
        first.rows.iter().zip(below).map(record).chain(orphans.into_iter().map(Ok)).collect()
    }

    /// The first column of each row is a message.
    fn ready_made<'a>(&self, set: &'a ResultSet, inlet: &Inlet) -> Result<Vec<ConvertedRow<'a>>> {
        let record = |row: &Row| {
            let text = first_text(row).into_owned();
            let checked = xml::parse(&text, self.limits).map(drop).map(|()| text);
            let record = self.record(set, row, checked, || raw(set, row), inlet)?;
            Ok(ConvertedRow { record, set, values: row.clone().into(), is_orphan: false })
        };
        // An aggregate of no rows is NULL.
        let has_data = |row: &&Row| !matches!(row.as_slice(), [only] if only.text().is_none_or(|text| text.is_empty()) && !matches!(only, Value::Unreadable(_)));
        let rows = whole_rows(set);
        let is_plain_value = |row: &Row| row[0] != Value::Null && !first_text(row).trim_start().starts_with('<');
        if set.columns.len() > 1 && !rows.is_empty() && rows.iter().all(is_plain_value) {
            return Err(Error::other("the first column is not XML; give the source an `element`"));
        }
        rows.iter().filter(has_data).map(record).collect()
    }

    fn record(
        &self,
        set: &ResultSet,
        row: &Row,
        message: Result<String, String>,
        remains: impl Fn() -> String,
        inlet: &Inlet,
    ) -> Result<NewRecord> {
        let field = |name: &Option<Located>| {
            name.as_ref().map_or(Ok(&Value::Null), |name| column(set, name).map(|at| &row[at]))
        };
        let (key, amount) = (link(field(&self.settings.key)?), inlet.amount(field(&self.amount)?));
        Ok(match (message, amount) {
            (Ok(message), Ok(amount)) => NewRecord { key, ..NewRecord::plain(message, amount) },
            (Err(why), amount) => {
                NewRecord { key, amount: amount.unwrap_or_default(), ..NewRecord::failed(why, remains()) }
            }
            (_, Err(why)) => {
                NewRecord { key, ..NewRecord::failed(format!("the ledger cannot take its amount: {why}"), remains()) }
            }
        })
    }
}

fn first_text(row: &Row) -> Cow<'_, str> {
    row.first().and_then(Value::text).unwrap_or_default()
}

/// The pieces of a FOR XML result as one row; any other rows as they are.
fn whole_rows(set: &ResultSet) -> Cow<'_, [Row]> {
    match set.columns == [FOR_XML] && !set.rows.is_empty() {
        true => vec![vec![set.rows.iter().map(first_text).collect::<String>().into()]].into(),
        false => set.rows.as_slice().into(),
    }
}

/// The same for values that differ only in scale or padding.
fn link(value: &Value) -> Option<String> {
    match value {
        Value::Number(_) if value.decimal().is_some() => {
            value.decimal().map(|number| number.normalized().to_plain_string())
        }
        _ => value.text().map(|text| text.trim_end_matches(' ').into()),
    }
}

/// A row as JSON, which can carry what XML cannot.
fn raw(set: &ResultSet, row: &Row) -> String {
    let readable = |value: &Value| {
        if let Value::Unreadable(why) = value { format!("(unreadable: {why})").into() } else { value.clone() }
    };
    to_json(&set.columns, &row.iter().map(readable).collect::<Vec<_>>()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As SQL Server sends it: 2,033 characters a row, cut wherever that falls.
    fn in_pieces(column: &str, document: &str) -> ResultSet {
        let characters = Vec::from_iter(document.chars());
        let rows = characters.chunks(2033).map(|piece| vec![String::from_iter(piece).into()]).collect();
        ResultSet { columns: vec![column.into()], rows }
    }

    #[test]
    fn for_xml_is_joined_wherever_it_was_cut() {
        const LINE: &str = "<line no=\"1\">  주문 &amp; ö\r\n</line>";
        for shift in 0..LINE.len() {
            let document = format!("<lines>{}{}</lines>", "x".repeat(shift), LINE.repeat(200));
            let set = in_pieces("XML_F52E2B61-18A1-11d1-B105-00805F49916B", &document);
            assert!(set.rows.len() > 2);
            assert_eq!(*whole_rows(&set), [[Value::from(document)]]);
        }
    }

    #[test]
    fn an_empty_result_has_no_row_and_other_columns_are_not_joined() {
        assert!(whole_rows(&in_pieces(FOR_XML, "")).is_empty());
        let set = in_pieces("message", &"x".repeat(5000));
        assert_eq!(*whole_rows(&set), set.rows);
    }
}
