//! How the client creates, restores, lists and configures sessions.

use foldhash::HashMap;

use super::config_options::iter_choices;
use super::*;

rules! {
    party Client;
    when "the client sends a `cwd` or an extra root, and the agent has listed no relative path" {
        /// `cwd`, each additional directory and the `cwd` filter of `session/list` are absolute paths.
        Must CLIENT_PATH_ABSOLUTE "client.path.absolute" at "overview#argument-requirements"
            why "The agent resolves the path against the working directory of its process."
            fix "Resolve the path before sending it.";
    }
    when "the client names a stdio MCP server" {
        /// The server's `command` is an absolute path.
        Should CLIENT_MCP_COMMAND_ABSOLUTE "client.mcp.command-absolute" at "session-setup#stdio-transport"
            why "The agent may have a different PATH. A bare program name is arguably not a path, so this is not a `must`."
            fix "Resolve the program to an absolute path before sending it.";
    }
    when "the client sends a system prompt" {
        /// A system prompt has one or more blocks, all of them text.
        Must CLIENT_SYSTEM_PROMPT_CONTENT "client.system-prompt.content" at "schema#systemprompt"
            why "The agent has to reject the session."
            fix "Send text blocks only, and omit an empty system prompt.";
    }
    when "the client restores a session that it created on this connection" {
        /// A session is restored with the `cwd` that it was created with.
        Should CLIENT_SESSION_RESTORE_SAME_CWD "client.session.restore.same-cwd" at "schema#loadsessionrequest"
            why "Agents index sessions by directory, so the lookup fails."
            fix "Store the `cwd` with the session's id.";
        /// Load and resume repeat the original system prompt.
        Should CLIENT_SYSTEM_PROMPT_SAME_ON_RESTORE "client.system-prompt.same-on-restore" at "schema#loadsessionrequest"
            when "the client restores a session that it created with a system prompt on this connection"
            why "The agent may revert to its default system prompt."
            fix "Store the system prompt with the session's id.";
    }
    when "the client prompts an open session whose setup result was recorded" {
        /// A prompt is sent only to a session that has been set up on this connection.
        Must CLIENT_PROMPT_AFTER_SETUP "client.prompt.after-setup" at "prompt-turn"
            v2 Should at "prompt-turn"
            why "The session id is unknown to the agent."
            fix "Await the result of `session/new`, `session/load` or `session/resume`.";
    }
    when "the client sends a `cursor` while no other `session/list` is pending" {
        /// A cursor is one that the agent issued on this connection, unchanged.
        Must CLIENT_LIST_CURSOR_OPAQUE "client.list.cursor.opaque" at "session-list#pagination"
            v2 Should at "session-list#pagination"
            why "The agent rejects it, or returns the wrong page."
            fix "Send `nextCursor` unchanged, and stop when it is absent.";
    }
    when "the client calls `session/set_mode` for a session whose setup listed modes, while no restore is pending" {
        /// `modeId` is one of the session's modes.
        Must CLIENT_MODE_SET_LISTED "client.mode.set.listed" at "session-modes#from-the-client" in V1
            why "The agent rejects the request, and the editor shows a mode that is not active."
            fix "Check a stored mode against `availableModes`.";
        /// The option exists, and the value is one of its choices.
        Should CLIENT_CONFIG_SET_LISTED "client.config.set.listed" at "session-config-options#from-the-client"
            when "the client calls `session/set_config_option` for a session whose options the agent has returned"
            why "The agent rejects it, or fails in a later turn."
            fix "Check a stored value against `configOptions`.";
        /// A client that supports config options sets the mode through its option.
        Should CLIENT_CONFIG_PREFERRED_OVER_MODES "client.config.preferred-over-modes" at "session-config-options#relationship-to-session-modes" in V1
            when "a client that supports config options changes the mode of a session with both `modes` and a mode option"
            why "`modes` is kept for older clients only."
            fix "Ignore `modes` when the session has a mode option.";
    }
}

#[derive(Default)]
pub(super) struct Checks {
    sessions: HashMap<String, Session>,
    /// The number of session creation requests without a recorded result. Their session ids are unknown.
    pending_create_count: usize,
    cursors: HashSet<Value>,
    /// The number of `session/list` requests without a recorded response.
    pending_list_count: usize,
    uses_options: bool,
    /// An extension request has succeeded, which may have set up any session.
    has_extension_result: bool,
}

/// An update can race with a request, so this accumulates every mode and option value that the agent has offered.
#[derive(Default)]
struct Session {
    is_set_up: bool,
    /// The session was closed or deleted. The handling of a later prompt is implementation-defined.
    is_closed: bool,
    has_failed_to_load: bool,
    /// The sequence number, `cwd` and `systemPrompt` of the `session/new` request.
    creation: Option<(Seq, Value, Value)>,
    /// A result for this session has listed modes; `has_options` is the same for config options.
    has_modes: bool,
    has_options: bool,
    has_mode_option: bool,
    modes: HashSet<Value>,
    options: HashMap<Value, HashSet<Value>>,
}

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        match (frame.from, frame.kind) {
            (Agent, _) => self.record_agent_frame(frame),
            (Client, MessageKind::Request) => self.check_request(frame, facts, findings),
            (Client, _) => {}
        }
    }
}

impl Checks {
    fn record_agent_frame(&mut self, frame: &Frame) {
        let body = frame.result().or(frame.update.map(|(_, update)| update)).unwrap_or(&Value::Null);
        let created_id = frame.result().and_then(|result| result["sessionId"].as_str());
        match frame.method {
            method::SESSION_NEW | method::SESSION_FORK if created_id.is_some() || frame.error().is_some() => {
                self.pending_create_count = self.pending_create_count.saturating_sub(1)
            }
            method::SESSION_LOAD | method::SESSION_RESUME
                if let Some(id) = frame.error().and(frame.session) =>
            {
                self.sessions.entry(id.to_owned()).or_default().has_failed_to_load = true
            }
            method if method.starts_with('_') => self.has_extension_result |= frame.result().is_some(),
            method::SESSION_LIST if frame.kind == MessageKind::Response => {
                self.pending_list_count = self.pending_list_count.saturating_sub(1);
                self.cursors.extend(body.get("nextCursor").cloned());
            }
            _ => {}
        }
        let is_setting = matches!(frame.update, Some(("config_option_update" | "current_mode_update", _)));
        let Some(id) = created_id.or(frame.session).filter(|_| is_setting || frame.result().is_some()) else {
            return;
        };
        let session = self.sessions.entry(id.to_owned()).or_default();
        if created_id.is_some() || matches!(frame.method, method::SESSION_LOAD | method::SESSION_RESUME) {
            session.is_set_up = true;
            session.is_closed = false;
        }
        session.is_closed |= matches!(frame.method, method::SESSION_CLOSE | method::SESSION_DELETE);
        if let Some(request) = frame.request().filter(|_| frame.method == method::SESSION_NEW) {
            let [cwd, prompt] = ["cwd", "systemPrompt"].map(|key| request.params[key].clone());
            session.creation = Some((request.seq, cwd, prompt));
        }
        let modes = &body["modes"]["availableModes"];
        session.has_modes |= modes.is_array();
        session.has_options |= body["configOptions"].is_array() && frame.kind == MessageKind::Response;
        let current = [&body["modes"]["currentModeId"], &body["currentModeId"]];
        session.modes.extend(get_items(modes).iter().map(|mode| &mode["id"]).chain(current).cloned());
        for option in get_items(&body["configOptions"]) {
            let values = || {
                iter_choices(option).map(|choice| &choice["value"]).chain([&option["currentValue"]]).cloned()
            };
            let flags = [true, false].map(Value::from).into_iter().filter(|_| option["type"] == "boolean");
            session.options.entry(get_option_id(option).clone()).or_default().extend(values().chain(flags));
            if option["category"] == "mode" {
                session.has_mode_option = true;
                session.modes.extend(values());
            }
        }
    }

    fn check_request(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        let params = frame.params;
        self.uses_options |= frame.method == method::SESSION_SET_CONFIG_OPTION;
        let session = frame.session.and_then(|id| self.sessions.get(id));
        match (frame.method, session) {
            (method::SESSION_NEW | method::SESSION_FORK, _) => {
                self.pending_create_count += 1;
                check_setup(params, findings);
            }
            (method::SESSION_LOAD | method::SESSION_RESUME, session) => {
                check_setup(params, findings);
                let creation = session.and_then(|session| session.creation.as_ref());
                if let Some(creation) = creation {
                    check_restore(params, creation, findings);
                }
            }
            (method::SESSION_LIST, _) => {
                check_path(&params["cwd"], findings);
                let cursor = &params["cursor"];
                if cursor.is_string() && facts.is_complete() && self.pending_list_count == 0 {
                    findings.check_rule(&CLIENT_LIST_CURSOR_OPAQUE, self.cursors.contains(cursor), || {
                        violation("the `cursor` of `session/list` matches no `nextCursor` from the agent")
                            .with_value(cursor)
                    });
                }
                self.pending_list_count += 1;
            }
            (method::SESSION_PROMPT, Some(session)) if session.is_closed => {}
            (method::SESSION_PROMPT, Some(session)) if session.is_set_up => {
                findings.record_pass(&CLIENT_PROMPT_AFTER_SETUP)
            }
            // An imported log may omit the session set-up, or interleave two connections.
            (method::SESSION_PROMPT, _)
                if facts.is_order_unreliable
                    && !session.is_some_and(|session| session.has_failed_to_load) => {}
            (method::SESSION_PROMPT, _) if self.pending_create_count == 0 && !self.has_extension_result => {
                check_unknown_session(frame, facts, findings)
            }
            (method::SESSION_SET_MODE, Some(session))
                if session.has_modes && facts.pending_restore_count == 0 =>
            {
                let mode = &params["modeId"];
                findings.check_rule(
                    &CLIENT_MODE_SET_LISTED,
                    !mode.is_string() || session.modes.contains(mode),
                    || {
                        violation(format!(
                            "`modeId` {} is not one of the session's modes",
                            summarize_value(mode)
                        ))
                        .with_value(mode)
                    },
                );
                if session.has_mode_option
                    && (self.uses_options
                        || facts.has_capability(Client, "session.configOptions") == Some(true))
                {
                    findings
                        .record_violation(&CLIENT_CONFIG_PREFERRED_OVER_MODES, "the client called `session/set_mode`, but the session has a config option for the mode");
                }
            }
            (method::SESSION_SET_CONFIG_OPTION, Some(session)) if session.has_options => {
                let id = &params["configId"];
                let value = &params["value"];
                let invalid_setting = match session.options.get(id) {
                    None => Some(
                        violation(format!(
                            "`configId` {} is not one of the session's config options",
                            summarize_value(id)
                        ))
                        .with_value(id),
                    ),
                    Some(values) if values.contains(value) => None,
                    Some(_) => Some(
                        violation(format!(
                            "the config option {} does not list the value {}",
                            summarize_value(id),
                            summarize_value(value)
                        ))
                        .with_value(value),
                    ),
                };
                findings.record_result(&CLIENT_CONFIG_SET_LISTED, invalid_setting);
                if session.has_modes && session.has_mode_option && session.modes.contains(value) {
                    findings.record_pass(&CLIENT_CONFIG_PREFERRED_OVER_MODES);
                }
            }
            _ => {}
        }
    }
}

/// Skips the check if `session/list` returned a relative path, because the client may send that path back.
fn check_path(path: &Value, findings: &mut Findings) {
    if !findings.has_violation(&LIST_PATHS_ABSOLUTE) {
        check_absolute_path(&CLIENT_PATH_ABSOLUTE, "a path that the client sent", path, findings);
    }
}

fn check_setup(params: &Value, findings: &mut Findings) {
    for path in get_items(&params["additionalDirectories"]).iter().chain([&params["cwd"]]) {
        check_path(path, findings);
    }
    for server in get_items(&params["mcpServers"]) {
        check_absolute_path(
            &CLIENT_MCP_COMMAND_ABSOLUTE,
            "an MCP server's `command`",
            &server["command"],
            findings,
        );
    }
    let content = &params["systemPrompt"]["content"];
    if let Some(blocks) = content.as_array() {
        let is_text = !blocks.is_empty() && blocks.iter().all(|block| block["type"] == "text");
        findings.check_rule(&CLIENT_SYSTEM_PROMPT_CONTENT, is_text, || {
            violation("`systemPrompt.content` is empty, or contains a block whose `type` is not `text`")
                .with_value(content)
        });
    }
}

fn check_restore(params: &Value, (seq, cwd, prompt): &(Seq, Value, Value), findings: &mut Findings) {
    findings.check_rule(&CLIENT_SESSION_RESTORE_SAME_CWD, params["cwd"] == *cwd, || {
        violation(format!(
            "`cwd` is {}: expected {}, as in `session/new`",
            summarize_value(&params["cwd"]),
            summarize_value(cwd)
        ))
        .with_earlier_frame(*seq)
        .with_pointer("/params/cwd")
    });
    if !prompt.is_null() {
        let is_same = crate::util::json::truncate_long_strings(&params["systemPrompt"]) == *prompt;
        findings.check_rule(&CLIENT_SYSTEM_PROMPT_SAME_ON_RESTORE, is_same, || {
            violation("`systemPrompt` differs from its value in `session/new`").with_earlier_frame(*seq)
        });
    }
}

/// Checks a prompt for a session without a recorded set-up.
fn check_unknown_session(frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
    let may_have_raced = facts.is_order_unreliable && facts.pending_restore_count > 0;
    // The connection state also tracks child sessions and results that could not be parsed.
    let exists = facts.find_session(frame).is_some_and(|session| session.exists);
    if frame.session.is_some() && facts.is_complete() && !exists && !may_have_raced {
        let message =
            "`session/prompt` was sent for a session that was not successfully created, loaded or resumed";
        findings.record_violation(
            &CLIENT_PROMPT_AFTER_SETUP,
            violation(message).with_pointer("/params/sessionId"),
        );
    }
}
