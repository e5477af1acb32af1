//! Invalid HTTP requests that a server should reject. Each contains only notifications, if anything, so an
//! accepted one causes no JSON-RPC response.

use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Method, RequestBuilder};
use serde_json::json;

use super::context::{CONNECTION_ID, EVENT_STREAM, HttpContext, JSON};
use crate::protocol::envelope::build_notification;
use crate::protocol::method;
use crate::transcript::HttpRequestKind;
use crate::transcript::HttpRequestKind::*;

const UNKNOWN_CONNECTION_ID: &str = "00000000-0000-4000-8000-000000000000";

/// Builds the probe request for `kind`. Returns `None` if `kind` is not a probe or the connection is not
/// established.
pub fn build_request(
    context: &HttpContext,
    kind: HttpRequestKind,
    session_id: &str,
) -> Option<RequestBuilder> {
    let notification = build_notification("_acp-conform/unknown", &json!({}));
    let cancel = build_notification(method::SESSION_CANCEL, &json!({"sessionId": session_id}));
    let with_connection_id = |method| context.build_request(method, None);
    let with_unknown_connection_id =
        |method| Some(context.build_anonymous_request(method)?.header(CONNECTION_ID, UNKNOWN_CONNECTION_ID));
    Some(match kind {
        Http2 => {
            let client = context.endpoint.build_client(context.cookies.clone(), true).ok()?;
            client.get(context.endpoint.url.clone()).header(ACCEPT, EVENT_STREAM)
        }
        PostAsText => with_connection_id(Method::POST)?
            .header(CONTENT_TYPE, "text/plain")
            .body(notification.to_string()),
        GetAsJson => with_connection_id(Method::GET)?.header(ACCEPT, JSON),
        GetWithoutConnection => context.build_anonymous_request(Method::GET)?.header(ACCEPT, EVENT_STREAM),
        PostWithoutConnection => context.build_anonymous_request(Method::POST)?.json(&notification),
        DeleteWithoutConnection => context.build_anonymous_request(Method::DELETE)?,
        GetUnknownConnection => with_unknown_connection_id(Method::GET)?.header(ACCEPT, EVENT_STREAM),
        PostUnknownConnection => with_unknown_connection_id(Method::POST)?.json(&notification),
        PostWithoutSession => with_connection_id(Method::POST)?.json(&cancel),
        PostBatch => with_connection_id(Method::POST)?.json(&[&notification, &notification]),
        PostAfterDelete => with_connection_id(Method::POST)?.json(&notification),
        Upgrade | Initialize | Post | SessionPost | Stream | Delete => return None,
    })
}
