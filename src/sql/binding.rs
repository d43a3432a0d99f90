//! Rust values into the parameters of portable SQL, and rows back into Rust values.

use std::borrow::Cow;

use bigdecimal::BigDecimal;
use rowgate_adapters::database::Plain;
use rowgate_adapters::{Row, Type, Value};

use crate::{Error, Result};

/// Portable SQL, as [`Plain`] defines it, with its parameters. Made by [`sql!`].
pub struct Sql<'a> {
    text: Cow<'a, str>,
    types: Vec<Type>,
    values: Row,
    limit: Option<usize>,
}

/// `sql!("… WHERE A = ? AND B = ?", a, b)`
macro_rules! sql {
    ($text:expr $(, $parameter:expr)* $(,)?) => {
        $crate::sql::Sql::new($text)$(.bind(&$parameter))*
    };
}
pub(crate) use sql;

impl<'a> Sql<'a> {
    pub fn new(text: impl Into<Cow<'a, str>>) -> Self {
        Self { text: text.into(), types: vec![], values: vec![], limit: None }
    }

    pub fn bind(self, parameter: &(impl Bind + ?Sized)) -> Self {
        parameter.bind(self)
    }

    pub fn bind_as(mut self, ty: Type, value: Value) -> Self {
        self.types.push(ty);
        self.values.push(value);
        self
    }

    pub fn limit(self, rows: usize) -> Self {
        Self { limit: Some(rows), ..self }
    }

    pub(super) fn plain(&self) -> Plain<'_> {
        Plain { sql: &self.text, parameters: &self.types, limit: self.limit }
    }

    pub(super) fn row(&self) -> &[Row] {
        std::slice::from_ref(&self.values)
    }
}

/// Fills one or more `?`.
pub trait Bind {
    fn bind<'a>(&self, sql: Sql<'a>) -> Sql<'a>;
}

macro_rules! bind {
    ($($rust:ty => $ty:expr, $value:expr;)*) => {$(
        impl Bind for $rust {
            fn bind<'a>(&self, sql: Sql<'a>) -> Sql<'a> {
                let value: fn(&Self) -> Value = $value;
                sql.bind_as($ty, value(self))
            }
        }
    )*};
}

bind! {
    i64 => Type::Int, |int| Value::Int(*int);
    Option<i64> => Type::Int, |int| (*int).into();
    str => Type::Text(None), |text| text.into();
    String => Type::Text(None), |text| text.as_str().into();
    Option<String> => Type::Text(None), |text| text.clone().into();
    BigDecimal => Type::Decimal(None), |amount| amount.into();
}

impl<T: Bind + ?Sized> Bind for &T {
    fn bind<'a>(&self, sql: Sql<'a>) -> Sql<'a> {
        (**self).bind(sql)
    }
}

/// Reads one value; gives it back if it is of another kind.
pub trait FromValue: Sized + Send {
    fn from_value(value: Value) -> Result<Self, Value>;
}

impl FromValue for Value {
    fn from_value(value: Value) -> Result<Self, Value> {
        Ok(value)
    }
}

impl FromValue for i64 {
    fn from_value(value: Value) -> Result<Self, Value> {
        value.int().or_else(|| Type::Int.parse(&value.text()?).ok()?.int()).ok_or(value)
    }
}

impl FromValue for String {
    fn from_value(value: Value) -> Result<Self, Value> {
        match value {
            Value::Null | Value::Unreadable(_) => Err(value),
            readable => Ok(readable.into_text().unwrap_or_default()),
        }
    }
}

/// An amount; NULL counts as nothing.
impl FromValue for BigDecimal {
    fn from_value(value: Value) -> Result<Self, Value> {
        if value == Value::Null { Ok(0.into()) } else { value.decimal().ok_or(value) }
    }
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: Value) -> Result<Self, Value> {
        if value == Value::Null { Ok(None) } else { T::from_value(value).map(Some) }
    }
}

pub trait FromRow: Sized + Send {
    /// Leaves `row` empty.
    fn from_row(row: &mut Row) -> Result<Self>;
}

impl FromRow for Row {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(std::mem::take(row))
    }
}

/// The first values of a row, and NULL for any that it lacks.
impl<const N: usize> FromRow for [Value; N] {
    fn from_row(row: &mut Row) -> Result<Self> {
        let mut values = row.drain(..);
        Ok(std::array::from_fn(|_| values.next().unwrap_or_default()))
    }
}

fn field<T: FromValue>(value: Option<Value>) -> Result<T> {
    T::from_value(value.unwrap_or_default()).map_err(|value| {
        Error::other(format!("the store holds {value:?} where {} belongs", std::any::type_name::<T>()))
    })
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: FromValue, $($rest: FromValue),*> FromRow for ($first, $($rest,)*) {
            fn from_row(row: &mut Row) -> Result<Self> {
                let mut values = row.drain(..);
                Ok((field::<$first>(values.next())?, $(field::<$rest>(values.next())?,)*))
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L M N);
