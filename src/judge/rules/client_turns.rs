//! The client's behaviour in a turn: prompts, cancellation, responses to agent requests, and child sessions.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;

use super::client_liveness::RESPONSE_TIMEOUT_MS;
use super::*;
use crate::judge::Request;

const PERMISSION: &str = method::SESSION_REQUEST_PERMISSION;
const ELICITATION: &str = method::ELICITATION_CREATE;

rules! {
    party Client;
    when "the client prompts a session again" {
        /// A session's next prompt waits for the previous response, or follows a cancel.
        Should CLIENT_PROMPT_ONE_AT_A_TIME "client.prompt.one-at-a-time" at "prompt-turn#cancellation" in V1
            why "The behaviour varies by agent: it queues the prompt, rejects it, or aborts the first."
            fix "Queue the prompt in the editor.";
    }
    when "the client repeats an idempotency key" in V2 {
        /// An `idempotencyKey` is never reused with a different prompt.
        Should CLIENT_PROMPT_KEY_ONE_PROMPT "client.prompt.key.one-prompt" at "prompt-lifecycle#retrying-a-prompt"
            why "The agent treats the new prompt as a retry, and drops it."
            fix "Generate a new key for each submission.";
    }
    when "the client responds to a permission request by selecting an option" {
        /// The selected option is one of those offered.
        Should CLIENT_PERMISSION_OPTION_OFFERED "client.permission.option-offered" at "schema#selectedpermissionoutcome"
            why "The agent treats the user's approval as a rejection."
            fix "Send the `optionId` of the option, not its kind or name.";
    }
    when "the client responds to a permission request that was pending at its `session/cancel`; in version 2, responds to a withdrawn one without selecting an option" {
        /// After `session/cancel`, the session's pending permission requests get the outcome `cancelled`.
        Must CLIENT_CANCEL_ANSWERS_PERMISSIONS "client.cancel.answers-permissions" at "prompt-turn#cancellation"
            v2 Should at "prompt-turn#cancellation"
            why "The agent runs the cancelled tool, or treats the cancellation as a rejected permission."
            fix "When you cancel, respond to each pending request with {\"outcome\":{\"outcome\":\"cancelled\"}}.";
        /// With subagents, the elicitations of cancelled work get the action `cancel`.
        Should CLIENT_SUBAGENT_CANCEL_ELICITATIONS "client.subagent.cancel.elicitations" at "subagents#pending-requests" in V1
            when "a client with `subagents` responds to an elicitation that was pending at its `session/cancel`"
            why "The agent continues work that the user cancelled."
            fix "When you cancel, respond to each pending elicitation with {\"action\":\"cancel\"}.";
    }
    when "the client accepts a form with `content`, and the form is a valid schema without references" {
        /// Accepted content matches the form's schema.
        Should CLIENT_ELICIT_FORM_CONTENT_VALID "client.elicit.form.content-valid" at "elicitation#form-mode"
            why "The agent rejects the response, and the user's input is lost."
            fix "Validate the values before sending them; do not send numbers or booleans as strings.";
        /// A mode that the client did not advertise is rejected with -32602.
        Should CLIENT_ELICIT_UNADVERTISED_MODE "client.elicit.unadvertised-mode" at "elicitation#url-completion"
            when "the client returns an error for an elicitation in a mode that it did not advertise"
            why "The agent cannot distinguish an unsupported mode from a failure."
            fix "Return error -32602.";
    }
    when "a client with `subagents` calls a method for a child, other than a status or options query or a cancel whose offer was withdrawn" {
        /// A child session accepts only `session/cancel`, and only if it advertises `cancel`.
        Must CLIENT_SUBAGENT_RESTRICTED "client.subagent.restricted" at "subagents#restricted-methods"
            why "The agent controls the child session, and rejects the call."
            fix "Enable only the controls that the child session's `capabilities` list.";
        /// After a load or resume, a child is not cancelled until a live update advertises `cancel` again.
        Should CLIENT_SUBAGENT_RESTORE_FORGETS "client.subagent.restore.forgets" at "subagents#what-the-client-keeps"
            when "a client with `subagents` cancels a child that offered `cancel` and has not withdrawn the offer"
            why "The child session is replayed history. A live update during the load is indistinguishable from a replayed one, so this is not a `must`."
            fix "Clear each child's capabilities when you restore its parent.";
    }
}

#[derive(Default)]
pub(super) struct Checks {
    /// By session, the sequence number and id of each pending permission or elicitation request that is not
    /// cancelled.
    pending_requests: HashMap<String, BTreeMap<Seq, Value>>,
    /// The cancelled requests in cancellation order. Each is removed when a later turn completes.
    cancelled_queue: VecDeque<(Seq, Value)>,
    /// By request sequence number, the sequence number and timestamp of the cancel that affected the request.
    cancelled: HashMap<Seq, (Seq, u64)>,
    /// The ids of the pending requests that the agent has cancelled.
    withdrawn: HashSet<Value>,
    /// The prompt for each session id and `idempotencyKey`.
    prompts_by_key: HashMap<(String, String), Value>,
    /// The child sessions that have advertised `cancel`.
    cancellable: HashMap<String, CancelCapability>,
}

#[derive(Clone, Copy, PartialEq)]
enum CancelCapability {
    Live,
    /// The agent has removed the capability. A cancel can race with that update.
    Withdrawn,
    /// The parent session was restored after the capability was advertised.
    Expired,
}

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        match (frame.from, frame.kind) {
            (Agent, MessageKind::Response)
                if frame.method == method::SESSION_PROMPT && !facts.has_feature(Feature::SessionStates) =>
            {
                self.check_overdue_responses(frame, facts, findings)
            }
            (Agent, _) => self.record_agent_frame(frame, facts),
            (Client, MessageKind::Response) => self.check_response(frame, facts, findings),
            (Client, _) => self.check_call(frame, facts, findings),
        }
    }

    fn finish(&mut self, facts: &ConnectionState, findings: &mut Findings) {
        for request in
            facts.requests(Agent).list_pending().into_iter().filter(|request| request.method == PERMISSION)
        {
            let cancel = self.cancelled.get(&request.seq);
            if let Some(&(cancel, ms)) =
                cancel.filter(|(_, ms)| facts.elapsed_ms_since(*ms) >= RESPONSE_TIMEOUT_MS)
            {
                let seconds = facts.elapsed_ms_since(ms) / 1000;
                let message =
                    format!("`session/request_permission` had no response {seconds} s after the cancel");
                findings.record_violation(
                    &CLIENT_RPC_RESPONSE_SENT,
                    violation(message).with_cause("cancel").with_frames([request.seq, cancel]),
                );
            }
        }
    }
}

impl Checks {
    fn record_agent_frame(&mut self, frame: &Frame, facts: &ConnectionState) {
        let request_id = get_field(frame.params, "requestId");
        if frame.method == method::CANCEL_REQUEST && facts.requests(Agent).is_pending(request_id) {
            self.withdrawn.insert(request_id.clone());
            // In version 2, `$/cancel_request` requires a response to the pending request, and `session/cancel`
            // does not.
            let requires_response = |request: &&Request| {
                facts.has_feature(Feature::PermissionCancellation) && request.method == PERMISSION
            };
            self.cancelled.extend(
                facts
                    .requests(Agent)
                    .find_by_id(request_id)
                    .find(requires_response)
                    .map(|request| (request.seq, (frame.seq, facts.now_ms))),
            );
        } else if let (PERMISSION | ELICITATION, MessageKind::Request, Some(id)) =
            (frame.method, frame.kind, frame.session)
        {
            self.pending_requests
                .entry(id.to_owned())
                .or_default()
                .insert(frame.seq, frame.message["id"].clone());
        } else if let Some(child) = frame.match_update("subagent_update")
            && let Some(id) = child["sessionId"].as_str()
        {
            if child["capabilities"]["cancel"].is_object() {
                self.cancellable.insert(id.to_owned(), CancelCapability::Live);
            } else if child.get("capabilities").is_some()
                && let Some(capability @ CancelCapability::Live) = self.cancellable.get_mut(id)
            {
                *capability = CancelCapability::Withdrawn;
            }
        } else if matches!(frame.method, method::SESSION_LOAD | method::SESSION_RESUME)
            && frame.result().is_some()
        {
            for (child, capability) in &mut self.cancellable {
                if facts.iter_ancestors(child).any(|id| Some(id) == frame.session) {
                    *capability = CancelCapability::Expired;
                }
            }
        }
    }

    fn check_call(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        let (Some(id), Some(session)) = (frame.session, facts.find_session(frame)) else { return };
        let has_subagents = facts.has_capability(Client, "subagents") == Some(true);
        let is_cancel = frame.method == method::SESSION_CANCEL;
        let capability = self.cancellable.get(id).copied().filter(|_| is_cancel);
        if session.parent.is_some()
            && has_subagents
            && frame.method.starts_with("session/")
            && !matches!(frame.method, method::SESSION_STATUS | method::SESSION_OPTIONS)
            && capability != Some(CancelCapability::Withdrawn)
        {
            findings.check_rule(&CLIENT_SUBAGENT_RESTRICTED, capability.is_some(), || {
                violation(format!(
                    "the client sent `{}` to a child session that does not support it",
                    frame.method
                ))
                .with_pointer("/params/sessionId")
            });
            if let Some(capability) = capability {
                let message = "`session/cancel` was sent to a child session that has not advertised `cancel` since its parent was restored";
                findings.check_rule(
                    &CLIENT_SUBAGENT_RESTORE_FORGETS,
                    capability == CancelCapability::Live,
                    || message,
                );
            }
        }
        if facts.has_feature(Feature::SessionStates) {
            self.check_key(id, frame.params, findings);
        } else if is_cancel {
            let is_active = session.turn.is_some() || has_subagents && session.parent.is_some();
            let requires_cancel_response =
                |method: &str| is_active && (method == PERMISSION || method == ELICITATION && has_subagents);
            let pending = self.pending_requests.entry(id.to_owned()).or_default();
            let is_affected = |seq: &Seq, id: &mut Value| {
                find_pending_request(facts, *seq, id)
                    .is_some_and(|request| requires_cancel_response(&request.method))
            };
            for (seq, id) in pending.extract_if(.., is_affected) {
                self.cancelled.insert(seq, (frame.seq, facts.now_ms));
                self.cancelled_queue.push_back((seq, id));
            }
        } else if frame.method == method::SESSION_PROMPT && session.turn_count > 0 {
            let is_busy =
                session.turn.as_ref().is_some_and(|turn| turn.cancel.is_none() && !turn.is_interrupted);
            if !is_busy || !facts.is_order_unreliable {
                findings.check_rule(
                    &CLIENT_PROMPT_ONE_AT_A_TIME,
                    !is_busy,
                    || "`session/prompt` was sent while the session's previous prompt was pending",
                );
            }
        }
    }

    fn check_key(&mut self, session: &str, params: &Value, findings: &mut Findings) {
        let Some(key) = params["idempotencyKey"].as_str() else { return };
        let prompt = crate::util::json::truncate_long_strings(&params["prompt"]);
        if let Some(earlier) =
            self.prompts_by_key.insert((session.to_owned(), key.to_owned()), prompt.clone())
        {
            findings.check_rule(&CLIENT_PROMPT_KEY_ONE_PROMPT, earlier == prompt, || {
                violation("`idempotencyKey` was already used with a different prompt")
                    .with_pointer("/params/idempotencyKey")
            });
        }
    }

    /// Reports cancelled permission requests that are still pending after a complete later turn, which excludes a
    /// slow response.
    fn check_overdue_responses(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        let Some(prompt) = frame.request().filter(|_| !facts.is_order_unreliable) else { return };
        let find_cancel_seq = |request: &Seq| self.cancelled.get(request).map(|(cancel, _)| *cancel);
        while let Some((seq, id)) =
            self.cancelled_queue.pop_front_if(|(seq, _)| find_cancel_seq(seq) < Some(prompt.seq))
        {
            if find_pending_request(facts, seq, &id).is_some_and(|request| request.method == PERMISSION) {
                let message = "`session/request_permission` had no response one turn after the cancel";
                findings.record_violation(
                    &CLIENT_RPC_RESPONSE_SENT,
                    violation(message)
                        .with_cause("cancel")
                        .with_frames([seq].into_iter().chain(find_cancel_seq(&seq))),
                );
            }
        }
    }

    fn check_response(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        let Some(request) = frame.request() else { return };
        frame.session.and_then(|id| self.pending_requests.get_mut(id)?.remove(&request.seq));
        let result = frame.result().unwrap_or(&Value::Null);
        let was_withdrawn = self.withdrawn.remove(&request.id);
        // An imported log may not show which party sent an error, or that the agent withdrew the request.
        let is_ambiguous = facts.is_order_unreliable && frame.error().is_some();
        // The user's selection may have raced with the withdrawal.
        let is_ambiguous = is_ambiguous
            || facts.has_feature(Feature::PermissionCancellation)
                && result["outcome"]["outcome"] == "selected";
        if let Some((cancel, _)) = self.cancelled.remove(&request.seq).filter(|_| !is_ambiguous) {
            let (rule, is_cancelled) = match frame.method {
                PERMISSION => {
                    (&CLIENT_CANCEL_ANSWERS_PERMISSIONS, result["outcome"]["outcome"] == "cancelled")
                }
                _ => (&CLIENT_SUBAGENT_CANCEL_ELICITATIONS, result["action"] == "cancel"),
            };
            findings.check_rule(
                rule,
                is_cancelled || was_withdrawn && frame.error_code() == Some(error_code::REQUEST_CANCELLED),
                || {
                    violation(format!(
                        "`{}` was pending at the cancel, but its response does not report cancellation",
                        frame.method
                    ))
                    .with_earlier_frame(cancel)
                },
            );
        }
        let selected_id = &result["outcome"]["optionId"];
        if frame.method == PERMISSION && result["outcome"]["outcome"] == "selected" && selected_id.is_string()
        {
            let is_offered =
                get_items(&frame.params["options"]).iter().any(|option| option["optionId"] == *selected_id);
            findings.check_rule(&CLIENT_PERMISSION_OPTION_OFFERED, is_offered, || {
                violation(format!(
                    "`optionId` {} is not in the `options` of `session/request_permission`",
                    summarize_value(selected_id)
                ))
                .with_value(selected_id)
            });
        } else if frame.method == ELICITATION && result["action"] == "accept" && result["content"].is_object()
        {
            check_content(&frame.params["requestedSchema"], &result["content"], findings);
        }
    }
}

/// Returns the agent's request with `seq` and `id`, if it is still pending.
fn find_pending_request<'f>(facts: &'f ConnectionState, seq: Seq, id: &Value) -> Option<&'f Request> {
    facts.requests(Agent).find_by_id(id).find(|request| request.seq == seq)
}

fn check_content(form: &Value, content: &Value, findings: &mut Findings) {
    // Valid forms contain no `$ref`, and an agent-supplied reference could resolve to any resource.
    let is_flat = form.is_object() && !form.to_string().contains("\"$");
    let Some(validator) = is_flat.then(|| jsonschema::validator_for(form).ok()).flatten() else { return };
    // Mask the user's input in the finding message.
    let validation_error = validator.validate(content).err().map(|error| {
        violation(format!("`content` does not match `requestedSchema`: {}", error.masked()))
            .with_value(content)
    });
    findings.record_result(&CLIENT_ELICIT_FORM_CONTENT_VALID, validation_error);
}
