//! The binds that a plain INSERT or UPDATE stores in a column unchanged, or adds to it.
//!
//! A database infers a bind's type without the column's scale, and rounds on assignment.

use super::user_sql::quoted_length;
use super::{Kind, UserSql, Word, split_words};

/// Stands for a bind, before its index.
const BIND_MARKER: &str = ":rowgate_bind_";

#[derive(Debug, PartialEq)]
pub struct Assignments {
    /// Without quotes.
    pub table: String,
    /// The index of each such bind, with its column.
    pub targets: Vec<(usize, Target)>,
}

#[derive(Debug, PartialEq)]
pub enum Target {
    Name(String),
    /// In an INSERT without a column list, the column's index in the table.
    Index(usize),
}

impl UserSql {
    /// Returns `None` for any other form of statement.
    pub fn find_assignments(&self, kind: Kind) -> Option<Assignments> {
        let sql = self.render(|index| format!("{BIND_MARKER}{index}"));
        let words = Vec::from_iter(split_words(&sql, kind).into_iter().filter(|word| word.depth == 0));
        match self.find_verb() {
            "INSERT" => parse_insert(&sql, &words, kind),
            "UPDATE" => parse_update(&sql, &words, kind),
            _ => None,
        }
    }
}

fn parse_insert(sql: &str, words: &[Word], kind: Kind) -> Option<Assignments> {
    let (into, values) = (find_word(words, "INTO")?, find_word(words, "VALUES")?);
    let head = sql.get(into.span.end..values.span.start)?;
    let (table, column_list) = head.split_once('(').map_or((head, None), |(table, rest)| (table, Some(rest)));
    let columns = column_list.map(|list| split_list(list, kind));
    let mut targets = Vec::new();
    for (index, expression) in
        split_list(sql[values.span.end..].trim_start().strip_prefix('(')?, kind).iter().enumerate()
    {
        let target = match &columns {
            Some(columns) => Target::Name(unquote(columns.get(index)?)),
            None => Target::Index(index),
        };
        targets.extend(parse_bind(expression).map(|bind_index| (bind_index, target)));
    }
    Some(Assignments { table: parse_table(table)?, targets })
}

fn parse_update(sql: &str, words: &[Word], kind: Kind) -> Option<Assignments> {
    let (update, set) = (find_word(words, "UPDATE")?, find_word(words, "SET")?);
    let is_end =
        |word: &&Word| word.span.start > set.span.end && ["FROM", "WHERE", "RETURNING", ";"].contains(&&*word.text);
    let end = words.iter().find(is_end).map_or(sql.len(), |word| word.span.start);
    let mut targets = Vec::new();
    for (column, expression) in split_list(&sql[set.span.end..end], kind).iter().filter_map(|item| item.split_once('='))
    {
        let column = unquote(column.rsplit('.').next()?);
        let operand = match expression.split_once(['+', '-']) {
            Some((left, right)) if unquote(left.rsplit('.').next()?).eq_ignore_ascii_case(&column) => right,
            _ => expression,
        };
        targets.extend(parse_bind(operand).map(|bind_index| (bind_index, Target::Name(column))));
    }
    Some(Assignments { table: parse_table(sql.get(update.span.end..set.span.start)?)?, targets })
}

fn find_word<'a>(words: &'a [Word], text: &str) -> Option<&'a Word> {
    words.iter().find(|word| word.text == text)
}

/// The items of a comma-separated list, which ends at an unmatched closing parenthesis or with the text.
fn split_list(text: &str, kind: Kind) -> Vec<&str> {
    let mut items = Vec::new();
    let (mut item_start, mut offset, mut depth) = (0, 0, 0_usize);
    while let Some(character) = text[offset..].chars().next() {
        let quoted_bytes = quoted_length(&text[..offset], &text[offset..], kind).ok().flatten();
        match character {
            ')' if depth == 0 => break,
            ')' => depth -= 1,
            '(' => depth += 1,
            ',' if depth == 0 => {
                items.push(&text[item_start..offset]);
                item_start = offset + 1;
            }
            _ => {}
        }
        offset += quoted_bytes.unwrap_or(character.len_utf8());
    }
    items.push(&text[item_start..offset]);
    items
}

fn parse_bind(expression: &str) -> Option<usize> {
    expression.trim().strip_prefix(BIND_MARKER)?.parse().ok()
}

/// Drops any alias.
fn parse_table(text: &str) -> Option<String> {
    let text = text.trim();
    let is_quoted = text.ends_with(['"', ']', '`']);
    Some(unquote(if is_quoted { text } else { text.split_whitespace().next()? }))
}

fn unquote(name: &str) -> String {
    name.trim().replace(['"', '[', ']', '`'], "")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find_assignments(sql: &str) -> Option<Assignments> {
        UserSql::parse(sql, Kind::Postgres).unwrap().find_assignments(Kind::Postgres)
    }

    #[test]
    fn only_a_bind_that_reaches_its_column_unchanged_is_an_assignment() {
        let name = |text: &str| Target::Name(text.into());
        for (sql, targets) in [
            (r#"INSERT INTO s."t" (a, b, "c") VALUES ('x,', round(:b, 2), :c) RETURNING a"#, vec![(1, name("c"))]),
            ("insert into s.t values (1, :b)", vec![(0, Target::Index(1))]),
            ("UPDATE s.t x SET a = :a, b = x.b - :b, c = c * :c WHERE d = :d", vec![(0, name("a")), (1, name("b"))]),
        ] {
            assert_eq!(find_assignments(sql), Some(Assignments { table: "s.t".into(), targets }), "{sql}");
        }
        assert_eq!(find_assignments("INSERT INTO t SELECT :a"), None);
    }
}
