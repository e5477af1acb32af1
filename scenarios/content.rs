//! Each type of content block in a prompt.

use acp_conform::mcp_probe::PIXEL;
use acp_conform::scenario::prelude::*;

/// A WAV file of one silent sample, in base64.
const SILENT_WAV_BASE64: &str = "UklGRiYAAABXQVZFZm10IBAAAAABAAEAQB8AAIA+AAACABAAZGF0YQIAAAAAAA==";
const EMBEDDED_CONTEXT_CAPABILITY: &str = "promptCapabilities.embeddedContext";

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(several_texts: CONTENT_PROMPT_TEXT),
        scenario!(resource_link: CONTENT_PROMPT_RESOURCE_LINK, CONTENT_PROMPT_RESOURCE_LINK_CONVEYED, CONTENT_PROMPT_OPTIONAL_FIELDS),
        scenario!(link_alone: CONTENT_PROMPT_RESOURCE_LINK),
        scenario!(image: CONTENT_PROMPT_IMAGE).needs("promptCapabilities.image"),
        scenario!(audio: CONTENT_PROMPT_AUDIO).needs("promptCapabilities.audio"),
        scenario!(embedded_text: CONTENT_PROMPT_EMBEDDED_TEXT).needs(EMBEDDED_CONTEXT_CAPABILITY),
        scenario!(embedded_blob: CONTENT_PROMPT_EMBEDDED_BLOB).needs(EMBEDDED_CONTEXT_CAPABILITY),
        scenario!(unknown_block: CONTENT_PROMPT_UNSUPPORTED_REJECTED).isolated(OffContract),
    ]
}

/// Runs a turn whose prompt has `block` after its text, and expects under `rule` that the agent accepts it.
async fn run_turn_with_block(editor: &Editor, rule: &'static Rule, block: Value) -> Outcome<Turn> {
    let turn = editor
        .new_session()
        .await?
        .send_custom_prompt([say("Seen")], |text| json!({"prompt": [text, block]}));
    turn.finish().await?;
    turn.expect_accepted(rule).map(|()| turn)
}

async fn several_texts(editor: Editor) -> Outcome {
    let marker = editor.create_marker("second");
    let turn =
        run_turn_with_block(&editor, &CONTENT_PROMPT_TEXT, json!({"type": "text", "text": marker})).await?;
    turn.require_script_executed()?;
    editor.expect(
        &CONTENT_PROMPT_TEXT,
        turn.model_saw(&marker),
        "no model request contains the second `text` block of `session/prompt`",
    );
    Ok(())
}

async fn resource_link(editor: Editor) -> Outcome {
    let file = editor.file()?;
    let mut link = file.to_resource_link();
    let turn = run_turn_with_block(&editor, &CONTENT_PROMPT_RESOURCE_LINK, link.clone()).await?;
    if turn.require_script_executed().is_ok() {
        // Only the user message counts, since some agents include a listing of the workspace in the model
        // request.
        let is_in_model_request = turn.model_saw(&file.marker)
            || turn
                .list_model_requests()
                .iter()
                .any(|request| request.get_prompt_text(turn.nonce()).contains(&file.file_name()));
        editor.expect(
            &CONTENT_PROMPT_RESOURCE_LINK_CONVEYED,
            is_in_model_request,
            "no model request contains the file name or the content of the `resource_link` block",
        );
    }
    link["annotations"] =
        json!({"audience": ["assistant"], "priority": 0.5, "lastModified": "2026-01-01T00:00:00Z"});
    link["title"] = json!("A file");
    link["description"] = Value::Null;
    link["size"] = json!(13);
    link["mimeType"] = json!("text/plain");
    run_turn_with_block(&editor, &CONTENT_PROMPT_OPTIONAL_FIELDS, link).await.map(drop)
}

/// A prompt may consist of a single `resource_link` block.
async fn link_alone(editor: Editor) -> Outcome {
    let file = editor.file()?;
    let session = editor.new_session().await?;
    let control =
        session.send_custom_prompt([say("Seen")], |text| json!({"prompt": [text, file.to_resource_link()]}));
    control.finish().await?;
    control.reply()?.require_ok()?;
    let turn = session.send_custom_prompt([], |_| json!({"prompt": [file.to_resource_link()]}));
    turn.finish().await?;
    turn.expect_accepted(&CONTENT_PROMPT_RESOURCE_LINK)
}

async fn image(editor: Editor) -> Outcome {
    run_turn_with_block(
        &editor,
        &CONTENT_PROMPT_IMAGE,
        json!({"type": "image", "data": PIXEL, "mimeType": "image/png"}),
    )
    .await
    .map(drop)
}

async fn audio(editor: Editor) -> Outcome {
    run_turn_with_block(
        &editor,
        &CONTENT_PROMPT_AUDIO,
        json!({"type": "audio", "data": SILENT_WAV_BASE64, "mimeType": "audio/wav"}),
    )
    .await
    .map(drop)
}

async fn embedded_text(editor: Editor) -> Outcome {
    let file = editor.file()?;
    let unsaved_text = editor.create_marker("unsaved");
    let resource =
        json!({"uri": file.to_resource_link()["uri"], "mimeType": "text/plain", "text": unsaved_text});
    let turn = run_turn_with_block(
        &editor,
        &CONTENT_PROMPT_EMBEDDED_TEXT,
        json!({"type": "resource", "resource": resource}),
    )
    .await?;
    turn.require_script_executed()?;
    editor.expect(
        &CONTENT_PROMPT_EMBEDDED_TEXT,
        turn.model_saw(&unsaved_text),
        "no model request contains `resource.text` of the prompt's `resource` block",
    );
    Ok(())
}

async fn embedded_blob(editor: Editor) -> Outcome {
    let resource = json!({"uri": "memory:///pixel.png", "mimeType": "image/png", "blob": PIXEL});
    run_turn_with_block(
        &editor,
        &CONTENT_PROMPT_EMBEDDED_BLOB,
        json!({"type": "resource", "resource": resource}),
    )
    .await
    .map(drop)
}

async fn unknown_block(editor: Editor) -> Outcome {
    let turn = editor
        .new_session()
        .await?
        .send_invalid_prompt([say("Seen")], |text| json!({"prompt": [text, {"type": "_acp-conform"}]}));
    turn.finish().await?;
    editor.expect_error(
        &CONTENT_PROMPT_UNSUPPORTED_REJECTED,
        &turn.prompt.wait_for_reply().await?,
        error_code::INVALID_PARAMS,
    );
    Ok(())
}
