//! The words of a SQL text, for the few decisions that depend on a statement's form.

use std::ops::Range;

use super::Kind;
use super::user_sql::{is_word, quoted_length};

/// A keyword, name, number, bind or semicolon.
#[derive(Debug, Clone, PartialEq)]
pub struct Word {
    /// In upper case. A bind keeps its colon, and a T-SQL variable its `@`.
    pub text: String,
    /// Its bytes in the SQL text.
    pub span: Range<usize>,
    /// How many parentheses enclose it.
    pub depth: usize,
}

/// Skips strings, quoted names, comments and operators. Stops at a quote that is never closed.
pub fn split_words(sql: &str, kind: Kind) -> Vec<Word> {
    let mut words = Vec::new();
    let mut depth = 0_usize;
    let mut offset = 0;
    while let Some(character) = sql[offset..].chars().next() {
        let (before, rest) = sql.split_at(offset);
        let Ok(quoted_bytes) = quoted_length(before, rest, kind) else { break };
        let start = offset;
        offset += quoted_bytes.unwrap_or(character.len_utf8());
        match character {
            _ if quoted_bytes.is_some() => {}
            '(' => depth += 1,
            ')' => depth = depth.saturating_sub(1),
            ';' => words.push(Word { text: ";".into(), span: start..offset, depth }),
            _ if is_word(character) || ":@".contains(character) => {
                offset = sql.len() - sql[offset..].trim_start_matches(is_word).len();
                words.push(Word { text: sql[start..offset].to_uppercase(), span: start..offset, depth });
            }
            _ => {}
        }
    }
    words
}
