//! SQL Server 2016 and later, on tiberius. Sets travel as JSON.

pub(super) mod calls;
pub(super) mod catalog;
pub(super) mod connection;
pub(super) mod dialect;
mod errors;
pub(super) mod sets;
mod values;

use async_trait::async_trait;
use tiberius::{AuthMethod, Client, Config, EncryptionLevel, SqlBrowser};
use tokio::net::TcpStream;
use tokio_util::compat::TokioAsyncWriteCompatExt;

use super::{Connection, Dialect, Driver, Kind, Options, bad_url, decoded, is_loopback, parse_url};
use crate::Result;
pub(super) use dialect::TransactSql;

pub(super) struct SqlServer {
    config: Config,
    options: Options,
    address: String,
}

impl SqlServer {
    pub fn new(url: &str, options: Options) -> Result<Self> {
        let mut config = match url.split_once("://") {
            Some((scheme, _)) if scheme.starts_with("jdbc:") => Config::from_jdbc_string(url).map_err(unreadable)?,
            Some((scheme, _)) if !scheme.contains('=') => from_url(url, &options)?,
            _ => Config::from_ado_string(url).map_err(unreadable)?,
        };
        // The session keeps the time, so that it can cancel the statement on the server too.
        config.command_timeout(None);
        config.packet_size(16_000);
        Ok(Self { config, options, address: url.into() })
    }
}

/// The driver's own message may quote a part of the string.
fn unreadable(_: tiberius::error::Error) -> crate::Error {
    bad_url("the connection string has a key or value that cannot be read; quote any value that holds ; or =")
}

fn from_url(url: &str, options: &Options) -> Result<Config> {
    let (url, mut config) = (parse_url(url)?, Config::new());
    config.host(url.host_str().unwrap_or("localhost"));
    url.port().into_iter().for_each(|port| config.port(port));
    config.database(decoded(url.path().trim_start_matches('/'))?);
    config
        .authentication(AuthMethod::sql_server(decoded(url.username())?, decoded(url.password().unwrap_or_default())?));
    config.application_name("rowgate");
    config.encryption(EncryptionLevel::Required);
    let mut trust_is_set = false;
    for (name, value) in url.query_pairs() {
        match (name.to_ascii_lowercase().as_str(), value.to_ascii_lowercase().as_str()) {
            ("instance", _) => config.instance_name(value),
            ("hostnameincertificate", _) => config.hostname_in_certificate(value),
            ("encrypt", "true") | ("trustservercertificate", "false") => {}
            ("encrypt", "strict") => config.encryption(EncryptionLevel::Strict),
            ("encrypt", "false") if is_loopback(url.host_str().unwrap_or_default()) => {
                config.encryption(EncryptionLevel::NotSupported)
            }
            // The password is still encrypted.
            ("encrypt", "false") => config.encryption(EncryptionLevel::Off),
            ("ca", _) | ("trustservercertificate", "true") if std::mem::replace(&mut trust_is_set, true) => {
                return Err(bad_url("it may have only one of ca and trustServerCertificate"));
            }
            ("ca", _) => config.trust_cert_ca(options.directory.join(&*value).display()),
            ("trustservercertificate", "true") => config.trust_cert(),
            _ => {
                return Err(bad_url(
                    "it has a parameter other than instance, ca, hostNameInCertificate, \
                     encrypt=true|strict|false and trustServerCertificate=true|false",
                ));
            }
        }
    }
    Ok(config)
}

async fn log_in(config: Config) -> tiberius::Result<connection::Client> {
    // With an instance's name the driver takes the port for that of the SQL Server Browser.
    let address = config.get_addr();
    let stream = if address.ends_with(":1434") {
        TcpStream::connect_named(&config).await?
    } else {
        TcpStream::connect(address).await?
    };
    stream.set_nodelay(true)?;
    Client::connect(config, stream.compat_write()).await
}

#[async_trait]
impl Driver for SqlServer {
    fn kind(&self) -> Kind {
        Kind::SqlServer
    }

    fn dialect(&self) -> &'static dyn Dialect {
        &TransactSql
    }

    fn address(&self) -> &str {
        &self.address
    }

    async fn connect(&self) -> Result<Box<dyn Connection>> {
        let mut config = self.config.clone();
        let client = match log_in(config.clone()).await {
            // Azure's gateway and availability groups answer with the server to use.
            Err(tiberius::error::Error::Routing { host, port }) => {
                config.host(host.split('\\').next().unwrap_or_default());
                config.port(port);
                log_in(config).await
            }
            result => result,
        };
        Ok(Box::new(connection::Session::open(client.map_err(errors::at_login)?, self.options.timeout).await?))
    }
}
