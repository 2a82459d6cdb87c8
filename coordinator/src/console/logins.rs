//! Authenticates operators, by a single-use link or a bearer token.
//!
//! No cookie is used: a browser would send it to every port of the host, and with cross-site requests.

use std::time::Duration;

use anyhow::{Result, ensure};
use axum::extract::{Request, State};
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use axum::{Extension, Json};
use myrmex_proto::{LoginResponse, Member};
use myrmex_support::terminal;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api_error::{ApiError, ApiResult};
use super::state::{Console, ConsoleState, LoginLink};
use crate::jobs::JobBackend;
use crate::store::LOCAL_OPERATOR;

const LINK_LIFETIME_MINUTES: u64 = 10;
pub const SESSION_LIFETIME: Duration = Duration::from_secs(12 * 3600);
const MAX_LIFETIME_DAYS: u64 = 90;

/// Prints the link to standard output, and the instructions to standard error.
pub fn print_link(login: &LoginResponse) -> Result<()> {
    terminal::print_stdout(&login.secret)?;
    terminal::print_stderr(&format!(
        "Open this link in a browser. It works once, within {LINK_LIFETIME_MINUTES} minutes."
    ));
    if let Some(fingerprint) = &login.fingerprint {
        terminal::print_stderr(&format!(
            "The browser will not know the console's certificate. Go on only if its SHA-256 fingerprint is\n{fingerprint}"
        ));
    }
    Ok(())
}

impl Console {
    /// Issues a bearer token that is valid for `lifetime`, or a link that opens a session of that length.
    pub fn issue_login(&self, operator: Member, as_token: bool, lifetime: Duration) -> Result<LoginResponse> {
        ensure!(
            (1..=MAX_LIFETIME_DAYS * 86_400).contains(&lifetime.as_secs()),
            "--expires must be between 1s and {MAX_LIFETIME_DAYS}d"
        );
        tracing::info!(operator = operator.name, as_token, "issued a login");
        let url = self.address.url.to_string();
        let secret = if as_token {
            self.sessions.issue_secret(operator, lifetime)?
        } else {
            let code = self.links.issue_secret(
                LoginLink { operator, session_lifetime: lifetime },
                Duration::from_secs(60 * LINK_LIFETIME_MINUTES),
            )?;
            // A URL fragment appears in no server log, and a link preview does not consume it.
            format!("{url}#login={code}")
        };
        Ok(LoginResponse { secret, url, fingerprint: self.address.fingerprint.clone() })
    }

    /// Prints a login link for `myrmex console`, whose operator is the user of its terminal.
    pub fn print_owner_link(&self) -> Result<()> {
        print_link(&self.issue_login(
            Member { name: LOCAL_OPERATOR.into(), ..Member::default() },
            false,
            SESSION_LIFETIME,
        )?)
    }

    /// Checked on every request and by key, so that revocation is immediate and persists if the name is reused.
    pub(super) fn is_operator(&self, operator: &Member) -> bool {
        match &self.queue.backend {
            JobBackend::Cluster(hub) => hub.find_member(|member| member == operator).is_some(),
            JobBackend::Local(..) => true,
        }
    }
}

fn get_bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

/// Middleware that requires a session, and adds its operator to the request's extensions as a [`Member`].
pub async fn require_session(
    State(console): ConsoleState,
    mut request: Request,
    next: Next,
) -> ApiResult<Response> {
    let rejection = |reason| ApiError::new(StatusCode::UNAUTHORIZED, reason);
    let token = get_bearer_token(request.headers())
        .ok_or_else(|| rejection("log in first, and send `Authorization: Bearer TOKEN`"))?;
    let operator = console.sessions.find_value(token).filter(|operator| console.is_operator(operator));
    request
        .extensions_mut()
        .insert(operator.ok_or_else(|| rejection("the session has ended: log in again"))?);
    Ok(next.run(request).await)
}

#[derive(Deserialize)]
pub struct LoginBody {
    code: String,
}

pub async fn log_in(
    State(console): ConsoleState,
    Json(LoginBody { code }): Json<LoginBody>,
) -> ApiResult<Json<Value>> {
    let link = console.links.consume_secret(&code).filter(|link| console.is_operator(&link.operator));
    let LoginLink { operator, session_lifetime } = link
        .ok_or_else(|| ApiError::new(StatusCode::UNAUTHORIZED, "this link has been used, or has expired"))?;
    tracing::info!(operator = operator.name, "logged in");
    Ok(Json(json!({ "token": console.sessions.issue_secret(operator, session_lifetime)? })))
}

/// Needs no authentication, since the link goes only to the terminal. Prints nothing while a link is valid.
pub async fn print_another_link(State(console): ConsoleState) -> ApiResult<StatusCode> {
    if !console.is_local() {
        return Err(ApiError::new(StatusCode::NOT_FOUND, "on a cluster, `myrmex login` prints a link"));
    }
    if console.links.is_empty() {
        console.print_owner_link()?;
    }
    Ok(StatusCode::NO_CONTENT)
}

pub async fn get_session(
    State(console): ConsoleState,
    Extension(operator): Extension<Member>,
) -> Json<Value> {
    Json(json!({
        "operator": operator.name,
        "local": console.is_local(),
        "tiles": console.queue.tiles.as_ref().map(|tiles| &tiles.template),
        "version": env!("CARGO_PKG_VERSION"),
    }))
}

pub async fn log_out(State(console): ConsoleState, headers: HeaderMap) -> StatusCode {
    if let Some(operator) =
        get_bearer_token(&headers).and_then(|token| console.sessions.consume_secret(token))
    {
        tracing::info!(operator = operator.name, "logged out");
    }
    StatusCode::NO_CONTENT
}
