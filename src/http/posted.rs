//! `/in/ROUTE`: the HTTP source.

use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router, routing};
use rowgate_adapters::transport::KEY_HEADER;
use serde_json::json;

use super::body::{ReceivedBody, read_body};
use super::{access, refusal};
use crate::app::App;
use crate::encoding::Encoding;
use crate::mapping::too_large;
use crate::xml;

const NO_TOKEN: &str = "send the route's token as `Authorization: Bearer TOKEN`";

pub(super) fn router() -> Router<Arc<App>> {
    Router::new().route("/in/{route}", routing::post(post)).route("/in/{route}/{id}", routing::get(outcome))
}

fn may_post(app: &App, route: &str, headers: &HeaderMap) -> bool {
    app.door_token(route).is_some_and(|token| access::bears(headers, token))
        || access::may_act(app, headers) == Some(true)
}

/// The body is read only after the token, and its length, have been checked.
async fn post(State(app): State<Arc<App>>, Path(route): Path<String>, request: Request) -> Response {
    let (headers, most_bytes) = (request.headers().clone(), app.config().limits.message.0);
    let text_of = |name: &str| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
    if !may_post(&app, &route, &headers) {
        return refusal(
            if access::may_act(&app, &headers).is_some() { StatusCode::FORBIDDEN } else { StatusCode::UNAUTHORIZED },
            NO_TOKEN,
        );
    }
    if text_of("content-encoding").is_some_and(|coding| coding != "identity") {
        return refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send the message uncompressed");
    }
    let ReceivedBody { bytes, allotment: _allotment } =
        match read_body(request.into_body(), most_bytes, app.get_memory_budget()).await {
            Ok(body) => body,
            Err(error) => return error.into_response(),
        };
    let text = match decode(&bytes, &text_of("content-type").unwrap_or_default()) {
        Ok(text) if text.len() > most_bytes => return refusal(StatusCode::PAYLOAD_TOO_LARGE, too_large(most_bytes)),
        Ok(text) => text,
        Err(reason) => return refusal(StatusCode::BAD_REQUEST, reason),
    };
    drop(bytes);
    let key = text_of(KEY_HEADER).map(|key| percent_encoding::percent_decode_str(&key).decode_utf8_lossy().into());
    match app
        .post(
            &route,
            &text,
            headers.get("idempotency-key").map(|own| own.as_bytes()).filter(|own| !own.is_empty()),
            key,
        )
        .await
    {
        Ok(id) => (
            StatusCode::ACCEPTED,
            [(header::LOCATION, format!("{}/{id}", percent_encoding::utf8_percent_encode(&route, UNSAFE)))],
            Json(json!({ "id": id })),
        )
            .into_response(),
        Err(error) => error.into_response(),
    }
}

const UNSAFE: &percent_encoding::AsciiSet = &percent_encoding::NON_ALPHANUMERIC.remove(b'_').remove(b'-');

/// A byte order mark picks the encoding, or else the `charset`, or else the XML's declaration.
fn decode(body: &[u8], content_type: &str) -> Result<String, String> {
    let charset = content_type
        .split(';')
        .filter_map(|part| part.trim().split_once('='))
        .find(|(name, _)| name.eq_ignore_ascii_case("charset"));
    let Some((_, label)) = charset else { return xml::decode(body) };
    match Encoding::try_from(label.trim_matches('"').to_owned())?.0.decode(body) {
        (_, encoding, true) => Err(format!("the message is not {}", encoding.name())),
        (text, ..) => Ok(text.into()),
    }
}

async fn outcome(
    State(app): State<Arc<App>>,
    Path((route, id)): Path<(String, String)>,
    headers: HeaderMap,
) -> Response {
    if !may_post(&app, &route, &headers) && access::may_act(&app, &headers).is_none() {
        return refusal(StatusCode::UNAUTHORIZED, NO_TOKEN);
    }
    app.outcome(&route, &id).await.map(Json).into_response()
}
