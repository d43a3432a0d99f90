//! Removes secrets from an answer that echoes the request, in whatever encoding the server has given them.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use url::Url;

/// Shorter values occur by chance, and removing them would garble the reason.
const MIN_SECRET_BYTES: usize = 5;
/// A path segment of this length is taken for a token, as is a shorter one that mixes letters and digits.
const TOKEN_SEGMENT_BYTES: usize = 16;
/// A URL in a query in JSON in HTML is encoded this often.
const MAX_ENCODING_LAYERS: usize = 3;

/// One byte of decoded text, and the bytes of the original that stand for it.
#[derive(Clone)]
struct DecodedByte {
    value: u8,
    source: Range<usize>,
}

/// The parts of a URL that may be secret: its password, its path, and the values in its query.
pub(super) fn list_url_secrets(url: &Url) -> Vec<&str> {
    let is_token = |segment: &&str| {
        let is_mixed = segment.contains(|c: char| c.is_ascii_digit()) && segment.contains(char::is_alphabetic);
        is_mixed || segment.len() >= TOKEN_SEGMENT_BYTES
    };
    let mut secrets = vec![url.path()];
    secrets.extend(url.path().split('/').filter(is_token));
    // A user without a password is an API key.
    secrets.push(url.password().unwrap_or(url.username()));
    for pair in url.query().unwrap_or_default().split('&') {
        secrets.push(
            pair.split_once('=')
                .filter(|(_, value)| !value.trim_matches('=').is_empty())
                .map_or(pair, |(_, value)| value),
        );
    }
    secrets
}

/// Replaces each secret with an ellipsis, also where it is percent-encoded, escaped for JSON or XML, or in base64.
pub(super) fn redact(answer: &str, secrets: &[&str]) -> String {
    let decoded_answer = decode(answer);
    let haystack = Vec::from_iter(decoded_answer.iter().map(|byte| normalize(byte.value)));
    let mut is_secret = vec![false; answer.len()];
    for secret in secrets {
        let plain = Vec::from_iter(decode(secret).iter().map(|byte| byte.value));
        for form in [BASE64_STANDARD_NO_PAD.encode(&plain).into_bytes(), plain.clone()] {
            let mut needle = Vec::from_iter(form.into_iter().map(normalize));
            while needle.pop_if(|last| *last == b'=').is_some() {}
            if plain.len() < MIN_SECRET_BYTES || needle.is_empty() {
                continue;
            }
            for (start, _) in haystack.windows(needle.len()).enumerate().filter(|(_, window)| *window == needle) {
                let end = start + needle.len();
                let end = end + haystack[end..].iter().take_while(|byte| **byte == b'=').count();
                is_secret[decoded_answer[start].source.start..decoded_answer[end - 1].source.end].fill(true);
            }
        }
    }
    let mut redacted = String::new();
    for (offset, character) in answer.char_indices() {
        if !is_secret[offset] {
            redacted.push(character);
        } else if offset == 0 || !is_secret[offset - 1] {
            redacted.push('…');
        }
    }
    redacted
}

/// Servers change letter case, and read a plus sign as a space.
fn normalize(byte: u8) -> u8 {
    if byte == b'+' { b' ' } else { byte.to_ascii_lowercase() }
}

fn decode(text: &str) -> Vec<DecodedByte> {
    let mut bytes: Vec<_> =
        text.bytes().enumerate().map(|(offset, value)| DecodedByte { value, source: offset..offset + 1 }).collect();
    for _ in 0..MAX_ENCODING_LAYERS {
        let values = Vec::from_iter(bytes.iter().map(|byte| byte.value));
        let mut decoded = Vec::with_capacity(bytes.len());
        let mut index = 0;
        while index < bytes.len() {
            let (length, replacement) = parse_escape(&values[index..]).unwrap_or_else(|| (1, vec![values[index]]));
            let source = bytes[index].source.start..bytes[index + length - 1].source.end;
            decoded.extend(replacement.into_iter().map(|value| DecodedByte { value, source: source.clone() }));
            index += length;
        }
        bytes = decoded;
    }
    bytes
}

/// The length of the escape sequence at the start of `text`, and the bytes that it stands for.
fn parse_escape(text: &[u8]) -> Option<(usize, Vec<u8>)> {
    let parse_hex = |digits: &[u8]| u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
    match text {
        [b'%', high, low, ..] => Some((3, vec![parse_hex(&[*high, *low])? as u8])),
        [b'\\', b'u', digits @ ..] => Some((6, char::from_u32(parse_hex(digits.get(..4)?)?)?.to_string().into())),
        [b'\\', escaped @ (b'/' | b'\\' | b'"' | b'\''), ..] => Some((2, vec![*escaped])),
        [b'&', ..] => {
            let length = 1 + text.iter().take("&#x10FFFF;".len()).position(|byte| *byte == b';')?;
            let entity = quick_xml::escape::unescape(str::from_utf8(&text[..length]).ok()?).ok()?;
            Some((length, entity.into_owned().into()))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_removed_in_every_encoding() {
        let url = Url::parse("https://host/hooks/T0KENT0KEN?sig=S3c%2Fret%2BKey&code=S3cretKeyQQ==").unwrap();
        for (answer, expected) in [
            ("bad signature S3c/ret+Key", "bad signature …"),
            ("sig=S3c%252fret%252bKey, or S3c/ret Key", "sig=…, or …"),
            ("<p>S3c&#x2F;ret&#43;Key</p>", "<p>…</p>"),
            (r#"{"path":"\/hooks\/T0KENT0KEN","sig":"S3c\u002Fret+Key"}"#, r#"{"path":"…","sig":"…"}"#),
            ("no hook t0kent0ken for S3cretKeyQQ%3D%3D", "no hook … for …"),
            ("100% of å & ö \\u12", "100% of å & ö \\u12"),
        ] {
            assert_eq!(redact(answer, &list_url_secrets(&url)), expected);
        }
    }
}
