//! Creates and upgrades our tables. Every migration can be run again, and records itself.

use rowgate_adapters::database::{Access, Kind};

use crate::sql::{Database, sql};
use crate::{Error, Result};

/// A set of our tables. Each is needed in its own databases.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Schema {
    Store,
    Receipts,
    Sequencers,
}

/// Its number, its schema, and its SQL.
type Migration = (i64, Schema, &'static str);

macro_rules! migrations_in {
    ($folder:literal) => {
        &[
            (1, Schema::Store, include_str!(concat!("../../migrations/", $folder, "/0001_store.sql"))),
            (2, Schema::Receipts, include_str!(concat!("../../migrations/", $folder, "/0002_receipts.sql"))),
            (3, Schema::Sequencers, include_str!(concat!("../../migrations/", $folder, "/0003_sequencers.sql"))),
            (4, Schema::Store, include_str!(concat!("../../migrations/", $folder, "/0004_safeguards.sql"))),
        ]
    };
}

fn migrations(kind: Kind) -> &'static [Migration] {
    match kind {
        Kind::Sqlite => migrations_in!("sqlite"),
        Kind::Postgres => migrations_in!("postgres"),
        Kind::SqlServer => migrations_in!("sqlserver"),
        Kind::Oracle => migrations_in!("oracle"),
    }
}

#[derive(Debug, serde::Serialize)]
pub struct Migrated {
    pub database: String,
    pub schema: Schema,
    /// The numbers of the migrations that were run.
    pub applied: Vec<i64>,
}

/// All the SQL, for a DBA to run.
pub fn migration_sql(kind: Kind) -> String {
    migrations(kind).iter().map(|(.., sql)| *sql).collect::<Vec<_>>().join("\n")
}

pub async fn migrate(database: &Database, schema: Schema) -> Result<Migrated> {
    let missing = missing(database, schema).await?;
    for (.., migration) in &missing {
        let mut transaction = database.begin(Access::Write).await?;
        for step in steps(migration) {
            transaction.script(&step).await?;
        }
        transaction.commit("migration").await?;
    }
    Ok(Migrated {
        database: database.name().into(),
        schema,
        applied: missing.iter().map(|(number, ..)| *number).collect(),
    })
}

/// A database that is a file has no DBA to ask, so it is migrated unasked.
pub async fn ensure_current(database: &Database, schema: Schema) -> Result<()> {
    if database.driver().kind().is_a_file() {
        migrate(database, schema).await?;
    } else if !missing(database, schema).await?.is_empty() {
        let name = database.name();
        return Err(Error::other(format!("database `{name}` lacks rowgate's current tables; run `rowgate migrate`")));
    }
    Ok(())
}

async fn missing(database: &Database, schema: Schema) -> Result<Vec<Migration>> {
    let (known, mut session, mut applied) =
        (migrations(database.driver().kind()), database.reader().await?, Vec::new());
    if session.tables(None).await?.iter().any(|table| table.name.matches("RG_MIGRATION")) {
        applied = session.fetch::<(i64,)>(sql!("SELECT VERSION FROM RG_MIGRATION")).await?;
    }
    if let Some((found,)) = applied.iter().find(|(found,)| known.iter().all(|(number, ..)| number != found)) {
        let name = database.name();
        return Err(Error::other(format!(
            "database `{name}` has migration {found}, from a newer rowgate; upgrade this one"
        )));
    }
    Ok(known.iter().filter(|(number, of, _)| *of == schema && !applied.contains(&(*number,))).copied().collect())
}

/// A line of `GO` or `/` ends a step, as in the vendors' own tools.
fn steps(migration: &str) -> Vec<String> {
    let lines: Vec<_> = migration.lines().filter(|line| !line.starts_with("--")).collect();
    let steps = lines.split(|line| matches!(*line, "GO" | "/")).map(|lines| lines.join("\n"));
    steps.filter(|step| !step.trim().is_empty()).collect()
}
