//! Rules for client-supplied system prompts, which only the schema specifies.

use super::*;

rules! {
    party Agent;
    when "`session/new` has a text system prompt in `append` mode" needs "sessionCapabilities.systemPrompt" {
        /// Text in `append` mode is accepted.
        Must SYSTEM_PROMPT_TEXT_ACCEPTED "system-prompt.text-accepted" at "schema#systemprompt"
            by Scenario
            why "The `systemPrompt` capability guarantees at least text in `append` mode."
            fix "Accept the text, or stop advertising `systemPrompt`.";
        /// Appended text reaches the model.
        Should SYSTEM_PROMPT_APPEND_APPLIED "system-prompt.append.applied" at "schema#systempromptmode"
            by Scenario when "the scripted model runs a turn of a session with an appended system prompt"
            why "The editor's instructions are silently ignored."
            fix "Add the text to the model's instructions.";
        /// Appended text is sent with the system or developer role.
        Should SYSTEM_PROMPT_APPEND_SYSTEM_LEVEL "system-prompt.append.system-level" at "schema#systempromptmode"
            by Scenario when "an appended system prompt reaches the scripted model"
            unmet "a system prompt was appended, and its text did not reach the model"
            why "User text has lower priority, and compaction can remove it."
            fix "Add the text to the system message.";
        /// An unsupported `mode` is rejected.
        Must SYSTEM_PROMPT_UNSUPPORTED_MODE_ERRORS "system-prompt.unsupported-mode.errors" at "schema#systempromptmode"
            by Scenario when "the agent responds to a `session/new` whose system prompt has an unknown mode"
            why "The session runs with different instructions than the client requested."
            fix "Respond with error -32602.";
        /// An unsupported content block is rejected, not dropped.
        Must SYSTEM_PROMPT_UNSUPPORTED_CONTENT_ERRORS "system-prompt.unsupported-content.errors" at "schema#systemprompt"
            by Scenario when "a system prompt with an image is rejected, or is accepted for a turn that the scripted model runs"
            why "The session runs without part of its instructions."
            fix "Respond with error -32602 to any block that is not text.";
        /// When the system prompt cannot be applied, no session is created.
        Must SYSTEM_PROMPT_ERROR_NO_SESSION "system-prompt.error.no-session" at "schema#systemprompt"
            by Scenario when "an agent that lists unused sessions rejects a system prompt with an unknown mode"
            unmet "the system prompt had an unknown mode, but it was accepted or the agent has no `session/list`"
            why "The history accumulates sessions whose creation failed."
            fix "Validate the system prompt before storing anything.";
    }
    when "`session/new` has a system prompt in `override` mode" needs "sessionCapabilities.systemPrompt.mode.override" {
        /// `override` replaces the agent's own instructions.
        Should SYSTEM_PROMPT_OVERRIDE_REPLACES "system-prompt.override.replaces" at "schema#systempromptmode"
            by Scenario
            why "Two sets of instructions contradict each other."
            fix "Send the client's text instead of the built-in instructions.";
        /// `override` does not change the available tools.
        Should SYSTEM_PROMPT_OVERRIDE_KEEPS_TOOLS "system-prompt.override.keeps-tools" at "schema#systempromptmode"
            by Scenario when "the scripted model is called in a plain session and in one that overrides the system prompt"
            why "The model cannot call the agent's tools."
            fix "Change only the instructions.";
    }
}
