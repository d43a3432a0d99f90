//! Reading XML strictly, within limits; and its bytes, as its declaration has them.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use quick_xml::events::Event;
use roxmltree::{Document, Node};

use crate::setting::Limits;

pub const XSI: &str = "http://www.w3.org/2001/XMLSchema-instance";

const MOST_ATTRIBUTES: usize = 1000;
/// Too few bytes for that many attributes.
const SHORT: usize = 5 * MOST_ATTRIBUTES;

/// No DTD is allowed, so no entity is expanded and nothing is fetched.
pub fn parse(text: &str, limits: Limits) -> Result<Document<'_>, String> {
    // The parser allocates for each of these characters before it reads any, wherever they stand.
    if text.len() > limits.nodes && text.bytes().filter(|byte| matches!(byte, b'<' | b'=')).count() > limits.nodes {
        return Err(format!("the XML has more than {} tags and attributes; raise `nodes` in [limits]", limits.nodes));
    }
    check_shape(text, limits.depth)?;
    Document::parse(text).map_err(|error| match error {
        roxmltree::Error::DtdDetected => "the XML has a DOCTYPE, which is not accepted".into(),
        error => format!("the XML is malformed: {error}"),
    })
}

/// The parser recurses, compares each attribute with all others, and copies the namespaces in scope for
/// each element that declares one. So one that does none of that first checks what it will cost.
fn check_shape(text: &str, most_levels: usize) -> Result<(), String> {
    if text.len() <= SHORT && text.bytes().filter(|byte| *byte == b'<').count() <= most_levels {
        return Ok(());
    }
    let (mut reader, mut in_scope, mut copied) = (quick_xml::Reader::from_str(text), Vec::new(), 0);
    reader.config_mut().check_end_names = false;
    loop {
        let (element, has_content) = match reader.read_event() {
            Ok(Event::Start(element)) => (element, true),
            Ok(Event::Empty(element)) => (element, false),
            Ok(Event::Eof) => return Ok(()),
            Ok(other) => {
                in_scope.pop_if(|_| matches!(other, Event::End(_)));
                continue;
            }
            Err(error) => {
                let line =
                    1 + text.bytes().take(reader.error_position() as usize).filter(|byte| *byte == b'\n').count();
                return Err(format!("the XML is malformed: {error} at line {line}"));
            }
        };
        if in_scope.len() >= most_levels {
            return Err(format!("the XML nests deeper than {most_levels} levels; raise `depth` in [limits]"));
        }
        let (mut attributes, mut declared) = (0, 0);
        for attribute in element.attributes().with_checks(false).map_while(Result::ok) {
            attributes += 1;
            declared += usize::from(attribute.key.as_namespace_binding().is_some());
        }
        let namespaces = in_scope.last().unwrap_or(&0) + declared;
        copied += if declared > 0 { namespaces } else { 0 };
        if attributes.max(namespaces) > MOST_ATTRIBUTES {
            return Err(format!("an element has more than {MOST_ATTRIBUTES} attributes, or namespaces in scope"));
        }
        if copied > text.len() + MOST_ATTRIBUTES.pow(2) {
            return Err("the XML declares namespaces on too many elements; declare them once, on the root".into());
        }
        in_scope.extend(has_content.then_some(namespaces));
    }
}

/// All of an element's own text, which comments may have split; `None` if it is nil.
pub fn text_of(element: Node<'_, '_>) -> Option<String> {
    let nil = matches!(element.attribute((XSI, "nil")).map(str::trim), Some("true" | "1"));
    (!nil).then(|| element.children().filter(Node::is_text).filter_map(|text| text.text()).collect())
}

/// `why`, after the line and path of the element.
pub fn fault(element: Node<'_, '_>, why: &str) -> String {
    let mut path: Vec<_> = element.ancestors().filter(Node::is_element).map(|step| step.tag_name().name()).collect();
    path.reverse();
    format!("line {}, {}: {why}", element.document().text_pos_at(element.range().start).row, path.join("/"))
}

/// The encoding that the declaration names.
pub fn declared(document: &[u8]) -> Option<String> {
    match quick_xml::Reader::from_reader(document.starts_with(b"<?xml").then_some(document)?).read_event() {
        Ok(Event::Decl(declaration)) => Some(declaration.encoding()?.ok()?.into()),
        _ => None,
    }
}

fn encoding(label: &str) -> Result<&'static Encoding, String> {
    crate::encoding::Encoding::try_from(label.to_owned()).map(|known| known.0)
}

/// A byte order mark or else the declaration picks the encoding. No byte is ever replaced.
pub fn decode(document: &[u8]) -> Result<String, String> {
    let (encoding, mark) = match Encoding::for_bom(document) {
        Some(marked) => marked,
        None => (declared(document).map_or(Ok(UTF_8), |label| encoding(&label))?, 0),
    };
    if mark == 0 && [UTF_16LE, UTF_16BE].contains(&encoding) {
        return Err("the file declares UTF-16, and is not saved as that".into());
    }
    let text = encoding.decode_without_bom_handling_and_without_replacement(&document[mark..]);
    text.map(Cow::into_owned)
        .ok_or_else(|| format!("the file is not {}; its XML declaration must name its encoding", encoding.name()))
}

/// The bytes of a document that declares an encoding other than UTF-8. What that lacks becomes a reference.
pub fn encode(document: &[u8]) -> Option<Vec<u8>> {
    let label = declared(document).filter(|label| !label.eq_ignore_ascii_case("UTF-8"))?;
    let (encoding, text) = (encoding(&label).ok()?, str::from_utf8(document).ok()?);
    if crate::encoding::Encoding(encoding).is_wide() {
        return crate::encoding::Encoding(encoding).encode(&format!("\u{FEFF}{text}")).ok().map(Cow::into_owned);
    }

    Some(encode_as(&label, encoding, text))
}

/// Part of a document in an encoding other than UTF-16, which it calls `label`.
pub fn encode_as(label: &str, encoding: &'static Encoding, text: &str) -> Vec<u8> {
    let spell = |character: char| {
        if lacks(label, encoding, character) { format!("&#{};", u32::from(character)) } else { character.into() }
    };
    let text: Cow<'_, str> =
        if text.is_ascii() { text.into() } else { text.chars().map(spell).collect::<String>().into() };
    encoding.encode(&text).0.into()
}

/// The library takes ASCII and ISO-8859-1 for names of Windows-1252, which has more.
fn lacks(label: &str, encoding: &'static Encoding, character: char) -> bool {
    let is_subset = || encoding == WINDOWS_1252 && !label.contains("1252");
    !character.is_ascii()
        && is_subset()
        && (label.to_lowercase().contains("ascii") || !('\u{A0}'..='\u{FF}').contains(&character))
}

/// Whether documents can be written in this encoding. Their `names` can hold no references.
pub fn check_encoding(label: &str, names: &str) -> Result<(), String> {
    let encoding = encoding(label)?;
    match encoding.encode(names).2 || names.chars().any(|character| lacks(label, encoding, character)) {
        true => Err(format!("{label} lacks a character in the name of an element")),
        false => Ok(()),
    }
}

/// For text that goes into another document, or to a parser that would obey its `encoding`.
pub fn without_declaration(text: &str) -> &str {
    let declared = text.strip_prefix("<?xml").filter(|rest| rest.starts_with(char::is_whitespace));
    declared.and_then(|rest| rest.split_once("?>")).map_or(text, |(_, rest)| rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shape_that_would_cost_more_than_its_size_is_refused() {
        let document = |name: &str, attributes: usize, children: usize| {
            let attributes: String = (0..attributes).map(|i| format!(" {name}{i}='u{i}'")).collect();
            parse(&format!("<a{attributes}>{}</a>", "<b xmlns:z='z'/>".repeat(children)), Limits::default()).map(drop)
        };
        assert_eq!(
            [document("n", 1000, 1), document("xmlns:n", 999, 100), document("xmlns:n", 10, 20_000)],
            [const { Ok(()) }; 3]
        );
        assert!(document("n", 1001, 0).unwrap_err().contains("more than 1000 attributes"));
        assert!(document("xmlns:n", 1000, 1).unwrap_err().contains("namespaces in scope"));
        assert!(document("xmlns:n", 999, 2000).unwrap_err().contains("on too many elements"));
    }
}
