//! HTTP/1.1 to one URL, on kept connections. It follows no redirect and uses no proxy.
//!
//! Each call drives its own connection. A task for each, as general clients have, doubles the cost of a request.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, Connection, SendRequest};
use hyper::header::{ACCEPT, AUTHORIZATION, HOST, HeaderValue, USER_AGENT};
use hyper::{HeaderMap, Method, Request, Response, Uri};
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};
use tower_service::Service;
use url::{Position, Url};

use super::watched_stream::WatchedStream;
use super::{causes, login};
use crate::pem::{read_certificates, read_private_key};
use crate::transport::{Failure, Tls};

/// How much of an answer is read: enough to keep the connection, and to quote a refusal.
const MOST_READ: usize = 64 * 1024;
/// A firewall may have forgotten a connection that has been idle for longer.
const LONGEST_IDLE: Duration = Duration::from_secs(90);

#[derive(Clone, Copy)]
pub struct Timeouts {
    pub connection: Duration,
    pub answer: Duration,
}

pub(super) struct Client {
    /// What every request starts from. A user and a password in the URL are among them.
    pub headers: HeaderMap,
    origin: Uri,
    path: Uri,
    connector: HttpsConnector<HttpConnector>,
    timeouts: Timeouts,
    /// Each with when it was last used, the latest last.
    idle: Mutex<Vec<(Instant, Link)>>,
}

/// With the beginning of its body, or why that was cut off.
pub(super) type Answer = Response<Result<Vec<u8>, Failure>>;

struct Link {
    sender: SendRequest<Full<Bytes>>,
    wire: Wire,
    has_unsent_bytes: Arc<AtomicBool>,
}

/// `None` once it has ended, which fails whatever waits on it.
struct Wire(Option<Box<Connection<Stream, Full<Bytes>>>>);

type Stream = WatchedStream<MaybeHttpsStream<TokioIo<TcpStream>>>;

impl Client {
    pub fn new(url: &Url, tls: &Tls, timeouts: Timeouts) -> Result<Self, String> {
        let host = &url[Position::BeforeHost..Position::AfterPort];
        let mut headers = HeaderMap::from_iter([
            (HOST, host.parse().map_err(unfit)?),
            (USER_AGENT, HeaderValue::from_static("rowgate")),
            (ACCEPT, HeaderValue::from_static("*/*")),
        ]);
        if !url.username().is_empty() || url.password().is_some() {
            let [user, password] = [url.username(), url.password().unwrap_or_default()]
                .map(|part| percent_decode_str(part).decode_utf8_lossy());
            headers.insert(AUTHORIZATION, login::basic(&user, &password)?);
        }
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(Duration::from_secs(15)));
        Ok(Self {
            headers,
            origin: format!("{}://{host}", url.scheme()).parse().map_err(unfit)?,
            path: url[Position::BeforePath..Position::AfterQuery].parse().map_err(unfit)?,
            connector: (tcp, tls_config(tls, url.scheme() == "https")?).into(),
            timeouts,
            idle: Mutex::default(),
        })
    }

    /// Fails as an outage only if nothing was sent.
    pub async fn send(&self, method: Method, headers: HeaderMap, body: Bytes) -> Result<Answer, Failure> {
        let mut request = Request::new(Full::new(body));
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (method, self.path.clone(), headers);
        let late = || Failure::Unclear(format!("no answer within {:?}", self.timeouts.answer));
        loop {
            let mut now = Instant::now();
            let kept = self.idle().pop().filter(|(since, _)| now - *since < LONGEST_IDLE);
            let is_new = kept.is_none();
            let mut link = match kept {
                Some((_, link)) => link,
                None => Box::pin(self.connect()).await.map_err(Failure::Outage).inspect(|_| now = Instant::now())?,
            };
            let (deadline, sent) = (now + self.timeouts.answer, link.sender.try_send_request(request));
            let (head, body) = match timeout_at(deadline, link.wire.carry(sent)).await.map_err(|_| late())? {
                Ok(response) => response.into_parts(),
                Err(mut error) => match error.take_message() {
                    // The server has closed this connection while it was idle.
                    Some(unsent) if !is_new => {
                        request = unsent;
                        continue;
                    }
                    _ => return Err(Failure::Unclear(causes(&error.into_error()))),
                },
            };
            let body = timeout_at(deadline, link.wire.carry(beginning(body))).await.unwrap_or_else(|_| Err(late()));
            // A server may answer before it has read the request.
            if link.has_unsent_bytes.load(Ordering::Relaxed) {
                if head.status.is_success() && !timeout_at(deadline, link.finish_request()).await.unwrap_or(false) {
                    let reason = format!("HTTP {}, but the server did not read the whole message", head.status);
                    return Err(Failure::Unclear(reason));
                }
            } else if link.sender.is_ready() {
                self.idle().push((now, link));
            }
            return Ok(Response::from_parts(head, body));
        }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(Instant, Link)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn connect(&self) -> Result<Link, String> {
        self.idle().retain(|(since, _)| since.elapsed() < LONGEST_IDLE);
        let patience = self.timeouts.connection;
        let stream = timeout(patience, self.connector.clone().call(self.origin.clone()))
            .await
            .map_err(|_| format!("cannot connect within {patience:?}"))?
            .map_err(|error| format!("cannot connect: {}", causes(&*error)))?;
        let has_unsent_bytes = Arc::<AtomicBool>::default();
        let stream = WatchedStream { inner: stream, has_unsent_bytes: has_unsent_bytes.clone() };
        let (sender, connection) = http1::handshake(stream).await.map_err(|error| causes(&error))?;
        Ok(Link { sender, wire: Wire(Some(Box::new(connection))), has_unsent_bytes })
    }
}

impl Link {
    /// Writes the rest of the request. Returns false if the connection ends first.
    async fn finish_request(&mut self) -> bool {
        poll_fn(|context| {
            self.wire.0.take_if(|connection| Pin::new(connection).poll(context).is_ready());
            match (self.has_unsent_bytes.load(Ordering::Relaxed), &self.wire.0) {
                (false, _) => Poll::Ready(true),
                (true, None) => Poll::Ready(false),
                (true, Some(_)) => Poll::Pending,
            }
        })
        .await
    }
}

impl Wire {
    /// Moves bytes for as long as `work` waits for them.
    async fn carry<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|context| {
            self.0.take_if(|connection| Pin::new(connection).poll(context).is_ready());
            work.as_mut().poll(context)
        })
        .await
    }
}

async fn beginning(mut body: Incoming) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    while bytes.len() < MOST_READ
        && let Some(frame) = body.frame().await
    {
        bytes.extend(frame.map_err(|error| Failure::Unclear(causes(&error)))?.into_data().unwrap_or_default());
    }
    Ok(bytes)
}

fn unfit(error: impl std::fmt::Display) -> String {
    format!("the URL cannot be used: {error}")
}

fn tls_config(tls: &Tls, is_used: bool) -> Result<ClientConfig, String> {
    let config = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let (config, mut authorities) =
        (config.with_safe_default_protocol_versions().map_err(|error| causes(&error))?, RootCertStore::empty());
    authorities.add_parsable_certificates(tls.ca.as_deref().map(read_certificates).transpose()?.unwrap_or_default());
    // Plain HTTP must not depend on the machine having certificates.
    let config = match is_used && tls.ca.is_none() {
        true => config.with_platform_verifier().map_err(|error| causes(&error))?,
        false => config.with_root_certificates(authorities),
    };
    let Some((chain, key)) = &tls.identity else { return Ok(config.with_no_client_auth()) };
    config.with_client_auth_cert(read_certificates(chain)?, read_private_key(key)?).map_err(|error| causes(&error))
}
