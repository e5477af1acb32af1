//! Faults in notices and compaction updates.

use serde_json::json;

use super::edit::set_client_capability;
use super::names::INITIALIZE;
use super::{ANY, Fault};

pub fn build_faults() -> Vec<Fault> {
    vec![
        Fault::new("assumes-notices", "Sends notices without the client capability")
            .violates(&["notice.needs-capability"])
            .on_client_call(INITIALIZE, |params, _| {
                set_client_capability(params, &["session", "notices"], json!({}))
            }),
        Fault::new("notice-without-title", "Sends notices with an empty title")
            .violates(&["notice.shape"])
            .on_update("notice", |notice, _| notice["title"] = json!("")),
        Fault::new("assumes-compaction", "Reports compaction without the client capability")
            .violates(&["compaction.needs-capability"])
            .on_client_call(INITIALIZE, |params, _| {
                set_client_capability(params, &["session", "compaction"], json!({}))
            }),
        Fault::new("one-compaction-id", "Uses the same `compactionId` for all compactions")
            .violates(&["compaction.id.unique"])
            .on_update(ANY, |update, _| {
                if let Some(id) = update.get_mut("compactionId") {
                    *id = json!("compaction");
                }
            }),
        Fault::new("compaction-never-ends", "Sends no final status for a compaction")
            .violates(&["compaction.reaches-end"])
            .on_update("compaction_update", |update, context| {
                context.discard_frame_if(update["status"] != "in_progress")
            }),
    ]
}
