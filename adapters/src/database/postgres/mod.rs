//! PostgreSQL, on sqlx. Sets travel as arrays.

mod calls;
mod catalog;
mod connection;
mod copy;
mod dialect;
mod errors;
mod exactness;
mod locale;
mod planner;
mod probe;
mod relay;
mod request;
mod reservation;
mod tls;
mod unjoined;
mod user_sql;
mod values;

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::postgres::{PgListener, PgPoolOptions};

use super::{Connection, Dialect, Driver, Kind, Options, bad_url, is_loopback, parse_url};
use crate::{Error, ErrorKind, Result};
pub(super) use dialect::PostgresSql;
use locale::Locale;
use relay::{Relay, Server};
use tls::TlsSettings;

const STATEMENT_CACHE_CAPACITY: usize = 256;
/// How long a probed locale serves new sessions.
const MAX_LOCALE_AGE: Duration = Duration::from_secs(60);

const FILE_PARAMETERS: [&str; 3] = ["sslrootcert", "sslcert", "sslkey"];
const OTHER_PARAMETERS: [&str; 9] =
    ["sslmode", "host", "hostaddr", "port", "dbname", "user", "password", "application_name", "options"];

pub(super) struct Postgres {
    server: Server,
    options: Options,
    address: String,
    /// The latest probe, and when it was made.
    locale: tokio::sync::Mutex<Option<(Instant, Locale)>>,
}

impl Postgres {
    pub fn new(url: &str, options: Options) -> Result<Self> {
        let mut url = parse_url(url)?;
        let mut parameters: Vec<_> = url.query_pairs().into_owned().collect();
        for (name, value) in &mut parameters {
            if FILE_PARAMETERS.contains(&name.as_str()) {
                if value != SYSTEM_ROOTS {
                    *value = options.directory.join(&value).to_string_lossy().into();
                }
            } else if !OTHER_PARAMETERS.contains(&name.as_str()) {
                // The driver would ignore it, and a misspelt `sslmode` must not pass unseen.
                let known = [&OTHER_PARAMETERS[..], &FILE_PARAMETERS].concat().join(", ");
                return Err(bad_url(format!("it has a parameter that is not one of {known}")));
            }
        }
        url.query_pairs_mut().clear().extend_pairs(&parameters);
        let server = parse_server(&url, &parameters.into_iter().collect())?;
        Ok(Self { server, options, address: url.into(), locale: Default::default() })
    }

    /// The options for sqlx to connect with, and the relay that they name if `sslrootcert` needs one.
    async fn prepare_connection(&self) -> Result<(PgConnectOptions, Option<Relay>)> {
        let Server { tls, options, .. } = &self.server;
        if !tls.is_enabled() || tls.root_certificate.is_none() || self.server.get_socket_directory().is_some() {
            return Ok((options.clone(), None));
        }
        let relay = Relay::open(&self.server).await.map_err(|error| errors::at_login(error.into()))?;
        Ok((relay.options.clone(), Some(relay)))
    }

    async fn get_locale(&self) -> Result<Locale> {
        let mut cached = self.locale.lock().await;
        if let Some((probed_at, locale)) = &*cached
            && probed_at.elapsed() < MAX_LOCALE_AGE
        {
            return Ok(locale.clone());
        }
        let mut locale = probe::probe_server(&self.server, cached.is_none()).await?;
        if let Some(time_zone) = self.options.time_zone.clone().or_else(|| std::env::var("PGTZ").ok()) {
            locale.time_zone = time_zone;
        }
        *cached = Some((Instant::now(), locale.clone()));
        Ok(locale)
    }
}

/// The value of `sslrootcert` that means the machine's roots, and `verify-full`.
const SYSTEM_ROOTS: &str = "system";

fn parse_server(url: &url::Url, parameters: &HashMap<String, String>) -> Result<Server> {
    let get_parameter = |name: &str| {
        let from_environment = || std::env::var(format!("PG{}", name.to_uppercase())).ok();
        parameters.get(name).cloned().or_else(from_environment)
    };
    let mut options = PgConnectOptions::from_url(url)
        .map_err(bad_url)?
        .disable_statement_logging()
        .statement_cache_capacity(STATEMENT_CACHE_CAPACITY);
    let mut root_certificate = get_parameter("sslrootcert");
    let uses_system_roots = root_certificate.take_if(|path| path == SYSTEM_ROOTS).is_some();
    if uses_system_roots {
        options = options.ssl_root_cert_from_pem(vec![]);
    }
    if uses_system_roots || (get_parameter("sslmode").is_none() && !is_local(&options)) {
        options = options.ssl_mode(PgSslMode::VerifyFull);
    }
    if options.get_application_name().is_none() {
        options = options.application_name("rowgate");
    }
    let tls = TlsSettings {
        mode: options.get_ssl_mode(),
        root_certificate: root_certificate.map(PathBuf::from),
        client_identity: get_parameter("sslcert").map(PathBuf::from).zip(get_parameter("sslkey").map(PathBuf::from)),
    };
    let address = get_parameter("hostaddr").and_then(|address| address.parse().ok());
    Ok(Server { options, address, tls })
}

fn is_local(options: &PgConnectOptions) -> bool {
    is_loopback(options.get_host()) || options.get_host().starts_with('/') || options.get_socket().is_some()
}

#[async_trait]
impl Driver for Postgres {
    fn kind(&self) -> Kind {
        Kind::Postgres
    }

    fn dialect(&self) -> &'static dyn Dialect {
        &PostgresSql
    }

    fn address(&self) -> &str {
        &self.address
    }

    async fn listen(&self, hear: &(dyn for<'a> Fn(&'a str) + Sync)) -> Result<()> {
        let (options, _relay) = self.prepare_connection().await?;
        let pool =
            PgPoolOptions::new().max_connections(1).max_lifetime(None).idle_timeout(None).connect_lazy_with(options);
        let mut listener = PgListener::connect_with(&pool).await.map_err(errors::at_login)?;
        // A relay carries only one connection, so the caller reconnects.
        listener.eager_reconnect(false);
        listener.listen("rowgate").await.map_err(errors::convert)?;
        hear("");
        while let Some(notification) = listener.try_recv().await.map_err(errors::convert)? {
            hear(notification.payload());
        }
        Err(Error::new(ErrorKind::Unavailable, "the connection was lost"))
    }

    async fn connect(&self) -> Result<Box<dyn Connection>> {
        let locale = self.get_locale().await?;
        let (options, relay) = self.prepare_connection().await?;
        let inner = options.connect().await.map_err(errors::at_login)?;
        Ok(Box::new(connection::Session::open(inner, relay, &locale, &self.options).await?))
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    fn mode(url: &str) -> Result<PgSslMode> {
        Ok(Postgres::new(url, Options::default())?.server.tls.mode)
    }

    #[test]
    fn tls_to_another_host_is_verified_unless_the_url_says_otherwise() {
        assert_matches!(mode("postgres://db.example/erp"), Ok(PgSslMode::VerifyFull));
        assert_matches!(mode("postgres://db.example/erp?sslmode=disable"), Ok(PgSslMode::Disable));
        assert_matches!(mode("postgres://127.0.0.1/erp"), Ok(PgSslMode::Prefer));
        assert!(mode("postgres://127.0.0.1/erp?sslmod=require").is_err());
    }
}
