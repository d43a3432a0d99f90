//! Groups the reasons of failed records: two are of one kind if they differ only in data.

use crate::record::Fingerprint;

/// A word that ends in one of these, in lower case, names what follows it: an error code or a database object.
const CODE_NAMES: [&str; 12] = [
    "code",
    "error",
    "errno",
    "status",
    "sqlstate",
    "fault",
    "rc",
    "reason",
    "type",
    "returned",
    "constraint",
    "column",
];

/// Quoted text, and words with a digit, are data, unless they stand where an error code does.
pub(super) fn get_failure_kind(reason: &str, key: Option<&str>) -> i64 {
    // In a target's JSON or XML answer, what is quoted is the very reason.
    let has_markup = reason.contains(['{', '<']);
    let reason = remove_key(reason, key.unwrap_or_default());
    let mut parts = Vec::new();
    let mut is_code_position = true;
    for (index, section) in reason.split('"').enumerate() {
        let is_quoted = index % 2 == 1 && !has_markup;
        let is_word_character = |character: char| character.is_alphanumeric() || "_-.:".contains(character);
        for word in
            section.split(|character| !is_word_character(character)).map(|word| word.trim_matches(['-', '.', ':']))
        {
            if word.is_empty() {
                continue;
            }
            let has_digit = word.contains(char::is_numeric);
            if is_code_position || word.starts_with("ORA-") || !(is_quoted || has_digit) {
                parts.push(word);
            }
            // The first word of an HTTP answer's body is often its code.
            let starts_body = parts.len() == 2 && parts[0] == "HTTP" && parts[1] == word;
            is_code_position = word == "HTTP" || starts_body || (!is_quoted && is_code_name(word));
        }
    }
    Fingerprint::of(&parts).short() >> 31
}

fn is_code_name(word: &str) -> bool {
    let word = word.to_lowercase();
    CODE_NAMES.iter().any(|name| word == *name || (name.len() > 2 && word.ends_with(name)))
}

/// Removes the key only where it stands as whole words, so that the key `4` leaves `HTTP 422` alone.
fn remove_key(reason: &str, key: &str) -> String {
    let mut result = String::new();
    let mut copied_to = 0;
    for (start, _) in reason.match_indices(key).filter(|_| !key.is_empty()) {
        let end = start + key.len();
        if !reason[..start].ends_with(char::is_alphanumeric) && !reason[end..].starts_with(char::is_alphanumeric) {
            result += &reason[copied_to..start];
            copied_to = end;
        }
    }
    result + &reason[copied_to..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reasons_that_differ_only_in_data_are_of_one_kind() {
        for [(first, first_key), (second, second_key)] in [
            [
                ("c ALFKI, column a: \"x\" is not a number", "c ALFKI"),
                ("c BONAP, column a: \"yy\" is not a number", "c BONAP"),
            ],
            [("HTTP 422: no customer C-17", "4"), ("HTTP 422: no customer C-9", "2")],
            [(r#"HTTP 422: {"code": 7, "order": 1001}"#, "a"), (r#"HTTP 422: {"code": 7, "order": 1002}"#, "b")],
        ] {
            assert_eq!(get_failure_kind(first, Some(first_key)), get_failure_kind(second, Some(second_key)), "{first}");
        }
    }

    #[test]
    fn reasons_with_different_codes_are_of_different_kinds() {
        for [first, second] in [
            ["HTTP 422", "HTTP 409"],
            [r#"HTTP 422: {"error": "no stock"}"#, r#"HTTP 422: {"error": "no credit"}"#],
            [r#"HTTP 422: <error code="DUPLICATE"/>"#, r#"HTTP 422: <error code="CREDIT"/>"#],
            [r#"HTTP 422: {"errorCode": 1001}"#, r#"HTTP 422: {"errorCode": 1002}"#],
            ["HTTP 422: <Code>E17</Code>", "HTTP 422: <Code>E18</Code>"],
            ["HTTP 422: E1001 refused", "HTTP 422: E1002 refused"],
            ["SOAP fault s:Client.12: no", "SOAP fault s:Client.13: no"],
            ["refused (SQLSTATE P0001)", "refused (SQLSTATE U0002)"],
            ["failed: ORA-20001: refused", "failed: ORA-20002: refused"],
            ["the procedure returned 4", "the procedure returned 8"],
            ["violates check constraint \"positive\"", "violates check constraint \"in_stock\""],
        ] {
            assert_ne!(get_failure_kind(first, None), get_failure_kind(second, None), "{first}");
        }
    }
}
