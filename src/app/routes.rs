//! From the settings of routes to their sources, checked against the databases.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::App;
use crate::config::{RouteSettings, find};
use crate::engine::Source;
use crate::error::suggestion;
use crate::mapping::Mapping;
use crate::record::Fingerprint;
use crate::services::ServiceKind;
use crate::setting::Secret;
use crate::setting::{Located, Names, Spanned};
use crate::sources::{Admission, FromQueue, Posted};
use crate::sources::{Plan, SourceSettings, TriggerSettings, TriggerSource};
use crate::sql::Database;
use crate::store::Store;
use crate::xsd::Schema;
use crate::{Error, Result};

const FAN_OUT: &str = "give one route a list of services in `to`";

/// How long a report waits for a database other than the store.
const REPORT_TIMEOUT: Duration = Duration::from_secs(3);

/// A route from a trigger table.
pub(super) struct Wired {
    pub name: Located,
    pub mapping: Located,
    pub source: TriggerSource,
}

/// A route on its way to one of its services. Each has a ledger of its own.
pub(super) struct Leg<'a> {
    pub name: String,
    pub cc_id: String,
    pub route: &'a Located,
    pub settings: &'a RouteSettings,
    pub service: Located,
}

impl Leg<'_> {
    pub fn is_first(&self) -> bool {
        Names::located(&self.settings.to).next().as_ref() == Some(&self.service)
    }
}

/// The CC_ID of a route's leg to any service but its first.
pub(super) fn further_cc_id(id: &str, service: &Located) -> String {
    let plain = format!("{id}-{service}");
    let fits = plain.len() <= 20 && plain.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if fits { plain } else { format!("{id:.11}-{:.8}", Fingerprint::of(&[&plain]).to_string()) }
}

impl App {
    pub(super) fn legs(&self) -> Result<Vec<Leg<'_>>> {
        let mut legs: Vec<Leg<'_>> = Vec::new();
        for (route, settings) in &self.config.routes {
            let (id, is_alone) = (settings.cc_id(route)?, Names::located(&settings.to).count() == 1);
            for (i, service) in Names::located(&settings.to).enumerate() {
                let name = if is_alone { route.to_string() } else { format!("{route}/{service}") };
                let cc_id = if i == 0 { id.to_string() } else { further_cc_id(id.get_ref(), &service) };
                if let Some(other) =
                    legs.iter().find(|other| other.name == name || other.cc_id.eq_ignore_ascii_case(&cc_id))
                {
                    return Err(Error::setting(id, format!("route `{}` has this id too", other.name)));
                }
                settings.tuning(&service)?;
                legs.push(Leg { name, cc_id, route, settings, service });
            }
        }
        Ok(legs)
    }

    /// By their route's name, their own, or their CC_ID.
    pub(super) fn legs_named(&self, name: &str) -> Result<Vec<Leg<'_>>> {
        let legs = self.legs().map_err(|error| self.file.locate(error))?;
        let (named, others): (Vec<_>, Vec<_>) =
            legs.into_iter().partition(|leg| leg.route.get_ref() == name || leg.name == name || leg.cc_id == name);
        let hint = || suggestion(name, others.iter().map(|leg| leg.name.as_str()));
        if named.is_empty() { Err(Error::Missing(format!("`{name}` is not a route{}", hint()))) } else { Ok(named) }
    }

    pub(super) fn leg(&self, name: &str) -> Result<Leg<'_>> {
        <[_; 1]>::try_from(self.legs_named(name)?).map(|[leg]| leg).map_err(|legs| {
            let names = Vec::from_iter(legs.iter().map(|leg| leg.name.as_str())).join(" or ");
            Error::Request(format!("`{name}` has several services; name {names}"))
        })
    }

    /// The routes from trigger tables. Checks every reference, without connecting.
    pub(super) fn wire(&self) -> Result<&[Wired]> {
        let wired = self.config.routes.iter().filter_map(|(name, route)| match &route.from {
            SourceSettings::TriggerTable(from) => Some(self.trigger_source(from, route).map(|source| Wired {
                name: name.clone(),
                mapping: from.mapping.clone(),
                source,
            })),
            _ => None,
        });
        match self.wired.get() {
            Some(known) => Ok(known),
            None => wired.collect::<Result<_>>().map(|wired| self.wired.get_or_init(|| wired).as_slice()),
        }
    }

    fn trigger_source(&self, from: &TriggerSettings, route: &RouteSettings) -> Result<TriggerSource> {
        let (database, mapping) =
            (self.databases.get(&from.database)?, find(&self.config.mappings, &from.mapping, "mapping")?);
        Ok(TriggerSource::new(
            database.clone(),
            from.clone(),
            mapping.clone(),
            route.amount.clone(),
            self.config.limits,
        ))
    }

    pub(super) async fn source(&self, cc_id: &str, route: &RouteSettings) -> Result<Box<dyn Source>> {
        let (amount, limits) = (route.amount.as_ref(), self.config.limits);
        match &route.from {
            SourceSettings::TriggerTable(from) => {
                let schema = self.xsd(&find(&self.config.mappings, &from.mapping, "mapping")?.schema)?;
                Ok(Box::new(self.trigger_source(from, route)?.validating(schema).scouted_by(&self.scouts)))
            }
            SourceSettings::Directory(from) => {
                from.build(self.file.directory(), amount, limits, self.memory_budget.clone())
            }
            SourceSettings::Procedure(from) | SourceSettings::Query(from) => {
                from.build(self.databases.get(&from.database)?, amount, limits).await
            }
            SourceSettings::Http(from) => {
                from.token.iter().try_for_each(Secret::check_token)?;
                let no_port = || Error::setting(&route.to, "a route from `http` needs the table [http]");
                self.config.http.as_ref().map(|_| Box::new(Posted) as Box<dyn Source>).ok_or_else(no_port)
            }
            other => {
                let queue = other.broker().expect("the others are brokers").queue(cc_id, self.file.directory())?.0;
                Ok(Box::new(FromQueue::new(
                    queue,
                    self.admission(self.store().await?, route),
                    self.memory_budget.clone(),
                )))
            }
        }
    }

    pub(super) fn admission(&self, store: Store, route: &RouteSettings) -> Admission {
        Admission { store, amount: route.amount.as_ref().map(Located::to_string), limits: self.config.limits }
    }

    /// Refuses two routes that would each get only some of one source's messages.
    pub(super) async fn check_rivals(&self) -> Result<()> {
        let (mut taken, base) = (HashMap::new(), self.file.directory());
        for (name, route) in &self.config.routes {
            let place = match &route.from {
                SourceSettings::Directory(from) => Some(from.place(base)),
                SourceSettings::Procedure(from) | SourceSettings::Query(from) => {
                    let database = self.databases.get(&from.database)?;
                    from.place().map(|place| format!("{} {place}", database.name()))
                }
                other => other
                    .broker()
                    .map(|broker| broker.queue(route.cc_id(name)?.get_ref(), base))
                    .transpose()?
                    .map(|(_, place)| place),
            };
            if let Some(rival) = place.and_then(|place| taken.insert(place, name)) {
                return Err(Error::setting(
                    name,
                    format!("route `{rival}` has this source too, and each would get only some; {FAN_OUT}"),
                ));
            }
        }
        plan_routes(self.wire()?).await.map(drop)
    }

    pub(super) fn xsd(&self, files: &Option<Spanned<Names>>) -> Result<Option<Schema>> {
        files.as_ref().map(|files| Schema::load(self.file.directory(), files)).transpose()
    }

    pub async fn schema(&self, name: &str) -> Result<String> {
        self.located(self.mapping_in_use(&Located::given(name))).await?.1.xsd().map_err(Error::other)
    }

    /// A mapping with the tables of the first database that a route or service uses it on, or else the store's.
    pub(super) async fn mapping_in_use(&self, name: &Located) -> Result<(&Database, Mapping)> {
        let settings = find(&self.config.mappings, name, "mapping")?;
        let of_routes = self.config.routes.values().filter_map(|route| match &route.from {
            SourceSettings::TriggerTable(from) => Some((&from.mapping, &from.database)),
            _ => None,
        });
        let of_services = self.config.services.values().filter_map(|service| match &service.kind {
            ServiceKind::WriteTables(to) => Some((&to.mapping, &to.database)),
            _ => None,
        });
        let database = self.databases.or_store(
            of_routes.chain(of_services).find(|(mapping, _)| *mapping == name).map(|(_, database)| database),
        )?;
        let catalog = database.reader().await?.catalog(&settings.tables()).await?;
        Ok((database, Mapping::plan(settings, &catalog, self.config.limits.depth)?))
    }
}

/// Routes that share a trigger table.
pub(super) struct Shared<'a> {
    pub routes: Vec<(&'a Wired, Arc<Plan>)>,
}

/// Routes by trigger table, and why any others do not fit their catalog.
pub(super) struct PlannedRoutes<'a> {
    pub tables: Vec<Shared<'a>>,
    pub failures: Vec<Error>,
}

pub(super) async fn within_report_timeout<T>(
    database_name: &str,
    reading: impl Future<Output = Result<T>>,
) -> Result<T> {
    let result = tokio::time::timeout(REPORT_TIMEOUT, reading).await;
    result.unwrap_or_else(|_| {
        Err(Error::other(format!("database `{database_name}`: no answer within {REPORT_TIMEOUT:?}")))
    })
}

/// Checks each route against the catalog. Fails only if two would take the same rows.
pub(super) async fn plan_routes(routes: &[Wired]) -> Result<PlannedRoutes<'_>> {
    let mut plannings = Vec::new();
    for Wired { source, .. } in routes {
        plannings.push(within_report_timeout(source.database().name(), source.plan(Duration::MAX)));
    }
    let (mut tables, mut failures) = (Vec::<Shared<'_>>::new(), Vec::new());
    for (route, planned) in routes.iter().zip(join_all(plannings).await) {
        let plan = match planned {
            Ok(plan) => plan,
            Err(error) => {
                failures.push(error);
                continue;
            }
        };
        let same_table = |shared: &&mut Shared<'_>| {
            let (other, theirs) = &shared.routes[0];
            other.source.database().is(route.source.database()) && theirs.table.name == plan.table.name
        };
        let Some(shared) = tables.iter_mut().find(same_table) else {
            tables.push(Shared { routes: vec![(route, plan)] });
            continue;
        };
        let root = &plan.mapping.root.table.name.name;
        if let Some((rival, _)) =
            shared.routes.iter().find(|(_, theirs)| theirs.mapping.root.table.name.name.matches(root.as_str()))
        {
            let message = format!(
                "route `{}` takes the trigger rows of `{}` too, and each would get only some; {FAN_OUT}",
                rival.name,
                root.as_str()
            );
            return Err(Error::setting(&route.name, message));
        }
        shared.routes.push((route, plan));
    }
    Ok(PlannedRoutes { tables, failures })
}
