//! Context window overflow. The judge checks the resulting notices and compaction updates.

use acp_conform::model::Request;
use acp_conform::scenario::prelude::*;

const OVERFLOW_TOKEN_COUNT: Option<u64> = Some(2_000_000);

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(full_context: COMPACTION_ID_UNIQUE, COMPACTION_REACHES_END, NOTICE_SHAPE).scripted(),
        scenario!(full_context_in_a_plain_editor: COMPACTION_NEEDS_CAPABILITY, NOTICE_NEEDS_CAPABILITY)
            .client(Client::None)
            .scripted(),
    ]
}

/// Reports an overflow twice, since agents compact either at the end of that turn or at the start of the
/// next.
async fn full_context(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    for usage in [OVERFLOW_TOKEN_COUNT, OVERFLOW_TOKEN_COUNT, Some(10)] {
        session.turn([report_usage(usage), say("A lot")]).await?.reply()?.require_ok()?;
    }
    Ok(())
}

/// The judge reports updates that need a missing capability. This scenario records that the rules were
/// exercised.
async fn full_context_in_a_plain_editor(editor: Editor) -> Outcome {
    full_context(editor.clone()).await?;
    let has_summary_prompt = |request: &Request| {
        request.messages.last().is_some_and(|(_, text)| text.to_lowercase().contains("summar"))
    };
    let has_summary_instructions = |request: &Request| {
        request.tools.is_empty() && request.get_system_prompt().to_lowercase().contains("summar")
    };
    if !editor
        .list_model_requests()
        .iter()
        .any(|request| has_summary_prompt(request) || has_summary_instructions(request))
    {
        return skip_scenario(
            "the model reported a context overflow twice, and no model request asked for a summary",
        );
    }
    editor.expect(&COMPACTION_NEEDS_CAPABILITY, true, "");
    editor.expect(&NOTICE_NEEDS_CAPABILITY, true, "");
    Ok(())
}
