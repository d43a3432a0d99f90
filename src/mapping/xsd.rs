//! The XML Schema of a mapping's messages.

use rowgate_adapters::Type;

use super::render::attribute;
use super::{Element, Field, Format, Mapping, Node, Nulls, OnMissing};

impl Mapping {
    pub fn xsd(&self) -> Result<String, String> {
        let mut xsd =
            Xsd { text: String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"), depth: 0, nulls: self.nulls };
        let mut schema =
            String::from(r#"xs:schema xmlns:xs="http://www.w3.org/2001/XMLSchema" elementFormDefault="qualified""#);
        match self.namespaces.as_slice() {
            [] => {}
            [(_, uri)] => attribute(&mut schema, "targetNamespace", uri)?,
            _ => return Err("one schema file can describe only one namespace".into()),
        }
        xsd.within(&schema, |xsd| xsd.element(&self.element, &self.root, ""));
        Ok(xsd.text)
    }
}

struct Xsd {
    text: String,
    depth: usize,
    nulls: Nulls,
}

impl Xsd {
    fn line(&mut self, line: &str) {
        self.text.extend([&"  ".repeat(self.depth), line, "\n"]);
    }

    fn within(&mut self, tag: &str, content: impl FnOnce(&mut Self)) {
        self.line(&format!("<{tag}>"));
        self.depth += 1;
        content(self);
        self.depth -= 1;
        self.line(&format!("</{}>", tag.split(' ').next().unwrap_or_default()));
    }

    fn element(&mut self, element: &Element, node: &Node, occurs: &str) {
        let nillable = element.text.as_ref().is_some_and(|field| may_be_null(field, node))
            && (self.nulls == Nulls::Nil || element.rows.is_some());
        let tag = format!(
            r#"xs:element name="{}"{occurs}{}"#,
            element.name.local(),
            if nillable { r#" nillable="true""# } else { "" }
        );
        let may_be_deleted = node.on_missing == OnMissing::Delete;
        let attributes = |xsd: &mut Self| {
            for (name, field) in &element.attributes {
                let required = if may_be_null(field, node) || may_be_deleted { "" } else { r#" use="required""# };
                xsd.line(&format!(
                    r#"<xs:attribute name="{}" type="xs:{}"{required}/>"#,
                    name.local(),
                    type_of(field, node)
                ));
            }
        };
        match element.text.as_ref().map(|field| type_of(field, node)) {
            Some(ty) if element.attributes.is_empty() => self.line(&format!(r#"<{tag} type="xs:{ty}"/>"#)),
            Some(ty) => self.within(&tag, |xsd| {
                xsd.within("xs:complexType", |xsd| {
                    xsd.within("xs:simpleContent", |xsd| {
                        xsd.within(&format!(r#"xs:extension base="xs:{ty}""#), attributes)
                    });
                });
            }),
            None => self.within(&tag, |xsd| {
                xsd.within("xs:complexType", |xsd| {
                    xsd.within("xs:sequence", |xsd| element.children.iter().for_each(|child| xsd.child(child, node)));
                    attributes(xsd);
                    if may_be_deleted {
                        xsd.line(r#"<xs:attribute name="action" type="xs:string" fixed="delete"/>"#);
                    }
                });
            }),
        }
    }

    fn child(&mut self, element: &Element, node: &Node) {
        let may_go = self.nulls == Nulls::Omit && element.text.as_ref().is_none_or(|field| may_be_null(field, node));
        match element.rows.map(|i| &node.children[i]) {
            Some(lookup) if lookup.is_lookup => self.element(element, lookup, r#" minOccurs="0""#),
            Some(child) => self.element(element, child, r#" minOccurs="0" maxOccurs="unbounded""#),
            None if may_go || node.on_missing == OnMissing::Delete => self.element(element, node, r#" minOccurs="0""#),
            None => self.element(element, node, ""),
        }
    }
}

fn may_be_null(field: &Field, node: &Node) -> bool {
    match field {
        Field::Column(i, _) => node.columns[*i].nullable,
        Field::Expression(..) => true,
        Field::Constant(_) => false,
    }
}

fn type_of(field: &Field, node: &Node) -> &'static str {
    let (ty, format) = match field {
        Field::Column(i, format) => (node.columns[*i].ty, format),
        Field::Expression(_, format) => (Type::Other, format),
        Field::Constant(_) => return "string",
    };
    match (format, ty) {
        (Format::Trim | Format::Pattern(_), _) => "string",
        (Format::Date, _) | (Format::Standard, Type::Date) => "date",
        (Format::DateTime, _) | (Format::Standard, Type::Timestamp(_) | Type::Instant(_)) => "dateTime",
        (Format::Decimals(_), _) | (_, Type::Decimal(_)) => "decimal",
        (_, Type::Bool) => "boolean",
        (_, Type::Int) => "long",
        (_, Type::Float(_)) => "double",
        (_, Type::Bytes) => "base64Binary",
        (_, Type::Time(_)) => "time",
        _ => "string",
    }
}
