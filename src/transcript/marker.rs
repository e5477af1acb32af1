//! The tag in the markers that a scenario sends, which snapshots replace with placeholders.

use std::hash::{DefaultHasher, Hash, Hasher};

/// Returns the tag that all markers of one attempt at `scenario` contain.
pub(crate) fn build_marker_tag(scenario: &str, is_confirming: bool, attempt_number: usize) -> String {
    let mut hasher = DefaultHasher::new();
    (scenario, is_confirming, attempt_number).hash(&mut hasher);
    format!("{:06x}", hasher.finish() >> 40)
}
