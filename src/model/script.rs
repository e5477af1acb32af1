//! The model's behaviour in one turn: a scenario's steps, grouped into replies.

use super::action::Action;
use super::completion::{Completion, FinishReason, INPUT_TOKENS, TextSegment};
use super::request::{Role, Tool};
use super::tools;

/// One step of a script.
#[derive(Clone, Debug)]
pub enum Step {
    /// Text, followed by the turn's marker.
    Say(String),
    /// Verbatim text, sent as one delta for each element.
    Stream(Vec<String>),
    Think(String),
    /// Blocks the stream until the turn is released.
    Stall,
    /// Parallel tool calls. They end the current reply.
    Call(Vec<Action>),
    Fail(u16),
    Truncate,
    Refuse,
    Disconnect,
    /// The input tokens to report, if any.
    Usage(Option<u64>),
    /// Splits every reply into writes of at most this many bytes.
    Packets(usize),
}

#[derive(Debug)]
pub(super) struct Reply {
    thought: Option<String>,
    text: Vec<TextSegment>,
    actions: Vec<Action>,
    finish: FinishReason,
    input_tokens: Option<u64>,
}

impl Default for Reply {
    fn default() -> Self {
        Self {
            thought: None,
            text: Vec::new(),
            actions: Vec::new(),
            finish: FinishReason::Stop,
            input_tokens: Some(INPUT_TOKENS),
        }
    }
}

impl Reply {
    fn is_normal(&self) -> bool {
        self.finish == FinishReason::Stop && !self.text.contains(&TextSegment::Disconnect)
    }
}

#[derive(Debug)]
pub struct Script {
    /// The unique string in the prompt that identifies the turn.
    pub nonce: String,
    /// The unique string in the model's text. It is not in any prompt, so an echoed prompt does not match it.
    pub marker: String,
    pub(super) replies: Vec<Reply>,
    max_packet_bytes: Option<usize>,
}

impl Script {
    pub fn new(id: &str, steps: impl IntoIterator<Item = Step>) -> Self {
        let marker = format!("answer{id}");
        let mut replies = Vec::new();
        let mut max_packet_bytes = None;
        let mut reply = Reply::default();
        for step in steps {
            match step {
                Step::Say(text) => reply.text.push(TextSegment::Text(format!("{text} ({marker}).\n"))),
                Step::Stream(deltas) => reply.text.extend(deltas.into_iter().map(TextSegment::Text)),
                Step::Think(thought) => reply.thought = Some(thought),
                Step::Stall => reply.text.push(TextSegment::Stall),
                Step::Disconnect => reply.text.push(TextSegment::Disconnect),
                Step::Fail(status) => reply.finish = FinishReason::Error(status),
                Step::Truncate => reply.finish = FinishReason::Length,
                Step::Refuse => reply.finish = FinishReason::Refusal,
                Step::Usage(tokens) => reply.input_tokens = tokens,
                Step::Packets(bytes) => max_packet_bytes = Some(bytes.max(1)),
                Step::Call(actions) => replies.push(Reply { actions, ..std::mem::take(&mut reply) }),
            }
        }
        // Agents retry a reply that has no text.
        if reply.finish == FinishReason::Stop
            && !reply.text.iter().any(|segment| matches!(segment, TextSegment::Text(_)))
        {
            reply.text.push(TextSegment::Text(format!("Done ({marker}).")));
        }
        replies.push(reply);
        Self { nonce: format!("prompt{id}"), marker, replies, max_packet_bytes }
    }

    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.replies.iter().flat_map(|reply| &reply.actions)
    }

    /// Whether the last reply completes without an error, truncation, refusal or disconnect.
    pub fn ends_normally(&self) -> bool {
        self.replies.last().is_some_and(Reply::is_normal)
    }

    pub fn has_text_before_stall(&self) -> bool {
        self.replies
            .iter()
            .any(|reply| reply.text.iter().position(|segment| *segment == TextSegment::Stall) > Some(0))
    }

    /// Builds the prompt. It describes the script in English so that a live model can follow it.
    pub fn build_prompt(&self) -> String {
        let instructions: Vec<_> = self.actions().map(Action::to_instruction).collect();
        let has_stall = self.replies.iter().any(|reply| reply.text.contains(&TextSegment::Stall));
        let final_instruction =
            if has_stall { "Count to 200, one number a line." } else { "Reply in a few words." };
        format!(
            "This is a protocol test ({}). {}",
            self.nonce,
            [&instructions[..], &[final_instruction.to_owned()]].concat().join(" ")
        )
    }

    /// Populates `completion` with the reply that follows `messages`. Returns the reply's index and the
    /// action, if any, that none of `tools` matches. Returns `None` if the script has finished.
    pub(super) fn populate_completion(
        &self,
        messages: &[(Role, String)],
        tools: &[Tool],
        completion: &mut Completion,
    ) -> Option<(usize, Option<&'static str>)> {
        let mut result_count = messages.iter().filter(|(role, _)| *role == Role::ToolResult).count();
        let (index, reply) = self.replies.iter().enumerate().find(|(_, reply)| {
            let is_next = result_count == 0 || reply.actions.is_empty();
            result_count = result_count.saturating_sub(reply.actions.len());
            is_next
        })?;
        let mut latest = messages.iter().rev().take_while(|(role, _)| *role != Role::ToolResult);
        let has_answered = latest.any(|(role, text)| *role == Role::Assistant && !text.trim().is_empty());
        if has_answered && reply.is_normal() {
            return None;
        }
        match reply
            .actions
            .iter()
            .map(|action| tools::build_tool_call(action, tools))
            .collect::<Result<Vec<_>, _>>()
        {
            Ok(calls) => {
                for call in calls {
                    completion.add_tool_call(call);
                }
            }
            Err(unmatched) => {
                completion.text = vec![TextSegment::Text("I have no tool for that.".to_owned())];
                return Some((index, Some(unmatched)));
            }
        }
        completion.thought.clone_from(&reply.thought);
        completion.text.clone_from(&reply.text);
        completion.finish = reply.finish;
        completion.max_packet_bytes = self.max_packet_bytes;
        completion.input_tokens = reply.input_tokens;
        Some((index, None))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get_reply_index(script: &Script, roles: &[Role]) -> Option<usize> {
        let messages: Vec<_> = roles.iter().map(|&role| (role, "text".to_owned())).collect();
        script
            .populate_completion(&messages, &[], &mut Completion::new(String::new(), ""))
            .map(|(index, _)| index)
    }

    #[test]
    fn tool_result_count_selects_the_reply_until_the_script_ends() {
        use Role::{Assistant, ToolResult, User};
        let run = || Action::Run("true".into());
        let script = Script::new("1", [Step::Call(vec![run(), run()]), Step::Call(vec![run()])]);
        assert_eq!(get_reply_index(&script, &[User]), Some(0));
        assert_eq!(get_reply_index(&script, &[Assistant, ToolResult, ToolResult, User]), Some(1));
        assert_eq!(get_reply_index(&script, &[ToolResult; 3]), Some(2));
        assert_eq!(get_reply_index(&script, &[ToolResult, ToolResult, ToolResult, Assistant, User]), None);
    }

    #[test]
    fn failed_reply_is_repeated_on_retry() {
        let script = Script::new("1", [Step::Say("Half".into()), Step::Truncate]);
        assert_eq!(get_reply_index(&script, &[Role::Assistant, Role::User]), Some(0));
    }
}
