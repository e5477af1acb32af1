//! The metadata that `check` reports for one recorded connection.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::judge::Level;
use crate::protocol::Party;
use crate::transcript::Mask;
use crate::util::text::truncate_text;

const MAX_FIELD_BYTES: usize = 100;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Recording {
    pub file: String,
    /// The client's name and version.
    pub client: Option<String>,
    #[serde(rename = "messages")]
    pub message_count: u64,
    /// Present only in a `tap` recording.
    pub launch: Option<Launch>,
    /// How the connection ended; null if the recording has no end event.
    #[serde(rename = "ending")]
    pub end_reason: Option<String>,
    /// The requests without a response at the end of the recording, oldest first.
    #[serde(rename = "waits")]
    pub pending_requests: Vec<UnansweredRequest>,
    #[serde(rename = "remarks")]
    pub notes: Vec<String>,
    /// The rules violated in this recording. A finding references only the first recording in which it
    /// occurs.
    #[serde(rename = "broken", default, skip_serializing_if = "Option::is_none")]
    pub violated_rules: Option<BTreeMap<String, Level>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub cwd: String,
    pub path: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnansweredRequest {
    /// The sender of the request.
    pub party: Party,
    pub method: String,
    /// The request id, serialized as JSON.
    pub id: String,
    /// The tool call, file, command or session that the request is about.
    #[serde(rename = "about")]
    pub target: String,
    /// The request's line number in the file.
    pub line: u64,
    /// How long the request was pending. Null if the recording has no timestamps.
    pub ms: Option<u64>,
}

impl Recording {
    pub(crate) fn to_masked(&self, mask: &Mask) -> Self {
        let mask_field = |text: &String| truncate_text(&mask.text(text), MAX_FIELD_BYTES).into_owned();
        let mask_request = |request: &UnansweredRequest| UnansweredRequest {
            method: mask_field(&request.method),
            id: mask_field(&request.id),
            target: mask_field(&request.target),
            ..*request
        };
        Self {
            client: self.client.as_ref().map(mask_field),
            launch: self
                .launch
                .as_ref()
                .map(|launch| Launch { cwd: mask.text(&launch.cwd), path: mask.text(&launch.path) }),
            end_reason: self
                .end_reason
                .as_ref()
                .map(|ending| truncate_text(&mask.text(ending), 3 * MAX_FIELD_BYTES).into_owned()),
            pending_requests: self.pending_requests.iter().map(mask_request).collect(),
            ..self.clone()
        }
    }
}
