//! The fields of a record's JSON or XML, by name.

use std::borrow::Cow;
use std::fmt;

use rowgate_adapters::transport::Failure;
use rowgate_adapters::{Type, Value};
use serde::Deserialize;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::record::Record;
use crate::setting::Limits;
use crate::xml;

/// A parsed payload. Names match in any letter case, and dots reach into nested fields.
pub enum Fields<'a> {
    Json(Object<'a>),
    Xml(roxmltree::Document<'a>),
}

/// Its values are kept as written, so that no number passes through a float.
pub struct Object<'a>(Vec<(Key<'a>, &'a RawValue)>);

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Fields<'a> {
    pub fn parse(payload: &'a [u8], limits: Limits) -> Result<Self, String> {
        let text =
            str::from_utf8(payload).map_err(|_| "the record is not UTF-8")?.trim_start_matches('\u{FEFF}').trim_start();
        match text.as_bytes().first() {
            Some(b'{') => serde_json::from_str(text)
                .map(Self::Json)
                .map_err(|error| format!("the record is not valid JSON: {error}")),
            Some(b'<') => xml::parse(text, limits).map(Self::Xml),
            Some(b'[') => Err("the record is a JSON array; give one object, or in a file one on each line".into()),
            _ => Err("the record is neither a JSON object nor XML".into()),
        }
    }

    /// A field as it is written. A JSON object or array is its own text.
    pub fn get(&self, name: &str) -> Result<Value, String> {
        let found = match self {
            Self::Json(object) => object.get(name),
            Self::Xml(document) => in_element(document.root_element(), name),
        };
        found.map_err(|how_many| format!("the record has {how_many} field `{name}`"))
    }

    /// A field as a value of `ty`, exactly.
    pub fn get_as(&self, name: &str, ty: Type) -> Result<Value, String> {
        ty.convert(self.get(name)?).map_err(|why| format!("field `{name}`: {why}"))
    }
}

/// The one of `all` that is called `name`. An exact spelling wins over another case.
pub fn the_one<'n, T>(all: impl Iterator<Item = (&'n str, T)> + Clone, name: &str) -> Result<T, &'static str> {
    let exact = all.clone().any(|(own, _)| own == name);
    let mut named =
        all.filter(|(own, _)| if exact { *own == name } else { own.trim().to_lowercase() == name.to_lowercase() });
    match (named.next(), named.next()) {
        (Some((_, only)), None) => Ok(only),
        (None, _) => Err("no"),
        _ => Err("more than one"),
    }
}

impl Object<'_> {
    fn get(&self, name: &str) -> Result<Value, &'static str> {
        let member = |name| the_one(self.0.iter().map(|(key, value)| (&*key.0, value.get())), name);
        match member(name) {
            Err("no") => {
                let (outer, inner) = name.split_once('.').ok_or("no")?;
                serde_json::from_str::<Object<'_>>(member(outer)?).map_err(|_| "no")?.get(inner)
            }
            raw => value_of(raw?),
        }
    }
}

fn value_of(raw: &str) -> Result<Value, &'static str> {
    Ok(match raw.as_bytes() {
        b"null" => Value::Null,
        b"true" | b"false" => Value::Bool(raw == "true"),
        [b'"', text @ .., b'"'] if !text.contains(&b'\\') => raw[1..raw.len() - 1].into(),
        [b'"', ..] => Value::Text(serde_json::from_str(raw).map_err(|_| "half a character in its")?),
        [b'{' | b'[', ..] => raw.into(),
        _ => Type::Decimal(None).parse(raw).map_err(|_| "an absurd number in its")?,
    })
}

/// The names and values of a JSON object, in order.
pub fn members(json: &str) -> Result<(Vec<String>, Vec<Value>), String> {
    let object: Object<'_> =
        serde_json::from_str(json).map_err(|error| format!("this is not a JSON object: {error}"))?;
    let member = |(Key(name), raw): (Key<'_>, &RawValue)| {
        let value = value_of(raw.get()).map_err(|why| format!("it has {why} field `{name}`"))?;
        Ok((name.into_owned(), value))
    };
    object.0.into_iter().map(member).collect()
}

/// A child element by its local name, or else an attribute.
fn in_element(element: roxmltree::Node<'_, '_>, name: &str) -> Result<Value, &'static str> {
    let children = element.children().filter(roxmltree::Node::is_element).map(|child| (child.tag_name().name(), child));
    if let Some((outer, inner)) = name.split_once('.') {
        return in_element(the_one(children, outer)?, inner);
    }
    match the_one(children, name) {
        Ok(child) if child.children().any(|node| node.is_element()) => Err("elements and no value in its"),
        Ok(child) => Ok(xml::text_of(child).into()),
        Err("no") => {
            the_one(element.attributes().map(|attribute| (attribute.name(), attribute.value())), name).map(Value::from)
        }
        Err(many) => Err(many),
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Object<'a> {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Members;

        impl<'de> Visitor<'de> for Members {
            type Value = Object<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Object<'de>, A::Error> {
                std::iter::from_fn(|| members.next_entry().transpose()).collect::<Result<_, _>>().map(Object)
            }
        }

        input.deserialize_map(Members)
    }
}

impl Record {
    /// A field of the record's JSON or XML, exactly as it is written. Dots reach into nested fields.
    pub fn field(&self, name: &str) -> Result<Value, Failure> {
        Fields::parse(&self.payload, Limits::default()).and_then(|fields| fields.get(name)).map_err(Failure::Rejected)
    }
}

/// A row as a JSON object. Numbers keep their digits.
pub fn to_json<'v>(names: &[String], values: impl IntoIterator<Item = &'v Value>) -> Result<String, String> {
    let member = |(name, value): (&String, &Value)| match value {
        Value::Unreadable(why) => Err(format!("column {name}: {why}")),
        _ => Ok(json_text(name) + ":" + &json_value(value)),
    };
    Ok(format!("{{{}}}", names.iter().zip(values).map(member).collect::<Result<Vec<_>, _>>()?.join(",")))
}

pub fn json_text(text: &str) -> String {
    serde_json::to_string(text).expect("a string always serialises")
}

/// JSON has no number for NaN or an infinity, so those are text.
pub fn json_value(value: &Value) -> String {
    match (value, value.text()) {
        (_, None) => "null".into(),
        (Value::Bool(_) | Value::Int(_), Some(text)) => text.into(),
        (Value::Number(_), Some(text)) if text.ends_with(|last: char| last.is_ascii_digit()) => text.into(),
        (_, Some(text)) => json_text(&text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get(payload: &str, name: &str) -> Result<Option<String>, String> {
        Ok(Fields::parse(payload.as_bytes(), Limits { depth: 3, ..Limits::default() })?.get(name)?.into_text())
    }

    #[test]
    fn json_and_xml_give_the_same_exact_fields() {
        let json = r#"{"Amount": 12345678901234567890.10, "to": {"name": "\u00c5sa"}, "note": null, "id": "7"}"#;
        let xml = r#"<p:pay id="7" xmlns:p="urn:p" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance">
            <p:Amount>12345678901234567890.10</p:Amount><to><name>Å<!-- -->sa</name></to><note xsi:nil="true"/></p:pay>"#;
        for payload in [json, xml] {
            let found = ["amount", "to.name", "note", "id"].map(|name| get(payload, name).unwrap());
            assert_eq!(
                found.each_ref().map(Option::as_deref),
                [Some("12345678901234567890.10"), Some("Åsa"), None, Some("7")]
            );
        }
    }

    #[test]
    fn a_bad_record_says_what_is_wrong() {
        for (payload, expected) in [
            ("a=1", "the record is neither a JSON object nor XML"),
            (r#"{"b": 1}"#, "the record has no field `a`"),
            (r#"{"a": 1, "a": 2}"#, "the record has more than one field `a`"),
            (r#"{"a": 1"#, "the record is not valid JSON"),
            ("<r><a></r>", "the XML is malformed"),
            ("<a><a><a><a/></a></a></a>", "the XML nests deeper than 3 levels"),
        ] {
            assert!(get(payload, "a").unwrap_err().starts_with(expected), "{payload}");
        }
    }
}
