//! `check` and `preview`. Neither changes a row.

use std::collections::BTreeMap;

use rowgate_adapters::database::{Access, Column, Origin, Table};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::App;
use super::routes::Leg;
use crate::config::find;
use crate::engine::Registry;
use crate::engine::Service;
use crate::error::{Error, Result};
use crate::mapping::{Mapping, Node};
use crate::services::ServiceKind;
use crate::setting::Located;
use crate::sources::{SourceSettings, TriggerSource, preview_by_links};
use crate::sql::{Database, sql};
use crate::store::{self, DEFAULT_CONCURRENCY, ensure_current};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    Warning,
    Error,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Finding {
    pub subject: String,
    pub level: Level,
    pub text: String,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Findings(pub Vec<Finding>);

#[derive(Debug, clap::Args, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PreviewQuery {
    pub mapping: String,
    /// The root row's key; a composite one as 10248,11
    pub key: String,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Preview {
    pub message: String,
}

impl App {
    pub async fn check(&self) -> Findings {
        let mut all = Vec::new();
        let mut add = |subject: String, found: Result<(String, Vec<String>)>| match found {
            Ok((text, warnings)) => {
                all.push(Finding { subject: subject.clone(), level: Level::Ok, text });
                all.extend(warnings.into_iter().map(|text| Finding {
                    subject: subject.clone(),
                    level: Level::Warning,
                    text,
                }));
            }
            Err(error) => all.push(Finding { subject, level: Level::Error, text: self.file.locate(error).to_string() }),
        };
        let fine = |text: &str| (text.to_owned(), vec![]);
        for database in self.databases.all() {
            add(format!("database {}", database.name()), database.reader().await.map(|_| fine("connects")));
        }
        add("store".into(), self.check_store().await.map(|()| fine("has rowgate's tables, and may write them")));
        match self.legs() {
            Ok(legs) => {
                if let Err(error @ Error::Setting { .. }) = self.check_rivals().await {
                    add("routes".into(), Err(error));
                }
                if let Err(error @ Error::Conflict(_)) = self.check_nothing_is_stranded().await {
                    add("routes".into(), Err(error));
                }
                for leg in legs {
                    add(format!("route {}", leg.name), self.check_route(&leg).await);
                }
            }
            Err(error) => add("routes".into(), Err(error)),
        }
        for (name, settings) in &self.config.services {
            add(format!("service {name}"), self.check_service(name, &settings.kind).await.map(fine));
        }
        for (name, settings) in &self.config.jobs {
            let checked =
                async { crate::jobs::check(settings, &self.setup(settings, &self.store().await?)?, usize::MAX).await };
            add(format!("job {name}"), checked.await.map(|()| fine("its tasks fit their tables")));
        }
        for (subject, warning) in self.list_connection_shortages().await.unwrap_or_default() {
            add(subject, Ok(("has a service".into(), vec![warning])));
        }
        let schedules = self.schedules().map(|schedules| schedules.len());
        if !matches!(schedules, Ok(0)) {
            add("schedules".into(), schedules.map(|_| fine("each has a next firing")));
        }
        if let Some(alerts) = &self.config.alerts {
            add("alerts".into(), self.alert_service().await.map(|_| fine(&format!("go to {}", alerts.service))));
        }
        if let Some(http) = &self.config.http {
            add("http".into(), http.check().map(|()| fine("needs its token")));
        }
        Findings(all)
    }

    /// Has the next login to each database try the server, even during the pause after a refusal.
    pub fn request_login_attempts(&self) {
        self.databases.all().into_iter().for_each(Database::request_login_attempt);
    }

    /// Each route or center-cut whose CONCURRENT_NUM is more than its service's database has connections for.
    async fn list_connection_shortages(&self) -> Result<Vec<(String, String)>> {
        let mut tunings = BTreeMap::new();
        for (cc_id, settings) in &self.config.center_cuts {
            tunings.insert(cc_id.to_string(), settings.tuning()?);
        }
        for leg in self.legs()? {
            tunings.insert(leg.cc_id, leg.settings.tuning(&leg.service)?);
        }
        let mut stored = self.store().await?.center_cuts().await?;
        for cc_id in stored.keys() {
            tunings.entry(cc_id.clone()).or_default();
        }
        let mut shortages = Vec::new();
        for (cc_id, tuning) in tunings {
            let Some(main) = tuning.applied(&cc_id, stored.remove(&cc_id)) else { continue };
            let Ok(Service::Transactional(service)) = self.work(&main).await.map(|work| work.service) else { continue };
            let (database, concurrency) = (service.database(), main.concurrency);
            let max_calls = database.get_max_parallel_calls();
            // The default concurrency on the default pool is nobody's choice.
            let is_chosen =
                tuning.concurrency.is_some() || concurrency != DEFAULT_CONCURRENCY || !database.has_default_size();
            if is_chosen && !database.driver().kind().is_a_file() && concurrency > max_calls as i64 {
                let warning = format!(
                    "CONCURRENT_NUM is {concurrency}, and database `{}` has connections for {max_calls} calls at once; \
                     raise its `connections` by {}",
                    database.name(),
                    concurrency - max_calls as i64
                );
                shortages.push((format!("{} {cc_id}", if main.is_route { "route" } else { "center-cut" }), warning));
            }
        }
        Ok(shortages)
    }

    async fn check_store(&self) -> Result<()> {
        for (database, schema) in self.schemas()? {
            ensure_current(database, schema).await?;
        }
        self.store().await?;
        may(self.store_database(), store::UPDATES_TO_TRY.map(String::from)).await
    }

    /// Its guarantee, and the indexes that it lacks.
    async fn check_route(&self, leg: &Leg<'_>) -> Result<(String, Vec<String>)> {
        self.source(&leg.cc_id, leg.settings).await?;

        let (mut warnings, in_store) =
            (Vec::new(), |name: &Located| self.databases.get(name).is_ok_and(|own| own.is(self.store_database())));
        if let Some(wired) = self.wire()?.iter().find(|wired| wired.name == *leg.route && leg.is_first()) {
            warnings = check_trigger_source(&wired.source).await?;
        }
        // A store that cannot be opened has a finding of its own.
        if let Ok(store) = self.store().await {
            super::serve::check_routes_have_no_hooks(&store, std::slice::from_ref(leg)).await?;
            if leg.is_first() {
                self.check_capture(&store, leg).await?;
            }
        }
        let taken = match &leg.settings.from {
            SourceSettings::Procedure(from) | SourceSettings::Query(from) if !in_store(&from.database) => {
                "at least once"
            }
            SourceSettings::Amqp(_) => "exactly once if the message has an id",
            SourceSettings::Http(_) => "exactly once if the request has an Idempotency-Key",
            _ => "exactly once",
        };
        let delivered = match self.work_of(&leg.service, leg.settings.rules()).await?.service {
            Service::External(_) => "at least once, always under the same id",
            Service::Transactional(service) if service.database().is(self.store_database()) => {
                "exactly once, with the record's status"
            }
            Service::Transactional(_) => "exactly once, with a receipt",
        };
        Ok((format!("into the ledger {taken}; to {} {delivered}", leg.service), warnings))
    }

    async fn check_service(&self, name: &Located, kind: &ServiceKind) -> Result<&'static str> {
        self.work_of(name, Default::default()).await?;
        let ServiceKind::WriteTables(settings) = kind else {
            return Ok(if kind.database().is_some() {
                "fits its database"
            } else {
                "its settings are sound; nothing was sent"
            });
        };
        let (database, mapping) =
            (self.databases.get(&settings.database)?, self.plan_mapping(&settings.mapping, &settings.database).await?);
        let insert = |node: &Node| {
            let column = node.table.columns.iter().find(|column| column.origin == Origin::Given && !node.is_lookup)?;
            Some(format!("INSERT INTO {0} ({1}) SELECT {1} FROM {0}", node.table.name, column.name))
        };
        may(database, mapping.root.list_nodes().into_iter().filter_map(insert).collect::<Vec<_>>())
            .await
            .map(|()| "may write its tables")
    }

    async fn plan_mapping(&self, name: &Located, database: &Located) -> Result<Mapping> {
        let settings = find(&self.config.mappings, name, "mapping")?;
        Mapping::plan(
            settings,
            &self.databases.get(database)?.reader().await?.catalog(&settings.tables()).await?,
            self.config.limits.depth,
        )
    }

    pub async fn preview(&self, PreviewQuery { mapping, key }: &PreviewQuery) -> Result<Preview> {
        let name = Located::given(mapping);
        let settings =
            find(&self.config.mappings, &name, "mapping").map_err(|error| Error::Missing(error.to_string()))?;
        let previewing = async {
            let message = match self.wire()?.iter().find(|wired| wired.mapping == name) {
                Some(wired) => wired.source.preview(key).await?,
                None => {
                    let (database, planned) = self.mapping_in_use(&name).await?;
                    preview_by_links(
                        database.begin(Access::Snapshot).await?,
                        &planned,
                        key,
                        self.config.limits.message.0,
                    )
                    .await?
                }
            };
            self.xsd(&settings.schema)?
                .iter()
                .try_for_each(|schema| schema.validate(&message))
                .map_err(Error::Conflict)?;
            Ok(Preview { message })
        };
        self.located(previewing).await
    }
}

/// Runs each statement for no row, and rolls back: only the grants can fail.
async fn may(database: &Database, statements: impl IntoIterator<Item = String>) -> Result<()> {
    let mut transaction = database.begin(Access::Write).await?;
    for statement in Vec::from_iter(statements) {
        if let Err(error) = transaction.execute(sql!(format!("{statement} WHERE 1 = 0"))).await {
            return transaction.abandon(error).await;
        }
    }
    transaction.rollback().await;
    Ok(())
}

async fn check_trigger_source(source: &TriggerSource) -> Result<Vec<String>> {
    let (plan, database) = (source.plan(std::time::Duration::ZERO).await?, source.database());
    let status = &plan.table.status_column().name;
    may(database, [format!("UPDATE {} SET {status} = {status}", plan.table.name)]).await?;
    let mut session = database.reader().await?;
    let trigger_table = session.describe(&plan.table.name).await?;
    let mut wanted: Vec<(&Table, Vec<&Column>)> =
        plan.table.indexes().into_iter().map(|columns| (&trigger_table, columns)).collect();
    for node in plan.mapping.root.list_nodes() {
        let columns = Vec::from_iter(
            node.columns.iter().map(|column| database.dialect().read(column)).chain(node.expressions.clone()),
        );
        session
            .fetch::<Vec<_>>(sql!(format!("SELECT {} FROM {} t WHERE 1 = 0", columns.join(", "), node.table.name)))
            .await?;
        // A view has no key, and no index that would show.
        wanted.extend(
            (!node.link.is_empty() && !node.table.key.is_empty())
                .then(|| (&node.table, node.link.iter().map(|(column, _)| column).collect())),
        );
    }
    let mut warnings = Vec::new();
    for (table, columns) in wanted {
        let leading = if std::ptr::eq(table, &trigger_table) { &columns[..1] } else { &columns[..] };
        if !session.has_index(table, leading).await? {
            let (name, list) = (
                table.name.name.as_str(),
                Vec::from_iter(columns.iter().map(|column| column.name.to_string())).join(", "),
            );
            let index = rowgate_adapters::database::Name::from(format!("{name}_{}", columns[0].name.as_str()).as_str());
            let on =
                if database.driver().kind().is_a_file() { table.name.name.to_string() } else { table.name.to_string() };
            warnings.push(format!("{name} lacks an index, and is read whole: CREATE INDEX {index} ON {on} ({list})"));
        }
    }
    Ok(warnings)
}
