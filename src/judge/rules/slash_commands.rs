//! Rules for slash commands.

use super::*;

rules! {
    party Agent;
    when "the agent lists a command" {
        /// A command has a name and a description; an `input` has a hint.
        Must COMMAND_SHAPE "command.shape" at "slash-commands#availablecommand"
            with { topic: Some(Topic::Commands) }
            why "Typed clients drop the command."
            fix "Send the field as the schema defines it.";
        /// Command names are unique, and have no leading slash.
        Should COMMAND_NAME_BARE "command.name.bare" at "slash-commands#availablecommand"
            when "the agent lists a command with a `name`"
            with { topic: Some(Topic::Commands) }
            why "The editor adds the slash itself."
            fix "List each name once, without its slash.";
    }
    when "the agent lists a command with a `name`" in V2 {
        /// Names do not repeat within a list.
        Must COMMAND_NAME_UNIQUE "command.name.unique" at "schema#command"
            with { topic: Some(Topic::Commands) }
            why "One of the duplicate commands cannot be run."
            fix "Merge the commands of all sources by name.";
        /// A name has no whitespace.
        Must COMMAND_NAME_NO_WHITESPACE "command.name.no-whitespace" at "schema#command"
            with { topic: Some(Topic::Commands) }
            why "Text after the first space is parsed as the command's input."
            fix "Join the words with a hyphen or a colon.";
    }
    when "an agent that accepts plain prompts lists `help`, `status`, `about` or `version`, and is sent that command" {
        /// A listed command that is sent as `/name` is handled as a turn.
        Should COMMAND_RUNS_AS_PROMPT "command.runs-as-prompt" at "slash-commands#running-commands"
            by Scenario
            with { topic: Some(Topic::Commands) }
            why "The editor offers a command that then fails or hangs."
            fix "Respond to the prompt with a stop reason when the command completes.";
        /// A command still works with additional content blocks in the same prompt.
        Should COMMAND_WITH_OTHER_CONTENT "command.with-other-content" at "slash-commands#running-commands"
            by Scenario when "the agent accepts `/help`, `/status`, `/about` or `/version`, and is sent that command with a link"
            with { topic: Some(Topic::Commands) }
            why "Editors attach the open file to every prompt."
            fix "Parse the command from the first text block.";
    }
}

#[derive(Default)]
pub(super) struct Checks;

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        let get_setup_result = || {
            frame.result().filter(|_| {
                facts.has_feature(Feature::CommandsInSetup)
                    && matches!(frame.method, method::SESSION_NEW | method::SESSION_RESUME)
            })
        };
        let Some(list) = frame.match_update("available_commands_update").or_else(get_setup_result) else {
            return;
        };
        let commands = get_items(&list["availableCommands"]);
        check_unique_values(
            facts.protocol.by_version(&COMMAND_NAME_BARE, &COMMAND_NAME_UNIQUE),
            commands,
            "name",
            findings,
        );
        for name in commands
            .iter()
            .map(|command| &command["name"])
            .filter(|_| facts.has_feature(Feature::UniqueCommandNames))
        {
            let Some(text) = name.as_str() else { continue };
            findings.record_pass(&COMMAND_NAME_BARE);
            findings.check_rule(&COMMAND_NAME_NO_WHITESPACE, !text.contains(char::is_whitespace), || {
                violation(format!("the command name {} contains whitespace", summarize_value(name)))
                    .with_value(name)
            });
        }
        if let Some(command) =
            commands.iter().find(|command| command["name"].as_str().is_some_and(|name| name.starts_with('/')))
        {
            findings.record_violation(
                &COMMAND_NAME_BARE,
                format!("the command name {} starts with a slash", summarize_value(&command["name"])),
            );
        }
    }
}
