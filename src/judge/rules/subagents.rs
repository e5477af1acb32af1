//! Rules for subagents and their child sessions.

use foldhash::HashMap;

use super::config_options::iter_choices;
use super::*;

rules! {
    party Agent;
    when "a subagent finishes the scripted model's task, for a client without `subagents`" {
        /// Subagent updates and session messages are sent only to a client that advertised `subagents`.
        Must SUBAGENT_NEEDS_CAPABILITY "subagent.needs-capability" at "subagents#checking-support" in V1
            by Scenario
            unmet "the model delegated a task for a client without `subagents`, and no subagent had finished it when the turn ended"
            why "Clients without the capability reject the updates."
            fix "Without the capability, report the work as a tool call of the parent.";
        /// A child session's permission requests are forwarded to the client.
        Hazard SUBAGENT_QUESTIONS_FORWARDED "subagent.questions.forwarded" at "subagents#child-session-updates"
            by Scenario when "a subagent calls the scripted model, which requests a command"
            why "The turn waits indefinitely for a permission request that the user never sees."
            fix "Send the child's permission requests to the client, under the parent's id if the child is hidden.";
    }
    when "a subagent finishes the scripted model's task, for a client without `subagents`" {
        /// A `session` item in tool content is sent only to a client that advertised `subagents`.
        Should SUBAGENT_REFERENCE_NEEDS_CAPABILITY "subagent.reference.needs-capability" at "subagents#checking-support" in V1
            by Scenario
            unmet "the model delegated a task for a client without `subagents`, and no subagent had finished it when the turn ended"
            why "Clients without the capability reject the item."
            fix "Omit the item for clients without `subagents`.";
        /// A child session is announced before any live message has its `sessionId`.
        Must SUBAGENT_ANNOUNCE_FIRST "subagent.announce-first" at "subagents#announcing-a-child-session"
            when "a `subagent_update` announces a new child session"
            with { transports: TransportSet::SINGLE_STREAM }
            why "The client drops messages for an unknown session."
            fix "Buffer the child's messages until its `subagent_update` is written.";
        /// A `session` item or a session message references only announced sessions.
        Should SUBAGENT_REFERENCE_KNOWN_SESSION "subagent.reference.known-session" at "schema#sessionreference"
            v2 Must at "schema#sessionreference"
            when "live tool content has a `session` item, or in version 1 a live `session_message` names a participant"
            with { transports: TransportSet::SINGLE_STREAM }
            why "The editor shows a broken link."
            fix "Announce the child first.";
        /// A child's id differs from the id of every session that the client created or restored.
        Must SUBAGENT_ID_NOT_REUSED "subagent.id.not-reused" at "subagents#announcing-a-child-session"
            v2 Should at "subagents#announcing-a-child-session"
            when "a `subagent_update` names a session other than its parent"
            why "The editor shows a top-level session as a child session."
            fix "Give each child a new id.";
        /// A child's parent never changes, and is not the child itself.
        Should SUBAGENT_TREE "subagent.tree" at "subagents#parents-and-nesting"
            when "a `subagent_update` has a `sessionId`"
            why "The editor renders children as a tree."
            fix "Send each of a child's `subagent_update`s on its immediate parent.";
        /// A child's updates have the child's `sessionId`.
        Must SUBAGENT_TRAFFIC_CHILD_ID "subagent.traffic.child-id" at "subagents#what-the-agent-exposes"
            v2 Should at "subagents#what-the-agent-exposes"
            by Scenario when "a child's scripted answer reaches the client under the child's id, or under the parent's before the child is `idle`"
            unmet "a child answered its task, and that text arrived neither under its id nor under the parent's while it ran"
            why "The child's output is shown as the parent's."
            fix "Send the child's updates with the child's `sessionId`.";
        /// A child's `cwd` and additional roots are absolute.
        Must SUBAGENT_PATHS_ABSOLUTE "subagent.paths-absolute" at "subagents#working-directories"
            when "a `subagent_update` has a `cwd` or an additional root"
            why "The client checks the child's file requests against these paths."
            fix "Resolve the paths before sending them.";
        /// A child's `terminal/create` has a `cwd`.
        Should SUBAGENT_TERMINAL_EXPLICIT_CWD "subagent.terminal.explicit-cwd" at "subagents#working-directories" in V1
            when "the agent sends `terminal/create` for a child session"
            unmet "a subagent's model requested a command, and no `terminal/create` named a child session"
            why "A client may default to the parent's directory."
            fix "Always send `cwd` for a child.";
        /// Each select option of a child lists only its current value.
        Should SUBAGENT_CONFIG_REPORTED "subagent.config.reported" at "subagents#configuration"
            when "the agent reports a select option for a child session"
            why "The editor offers values that cannot be selected."
            fix "Reduce each list to the current value.";
        /// The parent's instructions appear in the child as a `session_message`, not as user text.
        Should SUBAGENT_MESSAGE_REPORTED "subagent.message.reported" at "subagents#messages-from-a-parent-to-a-child"
            by Scenario when "an announced child finishes the scripted model's task"
            why "The task is hidden, or is attributed to the user."
            fix "Send a `session_message` on the child before its first output.";
        /// A session message has two different participants, one of which is the update's `sessionId`.
        Should SUBAGENT_MESSAGE_PARTICIPANTS "subagent.message.participants" at "schema#sessionmessage"
            when "a `session_message` names its sender and its recipient"
            why "The editor cannot determine whether the message was sent or received."
            fix "Report a message on its sender or on its recipient.";
        /// The sender's and the recipient's copies of a message reference each other's `messageId`.
        Should SUBAGENT_MESSAGE_VIEWS_AGREE "subagent.message.views-agree" at "schema#sessionmessage"
            when "the sender's and the recipient's `session_message` each name the other's message id"
            why "The editor links the message to the wrong one."
            fix "Set `recipientMessageId` and `senderMessageId` to the `messageId` of the other copy.";
        /// A `session_message` identifies the participants before the message's first chunk.
        Should SUBAGENT_MESSAGE_NAMED_FIRST "subagent.message.named-first" at "schema#sessionmessagechunk" in V1
            when "the agent sends `session_message_chunk` for a session that was not restored"
            why "The editor cannot attribute the text to a sender."
            fix "Send the `session_message` first.";
        /// A nested child is announced under its immediate parent, not under the root.
        Must SUBAGENT_PARENT_NOT_GUESSED "subagent.parent.not-guessed" at "subagents#what-the-agent-exposes"
            v2 Should at "subagents#what-the-agent-exposes"
            by Scenario when "a child and its own child are both announced, and each sends its scripted answer under its own id"
            why "The editor shows the wrong hierarchy, so cancelling the actual parent appears to exclude the child."
            fix "Delay the `subagent_update` until the parent is known.";
        /// A permission response that arrives after a child was cancelled does not restart the child.
        Should SUBAGENT_LATE_ANSWER_NO_RESTART "subagent.late-answer.no-restart" at "subagents#pending-requests"
            by Scenario when "a child that requested permission reports its stop after a cancel, and the permission is then granted"
            unmet "a child was cancelled during its permission request, and did not report `idle` or `unknown`"
            why "An approval that races with the cancellation runs the cancelled operation."
            fix "Check for cancellation after the response arrives.";
        /// A session's cost includes its children's.
        Should SUBAGENT_COST_INCLUDES_CHILDREN "subagent.cost.includes-children" at "subagents#usage-and-cost"
            by Scenario when "both a child and its parent report a `cost`"
            unmet "a child finished its task, and it and its parent did not both report a `cost`"
            why "The editor shows the root's cost as the total."
            fix "Add each child's cost to its ancestors'.";
        /// The start and the end of a child's work are reported as `running` and `idle`.
        Must SUBAGENT_STATE_REPORTED "subagent.state.reported" at "subagents#work-state"
            v2 Must at "schema#stateupdate"
            by Scenario when "the agent reports a state for a child that finishes the scripted model's task"
            unmet "a child finished its task, and the agent reported no state for it"
            why "The editor shows the child as running indefinitely."
            fix "Send a `subagent_update` with the new `state` on each change."
            in_v2 "Send a `state_update` on the child on each change, and mirror it in the parent's `subagent_update`.";
        /// A child's state is repeated in its parent's `subagent_update`.
        Should SUBAGENT_STATE_MIRRORED "subagent.state.mirrored" at "schema#subagentupdate" in V2
            by Scenario when "a child reports `idle` after the scripted model's task"
            unmet "a child finished its task, and its own last `state_update` was not `idle`"
            why "An editor that shows only the parent cannot determine whether the child is running."
            fix "Send the same snapshot as the `state` of a `subagent_update`.";
        /// An `idle` state has a `stopReason`.
        Should SUBAGENT_STATE_DETAILS "subagent.state.details" at "subagents#work-state" in V1
            when "the agent reports an `idle` state"
            why "The user cannot distinguish success from failure."
            fix "Add `stopReason`.";
        /// A client request for a child session is rejected with -32602.
        Should SUBAGENT_RESTRICTED_REJECTED "subagent.restricted.rejected" at "subagents#restricted-methods"
            by Scenario when "the agent responds to a prompt for an announced child"
            why "Only the agent controls a child session."
            fix "Respond with error -32602.";
        /// `session/list` omits child sessions.
        Should SUBAGENT_NOT_LISTED "subagent.not-listed" at "subagents#restricted-methods"
            by Scenario when "sessions are listed after an announced child has finished its task"
            unmet "a child finished its task, and the agent has no `session/list`"
            why "The history offers sessions that cannot be opened."
            fix "List only sessions that a client created.";
        /// Cancelling a child that supports `cancel` stops only that child, which reports `idle` with `cancelled`.
        Should SUBAGENT_CANCEL_CONFIRMED "subagent.cancel.confirmed" at "subagents#cancellation"
            by Scenario when "a child that offers `cancel` is cancelled while the scripted model blocks its turn"
            why "The child's Stop button has no effect, or also stops other sessions."
            fix "Abort the child's work, and report its state.";
        /// Cancelling a parent stops the children that it waits on.
        Should SUBAGENT_CANCEL_CASCADES "subagent.cancel.cascades" at "subagents#cancellation"
            by Scenario when "a parent is cancelled while it waits for a subagent whose turn the scripted model blocks"
            unmet "the parent was cancelled, but its delegation had already returned, so it was not waiting for the child"
            why "The child keeps running after the cancellation."
            fix "Derive each child's abort signal from its parent's.";
        /// Loading a parent replays its children.
        Should SUBAGENT_REPLAY_OFFERED "subagent.replay.offered" at "subagents#replayed-child-history"
            by Scenario when "a session is loaded after its announced child has finished its task"
            unmet "a child finished its task, and the agent cannot load a session"
            why "The reopened session lacks the delegated work."
            fix "Announce each stored child, and replay its history.";
        /// A child's recorded requests are not sent again in a replay.
        Must SUBAGENT_REPLAY_NO_REQUESTS "subagent.replay.no-requests" at "subagents#replayed-child-history"
            v2 Should at "subagents#replayed-child-history"
            by Scenario when "a session is loaded after its announced child has requested permission"
            unmet "a subagent's model requested a command, but no child was announced, no permission was requested, or the agent cannot load a session"
            why "The client repeats past permission prompts and operations."
            fix "Replay only updates.";
        /// Replayed children keep their ids.
        Must SUBAGENT_REPLAY_FAITHFUL "subagent.replay.faithful" at "subagents#replayed-child-history"
            v2 Should at "subagents#replayed-child-history"
            by Scenario when "the replay of a parent session has a `subagent_update`"
            unmet "a child finished its task, but the agent cannot load a session or replayed no `subagent_update`"
            why "The editor shows each child twice."
            fix "Store a child's id with its history.";
    }
}

#[derive(Default)]
pub(super) struct Checks {
    /// The `messageId` of each message's counterpart in the other session, by session id and `messageId`.
    counterpart_ids: HashMap<(String, String), Value>,
}

impl Checks {
    fn check_counterpart_ids(&mut self, session_id: &str, message: &Value, findings: &mut Findings) {
        let Some(id) = message["messageId"].as_str() else { return };
        let is_outgoing = message["senderSessionId"] == session_id;
        let [peer_session_field, counterpart_field] = if is_outgoing {
            ["recipientSessionId", "recipientMessageId"]
        } else {
            ["senderSessionId", "senderMessageId"]
        };
        let counterpart_key = message[peer_session_field].as_str().zip(message[counterpart_field].as_str());
        let back_reference = counterpart_key.and_then(|(peer_id, message_id)| {
            self.counterpart_ids.get(&(peer_id.to_owned(), message_id.to_owned()))
        });
        if let Some(back_reference) = back_reference.filter(|back_reference| back_reference.is_string()) {
            findings.check_rule(&SUBAGENT_MESSAGE_VIEWS_AGREE, back_reference == id, || {
                format!(
                    "`session_message`: the counterpart references the message {}: expected {}",
                    summarize_value(back_reference),
                    summarize_value(&message["messageId"])
                )
            });
        }
        let view = self.counterpart_ids.entry((session_id.to_owned(), id.to_owned())).or_default();
        if message[counterpart_field].is_string() {
            *view = message[counterpart_field].clone();
        }
    }
}

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        let Some(session_id) = frame.session.filter(|_| frame.from == Agent) else { return };
        let is_child = facts.find_session(frame).is_some_and(|session| session.parent.is_some());
        if let Some(("subagent_update" | "session_message" | "session_message_chunk", _)) = frame.update {
            check_receiver_capability(&SUBAGENT_NEEDS_CAPABILITY, "subagents", frame, facts, findings);
        }
        for (definition, value) in frame.iter_typed_values() {
            match definition {
                "SubagentUpdate" => check_subagent_update(session_id, value, facts, findings),
                "SessionMessage" => {
                    check_session_message(session_id, value, facts, findings);
                    self.check_counterpart_ids(session_id, value, findings);
                }
                "SessionMessageChunk"
                    if facts.find_session(frame).is_some_and(|session| !session.is_restored)
                        && facts.is_complete() =>
                {
                    let key =
                        (session_id.to_owned(), value["messageId"].as_str().unwrap_or_default().to_owned());
                    findings.check_rule(
                        &SUBAGENT_MESSAGE_NAMED_FIRST,
                        self.counterpart_ids.contains_key(&key),
                        || "`session_message_chunk` has no preceding `session_message` with its `messageId`",
                    );
                }
                "SessionReference" => {
                    // For a known child, a missing capability was already reported on its `subagent_update`.
                    if value["sessionId"]
                        .as_str()
                        .and_then(|id| facts.sessions.get(id))
                        .is_none_or(|session| session.parent.is_none())
                    {
                        check_receiver_capability(
                            &SUBAGENT_REFERENCE_NEEDS_CAPABILITY,
                            "subagents",
                            frame,
                            facts,
                            findings,
                        );
                    }
                    check_session_reference(&value["sessionId"], facts, findings);
                }
                "IdleStateUpdate" => {
                    findings.check_rule(
                        &SUBAGENT_STATE_DETAILS,
                        !value["stopReason"].is_null(),
                        || "the `idle` state has no `stopReason`",
                    );
                }
                "CreateTerminalRequest" if is_child => {
                    findings.check_rule(
                        &SUBAGENT_TERMINAL_EXPLICIT_CWD,
                        !value["cwd"].is_null(),
                        || "`terminal/create` for a child session has no `cwd`",
                    );
                }
                "SessionConfigSelect" if is_child => {
                    findings.check_rule(&SUBAGENT_CONFIG_REPORTED, iter_choices(value).count() <= 1, || {
                        format!(
                            "the child's option {} lists {} values: expected only the current value",
                            summarize_value(get_option_id(value)),
                            iter_choices(value).count()
                        )
                    });
                }
                _ => {}
            }
        }
    }
}

fn check_subagent_update(parent: &str, update: &Value, facts: &ConnectionState, findings: &mut Findings) {
    for path in get_items(&update["additionalDirectories"]).iter().chain([&update["cwd"]]) {
        check_absolute_path(&SUBAGENT_PATHS_ABSOLUTE, "a directory of a child session", path, findings);
    }
    let Some(child) = update["sessionId"].as_str() else { return };
    let existing_session = facts.sessions.get(child).filter(|session| session.exists);
    let has_parent_changed = existing_session
        .and_then(|child| child.parent.as_deref())
        .is_some_and(|previous_parent| previous_parent != parent);
    findings.check_rule(&SUBAGENT_TREE, child != parent && !has_parent_changed, || {
        let problem = if child == parent { "is its own parent" } else { "previously had a different parent" };
        violation(format!("`subagent_update`: session {} {problem}", summarize_value(&update["sessionId"])))
            .with_pointer("/params/update/sessionId")
    });
    if child != parent {
        findings.check_rule(
            &SUBAGENT_ID_NOT_REUSED,
            existing_session.is_none_or(|session| session.parent.is_some()),
            || {
                violation(format!(
                    "`subagent_update`: the `sessionId` {} belongs to a top-level session",
                    summarize_value(&update["sessionId"])
                ))
                .with_pointer("/params/update/sessionId")
            },
        );
    }
}

fn check_session_message(
    session_id: &str,
    message: &Value,
    facts: &ConnectionState,
    findings: &mut Findings,
) {
    let sender = &message["senderSessionId"];
    let recipient = &message["recipientSessionId"];
    // In version 2 the rule is a `must` and applies only to references: a participant may be an external session.
    if !facts.has_feature(Feature::ExternalSessionMessages) {
        check_session_reference(sender, facts, findings);
        check_session_reference(recipient, facts, findings);
    }
    if sender.is_string() && recipient.is_string() {
        findings.check_rule(&SUBAGENT_MESSAGE_PARTICIPANTS, (sender == session_id) != (recipient == session_id), || {
            format!(
                "a `session_message` from {} to {} is reported on {}: expected exactly one of its participants",
                summarize_value(sender),
                summarize_value(recipient),
                summarize_value(&session_id.into())
            )
        });
    }
}

fn check_session_reference(id: &Value, facts: &ConnectionState, findings: &mut Findings) {
    if let Some(session) = id.as_str().filter(|_| facts.is_complete() && facts.pending_restore_count == 0) {
        findings.check_rule(&SUBAGENT_REFERENCE_KNOWN_SESSION, facts.sessions.contains_key(session), || {
            format!("the referenced session {} was not created, restored or announced", summarize_value(id))
        });
    }
}
