//! Stored procedures and functions.

use super::Column;
use crate::{Error, ErrorKind, Result, Row, Value};

#[derive(Debug, Clone, PartialEq)]
pub struct Procedure {
    /// Quoted and qualified.
    pub(super) name: String,
    pub(super) form: Form,
    pub parameters: Vec<Parameter>,
    /// Its source code, if the adapter can read it.
    pub source: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Procedure,
    /// Returns one value.
    #[cfg(any(feature = "sqlserver", feature = "oracle"))]
    Scalar,
    /// Is selected from.
    Table,
}

impl Procedure {
    /// The parameters that take a value.
    pub fn inputs(&self) -> impl Iterator<Item = &Column> {
        self.parameters.iter().filter(|parameter| parameter.input).map(|parameter| &parameter.column)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Parameter {
    /// Its name, without any `@`, and its type.
    pub column: Column,
    pub input: bool,
    pub output: bool,
}

/// Everything that a call gave back.
#[derive(Debug, Default, PartialEq)]
pub struct Called {
    /// In order, empty ones included. Cursors among the outputs come after the others.
    pub result_sets: Vec<ResultSet>,
    /// The OUT values that are not cursors, by name.
    pub outputs: Vec<(String, Value)>,
    /// The return code, or a function's value.
    pub returned: Value,
    bytes: usize,
}

#[derive(Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct ResultSet {
    /// May be empty when there are no rows.
    pub columns: Vec<String>,
    pub rows: Vec<Row>,
}

impl Called {
    /// Adds a row to the last result set.
    pub(super) fn push(&mut self, row: Row, max_bytes: usize) -> Result<()> {
        self.bytes += row.iter().map(Value::size).sum::<usize>();
        self.result_sets.last_mut().into_iter().zip([row]).for_each(|(set, row)| set.rows.push(row));
        if self.bytes > max_bytes {
            return Err(Error::new(ErrorKind::TooLarge, format!("the call returned more than {max_bytes} bytes")));
        }
        Ok(())
    }
}

pub(super) fn not_one(name: &str, found: usize) -> Error {
    let why = if found == 0 { "there is no such procedure or function" } else { "the name is overloaded" };
    Error::new(ErrorKind::Invalid, format!("cannot call {name}: {why}"))
}
