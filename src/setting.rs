//! Kinds of value that the settings of every module share.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::de::{self, Deserialize, Deserializer, IntoDeserializer};

pub use crate::spanned::{Located, Spanned};

/// Text that may hold a password. It cannot be printed by accident.
#[derive(Clone, PartialEq, Eq, serde::Deserialize, JsonSchema)]
pub struct Secret(String);

impl Secret {
    /// Whether it can stand after `Bearer`.
    pub fn check_token(token: &Spanned<Self>) -> crate::Result<()> {
        let (text, unfit) = (token.get_ref().expose(), "a token needs at least one character, and only visible ASCII");
        if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic()) {
            Ok(())
        } else {
            Err(crate::Error::setting(token, unfit))
        }
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}

/// A positive length of time, such as `250ms`, `10s` or `1h 30m`.
#[derive(Debug, Clone, Copy, serde::Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Period(pub Duration);

impl Period {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", jiff::SignedDuration::try_from(self.0).unwrap_or_default())
    }
}

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let days_of_24_hours = jiff::SpanRelativeTo::days_are_24_hours();
        let signed = text.parse().and_then(|span: jiff::Span| span.to_duration(days_of_24_hours));
        let duration = signed.ok().and_then(|signed| Duration::try_from(signed).ok());
        duration
            .filter(|duration| *duration >= Duration::from_millis(1))
            .map(Self)
            .ok_or_else(|| "expected a length of time such as \"250ms\", \"10s\" or \"2h\"".into())
    }
}

/// A number of bytes, such as `512KiB` or `64MiB`.
#[derive(Debug, Clone, Copy, serde::Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Size(pub usize);

impl TryFrom<String> for Size {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        const UNITS: [(&str, usize); 7] = [
            ("kib", 1 << 10),
            ("mib", 1 << 20),
            ("gib", 1 << 30),
            ("kb", 1000),
            ("mb", 1_000_000),
            ("gb", 1_000_000_000),
            ("b", 1),
        ];
        let text = text.to_ascii_lowercase();
        let scaled =
            |&(unit, bytes): &(&str, usize)| text.strip_suffix(unit)?.trim().parse::<usize>().ok()?.checked_mul(bytes);
        UNITS
            .iter()
            .find_map(scaled)
            .filter(|bytes| *bytes > 0)
            .map(Self)
            .ok_or("expected a size such as \"512KiB\" or \"64MiB\"")
    }
}

/// One name, or a list of names.
#[derive(Debug, Clone, JsonSchema)]
#[schemars(with = "serde_json::Value", extend("type" = ["string", "array"], "items" = { "type": "string" }))]
pub struct Names(Vec<String>);

impl Names {
    /// Each name, placed where the setting is.
    pub fn located(names: &Spanned<Self>) -> impl Iterator<Item = Located> {
        names.get_ref().0.iter().map(|name| Spanned::new(names.span(), name.clone()))
    }
}

impl<'de> Deserialize<'de> for Names {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Vec<String>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a name or a list of names")
            }

            fn visit_str<E: de::Error>(self, name: &str) -> Result<Vec<String>, E> {
                String::deserialize(name.into_deserializer()).map(|name| vec![name])
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, names: A) -> Result<Vec<String>, A::Error> {
                let names = Vec::deserialize(de::value::SeqAccessDeserializer::new(names))?;
                if names.is_empty() { Err(de::Error::invalid_length(0, &self)) } else { Ok(names) }
            }
        }

        input.deserialize_any(Visitor).map(Self)
    }
}

/// The `[limits]` table.
#[derive(Debug, Clone, Copy, serde::Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The largest message. Default 64MiB.
    pub message: Size,
    /// The most levels of nesting, of elements and of trigger rows.
    pub depth: usize,
    /// The most tags and attributes in one XML message.
    pub nodes: usize,
    /// The most bytes that posts, inboxes and brokers together have received and not yet stored. Default 64MiB.
    pub ingest: Size,
}

impl Default for Limits {
    fn default() -> Self {
        Self { message: Size(64 << 20), depth: 100, nodes: 8_000_000, ingest: Size(64 << 20) }
    }
}

/// For a setting that is on unless it is turned off.
pub fn yes() -> bool {
    true
}

/// A text, or a whole number or truth value that stands for its text.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a text, a whole number, true or false")]
pub enum Scalar {
    Text(String),
    Number(i64),
    Flag(bool),
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Flag(flag) => flag.fmt(f),
        }
    }
}
