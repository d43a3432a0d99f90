//! Values as they cross the seam: exact, and the same from every database.

mod types;

use std::borrow::Cow;
use std::cmp::Ordering;

use base64::prelude::{BASE64_STANDARD, Engine};
use bigdecimal::BigDecimal;

pub use types::{Precision, Tick, Type};

/// A string that needs no allocation up to 24 bytes, as most in a database are.
pub type Text = compact_str::CompactString;

/// The values of one row, in the order of its columns.
pub type Row = Vec<Value>;

/// One value. Its column's [`Type`] says how to bind it, so a NULL is typed too.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    /// Any whole number that fits, whatever its column's type, so that equal keys compare equal.
    Int(i64),
    /// Plain decimal digits with their scale, or a float's `NaN`, `INF` or `-INF`.
    Number(Text),
    /// Text. Dates and times are here too, in ISO 8601, and UUIDs in lower case.
    Text(Text),
    Bytes(Vec<u8>),
    /// Something stored that has no faithful form here, and why. It fails its row, not the query.
    Unreadable(String),
}

impl Value {
    /// A number from its plain decimal digits.
    pub fn number(digits: impl AsRef<str>) -> Self {
        digits.as_ref().parse().map_or_else(|_| Self::Number(digits.as_ref().into()), Self::Int)
    }

    /// A float as the shortest decimal that reads back as the same float.
    pub(crate) fn float<F: Into<f64> + ToString + Copy>(float: F) -> Self {
        match float.into() {
            f64::INFINITY => Self::Number("INF".into()),
            f64::NEG_INFINITY => Self::Number("-INF".into()),
            _ => Self::number(float.to_string()),
        }
    }

    #[inline]
    pub(crate) fn utf8(bytes: &[u8]) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) => Self::Text(text.into()),
            Err(error) => Self::Unreadable(format!("the text is not UTF-8 ({error})")),
        }
    }

    /// The value as XML Schema spells it; `None` for NULL and for what is unreadable.
    #[inline]
    pub fn text(&self) -> Option<Cow<'_, str>> {
        match self {
            Self::Null | Self::Unreadable(_) => None,
            Self::Bool(flag) => Some(if *flag { "true" } else { "false" }.into()),
            Self::Int(int) => Some(int.to_string().into()),
            Self::Number(text) | Self::Text(text) => Some(text.as_str().into()),
            Self::Bytes(bytes) => Some(BASE64_STANDARD.encode(bytes).into()),
        }
    }

    /// Like [`Self::into_text`], where short text is the rule. Nothing for NULL.
    pub fn into_short_text(self) -> Text {
        match self {
            Self::Number(text) | Self::Text(text) => text,
            other => other.text().unwrap_or_default().into(),
        }
    }

    pub fn into_text(self) -> Option<String> {
        match self {
            Self::Number(text) | Self::Text(text) => Some(text.into()),
            other => other.text().map(Cow::into_owned),
        }
    }

    pub fn int(&self) -> Option<i64> {
        match self {
            Self::Int(int) => Some(*int),
            _ => None,
        }
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// The exact number that this value is or spells.
    pub fn decimal(&self) -> Option<BigDecimal> {
        match self {
            Self::Int(int) => Some((*int).into()),
            Self::Number(text) | Self::Text(text) => types::decimal(text),
            _ => None,
        }
    }

    /// About how many bytes of memory the value takes.
    #[inline]
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Null | Self::Bool(_) | Self::Int(_) => 0,
                Self::Number(text) | Self::Text(text) => text.len(),
                Self::Unreadable(why) => why.len(),
                Self::Bytes(bytes) => bytes.len(),
            }
    }

    /// Key order, the same on every database: numbers by size, then the rest by code point.
    pub fn key_order(&self, other: &Self) -> Ordering {
        let magnitude = |value: &Self| match value {
            Self::Int(_) | Self::Number(_) => value.decimal(),
            _ => None,
        };
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a.cmp(b),
            (Self::Bytes(a), Self::Bytes(b)) => a.cmp(b),
            _ => match (magnitude(self), magnitude(other)) {
                (Some(a), Some(b)) => a.cmp(&b),
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
                (None, None) => {
                    let is_bytes = |value| matches!(value, &Self::Bytes(_));
                    (is_bytes(self), self.text()).cmp(&(is_bytes(other), other.text()))
                }
            },
        }
    }
}

/// A row of one value, as most keys are.
impl AsRef<[Value]> for Value {
    fn as_ref(&self) -> &[Value] {
        std::slice::from_ref(self)
    }
}

impl From<i64> for Value {
    fn from(int: i64) -> Self {
        Self::Int(int)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl From<&BigDecimal> for Value {
    fn from(decimal: &BigDecimal) -> Self {
        Self::number(decimal.to_plain_string())
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(option: Option<T>) -> Self {
        option.map_or(Self::Null, Into::into)
    }
}
