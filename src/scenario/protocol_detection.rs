//! Detects which of the two protocols named "ACP" an agent implements, after it has failed to start in one.

use serde_json::Value;

use super::{Capabilities, Editor, GRACE_PERIOD, PendingRequest};
use crate::Protocol;
use crate::diagnosis::{Diagnosis, protocol_detection};
use crate::protocol::envelope::build_request;
use crate::protocol::{error_code, method};
use crate::verdict::Cause;

impl Editor {
    /// Whether the agent has sent a state query or an action of the Agent Control Protocol.
    pub(crate) fn has_control_calls(&self) -> bool {
        self.list_received_messages()
            .iter()
            .any(|message| protocol_detection::is_control_method(message.method()))
    }

    pub(crate) async fn detect_control_protocol(&self) -> Option<Diagnosis> {
        let task =
            self.send_raw_line(protocol_detection::build_probe_task(self.connection().allocate_request_id()));
        let find_diagnosis = || {
            self.list_received_messages()
                .iter()
                .find_map(|message| protocol_detection::detect_control_protocol(&message.value))
        };
        self.wait_for(GRACE_PERIOD.min(self.timeout()), || {
            task.peek_reply().map(drop).or(find_diagnosis().map(drop))
        })
        .await;
        find_diagnosis()
    }

    pub(crate) async fn detect_client_protocol(&self) -> Option<Diagnosis> {
        if self.has_control_calls() {
            return None;
        }
        let handshake = self.send_unjudged_request(
            method::INITIALIZE,
            Capabilities::None.build_initialize_params(Protocol::V1),
        );
        let reply = self.wait_for(GRACE_PERIOD.min(self.timeout()), || handshake.peek_reply()).await?;
        // An agent that does not support version 1 responds with -32022.
        (reply.result()["protocolVersion"].is_u64()
            || reply.error_code() == Some(error_code::UNSUPPORTED_VERSION))
        .then(|| {
            let message = "the agent implements the Agent Client Protocol, not the Agent Control Protocol";
            Diagnosis::new(Cause::OtherProtocol, message, "Omit --protocol control.")
        })
    }

    /// Sends a request that is not part of this run's protocol, so that its response is not judged.
    pub(crate) fn send_unjudged_request(&self, method: &str, params: Value) -> PendingRequest {
        self.send_raw_line(
            build_request(&self.connection().allocate_request_id(), method, &params).to_string(),
        )
    }
}
