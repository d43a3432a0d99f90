//! The HTTP face of `app`: the API, the console, `/metrics` and `/health`.

mod access;
mod api;
mod body;
mod connections;
mod console;
mod metrics;
mod operation;
mod posted;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use hyper_util::rt::TokioTimer;
use rowgate_adapters::ErrorKind;
use serde_json::json;

pub use self::api::{RunJob, openapi};
use self::connections::{HEADER_TIMEOUT, LimitingAcceptor};
use crate::app::App;
use crate::error::{Error, Result};

/// A port that is open, and not yet served.
pub struct Server {
    listener: std::net::TcpListener,
    tls: Option<RustlsConfig>,
    router: Router,
    pub url: String,
}

impl Server {
    /// `None` unless the configuration has `[http]`.
    pub async fn bind(app: &Arc<App>) -> Result<Option<Self>> {
        let Some(settings) = &app.config().http else { return Ok(None) };
        let binding = async {
            settings.check()?;
            let tls = match settings.certificate.as_ref().zip(settings.private_key.as_ref()) {
                Some((certificate, key)) => {
                    let loaded = RustlsConfig::from_pem_file(app.path(certificate), app.path(key)).await;
                    Some(loaded.map(offer_only_http1).map_err(|error| {
                        Error::setting(certificate, format!("the certificate or its key cannot be used: {error}"))
                    })?)
                }
                None => None,
            };
            let taken =
                |error| Error::setting(&settings.listen, format!("cannot listen on {}: {error}", settings.listen));
            let listener = tokio::net::TcpListener::bind(settings.address()?)
                .await
                .and_then(|listener| listener.into_std())
                .map_err(taken)?;
            let url =
                format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr().map_err(taken)?);
            Ok(Self { listener, tls, url, router: router(app) })
        };
        app.located(binding).await.map(Some)
    }

    /// Returns only if it fails.
    pub async fn serve(self) -> Error {
        tracing::info!(url = self.url, "listening");
        let serving = async {
            let service = self.router.into_make_service_with_connect_info::<SocketAddr>();
            let mut server = axum_server::from_tcp(self.listener)?.http1_only();
            server.http_builder().http1().timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
            match self.tls {
                Some(tls) => {
                    server.acceptor(RustlsAcceptor::new(tls).acceptor(LimitingAcceptor::new())).serve(service).await
                }
                None => server.acceptor(LimitingAcceptor::new()).serve(service).await,
            }
        };
        Error::other(format!("the HTTP server has stopped: {:?}", serving.await))
    }
}

/// The timeouts on connections are those of HTTP/1.
fn offer_only_http1(tls: RustlsConfig) -> RustlsConfig {
    let mut config = Arc::unwrap_or_clone(tls.get_inner());
    config.alpn_protocols = vec![b"http/1.1".into()];
    RustlsConfig::from_config(config.into())
}

fn router(app: &Arc<App>) -> Router {
    api::router()
        .route("/metrics", get(metrics::metrics))
        .fallback(async || refusal(StatusCode::NOT_FOUND, "there is no such path; see /api/openapi.json"))
        .method_not_allowed_fallback(async || refusal(StatusCode::METHOD_NOT_ALLOWED, "this path takes another method"))
        .layer(axum::middleware::from_fn_with_state(app.clone(), body::buffer_body))
        .layer(axum::middleware::from_fn_with_state(app.clone(), access::guard))
        .merge(posted::router())
        .route("/", get(console::page))
        .route("/health", get(health))
        .layer(DefaultBodyLimit::disable())
        .layer(axum::middleware::map_response(access::harden))
        .with_state(app.clone())
}

/// It needs no token, so it names no cause.
async fn health(State(app): State<Arc<App>>) -> Response {
    let (status, body) = match tokio::try_join!(app.stalled_routes(), app.list_stalled_executions()) {
        Ok((routes, executions)) if routes.is_empty() && executions.is_empty() => {
            (StatusCode::OK, json!({ "status": "ok" }))
        }
        Ok((routes, executions)) => {
            let mut body = json!({ "status": "stalled", "routes": routes });
            if !executions.is_empty() {
                body["executions"] = executions.into();
            }
            (StatusCode::SERVICE_UNAVAILABLE, body)
        }
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, json!({ "status": "no store" })),
    };
    (status, axum::Json(body)).into_response()
}

fn refusal(status: StatusCode, why: impl ToString) -> Response {
    (status, axum::Json(json!({ "error": why.to_string() }))).into_response()
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match (&self, self.kind()) {
            (Self::Request(_), _) | (_, Some(ErrorKind::Rejected)) => StatusCode::BAD_REQUEST,
            (Self::Missing(_), _) => StatusCode::NOT_FOUND,
            (Self::Conflict(_) | Self::Other(_) | Self::Setting { .. }, _) => StatusCode::CONFLICT,
            (_, Some(ErrorKind::Invalid)) => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        refusal(status, self)
    }
}
