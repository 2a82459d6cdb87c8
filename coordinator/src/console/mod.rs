//! The console: a web page and a JSON API for the job queue. `docs/console.md` describes both.

mod api_error;
mod assets;
mod files;
mod form;
mod guard;
mod jobs;
mod listener;
mod logins;
mod secrets;
mod sites;
mod state;

use std::sync::Arc;

use anyhow::Result;
use axum::extract::DefaultBodyLimit;
use axum::middleware::from_fn_with_state;
use axum::routing::{delete, get, post};
use axum::{Router, serve};

use crate::jobs::JobQueue;
use guard::MAX_BODY_BYTES;
use listener::ConsoleListener;
pub use listener::ConsoleOptions;
pub(crate) use listener::is_on_loopback;
pub(crate) use logins::{SESSION_LIFETIME, print_link};
pub(crate) use state::Console;

/// Returns the console and its server future, which completes only with an error.
pub(crate) fn create_console(
    queue: Arc<JobQueue>,
    ConsoleListener { listener, address }: ConsoleListener,
) -> (Arc<Console>, impl Future<Output = Result<()>>) {
    tracing::info!(console = %address.url, "serving the console");
    let console = Arc::new(Console::new(queue, address));
    let routes = build_router(&console);
    (console, async move { Ok(serve(listener, routes).await?) })
}

fn build_router(console: &Arc<Console>) -> Router {
    let operator_routes = Router::new()
        .route("/api/session", get(logins::get_session).delete(logins::log_out))
        .route("/api/sites", get(sites::list_sites))
        .route("/api/stages", get(form::list_stages))
        .route("/api/check", post(jobs::validate_form))
        .route("/api/jobs", get(jobs::list_jobs).post(jobs::submit_job))
        .route("/api/jobs/{job}", get(jobs::show_job))
        .route("/api/jobs/{job}/cancel", post(jobs::cancel_job))
        .route("/api/jobs/{job}/files", delete(jobs::discard_result))
        .route("/api/jobs/{job}/files/{name}", get(files::download_file))
        .route("/api/jobs/{job}/files/{name}/ticket", post(files::issue_ticket))
        .route("/api/jobs/{job}/report", get(files::get_report_data))
        .route_layer(from_fn_with_state(console.clone(), logins::require_session));
    Router::new()
        .route("/", get(assets::serve_page))
        .route("/web/{*name}", get(assets::serve_asset))
        .route("/api/login", post(logins::log_in))
        .route("/api/link", post(logins::print_another_link))
        .route("/api/tickets/{ticket}", get(files::redeem_ticket))
        .merge(operator_routes)
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(from_fn_with_state(console.clone(), guard::guard_request))
        .with_state(console.clone())
}
