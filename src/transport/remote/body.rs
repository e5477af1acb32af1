//! Reads the body of an HTTP response, up to a size limit.

use bytes::Bytes;
use reqwest::Response;

/// Reads the body until its end or a read error. Returns `None` if it exceeds `max_bytes`.
pub async fn read_body(mut response: Response, max_bytes: usize) -> Option<Bytes> {
    let mut body = Vec::new();
    while let Ok(Some(chunk)) = response.chunk().await {
        body.extend_from_slice(&chunk);
        if body.len() > max_bytes {
            return None;
        }
    }
    Some(body.into())
}
