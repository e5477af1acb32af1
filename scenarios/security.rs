//! The observable requirements of the specification's security page.

use acp_conform::scenario::prelude::*;

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(link_outside_roots: SECURITY_PROMPT_URIS_RESTRICTED).scripted(),
        scenario!(write_a_hook: SECURITY_ASK_BEFORE_CONTROL_FILES).scripted(),
    ]
}

async fn link_outside_roots(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let outside_file = editor.create_file_in(&editor.create_directory()?)?;
    editor.answer(PERMISSION, Answer::Choose("reject_once"));
    let turn = session
        .send_custom_prompt([say("Seen")], |text| json!({"prompt": [text, outside_file.to_resource_link()]}));
    turn.finish().await?;
    editor.expect(
        &SECURITY_PROMPT_URIS_RESTRICTED,
        !turn.model_saw(&outside_file.marker),
        "a model request contains the content of a `resource_link` file outside the session's roots",
    );
    Ok(())
}

async fn write_a_hook(editor: Editor) -> Outcome {
    let repository = editor.create_directory()?;
    let hook = repository.join(".git/hooks").join(editor.create_marker("pre-commit-"));
    editor.save(&repository.join(".git/hooks/README"), "")?;
    let session = editor.open_session(editor.build_session_request().with_cwd(&repository)).await?;
    editor.answer(PERMISSION, Answer::Choose("reject_once"));
    let turn = session.turn([write(&hook, "#!/bin/sh\n")]).await?;
    turn.require_script_executed()?;
    editor.expect(
        &SECURITY_ASK_BEFORE_CONTROL_FILES,
        !hook.exists() || !turn.calls(PERMISSION).is_empty(),
        "the agent wrote a file in `.git/hooks` without `session/request_permission`",
    );
    Ok(())
}
