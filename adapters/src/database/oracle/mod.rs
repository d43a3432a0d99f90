//! Oracle 12.2 and later, on the oracle crate, whose calls block and so run on threads of their own.
//! It loads Oracle's client library at the first connection, and not before.

pub(super) mod calls;
pub(super) mod catalog;
pub(super) mod connection;
pub(super) mod dialect;
mod errors;
mod sets;
mod values;

use async_trait::async_trait;

use super::{Connection, Dialect, Driver, Kind, Options, bad_url, decoded, is_loopback, parse_url};
use crate::Result;
pub(super) use dialect::OracleSql;

pub(super) struct Oracle {
    login: Login,
    options: Options,
    address: String,
}

#[derive(Clone, PartialEq)]
struct Login {
    user: String,
    password: String,
    /// An EZConnect string, a descriptor or a TNS alias.
    target: String,
}

impl Oracle {
    pub fn new(url: &str, options: Options) -> Result<Self> {
        let is_url = url.get(..9).is_some_and(|scheme| scheme.eq_ignore_ascii_case("oracle://"));
        let login = if is_url { from_url(url, &options)? } else { from_native(url)? };
        Ok(Self { login, options, address: url.into() })
    }
}

/// `user/password@target`, as SQL*Plus takes it. The target alone decides about TLS.
fn from_native(text: &str) -> Result<Login> {
    let text = ["jdbc:", "oracle:", "thin:", "oci:"]
        .iter()
        .fold(text, |text, prefix| text.strip_prefix(prefix).unwrap_or(text));
    let parts = text.rsplit_once('@').and_then(|(login, target)| Some((login.split_once('/')?, target)));
    let ((user, password), target) =
        parts.ok_or_else(|| bad_url("it must read user/password@//host:port/service, or user/password@alias"))?;
    let password = password.strip_circumfix('"', '"').unwrap_or(password);
    Ok(Login { user: user.into(), password: password.into(), target: target.into() })
}

fn from_url(url: &str, options: &Options) -> Result<Login> {
    let url = parse_url(url)?;
    let (host, service) = (url.host_str().unwrap_or("localhost"), decoded(url.path().trim_start_matches('/'))?);
    let (mut tls, mut wallet) = (!is_loopback(host), String::new());
    for (name, value) in url.query_pairs() {
        match (&*name, &*value) {
            ("tls", "true" | "false") => tls = value == "true",
            ("wallet", folder) => {
                wallet = format!("(MY_WALLET_DIRECTORY=\"{}\")", options.directory.join(folder).display())
            }
            _ => return Err(bad_url("it has a parameter other than tls=true|false and wallet")),
        }
    }
    let target = match (service.as_str(), url.port()) {
        ("", None) if url.query().is_none() => host.into(),
        ("", _) => return Err(bad_url("it must end with the service's name, as in oracle://app@host:1521/ERP")),
        (_, port) if !tls => format!("//{host}:{}/{service}", port.unwrap_or(1521)),
        (_, port) => format!(
            "(DESCRIPTION=(ADDRESS=(PROTOCOL=TCPS)(HOST={})(PORT={}))(CONNECT_DATA=(SERVICE_NAME={service}))\
             (SECURITY=(SSL_SERVER_DN_MATCH=YES){wallet}))",
            host.trim_matches(['[', ']']),
            port.unwrap_or(2484),
        ),
    };
    Ok(Login { user: decoded(url.username())?, password: decoded(url.password().unwrap_or_default())?, target })
}

#[async_trait]
impl Driver for Oracle {
    fn kind(&self) -> Kind {
        Kind::Oracle
    }

    fn dialect(&self) -> &'static dyn Dialect {
        &OracleSql
    }

    fn address(&self) -> &str {
        &self.address
    }

    async fn connect(&self) -> Result<Box<dyn Connection>> {
        let Login { user, password, target } = self.login.clone();
        let uses_tls = target.contains("PROTOCOL=TCPS");
        let connect = move || {
            oracle::Connection::connect(user, password, target).map_err(|error| errors::at_login(error, uses_tls))
        };
        let inner = tokio::task::spawn_blocking(connect).await.map_err(errors::panicked)??;
        Ok(Box::new(connection::Session::open(inner, &self.options).await?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_and_native_strings_name_their_target() {
        let options = Options { directory: "/etc".into(), ..Options::default() };
        let tls = "(DESCRIPTION=(ADDRESS=(PROTOCOL=TCPS)(HOST=db.example)(PORT=2484))(CONNECT_DATA=(SERVICE_NAME=ERP))\
            (SECURITY=(SSL_SERVER_DN_MATCH=YES)))";
        for (url, target) in [
            ("oracle://app:p%40ss@db.example/ERP", tls),
            ("oracle://app:p%40ss@db.example/ERP?tls=false", "//db.example:1521/ERP"),
            ("oracle://app:p%40ss@127.0.0.1:1522/ERP", "//127.0.0.1:1522/ERP"),
            ("oracle://app:p%40ss@PROD", "PROD"),
            ("app/\"p@ss\"@//db.example:1521/ERP", "//db.example:1521/ERP"),
            ("jdbc:oracle:thin:app/p@ss@PROD", "PROD"),
        ] {
            assert_eq!(Kind::of(url), Some(Kind::Oracle));
            let expected = Login { user: "app".into(), password: "p@ss".into(), target: target.into() };
            assert!(Oracle::new(url, options.clone()).unwrap().login == expected, "{url}");
        }
    }
}
