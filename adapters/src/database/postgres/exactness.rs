//! Refuses values that a column would round or truncate, for the types that only the server can parse.
//!
//! Examples are `interval(0)`, `numeric(10,2)[]` and `name`. [`crate::Type`] checks all other types in the client.

use crate::database::catalog::ask;
use crate::database::{Column, Connection, Name, TableName};
use crate::{Error, ErrorKind, Result, Value};

/// Each column whose type has a modifier, is a domain, or truncates text, with that type in full.
const NARROWING_COLUMNS: &str = "SELECT a.attname, format_type(a.atttypid, a.atttypmod)
    FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid WHERE a.attrelid = ?::regclass AND a.attnum > 0
    AND (a.atttypmod <> -1 OR t.typtypmod <> -1 OR t.typname IN ('name', 'char', '_name', '_char', '_money', '_date', '_float4', '_float8'))";

/// The columns of a table whose declared type can change a value on assignment.
#[derive(Clone)]
pub(super) struct NarrowingColumns(Vec<(Name, String)>);

impl NarrowingColumns {
    pub async fn describe(session: &mut dyn Connection, table: &TableName) -> Result<Self> {
        let rows = ask(session, NARROWING_COLUMNS, &[&table.to_string()]).await?;
        Ok(Self(rows.iter().map(|row| (Name::from(&row[0]), row[1].text().unwrap_or_default().into())).collect()))
    }

    /// `values` is the text of an array with the new value of each row.
    pub async fn check(&self, session: &mut dyn Connection, column: &Column, values: &str) -> Result<()> {
        let Some((_, declared_type)) = self.0.iter().find(|(name, _)| *name == column.name) else { return Ok(()) };
        let exact_type = match column.native.as_str() {
            "name" | "\"char\"" => "text",
            "name[]" | "\"char\"[]" => "text[]",
            "money[]" | "real[]" | "double precision[]" => "numeric[]",
            "date[]" => "timestamp[]",
            native => native,
        };
        // A direct cast from a float keeps fewer digits than its text has.
        let via_text = if ["real[]", "double precision[]"].contains(&column.native.as_str()) { "::text" } else { "" };
        let query = format!(
            "SELECT v FROM unnest(?::text[]) v WHERE v::{declared_type}{via_text}::{exact_type} IS DISTINCT FROM v::{exact_type} LIMIT 1"
        );
        match ask(session, &query, &[values]).await?.concat().first().and_then(Value::text) {
            Some(value) => Err(Error::new(
                ErrorKind::Rejected,
                format!("column {}: {value:?} would be rounded or truncated to {declared_type}", column.name.as_str()),
            )),
            None => Ok(()),
        }
    }
}
