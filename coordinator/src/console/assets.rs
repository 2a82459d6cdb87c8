//! Serves the console's page and static assets, which are embedded in the binary.

use axum::extract::{Path, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, ETAG, IF_NONE_MATCH};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{Html, IntoResponse, Response};
use include_dir::{Dir, include_dir};

use super::state::ConsoleState;
use crate::result::page::{PLOTLY, STYLE};

static WEB_DIRECTORY: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/web");

/// Returns the content type and the content of the asset at `path`, which is relative to `web/`.
fn find_asset(path: &str) -> Option<(&'static str, &'static [u8])> {
    let content_type = match path.rsplit_once('.')?.1 {
        "css" => "text/css; charset=utf-8",
        "js" => "text/javascript; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => return None,
    };
    let content = match path {
        "plotly.js" => PLOTLY.as_bytes(),
        "style.css" => STYLE.as_bytes(),
        // Only `report.html` uses the first, and `STYLE` includes the second.
        "report.js" | "result.css" => return None,
        _ => WEB_DIRECTORY.get_file(path)?.contents(),
    };
    Some((content_type, content))
}

pub async fn serve_page(State(console): ConsoleState) -> Response {
    let tiles = console.queue.tiles.as_ref().map_or("", |tiles| &tiles.origin);
    // The charts style their elements inline.
    let policy = format!(
        "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob: {tiles}; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    );
    let backend = if console.is_local() { "local" } else { "cluster" };
    let page = include_str!("../../web/console/index.html").replace("{fleet}", backend);
    ([(CONTENT_SECURITY_POLICY, policy)], Html(page)).into_response()
}

pub async fn serve_asset(Path(name): Path<String>, request: HeaderMap) -> Response {
    let Some((content_type, content)) = find_asset(&name) else {
        return StatusCode::NOT_FOUND.into_response();
    };

    // The ETag lets a browser cache the large chart library until a new release changes it.
    let tag = format!("\"{}\"", blake3::hash(content));
    let headers = [(CONTENT_TYPE, content_type), (CACHE_CONTROL, "no-cache"), (ETAG, &tag)];
    if request.get(IF_NONE_MATCH).is_some_and(|stored| *stored == tag) {
        return (StatusCode::NOT_MODIFIED, headers).into_response();
    }
    (headers, content).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_scripts_styles_and_icons_of_the_console_are_served() {
        for path in ["map.js", "plotly.js", "style.css", "console/main.js", "console/icon.svg"] {
            assert!(find_asset(path).is_some_and(|(_, content)| !content.is_empty()), "{path}");
        }
        for path in
            ["report.js", "result.css", "report.html", "types.d.ts", "tsconfig.json", "console/index.html"]
        {
            assert!(WEB_DIRECTORY.contains(path), "{path}");
            assert_eq!(find_asset(path), None, "{path}");
        }
    }
}
