//! Our tables as the catalog describes them. Adopted ones may have other types than ours.

use rowgate_adapters::database::{Column, Lookup, Statement, Table};
use rowgate_adapters::{Row, Type};

use super::TEXT_BYTES;
use crate::record::abridge;
use crate::sql::{Change, FromRow, Session};
use crate::{Error, Result};

pub(super) struct Tables {
    pub data: OwnTable,
    pub svcm: OwnTable,
    pub unit: OwnTable,
    pub record: OwnTable,
    pub overflow: OwnTable,
    pub parked: OwnTable,
    pub verdict: OwnTable,
    pub skipped: OwnTable,
    pub event: OwnTable,
    pub original: OwnTable,
    pub seen: OwnTable,
    pub call: OwnTable,
    pub polled: OwnTable,
    /// What AMT can hold.
    pub amount: Type,
    /// How many decimals it gives every amount, if it does.
    pub amount_scale: Option<i32>,
    /// Whether the database can add up AMT, and add to the amounts in PO_CC_SUMR, without a float.
    pub adds_exactly: bool,
    /// Whether DATA1..DATA5 and ERR_MSG can hold any character.
    pub is_unicode: bool,
}

impl Tables {
    pub async fn describe(session: &mut Session) -> Result<Self> {
        let names = [
            "PO_CC_DATA",
            "PO_CC_SUMR",
            "PO_CC_SVCM",
            "PO_CC_SVCM_UNIT",
            "RG_RECORD",
            "RG_OVERFLOW",
            "RG_PARKED",
            "RG_SKIPPED",
            "RG_EVENT",
            "RG_ORIGINAL",
            "RG_SEEN",
            "RG_VERDICT",
            "RG_CALL",
            "RG_POLLED",
        ];
        let [data, sumr, svcm, unit, record, overflow, parked, skipped, event, original, seen, verdict, call, polled] =
            OwnTable::describe(session, names).await?;
        let declared = data.columns("AMT")?[0].ty;
        let amount = match declared {
            limited @ (Type::Decimal(Some(_)) | Type::Int) => limited,
            _ => Type::Decimal(Some((28, 4))),
        };

        let is_exact = |column: &&Column| matches!(column.ty, Type::Decimal(Some(_)) | Type::Int);
        let amounts = [data.columns("AMT")?, sumr.columns("TOT_DSAMT, NML_AMT, ERR_AMT")?].concat();
        Ok(Self {
            adds_exactly: session.database().dialect().adds_exactly() && amounts.iter().all(is_exact),
            is_unicode: session.holds_any_text(data.columns("DATA1")?[0]).await?,
            data,
            amount,
            amount_scale: if let Type::Decimal(Some((_, scale))) = declared { Some(scale) } else { None },
            svcm,
            unit,
            record,
            overflow,
            parked,
            skipped,
            event,
            original,
            seen,
            verdict,
            call,
            polled,
        })
    }
}

impl Tables {
    /// A reason as ERR_MSG takes it. One that could not be stored would stop its whole commit.
    pub fn reason(&self, reason: &str) -> String {
        let escape = |character: char| {
            if character.is_ascii() { character.into() } else { character.escape_unicode().to_string() }
        };
        if self.is_unicode {
            abridge(reason, TEXT_BYTES)
        } else {
            abridge(&reason.chars().map(escape).collect::<String>(), TEXT_BYTES)
        }
    }
}

/// The set-shaped statements on one table. Columns are listed as in SQL: `"A, B"`.
pub(super) struct OwnTable(Table);

/// What a lookup returns, and of which rows.
#[derive(Default)]
pub(super) struct Select<'a> {
    pub columns: &'a str,
    pub computed: Option<&'a str>,
    pub filter: Option<&'a str>,
}

impl<'a> From<&'a str> for Select<'a> {
    fn from(columns: &'a str) -> Self {
        Self { columns, ..Self::default() }
    }
}

impl OwnTable {
    pub async fn describe<const N: usize>(session: &mut Session, names: [&str; N]) -> Result<[Self; N]> {
        let (tables, database) = (session.tables(None).await?, session.database().name());
        let find = |name: &str| {
            let missing =
                || Error::other(format!("database `{database}` lacks the table {name}, or the right to use it"));
            tables.iter().find(|table| table.name.matches(name)).ok_or_else(missing)
        };
        let found: Vec<_> = names.into_iter().map(find).collect::<Result<_>>()?;
        let described = <[Table; N]>::try_from(session.describe_all(&found).await?);
        Ok(described.expect("there is a table for each name").map(Self))
    }

    fn columns(&self, names: &str) -> Result<Vec<&Column>> {
        let column = |name: &str| {
            let missing = || Error::other(format!("{} lacks the column {}", self.0.name, name.trim()));
            self.0.position(name).map(|i| &self.0.columns[i]).ok_or_else(missing)
        };
        names.split_terminator(',').map(column).collect()
    }

    pub async fn insert(&self, session: &mut Session, columns: &str, rows: &[Row]) -> Result<u64> {
        session
            .write(Statement::Insert { table: &self.0.name, columns: &self.columns(columns)?, returning: &[] }, rows)
            .await
    }

    /// A row is its new values, then its key.
    pub async fn update(
        &self,
        session: &mut Session,
        set: &str,
        key: &str,
        guard: Option<&str>,
        rows: &[Row],
    ) -> Result<u64> {
        let (set, key) = (&self.columns(set)?, &self.columns(key)?);
        session.write(Statement::Update { table: &self.0.name, set, key, guard }, rows).await
    }

    pub async fn delete(&self, session: &mut Session, key: &str, keys: &[Row]) -> Result<u64> {
        session.write(Statement::Delete { table: &self.0.name, key: &self.columns(key)? }, keys).await
    }

    /// The same three, to go with other [`Writes`](crate::sql::Writes).
    pub fn inserting(&self, columns: &str, rows: Vec<Row>) -> Result<Change<'_>> {
        Ok(Change::Insert { table: &self.0.name, columns: self.columns(columns)?, rows })
    }

    pub fn updating(&self, set: &str, key: &str, guard: Option<&'static str>, rows: Vec<Row>) -> Result<Change<'_>> {
        Ok(Change::Update { table: &self.0.name, set: self.columns(set)?, key: self.columns(key)?, guard, rows })
    }

    pub fn deleting(&self, key: &str, keys: Vec<Row>) -> Result<Change<'_>> {
        Ok(Change::Delete { table: &self.0.name, key: self.columns(key)?, rows: keys })
    }

    pub async fn lookup<T: FromRow>(
        &self,
        session: &mut Session,
        select: impl Into<Select<'_>>,
        key: &str,
        keys: &[Row],
    ) -> Result<Vec<(usize, T)>> {
        let Select { columns, computed, filter } = select.into();
        let (key, columns) = (self.columns(key)?, self.columns(columns)?);
        session.lookup(Lookup { computed, filter, ..Lookup::new(&self.0.name, &key, &columns) }, keys).await
    }
}
