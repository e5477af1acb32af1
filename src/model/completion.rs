//! A provider-independent representation of the model's completion.

use serde_json::Value;

use crate::util::text::truncate_text;

pub(super) struct Completion {
    pub id: String,
    pub model: String,
    pub thought: Option<String>,
    pub text: Vec<TextSegment>,
    pub calls: Vec<ToolCall>,
    pub finish: FinishReason,
    /// `None` omits usage, if the API allows that.
    pub input_tokens: Option<u64>,
    /// The maximum size of one write to the response body, in bytes.
    pub max_packet_bytes: Option<usize>,
}

pub(super) const INPUT_TOKENS: u64 = 10;
pub(super) const OUTPUT_TOKENS: u64 = 5;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum TextSegment {
    Text(String),
    Stall,
    /// Aborts the connection at this position.
    Disconnect,
}

pub(super) struct ToolCall {
    pub id: String,
    pub name: String,
    /// A string for a freeform tool, an object otherwise.
    pub arguments: Value,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum FinishReason {
    #[default]
    Stop,
    Length,
    Refusal,
    Error(u16),
}

impl Completion {
    pub fn new(id: String, model: &str) -> Self {
        Self {
            id,
            model: model.to_owned(),
            thought: None,
            text: Vec::new(),
            calls: Vec::new(),
            finish: FinishReason::Stop,
            input_tokens: Some(INPUT_TOKENS),
            max_packet_bytes: None,
        }
    }

    /// Adds a tool call with an id that is unique across completions.
    pub fn add_tool_call(&mut self, (name, arguments): (String, Value)) {
        self.calls.push(ToolCall { id: format!("call{}{}", self.id, self.calls.len()), name, arguments });
    }

    pub fn join_text(&self) -> String {
        self.text
            .iter()
            .filter_map(
                |segment| if let TextSegment::Text(text) = segment { Some(text.as_str()) } else { None },
            )
            .collect()
    }

    /// Returns one chunk for each text segment, in order. `build_delta` encodes a text delta.
    pub fn build_text_chunks(&self, build_delta: impl Fn(&str) -> Value) -> impl Iterator<Item = Chunk> {
        self.text.iter().map(move |segment| match segment {
            TextSegment::Text(text) => Chunk::Event(build_delta(text)),
            TextSegment::Stall => Chunk::Stall,
            TextSegment::Disconnect => Chunk::Disconnect,
        })
    }

    /// Returns the description of this completion that is stored in the transcript.
    pub fn summarize(&self) -> String {
        let text = self.join_text();
        let mut clauses =
            Vec::from_iter((!text.is_empty()).then(|| format!("said {:?}", truncate_text(&text, 120))));
        clauses.extend(
            self.calls.iter().map(|call| {
                format!("called {} {}", call.name, truncate_text(&call.arguments.to_string(), 400))
            }),
        );
        clauses.extend(self.text.contains(&TextSegment::Stall).then(|| "stalled".to_owned()));
        clauses.extend(self.text.contains(&TextSegment::Disconnect).then(|| "broke off".to_owned()));
        clauses.extend(match self.finish {
            FinishReason::Stop => None,
            FinishReason::Length => Some("ran out of tokens".to_owned()),
            FinishReason::Refusal => Some("refused".to_owned()),
            FinishReason::Error(status) => Some(format!("failed with HTTP {status}")),
        });
        clauses.join(", ")
    }
}

pub(super) enum Chunk {
    /// A JSON event. Its `type` member, if present, is also the SSE event name.
    Event(Value),
    /// The `[DONE]` terminator of an OpenAI chat stream.
    Done,
    Stall,
    Disconnect,
}
