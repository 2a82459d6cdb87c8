//! The error responses of the JSON API.

use axum::Json;
use axum::http::header::WWW_AUTHENTICATE;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use myrmex_net::format_error_chain;
use serde::Serialize;

pub type ApiResult<T> = Result<T, ApiError>;

#[derive(Serialize)]
pub struct ApiError {
    #[serde(skip)]
    status: StatusCode,
    error: String,
    /// The name of the invalid option, if the error concerns one.
    #[serde(skip_serializing_if = "Option::is_none")]
    option: Option<String>,
}

impl ApiError {
    pub fn new(status: StatusCode, error: impl Into<String>) -> Self {
        Self { status, error: error.into(), option: None }
    }

    pub fn invalid_option(option: Option<&str>, error: impl Into<String>) -> Self {
        Self { option: option.map(str::to_owned), ..Self::new(StatusCode::BAD_REQUEST, error) }
    }

    /// Returns a `map_err` function that gives client errors `status`. SQLite errors become status 500.
    pub fn map_with_status(status: StatusCode) -> impl Fn(anyhow::Error) -> Self {
        move |error| {
            if error.is::<rusqlite::Error>() {
                error.into()
            } else {
                Self::new(status, format_error_chain(&error))
            }
        }
    }
}

impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> Self {
        tracing::warn!(error = format_error_chain(&error), "console request failed");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, format_error_chain(&error))
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(&self)).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
