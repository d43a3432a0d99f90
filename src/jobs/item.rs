//! What a reader makes and a writer takes: named values.

use std::sync::Arc;

use rowgate_adapters::{Row, Type, Value};

use super::feed::Position;
use crate::engine::Failure;
use crate::fields::{the_one, to_json};
use crate::files::check_not_abbreviated;

/// A row of a file or a query. Names match in any letter case.
#[derive(Debug, Clone, Default)]
pub struct Item {
    pub(super) names: Arc<[String]>,
    pub(super) values: Row,
    /// The JSON or XML that it was read from, which may say more than its values.
    pub(super) message: Option<String>,
    /// For an item from JSON or XML: the fields that are NULL if it lacks them, and no mistake.
    pub(super) optional: Option<Arc<Vec<String>>>,
    /// It is from a flat file, in which a spreadsheet may have abbreviated a number.
    pub(super) refuses_exponents: bool,
    /// Why it cannot be written.
    pub(super) fault: Option<String>,
    /// What the writer has prepared of it: a line of a file, or a payload.
    pub(super) output: String,
    /// How many further items its output is for.
    pub(super) absorbed: usize,
    /// Among those that its partition has read, from 1.
    pub(super) number: i64,
    /// In its file, or 0.
    pub(super) line: u64,
    /// Where the reader stood after it, if a commit may end here.
    pub(super) position: Option<Box<Position>>,
}

impl Item {
    pub fn new<N: Into<String>>(fields: impl IntoIterator<Item = (N, Value)>) -> Self {
        let (names, values): (Vec<_>, _) = fields.into_iter().map(|(name, value)| (name.into(), value)).unzip();
        Self::of(&names.into(), Ok(values))
    }

    pub(super) fn of(names: &Arc<[String]>, row: Result<Row, String>) -> Self {
        let (values, fault) = row.map_or_else(|why| (vec![], Some(why)), |row| (row, None));
        let (names, output) = (names.clone(), String::new());
        Self {
            names,
            values,
            message: None,
            optional: None,
            refuses_exponents: false,
            fault,
            output,
            absorbed: 0,
            number: 0,
            line: 0,
            position: None,
        }
    }

    pub fn get(&self, name: &str) -> Result<&Value, Failure> {
        self.field(name).map_err(Failure::Rejected)
    }

    /// Changes a field, or adds it.
    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.message = None;
        match place(&self.names, name) {
            Ok(at) => self.values[at] = value.into(),
            Err(_) => {
                self.names = self.names.iter().cloned().chain([name.into()]).collect();
                self.values.push(value.into());
            }
        }
    }

    pub fn fields(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.names.iter().map(String::as_str).zip(&self.values)
    }

    pub(super) fn field(&self, name: &str) -> Result<&Value, String> {
        match place(&self.names, name) {
            Ok(at) => Ok(&self.values[at]),
            Err("no") if self.optional.as_ref().is_some_and(|optional| place(optional, name).is_ok()) => {
                Ok(&Value::Null)
            }
            Err("no") if self.message.as_ref().is_some_and(|message| message.starts_with('{')) => {
                Err(format!("it has no field `{name}`; if it need not, list that in the reader's `optional`"))
            }
            Err(how_many) => Err(format!("it has {how_many} field `{name}`")),
        }
    }

    /// Keeps just these fields, in this order.
    pub(super) fn select(&mut self, names: &Arc<[String]>) -> Result<(), String> {
        if self.names != *names {
            self.values = names.iter().map(|name| self.field(name).cloned()).collect::<Result<_, _>>()?;
            (self.names, self.message) = (names.clone(), None);
        }
        Ok(())
    }

    /// Fails if the field is an abbreviated number, and `target` is no floating-point type.
    pub(super) fn check_exponent(&self, name: &str, value: &Value, target: Type) -> Result<(), String> {
        if !self.refuses_exponents {
            return Ok(());
        }
        check_not_abbreviated(value, target).map_err(|reason| format!("field `{name}`: {reason}"))
    }

    /// The same for every field, where the types are not known.
    pub(super) fn check_exponents(&self) -> Result<(), String> {
        self.fields().try_for_each(|(name, value)| self.check_exponent(name, value, Type::Other))
    }

    /// As a record carries it.
    pub(super) fn payload(&self) -> Result<String, String> {
        self.message.clone().map_or_else(|| to_json(&self.names, &self.values), Ok)
    }

    /// One long text is much cheaper to keep and to hand over than many items.
    pub(super) fn absorb(&mut self, next: Self) {
        self.output += &next.output;
        (self.absorbed, self.position) = (self.absorbed + 1, next.position);
    }

    pub(super) fn size(&self) -> usize {
        size_of::<Self>()
            + self.values.iter().map(Value::size).sum::<usize>()
            + self.message.as_ref().map_or(0, String::len)
    }
}

pub(super) fn place(names: &[String], name: &str) -> Result<usize, &'static str> {
    the_one(names.iter().map(String::as_str).zip(0..), name)
}

/// Calls `prepare` for each item that has no fault yet, and keeps the faults that it finds.
pub(super) fn each_sound(items: &mut [Item], mut prepare: impl FnMut(&mut Item) -> Result<(), String>) {
    items.iter_mut().filter(|item| item.fault.is_none()).for_each(|item| item.fault = prepare(item).err());
}
