//! `cc load`: a file or a query becomes a new execution, all or nothing.

use std::path::{Path, PathBuf};

use bigdecimal::BigDecimal;
use rowgate_adapters::{Type, Value};
use tokio::sync::mpsc;

use super::{App, ExecutionName};
use crate::encoding::Encoding;
use crate::fields::{Fields, to_json};
use crate::files::{CsvOptions, CsvReader, Lines, check_not_abbreviated};
use crate::record::{Execution, NewRecord, spell_amount};
use crate::setting::{Limits, Located};
use crate::store::{ExecutionDetails, Store};
use crate::{Error, Result};

const BATCH_RECORDS: usize = 2000;
const BATCH_BYTES: usize = 2 << 20;

#[derive(Debug, Clone, clap::Args)]
pub struct LoadOptions {
    /// A CSV file with a header, or a JSON Lines file
    #[arg(required_unless_present = "query", conflicts_with = "query")]
    file: Option<PathBuf>,
    /// A query whose rows become the records
    #[arg(long, value_name = "SQL")]
    query: Option<String>,
    /// The query's database [default: the store's]
    #[arg(long, value_name = "NAME", requires = "query")]
    database: Option<String>,
    /// The file's format [default: by its extension]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// The field that fills AMT
    #[arg(long, value_name = "FIELD")]
    amount: Option<String>,
    /// Load nothing unless there are exactly this many records
    #[arg(long, value_name = "N")]
    expect_count: Option<i64>,
    /// Load nothing unless the amounts add up to exactly this
    #[arg(long, value_name = "SUM", requires = "amount", allow_negative_numbers = true, value_parser = amount)]
    expect_amount: Option<BigDecimal>,
    /// The file's encoding, unless it has a byte order mark [default: utf-8]
    #[arg(long, value_parser = |name: &str| Encoding::try_from(name.to_owned()))]
    encoding: Option<Encoding>,
    /// The CSV's separator [default: the one in its header]
    #[arg(long)]
    separator: Option<char>,
    /// How many lines stand above the CSV's header
    #[arg(long, value_name = "N", default_value_t = 0)]
    skip_lines: u64,
    /// Accept numbers such as 1.23457E+11 in a CSV file
    #[arg(long)]
    allow_exponents: bool,
    /// Read a CSV row that holds the sums of the rows above it as data
    #[arg(long)]
    allow_totals: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Csv,
    Jsonl,
}

fn amount(text: &str) -> Result<BigDecimal, String> {
    Ok(Type::Decimal(None).parse(text)?.decimal().unwrap_or_default())
}

impl App {
    pub async fn load_records(&self, name: &ExecutionName, options: &LoadOptions) -> Result<ExecutionDetails> {
        let store = self.store().await?;
        self.center_cut(&store, &name.cc_id).await?;
        let execution = Execution {
            date: name.date.clone().unwrap_or(Execution::NO_DATE.into()),
            ..Execution::new(&name.cc_id, &name.exe_id)
        };
        let is_date = |date: &str| date.len() == 8 && date.parse::<jiff::civil::Date>().is_ok();
        if !(1..=64).contains(&execution.exe_id.len())
            || !(execution.date == Execution::NO_DATE || is_date(&execution.date))
        {
            return Err(Error::other("an execution id takes 1 to 64 bytes, and a date is written as 20270131"));
        }
        let (input, reader) = (
            self.input(options).await?,
            Reader { store: store.clone(), options: options.clone(), limits: self.config.limits },
        );
        let (mut load, (sender, mut batches)) = (store.begin_load(execution.clone()).await?, mpsc::channel(1));
        let reading = tokio::task::spawn_blocking(move || reader.read(input, &sender));
        while let Some(batch) = load.transaction.alongside(async { Ok(batches.recv().await) }).await? {
            load.add(batch).await?;
        }
        reading.await.map_err(Error::other)??;
        let loaded = load.loaded();
        // An export that failed often leaves an empty file.
        if loaded.count == 0 && options.expect_count.is_none() {
            return Err(Error::other("there are no records; if that is right, say so with --expect-count 0"));
        }
        if let Some(count) = options.expect_count.filter(|count| *count != loaded.count) {
            return Err(Error::other(format!(
                "expected {count} records, and found {}; nothing was loaded",
                loaded.count
            )));
        }
        if let Some(sum) = options.expect_amount.as_ref().filter(|sum| **sum != loaded.amount) {
            let (sum, found) = (spell_amount(sum), spell_amount(&loaded.amount));
            return Err(Error::other(format!("expected an amount of {sum}, and found {found}; nothing was loaded")));
        }
        load.commit().await?;
        store.execution_details(&execution).await
    }

    async fn input(&self, options: &LoadOptions) -> Result<Input> {
        match (&options.file, &options.query) {
            (Some(path), _) => {
                let format = format_of(path, options)?;
                Ok(Input::File(
                    Box::new(Lines::open(path, options.encoding.unwrap_or_default(), self.config.limits.message.0)?),
                    format,
                ))
            }
            (None, Some(query)) => {
                let database = self.databases.or_store(options.database.as_deref().map(Located::given).as_ref())?;
                let query = database.reader().await?.prepare(query).await?;
                Ok(Input::Rows(Box::new(database.spool(&query, &query.convert(&[]).map_err(Error::other)?).await?)))
            }
            (None, None) => Err(Error::other("name a file or a query")),
        }
    }
}

enum Input {
    File(Box<Lines>, Format),
    Rows(Box<dyn Iterator<Item = Result<rowgate_adapters::database::ResultSet>> + Send>),
}

fn format_of(path: &Path, options: &LoadOptions) -> Result<Format> {
    match (options.format, path.extension().unwrap_or_default().to_ascii_lowercase().to_str()) {
        (Some(format), _) => Ok(format),
        (_, Some("csv" | "tsv" | "txt")) => Ok(Format::Csv),
        (_, Some("jsonl" | "ndjson" | "json")) => Ok(Format::Jsonl),
        _ => Err(Error::other(format!("the name of {} does not tell its format; give --format", path.display()))),
    }
}

struct Reader {
    store: Store,
    options: LoadOptions,
    limits: Limits,
}

impl Reader {
    fn read(&self, input: Input, batches: &mpsc::Sender<Vec<NewRecord>>) -> Result<()> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        // Returns false when nobody listens any more.
        let mut add = |record: NewRecord| {
            bytes += record.payload.as_ref().map_or(0, String::len);
            batch.push(record);
            let is_full = batch.len() >= BATCH_RECORDS || bytes >= BATCH_BYTES;
            bytes *= usize::from(!is_full);
            !is_full || batches.blocking_send(std::mem::take(&mut batch)).is_ok()
        };
        match input {
            Input::File(lines, Format::Csv) => {
                let mut csv = CsvReader::new(
                    *lines,
                    CsvOptions {
                        separator: self.options.separator,
                        skip_lines: self.options.skip_lines,
                        allow_totals: self.options.allow_totals,
                    },
                )?;
                while let Some(row) = csv.next()? {
                    let record = row.and_then(|row| self.convert_csv_row(&csv.header, &row));
                    if !add(record.map_err(|why| csv.lines.fault(csv.line, why))?) {
                        break;
                    }
                }
            }
            Input::File(mut lines, Format::Jsonl) => {
                while let Some(line) = lines.next()?.map(|line| line.trim().to_owned()) {
                    if !line.is_empty() && !add(self.record(line).map_err(|why| lines.fault(lines.number, why))?) {
                        break;
                    }
                }
            }
            Input::Rows(mut sets) => {
                let mut number = 0;
                'all: while let Some(set) = sets.next().transpose()? {
                    for row in &set.rows {
                        number += 1;
                        let record = to_json(&set.columns, row).and_then(|json| self.record(json));
                        if !add(record.map_err(|why| Error::other(format!("row {number} of the query: {why}")))?) {
                            break 'all;
                        }
                    }
                }
            }
        }
        batches.blocking_send(batch).ok();
        Ok(())
    }

    fn convert_csv_row(&self, header: &[String], row: &[Value]) -> Result<NewRecord, String> {
        for (name, value) in header.iter().zip(row).filter(|_| !self.options.allow_exponents) {
            let is_amount = self.options.amount.as_ref().is_some_and(|amount| amount.eq_ignore_ascii_case(name));
            check_not_abbreviated(value, if is_amount { Type::Decimal(None) } else { Type::Other })
                .map_err(|reason| format!("field `{name}`: {reason}"))?;
        }
        self.record(to_json(header, row)?)
    }

    fn record(&self, payload: String) -> Result<NewRecord, String> {
        if payload.len() > self.limits.message.0 {
            return Err(crate::mapping::too_large(self.limits.message.0));
        }
        let fields = Fields::parse(payload.as_bytes(), self.limits)?;
        let amount = match &self.options.amount {
            Some(name) => match fields.get(name)? {
                Value::Null => Err("it is empty".into()),
                value => self.store.amount(&value),
            }
            .map_err(|why| format!("field `{name}`: {why}"))?,
            None => 0.into(),
        };
        drop(fields);
        Ok(NewRecord::plain(payload, amount))
    }
}
