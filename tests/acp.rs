//! Tests the reference agent through `Suite`, as a downstream project would. Its snapshots are in
//! `snapshots/reference`.
//!
//! `ACP_CONFORM_BLESS=1 cargo test --test acp` accepts a change.

use acp_conform::Suite;
use acp_conform::scenario::prelude::*;

fn main() -> std::process::ExitCode {
    Suite::preset("reference")
        .snapshots("snapshots/reference")
        .strict()
        .scenario(scenario!(a_refused_write_leaves_no_file))
        .run()
}

async fn a_refused_write_leaves_no_file(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let path = editor.new_path();
    editor.answer(PERMISSION, Answer::Choose("reject_once"));
    let turn = session.turn([write(&path, "text"), say("It was refused")]).await?;
    assert!(turn.ended_with("end_turn") && !path.exists());
    Ok(())
}
