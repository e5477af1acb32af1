//! Slash commands.

use acp_conform::scenario::prelude::*;

/// A command may have any side effect, so only commands whose names imply read-only behaviour are run.
const READ_ONLY_COMMANDS: [&str; 4] = ["help", "status", "about", "version"];

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(harmless_command: COMMAND_RUNS_AS_PROMPT, COMMAND_WITH_OTHER_CONTENT, COMMAND_SHAPE, COMMAND_NAME_BARE, STATE_LOCAL_COMMAND),
    ]
}

async fn harmless_command(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let file = editor.file()?;
    session.turn([say("Hello")]).await?;
    let get_initial_list = || {
        Some(session.reply.result().clone()).filter(|result| {
            editor.has_feature(Feature::CommandsInSetup) && result["availableCommands"].is_array()
        })
    };
    let Some(list) = editor
        .wait_for(GRACE_PERIOD / 3, || {
            editor
                .list_session_updates(&session.id)
                .find_last(&["available_commands_update"])
                .or_else(get_initial_list)
        })
        .await
    else {
        return skip_scenario("the agent sent no `availableCommands`");
    };
    let is_listed =
        |name: &&str| get_items(&list["availableCommands"]).iter().any(|command| command["name"] == *name);
    let Some(name) = READ_ONLY_COMMANDS.into_iter().find(is_listed) else {
        return skip_scenario(format!(
            "`availableCommands` has none of the read-only commands {}",
            READ_ONLY_COMMANDS.join(", ")
        ));
    };
    let command = json!({"type": "text", "text": format!("/{name}")});
    for (rule, prompt) in [
        (&COMMAND_RUNS_AS_PROMPT, json!([command])),
        (&COMMAND_WITH_OTHER_CONTENT, json!([command, file.to_resource_link()])),
    ] {
        editor.attribute_timeout_to(rule);
        let turn = session.send_custom_prompt([], |_| json!({"prompt": prompt}));
        if editor.has_feature(Feature::SessionStates) && turn.prompt.wait_for_reply().await?.is_ok() {
            editor.clear_timeout_attribution();
            editor
                .require_within(
                    &STATE_LOCAL_COMMAND,
                    "no `running` state for a slash command",
                    3 * GRACE_PERIOD,
                    || turn.has_started(),
                )
                .await?;
            editor.attribute_timeout_to(rule);
        }
        turn.finish().await?;
        turn.expect_accepted(rule)?;
    }
    Ok(())
}
