//! The `http` service.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use rowgate_adapters::transport::{Http, HttpOptions, Login, OAuth, Soap, Timeouts};
use schemars::JsonSchema;
use serde::Deserialize;

use super::transport::Transport;
use crate::brokers::{LoginSettings, TlsSettings};
use crate::engine::{Service, next_reactor};
use crate::error::{Error, Result};
use crate::setting::Limits;
use crate::setting::{Period, Secret, Spanned};
use crate::template::check_no_placeholder;

/// A request for each message, with its id as `Idempotency-Key`. No redirect or proxy is followed.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpSettings {
    /// With `http://` or `https://`.
    url: Spanned<Secret>,
    /// `POST`, `PUT` or `PATCH`. Default `POST`.
    method: Option<String>,
    /// Sent with every request. One of them may replace `Content-Type`.
    #[serde(default)]
    headers: BTreeMap<String, Secret>,
    /// For basic authentication.
    login: Option<LoginSettings>,
    /// A bearer token.
    token: Option<Secret>,
    /// Gets a bearer token with OAuth 2 client credentials.
    oauth: Option<OAuthSettings>,
    /// An authority to trust, and a certificate for mutual TLS.
    tls: Option<TlsSettings>,
    /// Puts each message in a SOAP envelope.
    soap: Option<SoapSettings>,
    /// The longest wait for an answer. Default 30s.
    timeout: Option<Period>,
    /// The longest wait for a connection. Default half of `timeout`.
    connect_timeout: Option<Period>,
}

/// OAuth 2 client credentials. The token is renewed before it expires, and once after a 401.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct OAuthSettings {
    /// Where tokens are issued.
    token_url: Secret,
    /// The client's name there.
    client_id: String,
    /// Its password.
    client_secret: Secret,
    /// What the token is to allow.
    scope: Option<String>,
    /// Further fields of the request, such as `audience`.
    #[serde(default)]
    fields: BTreeMap<String, String>,
    /// Sends the id and the secret as fields, and not as basic authentication.
    #[serde(default)]
    credentials_in_body: bool,
}

/// Puts each message in an envelope. A Client or Sender fault is a rejection.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SoapSettings {
    /// Default `"1.1"`.
    #[serde(default)]
    version: SoapVersion,
    /// The operation's action, as its WSDL gives it.
    #[serde(default)]
    action: String,
    /// XML for the envelope's header. It may use the prefix `soap`.
    header: Option<Spanned<Secret>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
enum SoapVersion {
    #[default]
    #[serde(rename = "1.1")]
    First,
    #[serde(rename = "1.2")]
    Second,
}

impl HttpSettings {
    /// `base` is where relative paths start.
    pub fn build(&self, base: &Path) -> Result<Service> {
        check_no_placeholder(&self.url, "url", self.url.get_ref().expose())?;
        for (name, value) in &self.headers {
            check_no_placeholder(&self.url, &format!("headers.{name}"), value.expose())?;
        }
        if let Some(soap) = &self.soap {
            check_no_placeholder(&self.url, "soap.action", &soap.action)?;
            if let Some(header) = &soap.header {
                check_no_placeholder(header, "soap.header", header.get_ref().expose())?;
            }
        }
        let (timeout, soap) =
            (self.timeout.unwrap_or(Period::seconds(30)).0, self.soap.as_ref().map(SoapSettings::build).transpose()?);
        let options = HttpOptions {
            url: self.url.get_ref().expose().into(),
            method: self.method.clone().unwrap_or("POST".into()),
            headers: self.headers.iter().map(|(name, value)| (name.clone(), value.expose().into())).collect(),
            login: self.login()?,
            tls: TlsSettings::files(&self.tls, base)?,
            timeouts: Timeouts { connection: self.connect_timeout.map_or(timeout / 2, |own| own.0), answer: timeout },
            soap: soap.clone(),
        };
        let mut transport = Transport::new(Box::new(Http::new(options).map_err(|why| Error::setting(&self.url, why))?));
        (transport.soap, transport.reactor) = (soap, Some(next_reactor()?));
        Ok(Service::External(Arc::new(transport)))
    }

    fn login(&self) -> Result<Option<Login>> {
        Ok(Some(match (&self.login, &self.token, self.oauth.clone()) {
            (None, None, None) => return Ok(None),
            (Some(login), None, None) => {
                Login::Basic { user: login.user.clone(), password: login.password.expose().into() }
            }
            (None, Some(token), None) => Login::Bearer(token.expose().into()),
            (None, None, Some(oauth)) => Login::OAuth(OAuth {
                token_url: oauth.token_url.expose().into(),
                client_id: oauth.client_id,
                client_secret: oauth.client_secret.expose().into(),
                fields: oauth.scope.map(|scope| ("scope".into(), scope)).into_iter().chain(oauth.fields).collect(),
                in_body: oauth.credentials_in_body,
            }),
            _ => return Err(Error::setting(&self.url, "the service takes only one of `login`, `token` and `oauth`")),
        }))
    }
}

impl SoapSettings {
    fn build(&self) -> Result<Soap> {
        let header = self.header.as_ref().map(|header| header.get_ref().expose().into());
        let soap =
            Soap { is_1_2: self.version == SoapVersion::Second, action: self.action.trim_matches('"').into(), header };
        match &self.header {
            // The parser's own words could quote a password.
            Some(header) if crate::xml::parse(&soap.envelope(""), Limits::default()).is_err() => {
                Err(Error::setting(header, "the header is not well-formed XML"))
            }
            _ => Ok(soap),
        }
    }
}
