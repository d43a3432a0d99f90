//! SOAP's envelope, and what a fault means.

use quick_xml::events::Event;

use crate::transport::Failure;

/// Fault codes about the envelope or the login, and so about every message: those of SOAP, of
/// WS-Security, and the one behind which Apache CXF hides those of WS-Security.
const ENVELOPE_FAULTS: [&str; 11] = [
    "VersionMismatch",
    "MustUnderstand",
    "FailedAuthentication",
    "FailedCheck",
    "InvalidSecurity",
    "InvalidSecurityToken",
    "MessageExpired",
    "SecurityTokenUnavailable",
    "UnsupportedAlgorithm",
    "UnsupportedSecurityToken",
    "SecurityError",
];

#[derive(Debug, Clone)]
pub struct Soap {
    /// False for 1.1.
    pub is_1_2: bool,
    pub action: String,
    /// XML for the envelope's header.
    pub header: Option<String>,
}

impl Soap {
    /// `message` is XML without a declaration.
    pub fn envelope(&self, message: &str) -> String {
        let namespace = if self.is_1_2 {
            "http://www.w3.org/2003/05/soap-envelope"
        } else {
            "http://schemas.xmlsoap.org/soap/envelope/"
        };
        let header =
            self.header.as_ref().map(|header| format!("<soap:Header>{header}</soap:Header>")).unwrap_or_default();
        format!(
            r#"<?xml version="1.0" encoding="UTF-8"?><soap:Envelope xmlns:soap="{namespace}">{header}<soap:Body>{message}</soap:Body></soap:Envelope>"#
        )
    }

    /// The texts and attribute values of the header, as they are sent.
    pub(super) fn header_values(&self) -> impl Iterator<Item = &str> {
        let parts = self.header.iter().flat_map(|header| header.split('<')).filter_map(|part| part.split_once('>'));
        parts.flat_map(|(tag, text)| tag.split(['"', '\'']).skip(1).step_by(2).chain([text.trim()]))
    }

    pub(super) fn headers(&self) -> Vec<(String, String)> {
        let content_type = |text: &str| ("content-type".into(), text.into());
        match (self.is_1_2, &self.action) {
            (false, action) => {
                vec![content_type("text/xml; charset=utf-8"), ("soapaction".into(), format!("\"{action}\""))]
            }
            (true, action) if action.is_empty() => vec![content_type("application/soap+xml; charset=utf-8")],
            (true, action) => vec![content_type(&format!("application/soap+xml; charset=utf-8; action=\"{action}\""))],
        }
    }
}

/// What the beginning of an answer says; `None` if it is no SOAP. A fault counts under any status.
pub(super) fn outcome(is_success: bool, answer: &str, quote: impl Fn(&str) -> String) -> Option<Result<(), Failure>> {
    let (mut reader, mut path) = (quick_xml::Reader::from_str(answer), Vec::<String>::new());
    let (mut has_body, mut code, mut reason) = (false, None::<String>, String::new());
    loop {
        let text = match reader.read_event() {
            Ok(Event::Start(start)) => {
                path.push(start.local_name().as_ref().into());
                String::new()
            }
            Ok(Event::Empty(empty)) => {
                has_body |= path == ["Envelope"] && empty.local_name().as_ref() == "Body";
                continue;
            }
            Ok(Event::End(_)) => {
                has_body |= path == ["Envelope", "Body"];
                path.pop();
                continue;
            }
            Ok(Event::Text(text)) => String::from(&*text),
            Ok(Event::CData(text)) => String::from(&*text),
            Ok(Event::GeneralRef(name)) => {
                quick_xml::escape::unescape(&format!("&{};", &*name)).map(Into::into).unwrap_or_default()
            }
            Ok(Event::Eof) | Err(_) => break,
            Ok(_) => continue,
        };
        match Vec::from_iter(path.iter().map(String::as_str))[..] {
            ["Envelope", "Body", "Fault", "faultcode"] | ["Envelope", "Body", "Fault", "Code", "Value"] => {
                *code.get_or_insert_default() += text.trim()
            }
            ["Envelope", "Body", "Fault", "Code", .., "Subcode", "Value"] if !text.is_empty() => {
                *code.get_or_insert_default() += &format!(".{}", text.trim())
            }
            ["Envelope", "Body", "Fault", "faultstring"] | ["Envelope", "Body", "Fault", "Reason", "Text"] => {
                reason += &text
            }
            ["Envelope", "Body", "Fault", ..] => _ = code.get_or_insert_default(),
            ["Envelope", "Body", _, ..] => has_body = true,
            _ => {}
        }
    }
    // Only the beginning of an answer is kept, and a signed header can be longer than that.
    let ends_in_header = path.len() > 1 && path[..2] == ["Envelope", "Header"];
    let Some(code) = code else {
        return (is_success && (has_body || ends_in_header || answer.trim().is_empty())).then_some(Ok(()));
    };
    let (said, words) =
        (quote(&format!("SOAP fault {code}: {}", reason.trim())), Vec::from_iter(code.split([':', '.'])));
    let has = |any: &[&str]| words.iter().any(|word| any.contains(word));
    Some(Err(match () {
        () if has(&ENVELOPE_FAULTS) => Failure::Outage(format!("SOAP fault {code}")),
        () if has(&["Client", "Sender"]) => Failure::Rejected(said),
        () => Failure::Unclear(said),
    }))
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    #[test]
    fn only_a_body_without_a_fault_is_a_success() {
        let judge = |body: &str| outcome(true, &format!("<e:Envelope xmlns:e='x'>\n<e:Body>{body}"), str::to_owned);
        assert_eq!([judge("<Reply><Fault/>cut sh"), judge("</e:Body></e:Envelope>")], [Some(Ok(())), Some(Ok(()))]);
        assert_eq!([judge(""), outcome(true, "<html><Body>Sign in</Body></html>", str::to_owned)], [None, None]);
        let old = "<e:Fault><faultcode>e:Client.Stock</faultcode><faultstring>a &lt; b</faultstring><detail>cut sh";
        assert_eq!(judge(old), Some(Err(Failure::Rejected("SOAP fault e:Client.Stock: a < b".into()))));
        let new = |code: &str| judge(&format!("<e:Fault><e:Code><e:Value>{code}</e:Code></e:Fault>"));
        assert_matches!(new("e:Sender</e:Value>"), Some(Err(Failure::Rejected(_))));
        assert_matches!(new("e:Receiver</e:Value>"), Some(Err(Failure::Unclear(_))));
        assert_matches!(
            new("e:Sender</e:Value><e:Subcode><e:Value>w:FailedAuthentication</e:Value></e:Subcode>"),
            Some(Err(Failure::Outage(_)))
        );
    }
}
