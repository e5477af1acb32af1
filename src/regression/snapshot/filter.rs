//! Selects the nondeterministic updates and result members that a scenario's snapshot includes.
//!
//! A session's settings depend on earlier scenarios, and their updates may arrive at any time. They are included only
//! if the scenario targets a rule with that topic, and therefore waits for them.

use serde_json::Value;

use crate::Protocol;
use crate::judge::{Message, Rule, Topic};
use crate::protocol::{MessageKind, method};

/// The topic of each update kind and result member.
const TOPICS: [(&str, Topic); 7] = [
    ("available_commands_update", Topic::Commands),
    ("availableCommands", Topic::Commands),
    ("current_mode_update", Topic::Modes),
    ("modes", Topic::Modes),
    ("config_option_update", Topic::ConfigOptions),
    ("configOptions", Topic::ConfigOptions),
    ("session_info_update", Topic::Title),
];

pub(super) struct UpdateFilter<'s> {
    pub targets: &'s [&'static Rule],
    /// Whether this is the smoke test, which runs with an unmodified home directory.
    pub is_smoke_test: bool,
    /// The negotiated protocol version.
    pub protocol: Protocol,
}

impl UpdateFilter<'_> {
    fn includes_name(&self, name: &str) -> Option<bool> {
        let (_, topic) = TOPICS.iter().find(|(key, _)| *key == name)?;
        Some(self.targets_topic(*topic))
    }

    fn targets_topic(&self, topic: Topic) -> bool {
        self.targets.iter().any(|rule| rule.attributes.topic == Some(topic))
    }

    pub fn includes_requires_action(&self) -> bool {
        self.targets_topic(Topic::RequiresAction)
    }

    /// If the update kind or method `name` may arrive at any time, returns whether it is included. Otherwise `None`.
    pub fn filter_async_update(&self, name: &str, message: &Message) -> Option<bool> {
        let is_sessionless =
            message.kind == MessageKind::Notification && message.params().get("sessionId").is_none();
        let is_excluded = name.starts_with('_')
            || name == "usage_update"
            || is_sessionless && name != method::ELICITATION_COMPLETE;
        self.includes_name(name).or(is_excluded.then_some(false))
    }

    /// Replaces the value of each excluded member of `result` with an ellipsis.
    pub fn filter_result(&self, result: &mut Value) {
        // Title generation may still be in progress.
        let sessions = result.get_mut("sessions").and_then(Value::as_array_mut).into_iter().flatten();
        if self.includes_name("session_info_update") == Some(false) {
            for session in sessions.filter_map(Value::as_object_mut) {
                session.remove("title");
            }
        }
        for (key, value) in result.as_object_mut().into_iter().flatten() {
            let is_shown = self.is_smoke_test || self.includes_name(key).unwrap_or(key != "models");
            if !is_shown && (value.is_object() || value.is_array()) {
                *value = super::redact::ELIDED.into();
            }
        }
    }
}
