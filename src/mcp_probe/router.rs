//! Routes requests to the two HTTP transports, and validates the `Origin` header.

use std::path::PathBuf;

use axum::Router;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{get, post};
use url::Url;

use super::error::Error;
use super::http::{Transport, build_error_response};
use super::{sse, streamable_http};

/// Serves `/mcp/NAME` and `/sse/NAME`, each of which logs to the file NAME in `log_directory`.
pub fn build_router(log_directory: PathBuf) -> Router {
    let streamable_http =
        post(streamable_http::handle_post).with_state(Transport::new(log_directory.clone()));
    let sse = Router::new()
        .route("/sse/{name}", get(sse::open_stream))
        .route("/sse/{name}/{session}", post(sse::handle_post))
        .with_state(Transport::new(log_directory));
    sse.route("/mcp/{name}", streamable_http).route_layer(middleware::from_fn(validate_origin))
}

/// MCP requires this check against DNS rebinding.
async fn validate_origin(request: Request, next: Next) -> Response {
    if request.headers().get(header::ORIGIN).is_some_and(|origin| !origin.to_str().is_ok_and(is_loopback)) {
        return build_error_response(
            StatusCode::FORBIDDEN,
            Error::InvalidRequest("`Origin` is not a loopback origin"),
            None,
        );
    }
    next.run(request).await
}

fn is_loopback(origin: &str) -> bool {
    Url::parse(origin).is_ok_and(|url| matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")))
}
