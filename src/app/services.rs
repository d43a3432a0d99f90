//! From names to services: those of routes, and those that PO_CC_MAIN selects.

use std::sync::Arc;

use async_trait::async_trait;

use super::App;
use crate::config::{CenterCutSettings, HookSettings, find};
use crate::engine::{
    AtLeastOnce, AtMostOnce, Hooks, IndeterminatePolicy, Key, Registry, Rules, Service, WithReceipts, Work,
};
use crate::error::suggestion;
use crate::services::to_broker;
use crate::services::{OnExisting, ServiceKind, ServiceSettings, WriteTables, WriteTablesSettings};
use crate::setting::Located;
use crate::store::{CenterCut, Receipts, Supersede};
use crate::{Error, Result};

impl App {
    /// The work of the service `name`, with no hooks.
    pub(super) async fn work_of(&self, name: &Located, mut rules: Rules) -> Result<Work> {
        let settings = self.config.services.get(name);
        let mut key =
            settings.and_then(|settings| Some(Key::field(settings.key.as_ref()?.to_string(), self.config.limits)));
        if let Some(ServiceKind::WriteTables(settings)) =
            settings.map(|settings| &settings.kind).filter(|_| key.is_none() && !rules.join)
        {
            key = Some(self.write_tables(name, settings).await?.key());
            // Such a message is the whole family, so a mended one takes the place of one that failed.
            if settings.on_existing != OnExisting::Update {
                rules.supersede = Supersede::Key;
            }
        }
        let service = match rules.indeterminate {
            IndeterminatePolicy::Fail => self.build_at_most_once(name).await?,
            _ => self.service(name).await?,
        };
        Ok(Work { service, key, hooks: Hooks::default(), rules })
    }

    async fn build_at_most_once(&self, name: &Located) -> Result<Service> {
        let kind = self.config.services.get(name).map(|settings| &settings.kind);
        let refuse = |reason: &str| {
            Err(Error::other(format!("`delivery = \"at_most_once\"` does not apply to `{name}`, {reason}")))
        };
        let service = match (self.service(name).await?, kind) {
            (Service::Transactional(_), _) => return refuse("which takes effect exactly once"),
            (
                _,
                Some(ServiceKind::Directory(_) | ServiceKind::Amqp(_) | ServiceKind::Nats(_) | ServiceKind::Kafka(_)),
            ) => {
                return refuse("which cannot tell whether a message that failed has arrived");
            }
            (Service::External(service), _) => match self.bare_service(name).await? {
                Service::Transactional(service) => {
                    let commits_itself = matches!(kind, Some(ServiceKind::Sql(sql)) if sql.commits_itself);
                    Arc::new(AtLeastOnce { service, commits_itself, reports_unknown_outcome: true })
                }
                Service::External(_) => service,
            },
        };
        Ok(Service::External(Arc::new(AtMostOnce { service, store: self.store().await? })))
    }

    async fn write_tables(&self, name: &Located, settings: &WriteTablesSettings) -> Result<WriteTables> {
        let mapping = find(&self.config.mappings, &settings.mapping, "mapping")?;
        settings
            .build(
                self.databases.get(&settings.database)?,
                mapping,
                self.sequencers_of_service(name.get_ref())?,
                self.config.limits,
            )
            .await
    }

    /// The service with the guarantee that its place allows.
    async fn service(&self, name: &Located) -> Result<Service> {
        let kind = self.config.services.get(name).map(|settings| &settings.kind);
        Ok(match self.service_without_receipts(name).await? {
            Service::Transactional(service) if !service.database().is(self.store_database()) => {
                match kind.and_then(ServiceKind::database) {
                    Some((_, false)) => Service::External(Arc::new(AtLeastOnce {
                        service,
                        commits_itself: false,
                        reports_unknown_outcome: false,
                    })),
                    _ => Service::Transactional(Arc::new(WithReceipts {
                        receipts: Receipts::open(service.database()).await?,
                        service,
                    })),
                }
            }
            service => service,
        })
    }

    pub(super) async fn service_without_receipts(&self, name: &Located) -> Result<Service> {
        Ok(match (self.bare_service(name).await?, self.config.services.get(name).map(|settings| &settings.kind)) {
            (Service::Transactional(service), Some(ServiceKind::Sql(sql))) if sql.commits_itself => {
                Service::External(Arc::new(AtLeastOnce {
                    service,
                    commits_itself: true,
                    reports_unknown_outcome: false,
                }))
            }
            (service, _) => service,
        })
    }

    async fn bare_service(&self, name: &Located) -> Result<Service> {
        let sequencers = self.sequencers_of_service(name.get_ref())?;
        let registered = |database| self.code.services.service(name.get_ref(), database, &sequencers);
        if !self.config.services.contains_key(name)
            && let Some(service) = registered(self.store_database())
        {
            return Ok(service);
        }
        match &find(&self.config.services, name, "service")?.kind {
            ServiceKind::Directory(settings) => settings.build(self.file.directory()),
            ServiceKind::Http(settings) => settings.build(self.file.directory()),
            ServiceKind::Amqp(settings) => to_broker(&**settings, self.file.directory()),
            ServiceKind::Nats(settings) => to_broker(&**settings, self.file.directory()),
            ServiceKind::Kafka(settings) => to_broker(&**settings, self.file.directory()),
            ServiceKind::Sql(settings) => Ok(Service::Transactional(Arc::new(
                settings.build(self.databases.get(&settings.database)?, sequencers, self.config.limits).await?,
            ))),
            ServiceKind::WriteTables(settings) => {
                let schema = self.xsd(&find(&self.config.mappings, &settings.mapping, "mapping")?.schema)?;
                Ok(Service::Transactional(Arc::new(self.write_tables(name, settings).await?.validating(schema))))
            }
            ServiceKind::Split(settings) => {
                let store = self.store().await?;
                let (main, tuning) = self
                    .center_cut(&store, settings.center_cut.get_ref())
                    .await
                    .map_err(|error| error.at(&settings.center_cut))?;
                let target = self.selected(&main).ok().and_then(|name| self.config.services.get(&name));
                if target
                    .is_some_and(|target| matches!(target.kind, ServiceKind::WriteTables(_) | ServiceKind::Split(_)))
                {
                    let message = "`split` makes JSON records, and the service of this center-cut reads only XML";
                    return Err(Error::setting(&settings.center_cut, message));
                }
                Ok(Service::Transactional(Arc::new(settings.build(
                    store,
                    tuning,
                    self.xsd(&settings.schema)?,
                    self.config.limits,
                )?)))
            }
            ServiceKind::Rust(settings) => registered(self.databases.or_store(settings.database.as_ref())?)
                .ok_or_else(|| Error::setting(name, format!("this program has no Rust service `{name}`"))),
        }
    }

    /// The service that a center-cut's row selects. One that names its application or group wins.
    fn selected(&self, main: &CenterCut) -> Result<Located> {
        let wanted = main.service.as_deref().unwrap_or_default();
        let fits = |needed: &Option<String>, given: &Option<String>| needed.is_none() || needed == given;
        let is_selected = |(name, settings): &(&Located, &ServiceSettings)| {
            settings.name.as_ref().unwrap_or(name.get_ref()) == wanted
                && fits(&settings.application, &main.application)
                && fits(&settings.group, &main.group)
        };
        let candidates = self.config.services.iter().filter(is_selected);
        let configured = candidates
            .max_by_key(|(_, settings)| (settings.group.is_some(), settings.application.is_some()))
            .map(|(name, _)| name.clone());
        let registered = || {
            self.code.services.service(wanted, self.store_database(), &self.sequencers).map(|_| Located::given(wanted))
        };
        // `[center_cuts.ID]` names its service by the key, and leaves APP_NAME and SVC_GRP_NAME empty.
        let is_declared = self.config.center_cuts.contains_key(main.cc_id.as_str())
            && main.application.is_none()
            && main.group.is_none();
        let declared = self.config.services.get_key_value(wanted).filter(|_| is_declared).map(|(name, _)| name.clone());
        configured.or(declared).or_else(registered).ok_or_else(|| {
            let hint = match self.config.services.contains_key(wanted) {
                true => " for its APP_NAME and SVC_GRP_NAME".into(),
                false => suggestion(wanted, self.config.services.keys().map(|name| name.get_ref().as_str())),
            };
            Error::other(format!("center-cut {} names the service `{wanted}`, and there is none{hint}", main.cc_id))
        })
    }

    pub(super) fn center_cut_settings(&self, cc_id: &str) -> Option<&CenterCutSettings> {
        self.config.center_cuts.get(cc_id).or(self.config.center_cuts.get("*"))
    }

    async fn center_cut_work(&self, main: &CenterCut) -> Result<Work> {
        let rules = self.center_cut_settings(&main.cc_id).unwrap_or(&CenterCutSettings::default()).rules()?;
        let name = self.selected(main)?;
        // Every record of an execution is accounted for by itself.
        let mut work = Work { rules, ..self.work_of(&name, rules).await? };
        if let Some(hooks) = &main.hooks {
            let [around_execution, around_record] = match self.config.hooks.get(hooks.as_str()) {
                Some(settings) => self.configured_hooks(settings, &work.service).await?,
                None => self.code.services.hooks(hooks).ok_or_else(|| {
                    Error::other(format!(
                        "center-cut {} names the hooks `{hooks}`; add [hooks.\"{hooks}\"], or clear HANDLER_CLASS",
                        main.cc_id
                    ))
                })?,
            };
            work.hooks = around_execution;
            work.service = match &work.service {
                // One receipt covers the hooks too, so it goes around them.
                Service::Transactional(service) if !service.database().is(self.store_database()) => {
                    let Service::Transactional(service) = around_record.around(self.bare_service(&name).await?) else {
                        unreachable!("it keeps its kind")
                    };
                    Service::Transactional(Arc::new(WithReceipts {
                        receipts: Receipts::open(service.database()).await?,
                        service,
                    }))
                }
                service => around_record.around(service.clone()),
            };
        }
        match (&work.service, &work.key) {
            (Service::External(_), _) if rules.join => {
                Err(Error::other(format!("JOIN needs a service that can roll back, and `{name}` cannot")))
            }
            (_, Some(_)) if rules.join => Err(Error::other(format!(
                "JOIN cannot keep the order of `key`, which `{name}` has, since a chunk mixes keys"
            ))),
            _ => Ok(work),
        }
    }

    async fn configured_hooks(&self, settings: &HookSettings, main: &Service) -> Result<[Hooks; 2]> {
        let mut hooks: [Option<Service>; 4] = Default::default();
        let names =
            [&settings.before_execution, &settings.after_execution, &settings.before_record, &settings.after_record];
        for (i, name) in names.into_iter().enumerate() {
            let Some(name) = name else { continue };
            hooks[i] = Some(match (i, main) {
                (2.., Service::Transactional(main)) => match self.bare_service(name).await? {
                    Service::Transactional(hook) if hook.database().is(main.database()) => Service::Transactional(hook),
                    _ => {
                        return Err(Error::setting(
                            name,
                            "a hook around each record runs in the service's transaction, so it must be on the same database",
                        ));
                    }
                },
                (2.., _) => self.bare_service(name).await?,
                _ => self.service(name).await?,
            });
        }
        let [before_execution, after_execution, before_record, after_record] = hooks;
        Ok([
            Hooks { before: before_execution, after: after_execution },
            Hooks { before: before_record, after: after_record },
        ])
    }
}

#[async_trait]
impl Registry for App {
    async fn work(&self, center_cut: &CenterCut) -> Result<Work> {
        self.center_cut_work(center_cut).await.map_err(|error| self.file.locate(error))
    }
}
