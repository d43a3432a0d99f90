//! The time zone and the order of date fields that psql would get, which the ERP's views and defaults depend on.

use sqlx::{PgConnection, Row};

use super::PostgresSql;
use crate::database::Dialect;

#[derive(Clone)]
pub(super) struct Locale {
    pub time_zone: String,
    /// `MDY`, `DMY` or `YMD`.
    date_order: String,
}

impl Locale {
    /// Asks a session that sqlx has not overridden. An unprivileged role cannot read the server's files.
    pub async fn query(connection: &mut PgConnection) -> sqlx::Result<Self> {
        const QUERY: &str = "SELECT current_setting('TimeZone'), split_part(current_setting('DateStyle'), ', ', 2)";
        let row = sqlx::raw_sql(QUERY).fetch_one(connection).await?;
        Ok(Self { time_zone: row.try_get(0)?, date_order: row.try_get(1)? })
    }

    /// The statements that give a session this locale. Dates are still output in ISO 8601.
    pub fn to_script(&self) -> String {
        let time_zone = PostgresSql.literal(&self.time_zone);
        let date_style = PostgresSql.literal(&format!("ISO, {}", self.date_order));
        format!("SET TimeZone = {time_zone}; SET DateStyle = {date_style}")
    }
}
