//! Middleware that validates the host and origin of every request, and adds security headers to responses.

use axum::body::to_bytes;
use axum::extract::{Request, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::api_error::{ApiError, ApiResult};
use super::state::{Console, ConsoleState};

/// Large enough for a job's options and the names of a thousand sites.
pub const MAX_BODY_BYTES: usize = 128 << 10;

const SECURITY_HEADERS: [(&str, &str); 5] = [
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

/// The Content-Security-Policy of all responses but the page: a stored report cannot run scripts.
const SANDBOX_POLICY: &str = "default-src 'none'; frame-ancestors 'none'; sandbox";

pub async fn guard_request(State(console): ConsoleState, request: Request, next: Next) -> Response {
    let mut response = match validate_request(&console, &request) {
        Ok(()) => convert_error_to_json(next.run(request).await).await,
        Err(rejection) => rejection.into_response(),
    };
    let headers = response.headers_mut();
    for (name, value) in SECURITY_HEADERS {
        headers.insert(name, HeaderValue::from_static(value));
    }
    headers.entry(CONTENT_SECURITY_POLICY).or_insert(HeaderValue::from_static(SANDBOX_POLICY));
    headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}

fn validate_request(console: &Console, request: &Request) -> ApiResult<()> {
    let header = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let host = header("host").unwrap_or_default();
    if !console.address.accepts_host(host) {
        let reason =
            format!("the Host header is not a name of the console, which is at {}", console.address.url);
        return Err(ApiError::new(StatusCode::MISDIRECTED_REQUEST, reason));
    }
    let is_cross_site = header("origin").is_some_and(|origin| !console.address.is_same_origin(origin, host))
        || header("sec-fetch-site").is_some_and(|site| !["same-origin", "none"].contains(&site));
    // Cross-site links to the page are allowed, since the page itself contains no data.
    if is_cross_site && request.uri().path() != "/" {
        return Err(ApiError::new(StatusCode::FORBIDDEN, "the console rejects cross-site requests"));
    }
    Ok(())
}

/// Converts errors of the router and its extractors, whose bodies are plain text or empty, to JSON.
async fn convert_error_to_json(response: Response) -> Response {
    let status = response.status();
    if status.as_u16() < 400
        || response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/json")
    {
        return response;
    }
    let text = to_bytes(response.into_body(), MAX_BODY_BYTES).await.unwrap_or_default();
    let text = if text.is_empty() { status.to_string().into() } else { String::from_utf8_lossy(&text) };
    ApiError::new(status, text).into_response()
}
