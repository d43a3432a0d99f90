//! The text of an answer, from under its content coding, its MIME packaging and its character encoding.

use std::borrow::Cow;
use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use encoding_rs::{Encoding, UTF_8, UTF_16BE};
use flate2::read::{DeflateDecoder, GzDecoder, ZlibDecoder};
use hyper::HeaderMap;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE};
use quoted_printable::ParseMode;

/// The most bytes to decompress.
const MAX_DECODED_BYTES: u64 = 256 * 1024;
/// Media subtypes that hold a SOAP envelope in a binary form.
const BINARY_ENVELOPES: [&str; 5] = ["fastinfoset", "msbin", "dime", "exi", "gzip"];

/// `body` may be only the beginning. Returns `None` if it is an envelope in a form that rowgate cannot read.
pub(super) fn decode_body(headers: &HeaderMap, body: &[u8]) -> Option<String> {
    let get_header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let content_type = get_header(CONTENT_TYPE).to_ascii_lowercase();
    let media_type = content_type.split(';').next().unwrap_or_default();
    if BINARY_ENVELOPES.iter().any(|subtype| media_type.contains(subtype)) {
        return None;
    }
    let Some(body) = decompress(get_header(CONTENT_ENCODING), body) else {
        return media_type.contains("html").then(|| media_type.into());
    };
    if media_type.starts_with("multipart/") {
        find_envelope_part(&body)
    } else {
        Some(decode_text(&content_type, &body))
    }
}

fn decompress<'a>(coding: &str, body: &'a [u8]) -> Option<Cow<'a, [u8]>> {
    let read_all = |decoder: &mut dyn Read| {
        let mut bytes = Vec::new();
        // A body that was cut off ends in an error, after all that could be read.
        decoder.take(MAX_DECODED_BYTES).read_to_end(&mut bytes).ok();
        (!bytes.is_empty()).then_some(Cow::Owned(bytes))
    };
    match coding.trim().to_ascii_lowercase().as_str() {
        _ if body.is_empty() => Some(body.into()),
        "gzip" | "x-gzip" => read_all(&mut GzDecoder::new(body)),
        // IIS sends it without the zlib header.
        "deflate" => read_all(&mut ZlibDecoder::new(body)).or_else(|| read_all(&mut DeflateDecoder::new(body))),
        "br" | "zstd" | "compress" => None,
        // Some servers put the character encoding in this header.
        _ => Some(body.into()),
    }
}

/// `content_type` is in lower case. A byte order mark wins over its `charset`.
fn decode_text(content_type: &str, bytes: &[u8]) -> String {
    let charset = content_type.split_once("charset=").and_then(|(_, rest)| rest.split([';', '\r', '\n']).next());
    let encoding = match charset.map(|charset| charset.trim_matches(['"', ' '])) {
        // RFC 2781 has another default byte order than the WHATWG labels.
        Some("utf-16") if bytes.starts_with(&[0]) => UTF_16BE,
        label => label.and_then(|label| Encoding::for_label(label.as_bytes())).unwrap_or(UTF_8),
    };
    encoding.decode(bytes).0.into_owned()
}

/// The envelope of MTOM or of SOAP with attachments.
///
/// Servers quote the parameters of `multipart/related` in many ways, so the boundary is taken from the body.
fn find_envelope_part(body: &[u8]) -> Option<String> {
    let delimiter = body.split(|byte| *byte == b'\n').find(|line| line.starts_with(b"--"))?.trim_ascii_end();
    let (_, mut rest) = split_once(body, delimiter)?;
    loop {
        let (part, after) = split_once(rest, delimiter).unwrap_or((rest, &[]));
        let (headers, content) = split_once(part, b"\r\n\r\n").or_else(|| split_once(part, b"\n\n"))?;
        let text = decode_part(&String::from_utf8_lossy(headers).to_ascii_lowercase(), content);
        if text.contains("Envelope") {
            return Some(text);
        }
        rest = after;
    }
}

/// `headers` is in lower case.
fn decode_part(headers: &str, content: &[u8]) -> String {
    let transfer_encoding = headers.lines().find_map(|line| line.strip_prefix("content-transfer-encoding:"));
    let content = match transfer_encoding.map(str::trim) {
        Some("base64") => {
            let digits = Vec::from_iter(content.iter().copied().filter(|byte| !byte.is_ascii_whitespace()));
            BASE64_STANDARD.decode(digits).unwrap_or_default()
        }
        Some("quoted-printable") => quoted_printable::decode(content, ParseMode::Robust).unwrap_or_default(),
        _ => content.to_vec(),
    };
    decode_text(headers, &content)
}

fn split_once<'a>(bytes: &'a [u8], separator: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let start = bytes.windows(separator.len()).position(|window| window == separator)?;
    Some((&bytes[..start], &bytes[start + separator.len()..]))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn decode(content_type: &str, coding: &str, body: &[u8]) -> Option<String> {
        let headers = [(CONTENT_TYPE, content_type.parse().unwrap()), (CONTENT_ENCODING, coding.parse().unwrap())];
        decode_body(&headers.into_iter().collect(), body).map(|text| text.trim().into())
    }

    #[test]
    fn an_envelope_is_read_under_every_encoding() {
        let expected = Some(String::from("<å/>"));
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
        gzip.write_all("<å/>".as_bytes()).unwrap();
        assert_eq!(decode("text/xml", "gzip", &gzip.finish().unwrap()), expected);
        assert_eq!(decode("text/xml; charset=utf-16be", "", b"\0<\0\xE5\0/\0>"), expected);
        assert_eq!(decode("text/xml; charset=utf-16", "", b"\0<\0\xE5\0/\0>"), expected);
        assert_eq!(decode("text/xml", "UTF-8", "<å/>".as_bytes()), expected);
        let parts = "--b\r\nContent-ID: <file>\r\n\r\nPDF\r\n\
            --b\r\nContent-Transfer-Encoding: quoted-printable\r\n\r\n<Enve=\r\nlope a=3D''/>\r\n--b--";
        let content_type = r#"multipart/related; type=text/xml; boundary=b; start-info="a; action=\"urn:x\"""#;
        assert_eq!(decode(content_type, "", parts.as_bytes()).as_deref(), Some("<Envelope a=''/>"));
        assert_eq!([decode("application/soap+msbin1", "", b"V\x02"), decode("text/xml", "br", b"x")], [None, None]);
    }
}
