//! rowgate with a service and a hook of its own. From this folder:
//!
//!     sqlite3 bank.db < ../interest/bank.sql
//!     cargo run --example library -- cc load INTEREST jan ../interest/postings.csv --amount amount
//!     cargo run --example library -- cc run INTEREST jan

use rowgate::{DatabaseService, Db, Failure, Hook, Program, Record, async_trait};

struct Post;

#[async_trait]
impl DatabaseService for Post {
    async fn call(&self, record: &Record, db: &mut Db<'_>) -> Result<(), Failure> {
        let (account, amount) = (record.field("account")?, record.field("amount")?);
        if db.query("SELECT 1 FROM account WHERE id = :id", std::slice::from_ref(&account)).await?.is_empty() {
            return Err(Failure::Rejected("no such account".into()));
        }
        db.execute("INSERT INTO posting (account, amount) VALUES (:account, :amount)", &[account, amount]).await
    }
}

struct Announce;

#[async_trait]
impl Hook for Announce {
    async fn after_execution(&self, summary: &Record) -> Result<(), Failure> {
        eprintln!("posted {}", summary.field("done.amount")?.text().unwrap_or_default());
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    Program::new().database_service("post", Post).hook("announce", Announce).main()
}
