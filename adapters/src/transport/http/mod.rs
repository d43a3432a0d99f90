//! One request a message.

mod body;
mod client;
mod login;
mod redaction;
mod soap;
mod watched_stream;

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use async_trait::async_trait;
pub use client::Timeouts;
use client::{Answer, Client};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use hyper::{Method, StatusCode};
pub use login::{Login, OAuth};
use percent_encoding::{CONTROLS, utf8_percent_encode};
pub use soap::Soap;
use url::Url;

use super::{Failure, KEY_HEADER, Outgoing, Sender, Tls, USERS_HEADER};

const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// How much of an answer a reason quotes.
const MAX_QUOTED_BYTES: usize = 1000;
/// How much of it is searched for secrets, so that none is cut in two before it is found.
const MAX_SEARCHED_BYTES: usize = 16 * 1024;

pub struct HttpOptions {
    pub url: String,
    pub method: String,
    pub headers: Vec<(String, String)>,
    pub login: Option<Login>,
    pub tls: Tls,
    pub timeouts: Timeouts,
    pub soap: Option<Soap>,
}

pub struct Http {
    client: Client,
    url: Url,
    method: Method,
    /// Those of the settings.
    headers: HeaderMap,
    login: Option<login::Credentials>,
    soap: Option<Soap>,
    /// Until when the target has asked to be left alone, and its words.
    pause: Mutex<Option<(Instant, Failure)>>,
}

impl Http {
    /// No error quotes the URL or a header's value, which may hold a secret.
    pub fn new(options: HttpOptions) -> Result<Self, String> {
        let url = parse_url(&options.url)?;
        let method = options
            .method
            .to_uppercase()
            .parse()
            .ok()
            .filter(|method| [Method::POST, Method::PUT, Method::PATCH].contains(method));
        let header = |(name, value): (String, String)| match (HeaderName::try_from(&name), HeaderValue::try_from(value))
        {
            (Ok(name), Ok(value)) if !["content-length", "transfer-encoding"].contains(&name.as_str()) => {
                Ok((name, value))
            }
            _ => Err(format!("the header `{name}` cannot be sent so")),
        };
        let headers = options.soap.iter().flat_map(Soap::headers).chain(options.headers).map(header);
        let headers: HeaderMap = headers.collect::<Result<std::collections::HashMap<_, _>, _>>()?.into_iter().collect();
        if url.scheme() == "http" && options.tls.is_given() {
            return Err("`tls` needs a URL that starts with https://".into());
        }
        let connect = |url: &Url| Client::new(url, &options.tls, options.timeouts);
        let mut client = connect(&url)?;
        client.headers.extend(headers.clone());
        Ok(Self {
            client,
            url,
            method: method.ok_or("the method must be POST, PUT or PATCH")?,
            headers,
            login: options.login.map(|login| login::Credentials::new(login, connect)).transpose()?,
            soap: options.soap,
            pause: Mutex::default(),
        })
    }

    async fn deliver(&self, message: Outgoing) -> Result<(), Failure> {
        let pause = || self.pause.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, failure)) = pause().as_ref().filter(|(until, _)| Instant::now() < *until) {
            return Err(failure.clone());
        }
        let mut authorization = self.authorization(None).await?;
        let mut response = self.request(&message, authorization.clone()).await?;
        if response.status() == StatusCode::UNAUTHORIZED
            && self.login.as_ref().is_some_and(login::Credentials::can_renew)
        {
            authorization = self.authorization(authorization.as_ref()).await?;
            response = self.request(&message, authorization.clone()).await?;
        }
        let (status, wait) = (response.status(), retry_after(&response));
        if status.is_success() && self.soap.is_none() {
            return Ok(());
        }
        let (head, body) = response.into_parts();
        // A success that is cut off may have been a fault.
        let body = body.or_else(|cut| if status.is_success() { Err(cut) } else { Ok(vec![]) })?;
        let answer = match body::decode_body(&head.headers, &body) {
            Some(text) => text,
            // SOAP sends a fault under an error status, so an envelope that we cannot read is none.
            None if status.is_success() => return Ok(()),
            None => String::new(),
        };
        let quote = |text: &str| self.quotable(text, authorization.as_ref());
        let outcome = match (failure(status, &quote(&answer)), &self.soap) {
            (usual, Some(_)) if !matches!(usual, Failure::Outage(_)) => {
                soap::outcome(status.is_success(), &answer, quote).unwrap_or(Err(usual))
            }
            (usual, _) => Err(usual),
        };
        if let (Err(outage @ Failure::Outage(_)), Some(wait)) = (&outcome, wait) {
            *pause() = Some((Instant::now() + wait.min(LONGEST_PAUSE), outage.clone()));
        }
        outcome
    }

    async fn authorization(&self, refused: Option<&HeaderValue>) -> Result<Option<HeaderValue>, Failure> {
        match &self.login {
            Some(login) => login.authorization(refused).await.map(Some).map_err(Failure::Outage),
            None => Ok(None),
        }
    }

    async fn request(&self, message: &Outgoing, authorization: Option<HeaderValue>) -> Result<Answer, Failure> {
        let mut headers = self.client.headers.clone();
        headers.entry(CONTENT_TYPE).or_insert_with(|| HeaderValue::from_static(message.format().1));
        headers.extend(authorization.map(|value| (AUTHORIZATION, value)));
        let key =
            message.key.as_ref().map(|key| utf8_percent_encode(key.trim(), &const { CONTROLS.add(b'%') }).to_string());
        for (name, value) in [
            (const { HeaderName::from_static("idempotency-key") }, Some(&message.id)),
            (const { HeaderName::from_static(KEY_HEADER) }, key.as_ref()),
            (const { HeaderName::from_static(USERS_HEADER) }, message.header.as_ref()),
        ] {
            let unfit = |_| Failure::Rejected("HEADER_DATA has a character that an HTTP header cannot carry".into());
            if let Some(value) = value {
                headers.insert(name, HeaderValue::from_bytes(value.as_bytes()).map_err(unfit)?);
            }
        }
        self.client.send(self.method.clone(), headers, message.body.clone()).await
    }

    /// Servers echo what they were sent, as in "Cannot POST /hooks/…".
    fn quotable(&self, answer: &str, authorization: Option<&HeaderValue>) -> String {
        let mut secrets = redaction::list_url_secrets(&self.url);
        let configured = self.headers.iter().filter(|(name, _)| *name != CONTENT_TYPE).map(|(_, value)| value);
        let values = configured.chain(authorization).chain(self.client.headers.get(AUTHORIZATION));
        secrets.extend(values.filter_map(|value| value.to_str().ok()?.rsplit(' ').next()));
        secrets.extend(self.login.as_ref().map(login::Credentials::secret));
        secrets.extend(self.soap.iter().flat_map(Soap::header_values));
        let answer = redaction::redact(&answer[..answer.floor_char_boundary(MAX_SEARCHED_BYTES)], &secrets);
        answer[..answer.floor_char_boundary(MAX_QUOTED_BYTES)].trim().into()
    }
}

#[async_trait]
impl Sender for Http {
    fn batch_size(&self) -> usize {
        1
    }

    async fn send(&self, messages: Vec<Outgoing>) -> Vec<Result<(), Failure>> {
        let mut outcomes = Vec::with_capacity(messages.len());
        for message in messages {
            outcomes.push(self.deliver(message).await);
        }
        outcomes
    }
}

fn parse_url(url: &str) -> Result<Url, String> {
    let url = Url::parse(url).map_err(|error| format!("the URL cannot be used: {error}"))?;
    if ["http", "https"].contains(&url.scheme()) {
        Ok(url)
    } else {
        Err("the URL must start with http:// or https://".into())
    }
}

/// It is a number of seconds, or a time.
fn retry_after(response: &Answer) -> Option<Duration> {
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until =
        || jiff::Timestamp::now().duration_until(jiff::fmt::rfc2822::parse(text).ok()?.timestamp()).try_into().ok();
    text.parse().ok().map(Duration::from_secs).or_else(until)
}

fn failure(status: StatusCode, answer: &str) -> Failure {
    let reason = match answer {
        "" => format!("HTTP {status}"),
        answer => format!("HTTP {status}: {answer}"),
    };
    // Answers about the address or the login may echo secrets, so they are not quoted.
    match status.as_u16() {
        // A followed redirect turns the POST into a GET, whose 200 would pass for delivery.
        300..=399 => {
            Failure::Outage(format!("HTTP {status}: redirects are not followed; set `url` to the new address"))
        }
        401 | 403 | 407 => Failure::Outage(format!("HTTP {status}")),
        429 | 503 => Failure::Outage(reason),
        200..=299 | 408 | 500.. => Failure::Unclear(reason),
        _ => Failure::Rejected(reason),
    }
}

/// The error and its root cause.
pub fn causes(error: &dyn std::error::Error) -> String {
    let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
    root.map_or_else(|| error.to_string(), |root| format!("{error}: {root}"))
}
