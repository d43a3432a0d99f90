//! How many rows one call can return. A full page may have cut through the rows of one cursor value.

use std::ops::Range;

use rowgate_adapters::database::{Kind, Name, Word, split_words};

use super::PollSettings;

/// A limit that cannot be read from any SQL is assumed to be a multiple of this, or one of the `parameters`.
const ROUND_PAGE_SIZE: usize = 50;

#[derive(Debug, Default, PartialEq)]
pub(super) struct PageLimit {
    /// The row counts at which a page may be full.
    sizes: Vec<usize>,
    /// Whether there may be a limit that is not in `sizes`.
    pub is_unknown: bool,
    /// A query's outermost limit, which a larger one can replace.
    pub clause: Option<LimitClause>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct LimitClause {
    /// The bytes of its number or bind in the query.
    pub span: Range<usize>,
    pub row_count: usize,
}

impl PageLimit {
    pub fn from_query(sql: &str, kind: Kind, settings: &PollSettings) -> Self {
        let words = split_words(sql, kind);
        let mut limit = Self::from_words(&words, sql, settings);
        // A function in FROM may have a limit of its own.
        let calls_function = |pair: &[Word]| pair[0].text == "FROM" && sql[pair[1].span.end..].starts_with('(');
        limit.is_unknown |= limit.sizes.is_empty() && words.windows(2).any(calls_function);
        limit.apply_settings(settings)
    }

    /// `source` is the procedure's code, if the database shows it.
    pub fn from_procedure(source: Option<&str>, kind: Kind, settings: &PollSettings) -> Self {
        let Some(source) = source else { return Self { is_unknown: true, ..Self::default() }.apply_settings(settings) };
        // PostgreSQL shows the body in dollar quotes, which would hide it.
        let source = source.replace('$', " ");
        let limit = Self::from_words(&split_words(&source, kind), &source, settings);
        Self { clause: None, ..limit }.apply_settings(settings)
    }

    fn from_words(words: &[Word], sql: &str, settings: &PollSettings) -> Self {
        let mut limit = Self::default();
        for (index, keyword) in words.iter().enumerate() {
            let follows_fetch = index > 0 && words[index - 1].text == "FETCH";
            let is_limit = match keyword.text.as_str() {
                "LIMIT" | "TOP" | "ROWNUM" | "ROWCOUNT" => true,
                "FIRST" | "NEXT" => follows_fetch,
                _ => false,
            };
            let Some(operand) = words.get(index + 1).filter(|_| is_limit) else { continue };
            let Some(mut row_count) = get_row_count(&operand.text, settings) else {
                limit.is_unknown |= !["FROM", "ALL"].contains(&operand.text.as_str());
                continue;
            };
            if sql[operand.span.end..].trim_start().starts_with(['*', '+']) && keyword.text != "TOP" {
                limit.is_unknown = true;
                continue;
            }
            if sql[keyword.span.end..operand.span.start].trim() == "<" {
                row_count = row_count.saturating_sub(1);
            }
            if keyword.depth == 0 {
                limit.clause = Some(LimitClause { span: operand.span.clone(), row_count });
            }
            limit.sizes.push(row_count);
        }
        limit
    }

    fn apply_settings(mut self, settings: &PollSettings) -> Self {
        if let Some(page_size) = settings.cursor.as_ref().and_then(|cursor| cursor.page_size) {
            return Self { sizes: vec![page_size], is_unknown: false, ..self };
        }
        if self.is_unknown {
            self.sizes
                .extend(settings.parameters.values().filter_map(|value| usize::try_from(value.as_integer()?).ok()));
        }
        self
    }

    pub fn exists(&self) -> bool {
        self.is_unknown || !self.sizes.is_empty()
    }

    /// One row is no evidence: `LIMIT 1` is common in subqueries, and over a unique column.
    pub fn may_be_full(&self, row_count: usize) -> bool {
        row_count > 1
            && (self.sizes.contains(&row_count) || (self.is_unknown && row_count.is_multiple_of(ROUND_PAGE_SIZE)))
    }
}

/// A number, or the name of one of the `parameters`.
fn get_row_count(operand: &str, settings: &PollSettings) -> Option<usize> {
    let name = Name::from(operand.trim_start_matches([':', '@']));
    let parameter = settings.parameters.iter().find(|(own, _)| name.matches(own.get_ref()));
    operand.parse().ok().or_else(|| usize::try_from(parameter?.1.as_integer()?).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_outermost_limit_is_found_in_each_dialect() {
        let settings = toml::from_str("database = 'erp'\nparameters = { size = 7 }").unwrap();
        for (kind, sql, expected) in [
            (Kind::Sqlite, "SELECT (SELECT 1 LIMIT 1) FROM t WHERE a <> 'LIMIT 3' limit 20", Some(("20", 20))),
            (Kind::Postgres, "SELECT a FROM t FETCH FIRST :size ROWS ONLY", Some((":size", 7))),
            (Kind::SqlServer, "SELECT TOP (500) a FROM t", Some(("500", 500))),
            (Kind::Oracle, "SELECT * FROM (SELECT a FROM t) WHERE ROWNUM < 11", Some(("11", 10))),
            (Kind::Postgres, "SELECT credit_limit FROM t", None),
        ] {
            let clause = PageLimit::from_query(sql, kind, &settings).clause;
            assert_eq!(clause.map(|clause| (&sql[clause.span], clause.row_count)), expected, "{sql}");
        }
    }
}
