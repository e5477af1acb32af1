//! Renders a call tree as text, one node per line.

use foldhash::HashSet;
use serde_json::{Value, json};

use super::redact::{ELIDED, Redactor};
use super::tree::{Call, CallTree, Node};
use super::upserts::sort_distinct_lines;
use crate::protocol::method;
use crate::util::text::escape_control;

const MAX_LINE_WIDTH: usize = 116;

pub(super) fn render_tree(tree: &CallTree, redactor: Redactor) -> String {
    let mut renderer =
        Renderer { text: String::new(), redactor, background_terminals: &tree.background_terminals };
    for call in &tree.calls {
        renderer.render_call(0, ["editor", "agent"], call);
    }
    let mut states: Vec<_> = tree.states.iter().collect();
    states.sort_by_key(|((session, kind), _)| {
        (renderer.redactor.redact_value(&json!({"sessionId": session})).to_string(), kind)
    });
    for ((session, kind), state) in states {
        let session = renderer.redactor.redact_value(&json!({"sessionId": session}))["sessionId"].take();
        renderer.render_entry(
            0,
            &format!("at the end, {} has {kind}", format_inline(&session)),
            &omit_members(state, &["sessionUpdate"]),
        );
    }
    let responses = tree.unmatched_responses.iter().filter_map(|text| serde_json::from_str(text).ok());
    let mut responses: Vec<_> = responses.map(|response| renderer.redactor.redact_value(&response)).collect();
    responses.sort_by_cached_key(Value::to_string);
    responses.dedup();
    for response in &responses {
        renderer.write_value(0, "agent answers no request", response);
    }
    renderer.text.extend(tree.violated_rules.iter().map(|rule| format!("breaks {rule}\n")));
    renderer.text
}

struct Renderer<'d> {
    text: String,
    redactor: Redactor,
    background_terminals: &'d HashSet<Value>,
}

impl Renderer<'_> {
    fn render_call(&mut self, depth: usize, [caller, callee]: [&str; 2], call: &Call) {
        let label =
            if call.method.is_empty() { "sends".to_owned() } else { self.redactor.redact_text(&call.method) };
        // A nested call's `sessionId` is that of its branch, so omit it.
        let params = if depth > 0 { omit_members(&call.params, &["sessionId"]) } else { call.params.clone() };
        self.render_entry(depth, &format!("{caller} {label}"), &params);
        if !call.unexpected_members.is_empty() {
            self.render_entry(
                depth + 1,
                "in an envelope with",
                &Value::Object(call.unexpected_members.clone()),
            );
        }
        // In version 2 the response, the echo and the first state race, so they are rendered in a fixed order.
        let is_response_first = call.message_id().is_some();
        if is_response_first {
            self.render_responses(depth, callee, call);
        }
        let (final_state, active_states) = match call.states.split_last() {
            Some((last, active_states)) if last["state"] == "idle" => (Some(last), active_states),
            _ => (None, &call.states[..]),
        };
        if !call.is_cancel_racy {
            if let Some(echo) = &call.echo {
                self.render_node(depth + 1, echo, call);
            }
            for state in active_states {
                self.render_state(depth + 1, state);
            }
        }
        for node in sort_nodes(&call.children, &self.redactor) {
            self.render_node(depth + 1, node, call);
        }
        if let Some(state) = final_state {
            self.render_state(depth + 1, state);
        }
        if !is_response_first {
            self.render_responses(depth, callee, call);
        }
    }

    fn render_state(&mut self, depth: usize, state: &Value) {
        let title = format!("agent is {}", state["state"].as_str().unwrap_or_default());
        match omit_members(state, &["sessionUpdate", "state"]) {
            rest if rest == json!({}) => {
                self.text.extend([&"  ".repeat(depth), &*escape_control(&title), "\n"])
            }
            rest => self.render_entry(depth, &title, &rest),
        }
    }

    fn render_responses(&mut self, depth: usize, callee: &str, call: &Call) {
        for response in &call.responses {
            match response.as_object().map(|members| Vec::from_iter(members.iter())).as_deref() {
                Some([(key, value)]) => self.render_entry(depth + 1, &format!("{callee} {key}"), value),
                _ => self.render_entry(depth + 1, &format!("{callee} responds"), response),
            }
        }
    }

    fn render_node(&mut self, depth: usize, node: &Node, branch: &Call) {
        match node {
            Node::Text { kind, text, rest } => {
                let mut rest = self.redactor.redact_value(&omit_members(rest, &["sessionUpdate", "content"]));
                let verb = match kind.as_str() {
                    "agent_message_chunk" => "says",
                    "agent_thought_chunk" => "thinks",
                    "user_message_chunk" => "quotes the user",
                    other => other,
                };
                rest["text"] = self
                    .redactor
                    .redact_message_text(abbreviate_value(&text.as_str().into()).as_str().unwrap_or_default())
                    .into();
                let is_text_only = rest.as_object().is_some_and(|members| members.len() == 1);
                self.write_value(
                    depth,
                    &format!("agent {verb}"),
                    if is_text_only { &rest["text"] } else { &rest },
                );
            }
            Node::Tool { fields, statuses } => {
                let statuses: Vec<_> = statuses
                    .iter()
                    .map(|status| status.as_str().map_or(status.to_string(), str::to_owned))
                    .collect();
                let title = format!(
                    "agent {} ({})",
                    fields["sessionUpdate"].as_str().unwrap_or_default(),
                    statuses.join(" → ")
                );
                self.render_entry(depth, &title, &omit_members(fields, &["sessionUpdate"]));
            }
            Node::Terminal { fields, output } => {
                let mut fields = fields.clone();
                // The output of a command that is stopped, or that outlives the scenario, depends on timing.
                let is_output_complete = !branch.is_interrupted
                    && fields["exitStatus"]["signal"].is_null()
                    && !self.background_terminals.contains(&fields["terminalId"]);
                if is_output_complete {
                    fields["output"] = sort_distinct_lines(output).into();
                }
                self.render_entry(depth, "agent terminal_update", &fields);
            }
            Node::Update(update) if update["sessionUpdate"] == "state_update" => {
                self.render_state(depth, update)
            }
            Node::Update(update) => {
                let title = format!("agent {}", update["sessionUpdate"].as_str().unwrap_or_default());
                self.render_entry(depth, &title, &omit_members(update, &["sessionUpdate"]));
            }
            Node::Call(call) => self.render_call(depth, ["agent", "editor"], call),
            Node::Removed => {}
        }
    }

    fn render_entry(&mut self, depth: usize, title: &str, value: &Value) {
        let mut value = self.redactor.redact_value(&abbreviate_value(value));
        // The order of `sessions` depends on timestamps, so sort by id.
        if let Some(Value::Array(sessions)) = value.get_mut("sessions") {
            sessions.sort_by_key(|session| session["sessionId"].to_string());
        }
        self.write_value(depth, title, &value);
    }

    /// Writes `value` on the line of `title` if it fits in `MAX_LINE_WIDTH`, or else its children on lines prefixed
    /// with `|`.
    fn write_value(&mut self, depth: usize, title: &str, value: &Value) {
        let indent = "  ".repeat(depth);
        self.write_wrapped_value(
            &format!("{indent}  | "),
            &format!("{indent}{}", escape_control(title)),
            value,
        );
    }

    fn write_wrapped_value(&mut self, margin: &str, start: &str, value: &Value) {
        let line = format!("{start} {}", format_inline(value));
        let parts: Vec<_> = match value {
            Value::Object(members) => {
                members.iter().map(|(key, member)| (format!("{}:", escape_control(key)), member)).collect()
            }
            Value::Array(items) => items.iter().map(|item| ("-".to_owned(), item)).collect(),
            _ => Vec::new(),
        };
        if parts.is_empty() || line.chars().count() <= MAX_LINE_WIDTH {
            return self.text.extend([&line, "\n"]);
        }
        self.text.extend([start, "\n"]);
        for (label, part) in parts {
            self.write_wrapped_value(&format!("{margin}  "), &format!("{margin}{label}"), part);
        }
    }
}

/// Sorts `nodes` between consecutive text nodes, since parallel tool calls race: first the tool calls in script
/// order, then the requests in the order of `METHOD_ORDER`.
fn sort_nodes<'d>(nodes: &'d [Node], redactor: &Redactor) -> Vec<&'d Node> {
    const METHOD_ORDER: [&str; 8] = [
        method::SESSION_REQUEST_PERMISSION,
        method::FS_READ_TEXT_FILE,
        method::FS_WRITE_TEXT_FILE,
        method::TERMINAL_CREATE,
        method::TERMINAL_WAIT_FOR_EXIT,
        method::TERMINAL_KILL,
        method::TERMINAL_OUTPUT,
        method::TERMINAL_RELEASE,
    ];
    let mut nodes: Vec<_> = nodes.iter().filter(|node| !matches!(node, Node::Removed)).collect();
    for segment in nodes.split_mut(|node| matches!(node, Node::Text { .. })) {
        segment.sort_by_cached_key(|node| match node {
            Node::Call(Call { method, params, .. }) => {
                let method_index = METHOD_ORDER
                    .iter()
                    .position(|candidate| candidate == method)
                    .unwrap_or(METHOD_ORDER.len());
                (
                    2 + method_index,
                    redactor.find_first_marker(params),
                    params["path"].as_str().map(|path| redactor.redact_text(path)),
                )
            }
            Node::Tool { fields, .. } => (0, redactor.find_first_marker(fields), None),
            Node::Terminal { fields, .. } => (1, Some(redactor.find_first_marker(fields).unwrap_or(0)), None),
            _ => (1, None, None),
        });
    }
    nodes
}

/// Returns `value` with each plain text block replaced by its text, and without the prompts' common boilerplate.
fn abbreviate_value(value: &Value) -> Value {
    match value {
        Value::Object(members) => match (value["type"].as_str(), members.len()) {
            (Some(kind @ ("text" | "content")), 2) if members.contains_key(kind) => {
                abbreviate_value(&value[kind])
            }
            _ => members.iter().map(|(key, member)| (key, abbreviate_value(member))).collect(),
        },
        Value::Array(items) => items.iter().map(abbreviate_value).collect(),
        Value::String(text) => {
            text.replacen("This is a protocol test ", "", 1).replacen(" Reply in a few words.", "", 1).into()
        }
        other => other.clone(),
    }
}

fn omit_members(value: &Value, keys: &[&str]) -> Value {
    let mut value = value.clone();
    if let Some(members) = value.as_object_mut() {
        members.retain(|key, _| !keys.contains(&key.as_str()));
    }
    value
}

/// Formats `value` as single-line JSON with unquoted keys.
fn format_inline(value: &Value) -> String {
    match value {
        Value::Object(members) => {
            let members: Vec<_> = members
                .iter()
                .map(|(key, member)| format!("{}: {}", escape_control(key), format_inline(member)))
                .collect();
            format!("{{{}}}", members.join(", "))
        }
        Value::Array(items) => {
            format!("[{}]", items.iter().map(format_inline).collect::<Vec<_>>().join(", "))
        }
        Value::String(text) if text == ELIDED => text.clone(),
        scalar => escape_control(&scalar.to_string()),
    }
}
