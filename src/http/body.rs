//! Reads a request's body within the memory budget, and gives up on a client that is too slow.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::body::HttpBody;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout, timeout_at};

use super::refusal;
use crate::app::App;
use crate::budget::{Allotment, MemoryBudget};
use crate::mapping::too_large;

/// A body of this size never waits behind large ones. The limit on connections bounds their sum.
const UNBUDGETED_BYTES: usize = 32 * 1024;
const BUDGET_TIMEOUT: Duration = Duration::from_secs(60);
/// The longest pause within a body.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const MIN_BYTES_PER_SECOND: f64 = 32.0 * 1024.0;

pub(super) struct ReceivedBody {
    pub bytes: Vec<u8>,
    /// To be kept for as long as the content is in memory.
    pub allotment: Option<Allotment>,
}

pub(super) enum BodyError {
    TooLarge(usize),
    TooSlow,
    NoMemory,
    Broken(axum::Error),
}

impl IntoResponse for BodyError {
    fn into_response(self) -> Response {
        match self {
            Self::TooLarge(max_bytes) => refusal(StatusCode::PAYLOAD_TOO_LARGE, too_large(max_bytes)),
            Self::TooSlow => refusal(StatusCode::REQUEST_TIMEOUT, "the body has arrived too slowly; send it again"),
            Self::NoMemory => {
                let reason = "other messages have filled `limits.ingest`; send this one again";
                ([(header::RETRY_AFTER, "10")], refusal(StatusCode::SERVICE_UNAVAILABLE, reason)).into_response()
            }
            Self::Broken(error) => refusal(StatusCode::BAD_REQUEST, format!("cannot read the body: {error}")),
        }
    }
}

/// Until there is memory for it, the body stays unread, and TCP holds its sender back.
pub(super) async fn read_body(
    mut body: Body,
    max_bytes: usize,
    budget: &MemoryBudget,
) -> Result<ReceivedBody, BodyError> {
    let length = body.size_hint().exact().map(|length| usize::try_from(length).unwrap_or(usize::MAX));
    if length.is_some_and(|length| length > max_bytes) {
        return Err(BodyError::TooLarge(max_bytes));
    }
    let mut received = ReceivedBody { bytes: Vec::new(), allotment: None };
    let mut started_at = Instant::now();
    loop {
        if received.allotment.is_none() && length.unwrap_or(received.bytes.len()) > UNBUDGETED_BYTES {
            let allotment = timeout(BUDGET_TIMEOUT, budget.reserve(length.unwrap_or(max_bytes))).await;
            received.allotment = Some(allotment.map_err(|_| BodyError::NoMemory)?);
            received.bytes.reserve_exact(length.unwrap_or(0));
            started_at = Instant::now();
        }
        let earned_time = Duration::from_secs_f64(received.bytes.len() as f64 / MIN_BYTES_PER_SECOND);
        let deadline = (started_at + earned_time).min(Instant::now()) + IDLE_TIMEOUT;
        let Some(frame) = timeout_at(deadline, body.frame()).await.map_err(|_| BodyError::TooSlow)? else {
            return Ok(received);
        };
        let data = frame.map_err(BodyError::Broken)?.into_data().unwrap_or_default();
        if received.bytes.len() + data.len() > max_bytes {
            return Err(BodyError::TooLarge(max_bytes));
        }
        received.bytes.extend_from_slice(&data);
    }
}

/// The same for the API, where JSON may double the size of a message.
pub(super) async fn buffer_body(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let (parts, body) = request.into_parts();
    match read_body(body, app.config().limits.message.0.saturating_mul(2), app.get_memory_budget()).await {
        Ok(ReceivedBody { bytes, allotment: _allotment }) => next.run(Request::from_parts(parts, bytes.into())).await,
        Err(error) => error.into_response(),
    }
}
