//! Databases as the rest of rowgate uses them: pooled, timed, in transactions.

mod admission;
mod binding;
mod catalog;
mod database;
mod login;
mod pool;
mod session;
mod user_sql;
mod writes;

pub(crate) use binding::sql;
pub use binding::{Bind, FromRow, FromValue, Sql};
pub use catalog::columns_of;
pub use database::{Beginning, Database, DatabaseSettings, Roles};
pub use session::{Session, Transaction};
pub use user_sql::{Prepared, Progress};
pub use writes::{Change, Writes};
