//! One call of the procedure, or of the query and its marking statement.

use std::collections::HashSet;

use rowgate_adapters::database::{Column, Kind, Procedure, ResultSet, Word, split_words};
use rowgate_adapters::{Row, Value};

use super::PollSettings;
use super::cursor::Cursor;
use super::messages::column;
use super::page_limit::PageLimit;
use crate::setting::{Limits, Located};
use crate::sql::{Prepared, Session, sql};
use crate::{Error, Result};

/// Functions whose result differs from poll to poll.
const VOLATILE_FUNCTIONS: &str = "NOW CURRENT_TIMESTAMP CURRENT_TIME LOCALTIMESTAMP CLOCK_TIMESTAMP STATEMENT_TIMESTAMP \
    SYSDATE SYSTIMESTAMP GETDATE GETUTCDATE SYSDATETIME SYSUTCDATETIME SYSDATETIMEOFFSET \
    RANDOM RANDOMBLOB RAND NEWID SYS_GUID GEN_RANDOM_UUID NEXTVAL ROW_NUMBER";

pub(super) struct Poll {
    call: Call,
    pub limit: PageLimit,
}

enum Call {
    Procedure(Procedure),
    Query { text: Located, query: Prepared, mark: Option<Box<(Prepared, Located)>> },
}

/// What one call has returned.
pub(super) struct Page {
    pub sets: Vec<ResultSet>,
    /// A procedure's OUT values, by name.
    pub outputs: Vec<(String, Value)>,
    pub may_have_marked: bool,
    /// Whether a row limit may have ended the first result set.
    pub may_be_full: bool,
}

impl Poll {
    pub async fn new(settings: &PollSettings, session: &mut Session) -> Result<Self> {
        let kind = session.database().driver().kind();
        let poll = match (&settings.call, &settings.sql, &settings.mark) {
            (Some(name), None, None) => {
                let procedure = session.procedure(name.get_ref()).await.map_err(|error| error.at(name))?;
                let limit = PageLimit::from_procedure(procedure.source.as_deref(), kind, settings);
                Self { call: Call::Procedure(procedure), limit }
            }
            (None, Some(text), mark) => {
                check_query(text, kind, settings)?;
                let query = session.prepare(text.get_ref()).await.map_err(|error| error.at(text))?;
                let mark = match mark {
                    Some(mark) => {
                        let mut prepared = session.prepare(mark.get_ref()).await.map_err(|error| error.at(mark))?;
                        // A row that stays unmarked would be sent by every poll.
                        if !settings.allow_no_rows {
                            prepared.require_changed_rows();
                        }
                        Some((prepared, mark.clone()))
                    }
                    None => None,
                };
                let limit = PageLimit::from_query(text.get_ref(), kind, settings);
                Self { call: Call::Query { text: text.clone(), query, mark: mark.map(Box::new) }, limit }
            }
            _ => {
                let message = "a `procedure` source needs `call`, and a `query` source `sql`";
                return Err(Error::setting(&settings.database, message));
            }
        };
        let inputs = poll.list_inputs();
        for name in settings.parameters.keys().chain(settings.cursor.iter().map(|cursor| &cursor.parameter)) {
            if !inputs.iter().any(|input| input.name.matches(name.get_ref())) {
                return Err(Error::unknown(name, "parameter", inputs.iter().map(|input| input.name.as_str())));
            }
        }
        build_arguments(inputs, settings, None).map(|_| poll)
    }

    fn list_inputs(&self) -> Vec<&Column> {
        match &self.call {
            Call::Procedure(procedure) => procedure.parameters.iter().map(|parameter| &parameter.column).collect(),
            Call::Query { query, .. } => query.parameters.iter().collect(),
        }
    }

    pub fn has_output(&self, name: &Located) -> bool {
        let Call::Procedure(procedure) = &self.call else { return false };
        procedure.parameters.iter().any(|parameter| parameter.output && parameter.column.name.matches(name.get_ref()))
    }

    /// A stored cursor as a value of its parameter's type.
    pub fn parse_cursor(&self, cursor: &Cursor, text: &str) -> Value {
        let parameter = self.list_inputs().into_iter().find(|input| input.name.matches(cursor.parameter.get_ref()));
        match parameter.map(|parameter| parameter.ty.parse(text)) {
            Some(Ok(Value::Text(_)) | Err(_)) | None => match text.parse::<i64>() {
                Ok(number) if matches!(cursor.initial, Some(toml::Value::Integer(_))) => number.into(),
                _ => text.into(),
            },
            Some(Ok(value)) => value,
        }
    }

    pub async fn run(
        &self,
        settings: &PollSettings,
        transaction: &mut Session,
        cursor: Option<&str>,
        limits: Limits,
    ) -> Result<Page> {
        match &self.call {
            Call::Procedure(procedure) => {
                let arguments = build_arguments(self.list_inputs(), settings, cursor)?;
                let called = transaction.call_procedure(procedure, &arguments, limits.message.0).await?;
                let may_have_marked = match transaction.database().dialect().has_written() {
                    Some(query) => transaction.fetch_first::<Row>(sql!(query)).await?.is_some(),
                    None => true,
                };
                let may_be_full = called.result_sets.first().is_some_and(|set| self.limit.may_be_full(set.rows.len()));
                Ok(Page { sets: called.result_sets, outputs: called.outputs, may_have_marked, may_be_full })
            }
            Call::Query { text, query, mark } => {
                let mut set = run_query(query, settings, transaction, cursor, limits).await?;
                let mut may_be_full = self.limit.may_be_full(set.rows.len());
                if let Some(mut clause) = self.limit.clause.clone() {
                    // The cursor can move only past a value whose rows are all in one page.
                    while set.rows.len() == clause.row_count && has_one_cursor_value(&set, settings)? {
                        let mut wider = text.to_string();
                        wider.replace_range(clause.span.clone(), &(4 * clause.row_count).to_string());
                        let query = transaction.prepare(&wider).await?;
                        clause.row_count =
                            PageLimit::from_query(&wider, transaction.database().driver().kind(), settings)
                                .clause
                                .map_or(0, |wider| wider.row_count);
                        set = run_query(&query, settings, transaction, cursor, limits).await?;
                        may_be_full = set.rows.len() == clause.row_count;
                    }
                }
                if let Some((mark, setting)) = mark.as_deref().filter(|_| !set.rows.is_empty()) {
                    mark_rows(transaction, mark, setting, &set, self.limit.exists()).await?;
                }
                Ok(Page { sets: vec![set], outputs: vec![], may_have_marked: mark.is_some(), may_be_full })
            }
        }
    }
}

fn check_query(text: &Located, kind: Kind, settings: &PollSettings) -> Result<()> {
    let words = split_words(text.get_ref(), kind);
    // An ERP that changed a row between the read and the mark would have its change marked as sent.
    let locks_rows = kind == Kind::Sqlite
        || words.iter().any(|word| word.text == "UPDLOCK")
        || words.windows(2).any(|pair| pair[0].text == "FOR" && pair[1].text == "UPDATE");
    if settings.mark.is_some() && !locks_rows {
        let message = "a query whose rows are marked must lock them, with FOR UPDATE or WITH (UPDLOCK)";
        return Err(Error::setting(text, message));
    }
    let compares_all_columns =
        |cursor: &Cursor| cursor.identity.is_none() && !matches!(cursor.initial, Some(toml::Value::Integer(_)));
    if settings.cursor.as_ref().is_some_and(compares_all_columns) && selects_volatile_value(text.get_ref(), &words) {
        let message = "the query selects a value that differs from poll to poll, so a row that is read again would be \
            sent again; list the columns that identify a row as `identity` in `cursor`";
        return Err(Error::setting(text, message));
    }
    Ok(())
}

fn selects_volatile_value(sql: &str, words: &[Word]) -> bool {
    let find_keyword = |keyword: &str| words.iter().position(|word| word.depth == 0 && word.text == keyword);
    let Some(select_list) =
        find_keyword("SELECT").zip(find_keyword("FROM")).and_then(|(start, end)| words.get(start..=end))
    else {
        return false;
    };
    let text = &sql[select_list[0].span.start..select_list[select_list.len() - 1].span.end];
    text.to_lowercase().contains("'now'")
        || select_list.iter().any(|word| VOLATILE_FUNCTIONS.split_whitespace().any(|name| name == word.text))
}

/// `None` leaves a procedure's parameter to its default.
fn build_arguments(inputs: Vec<&Column>, settings: &PollSettings, cursor: Option<&str>) -> Result<Vec<Option<Value>>> {
    let to_text = |value: &toml::Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let build_argument = |Column { name, ty, .. }: &Column| {
        let carried = settings
            .cursor
            .iter()
            .map(|own| (&own.parameter, cursor.map(String::from).or(own.initial.as_ref().map(to_text))));
        let constants = settings.parameters.iter().map(|(name, value)| (name, Some(to_text(value))));
        match (carried.chain(constants).find(|(own, _)| name.matches(own.get_ref())), &settings.sql) {
            (Some((own, text)), _) => ty.convert(text.into()).map(Some).map_err(|reason| Error::setting(own, reason)),
            (None, Some(sql)) => {
                Err(Error::setting(sql, format!("`:{}` is neither in `parameters` nor the `cursor`", name.as_str())))
            }
            (None, None) => Ok(None),
        }
    };
    inputs.into_iter().map(build_argument).collect()
}

async fn run_query(
    query: &Prepared,
    settings: &PollSettings,
    transaction: &mut Session,
    cursor: Option<&str>,
    limits: Limits,
) -> Result<ResultSet> {
    let arguments = build_arguments(query.parameters.iter().collect(), settings, cursor)?;
    transaction.query(query, &Vec::from_iter(arguments.into_iter().flatten()), limits.message.0).await
}

fn has_one_cursor_value(set: &ResultSet, settings: &PollSettings) -> Result<bool> {
    let (Some(cursor), Some(first)) = (&settings.cursor, set.rows.first()) else { return Ok(false) };
    let index = column(set, cursor.get_source_name())?;
    Ok(set.rows.iter().all(|row| row[index] == first[index]))
}

async fn mark_rows(
    transaction: &mut Session,
    mark: &Prepared,
    setting: &Located,
    set: &ResultSet,
    is_paged: bool,
) -> Result<()> {
    let find_column = |parameter: &Column| column(set, &Located::new(setting.span(), parameter.name.as_str().into()));
    let indexes: Vec<_> = mark.parameters.iter().map(find_column).collect::<Result<_>>()?;
    let mut distinct = HashSet::new();
    let mut rows = Vec::with_capacity(set.rows.len());
    for row in &set.rows {
        let values =
            mark.convert(&Vec::from_iter(indexes.iter().map(|&index| row[index].clone()))).map_err(Error::other)?;
        if distinct.insert(values.clone()) {
            rows.push(values);
        } else if is_paged {
            let message =
                "`mark` matches several rows, so it could mark some beyond the query's limit; bind a unique key";
            return Err(Error::other(message));
        }
    }
    transaction.run_all(mark, &rows).await
}
