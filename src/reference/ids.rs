//! Generates the agent's identifiers.

use std::time::{SystemTime, UNIX_EPOCH};

const SUBAGENT_PREFIX: &str = "subagent";

/// Generates an id that is unique across processes. Ids with the same `kind` sort by creation time.
pub fn generate_id(kind: &str) -> String {
    let micros = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
    format!("{kind}_{micros:014x}{:08x}", fastrand::u32(..))
}

/// Generates a child session id. Its prefix identifies it as a subagent even while the parent session is
/// closed.
pub fn generate_subagent_id() -> String {
    generate_id(SUBAGENT_PREFIX)
}

pub fn is_subagent(session_id: &str) -> bool {
    session_id.starts_with(SUBAGENT_PREFIX)
}

/// Generates a W3C `traceparent` value. The trace id and the parent id must be nonzero.
pub fn generate_traceparent() -> String {
    format!("00-{:032x}-{:016x}-01", fastrand::u128(1..), fastrand::u64(1..))
}
