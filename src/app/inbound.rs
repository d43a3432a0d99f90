//! Trigger rows in the direction I that the ERP has refused, or has not taken.

use schemars::JsonSchema;
use serde::Serialize;

use super::App;
use super::routes::within_report_timeout;
use crate::Result;
use crate::services::ServiceKind;
use crate::setting::Located;
use crate::sources::SourceSettings;
use crate::sql::Session;
use crate::trigger_table::{ColumnNames, StatusValues, Strays, TriggerRowReport, TriggerStatus, TriggerTable};

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct InboundStatus {
    pub database: String,
    pub table: String,
    /// Rows at 0, which the ERP has yet to take.
    pub waiting: Strays,
    /// Rows that the ERP has turned to 3.
    pub failed: Strays,
}

/// A trigger table, as a service or a route names it.
#[derive(PartialEq)]
struct TableSettings<'a> {
    database: &'a Located,
    table: &'a Located,
    columns: &'a ColumnNames,
    statuses: &'a StatusValues,
}

impl App {
    /// Adds to `unreachable` the reason for each table that it cannot read.
    pub(super) async fn survey_inbound(&self, unreachable: &mut Vec<String>) -> Vec<InboundStatus> {
        let mut statuses: Vec<InboundStatus> = Vec::new();
        for settings in self.list_trigger_tables() {
            let surveying = async {
                let (table, mut session) = self.open_trigger_table(&settings).await?;
                Ok(InboundStatus {
                    database: session.database().name().into(),
                    table: table.name.name.as_str().into(),
                    waiting: table.count_inbound(&mut session, TriggerStatus::New).await?,
                    failed: table.count_inbound(&mut session, TriggerStatus::Error).await?,
                })
            };
            match within_report_timeout(settings.database.get_ref(), surveying).await {
                Ok(status)
                    if statuses.iter().any(|own| own.database == status.database && own.table == status.table) => {}
                Ok(status) => statuses.push(status),
                Err(error) => unreachable.push(self.file.locate(error).to_string()),
            }
        }
        statuses
    }

    /// The inbound rows with this Tablekey that are 0 or 3.
    pub(super) async fn trace_inbound(&self, key: &str, unreachable: &mut Vec<String>) -> Vec<TriggerRowReport> {
        let mut rows = Vec::new();
        for settings in self.list_trigger_tables() {
            let searching = async {
                let (table, mut session) = self.open_trigger_table(&settings).await?;
                table.find_inbound(&mut session, key).await
            };
            match within_report_timeout(settings.database.get_ref(), searching).await {
                Ok(found) => rows.extend(found),
                Err(error) => unreachable.push(self.file.locate(error).to_string()),
            }
        }
        rows
    }

    fn list_trigger_tables(&self) -> Vec<TableSettings<'_>> {
        let of_services = self.config.services.values().filter_map(|service| {
            let ServiceKind::WriteTables(to) = &service.kind else { return None };
            let table = to.trigger_table.as_ref()?;
            Some(TableSettings { database: &to.database, table, columns: &to.columns, statuses: &to.statuses })
        });
        let of_routes = self.config.routes.values().filter_map(|route| {
            let SourceSettings::TriggerTable(from) = &route.from else { return None };
            let (columns, statuses) = (&from.columns, &from.statuses);
            Some(TableSettings { database: &from.database, table: &from.table, columns, statuses })
        });
        let mut tables = Vec::new();
        for table in of_services.chain(of_routes) {
            if !tables.contains(&table) {
                tables.push(table);
            }
        }
        tables
    }

    async fn open_trigger_table(&self, settings: &TableSettings<'_>) -> Result<(TriggerTable, Session)> {
        let TableSettings { database, table, columns, statuses } = *settings;
        let mut session = self.databases.get(database)?.reader().await?;
        let catalog = session.catalog(&[table]).await?;
        Ok((TriggerTable::new(&catalog[table.get_ref()], table, columns, statuses, self.config.limits.depth)?, session))
    }
}
