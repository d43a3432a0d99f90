//! SQL that a user wrote in the database's own dialect, with `:name` where values go.

use super::{Column, Kind, Name, Origin, split_words};
use crate::{Error, ErrorKind, Type};

/// It stands in SQL literals, so it has no apostrophe or percent sign.
pub(super) const NO_ROW_CHANGED: &str = "the statement changed no row; if that is expected, set `allow_no_rows = true`";

const UNCLOSED: &str = "a quote or a comment is never closed";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct UserSql {
    /// The text around the binds: one more than there are binds.
    parts: Vec<String>,
    /// A name for each place; the same name may have several.
    pub binds: Vec<String>,
    /// In upper case, the words that stand outside all parentheses, quotes and comments.
    top_level_words: Vec<String>,
    must_change_rows: bool,
    /// Whether it has FROM at any depth.
    pub(super) reads_tables: bool,
}

/// Whether several calls may share a transaction and still succeed or fail as each would alone.
#[derive(Debug, Clone, PartialEq)]
pub enum Grouping {
    Free,
    /// If this runs after each, to check deferred constraints.
    CheckEach(String),
    /// There are deferred constraints, and no way to check them early.
    Never,
}

impl UserSql {
    /// A colon in a string, a quoted name or a comment, or as part of `::` or `a:b`, is no bind.
    pub fn parse(sql: &str, kind: Kind) -> Result<Self, &'static str> {
        let sql = sql.trim();
        // PL/SQL needs its last semicolon, and SQL must not have one.
        let is_block = kind == Kind::Oracle && ["BEGIN", "DECLARE"].contains(&keyword(sql).as_str());
        let sql = if is_block { sql } else { trim_final_semicolons(sql, kind) };
        let (mut parsed, mut part_start, mut at) = (Self::default(), 0, 0);
        let words = split_words(sql, kind);
        parsed.reads_tables = words.iter().any(|word| word.text == "FROM");
        let top_level = words.into_iter().filter(|word| word.depth == 0);
        parsed.top_level_words = top_level.map(|word| word.text).collect();
        while let Some(next) = sql[at..].chars().next() {
            let (before, rest) = sql.split_at(at);
            let name = bind_name(before, rest);
            if name.is_empty() {
                at += quoted_length(before, rest, kind)?.unwrap_or(next.len_utf8());
                continue;
            }
            parsed.parts.push(sql[part_start..at].into());
            parsed.binds.push(name.into());
            at += 1 + name.len();
            part_start = at;
        }
        parsed.parts.push(sql[part_start..].into());
        if sql.is_empty() { Err("it is empty") } else { Ok(parsed) }
    }

    /// Makes a run that changes no row fail as [`ErrorKind::Rejected`].
    ///
    /// Returns false, and has no effect, unless this is one statement that searches for the rows to
    /// change. One that provides for changing nothing, such as `ON CONFLICT DO NOTHING`, is not checked.
    pub fn require_changed_rows(&mut self) -> bool {
        let has_any = |words: &[&str]| words.iter().any(|word| self.has_top_level_word(word));
        let has_sequence = |sequence: [&str; 2]| self.top_level_words.windows(2).any(|pair| pair == sequence);
        let searches_rows = match self.find_verb() {
            "UPDATE" | "DELETE" => true,
            "MERGE" => !has_sequence(["NOT", "MATCHED"]) && !has_any(&["NOTHING"]),
            "INSERT" => {
                let skips_existing_rows = has_any(&["CONFLICT", "IGNORE", "EXCEPT", "MINUS"])
                    || has_sequence(["NOT", "EXISTS"])
                    || has_sequence(["NOT", "IN"]);
                has_any(&["SELECT"]) && has_any(&["FROM", "WHERE"]) && !skips_existing_rows
            }
            _ => false,
        };
        // T-SQL needs no semicolon between statements.
        let is_script = has_any(&[";", "IF", "COMMIT"]);
        self.must_change_rows = searches_rows && !is_script;
        self.must_change_rows
    }

    pub(super) fn must_change_rows(&self) -> bool {
        self.must_change_rows
    }

    pub(super) fn has_top_level_word(&self, word: &str) -> bool {
        self.top_level_words.iter().any(|own| own == word)
    }

    /// The keyword of the main statement, which follows any common table expressions.
    pub(super) fn find_verb(&self) -> &str {
        let mut words = self.top_level_words.iter().map(String::as_str);
        match words.next() {
            Some("WITH") => words.find(|word| ["SELECT", "INSERT", "UPDATE", "DELETE", "MERGE"].contains(word)),
            first => first,
        }
        .unwrap_or_default()
    }

    /// `opening`, then each argument's prefix and its bind, then `closing`.
    pub(super) fn call(opening: String, arguments: Vec<(String, &Name)>, closing: &str) -> Self {
        let mut sql = Self { top_level_words: vec![first_word(&opening)], parts: vec![opening], ..Self::default() };
        for (i, (prefix, name)) in arguments.into_iter().enumerate() {
            sql.parts[i] += &format!("{}{prefix}", if i == 0 { "" } else { ", " });
            sql.parts.push(String::new());
            sql.binds.push(name.as_str().into());
        }
        sql.parts[sql.binds.len()] += closing;
        sql
    }

    /// The SQL with what `place` gives for each bind, counted from 0.
    pub(super) fn render(&self, place: impl Fn(usize) -> String) -> String {
        self.parts[1..].iter().enumerate().fold(self.parts[0].clone(), |sql, (i, part)| sql + &place(i) + part)
    }

    /// Whether bind `i` is an operand of arithmetic, or is compared with a number.
    pub(super) fn is_numeric(&self, i: usize) -> bool {
        const COMPARISON: [char; 4] = ['<', '>', '=', '!'];
        const ARITHMETIC: [char; 5] = ['+', '-', '*', '/', '%'];
        let (before, after) = (self.parts[i].trim_end(), self.parts[i + 1].trim_start());
        let is_number =
            |word: Option<&str>| word.is_some_and(|word| word.starts_with(|first: char| first.is_ascii_digit()));
        let left = before.trim_end_matches(COMPARISON).trim_end().rsplit(|c| !is_word(c)).next();
        let right = after.trim_start_matches(COMPARISON).trim_start().trim_start_matches('-');
        (before.ends_with(ARITHMETIC) && !before.ends_with("*/"))
            || (after.starts_with(ARITHMETIC) && !["--", "/*", "->"].iter().any(|other| after.starts_with(other)))
            || (before.ends_with(COMPARISON) && is_number(left))
            || (after.starts_with(COMPARISON) && is_number(Some(right)))
    }

    /// Parameters for a database that cannot tell their types, and converts text as it needs.
    pub(super) fn untyped(&self) -> Vec<Column> {
        let column = |name: &String| Column {
            name: name.as_str().into(),
            ty: Type::Other,
            native: String::new(),
            nullable: true,
            origin: Origin::Given,
        };
        self.binds.iter().map(column).collect()
    }
}

/// Removes them together with any comments that follow.
fn trim_final_semicolons(sql: &str, kind: Kind) -> &str {
    let words = split_words(sql, kind);
    let first_final = words.iter().rev().take_while(|word| word.text == ";").last();
    first_final.map_or(sql, |semicolon| sql[..semicolon.span.start].trim_end())
}

#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(super) fn no_row_changed() -> Error {
    Error::new(ErrorKind::Rejected, NO_ROW_CHANGED)
}

pub(super) fn first_word(sql: &str) -> String {
    sql.chars().take_while(char::is_ascii_alphabetic).collect::<String>().to_ascii_uppercase()
}

/// The first word that is no comment, inside any opening parentheses.
pub(super) fn keyword(mut sql: &str) -> String {
    loop {
        sql = sql.trim_start_matches(|character: char| character.is_whitespace() || character == '(');
        let closing = match sql.as_bytes() {
            [b'-', b'-', ..] => "\n",
            [b'/', b'*', ..] => "*/",
            _ => return first_word(sql),
        };
        sql = sql[2..].split_once(closing).map_or("", |(_, rest)| rest);
    }
}

pub(super) fn is_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// The name after a colon at the start of `rest`, or nothing. Dots reach into nested fields.
fn bind_name<'a>(before: &str, rest: &'a str) -> &'a str {
    let joined = before.ends_with(|last| is_word(last) || ":])".contains(last));
    let name = rest
        .strip_prefix(':')
        .filter(|name| !joined && name.starts_with(|first: char| first.is_alphabetic() || first == '_'));
    name.and_then(|name| name.split(|character| !is_word(character) && character != '.').next())
        .unwrap_or_default()
        .trim_end_matches('.')
}

/// The length of the string, quoted name or comment at the start of `rest`, if there is one.
pub(super) fn quoted_length(before: &str, rest: &str, kind: Kind) -> Result<Option<usize>, &'static str> {
    let prefix = || &before[before.trim_end_matches(is_word).len()..];
    let has_prefix = |prefixes: &[&str]| prefixes.iter().any(|known| prefix().eq_ignore_ascii_case(known));
    let (opening, closing): (usize, String) = match (rest.as_bytes(), kind) {
        ([b'-', b'-', ..], _) => return Ok(Some(rest.find('\n').unwrap_or(rest.len()))),
        ([b'/', b'*', ..], _) => (2, "*/".into()),
        ([b'\'', ..], Kind::Postgres) if has_prefix(&["e"]) => {
            let mut escaped = false;
            let ends = |character| {
                let counts = !escaped;
                escaped = counts && character == '\\';
                counts && character == '\''
            };
            return rest[1..].find(ends).map(|end| Some(end + 2)).ok_or(UNCLOSED);
        }
        ([b'\'', bracket, ..], Kind::Oracle) if has_prefix(&["q", "nq"]) && bracket.is_ascii() => {
            let closing = b"[({<".iter().position(|known| known == bracket).map_or(*bracket, |i| b"])}>"[i]);
            (2, format!("{}'", char::from(closing)))
        }
        ([quote @ (b'\'' | b'"'), ..], _) | ([quote @ b'`', ..], Kind::Sqlite) => (1, char::from(*quote).into()),
        ([b'[', ..], Kind::SqlServer | Kind::Sqlite) => (1, "]".into()),
        ([b'$', ..], Kind::Postgres) if has_prefix(&[""]) && rest[1..].trim_start_matches(is_word).starts_with('$') => {
            let tag = &rest[..=rest.len() - rest[1..].trim_start_matches(is_word).len()];
            (tag.len(), tag.into())
        }
        _ => return Ok(None),
    };
    rest[opening..].find(&closing).map(|end| Some(opening + end + closing.len())).ok_or(UNCLOSED)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_short_text_comes_back_whole_or_is_refused() {
        const PIECES: [&str; 14] = [":", "a", "ö", "'", "\"", "[", "]", "$", "q", "E'", "\\", "--", "/*", "."];
        for (number, kind) in (0..PIECES.len().pow(4)).flat_map(|number| Kind::ALL.map(|kind| (number, kind))) {
            let sql = String::from_iter((0..4).map(|place| PIECES[number / PIECES.len().pow(place) % PIECES.len()]));
            if let Ok(parsed) = UserSql::parse(&sql, kind) {
                assert_eq!(parsed.render(|i| format!(":{}", parsed.binds[i])), sql);
            }
        }
    }

    #[test]
    fn only_a_statement_that_searches_for_rows_must_change_one() {
        let is_checked = |sql: &str| UserSql::parse(sql, Kind::Postgres).unwrap().require_changed_rows();
        for sql in [
            "/* if */ update a SET note = 'x; if', b = :if WHERE id = :id;",
            "WITH found AS (SELECT 1) UPDATE a SET b = 1",
            "DELETE FROM a WHERE id = :id; -- comment",
            "INSERT INTO a SELECT id FROM b WHERE id = :id",
            "MERGE INTO a USING b ON a.id = :id WHEN MATCHED THEN UPDATE SET n = 1",
        ] {
            assert!(is_checked(sql), "{sql}");
        }
        for sql in [
            "INSERT INTO a VALUES ((SELECT :id))",
            "INSERT INTO a SELECT :id ON CONFLICT DO NOTHING",
            "INSERT INTO a SELECT :id WHERE NOT EXISTS (SELECT 1 FROM a)",
            "INSERT INTO a SELECT :id WHERE :id NOT IN (SELECT id FROM a)",
            "SELECT post(:id) FROM a FOR UPDATE",
            "UPDATE a SET b = 1; COMMIT",
        ] {
            assert!(!is_checked(sql), "{sql}");
        }
    }

    #[test]
    fn only_real_binds_are_found() {
        for (kind, sql, expected) in [
            (Kind::Postgres, "CALL f(:a, :b.c::int, x[1:n], :a);", "CALL f(#0, #1::int, x[1:n], #2)"),
            (
                Kind::Postgres,
                r"SELECT 'a'':x', E'\':x', $t$:x$t$, :주문 -- :x",
                r"SELECT 'a'':x', E'\':x', $t$:x$t$, #0 -- :x",
            ),
            (Kind::SqlServer, "EXEC [a :x] @a=:a /* :x */", "EXEC [a :x] @a=#0 /* :x */"),
            (Kind::Oracle, "BEGIN v := q'[it's :x]' || :a; END;", "BEGIN v := q'[it's :x]' || #0; END;"),
            (Kind::Oracle, "-- :x\n/* b */ begin p(:a); end;", "-- :x\n/* b */ begin p(#0); end;"),
        ] {
            assert_eq!(UserSql::parse(sql, kind).unwrap().render(|i| format!("#{i}")), expected);
        }
        assert_eq!(UserSql::parse("f(:a, :b.c.)", Kind::Sqlite).unwrap().binds, ["a", "b.c"]);
        assert_eq!(UserSql::parse("SELECT 'open", Kind::Sqlite), Err(UNCLOSED));
    }
}
