//! The liveness check that follows invalid input.

use crate::scenario::prelude::*;

/// Expects under `rule` that the agent still responds after the frames in `frame_seqs`.
pub(super) async fn expect_responsive(editor: &Editor, rule: &'static Rule, frame_seqs: &[u64]) -> Outcome {
    editor.attribute_timeout_with_evidence(rule, frame_seqs);
    editor.expect_alive(rule).await?;
    editor.clear_timeout_attribution();
    Ok(())
}
