//! How the client initializes and authenticates, and whether it uses only advertised capabilities.

use super::initialization::find_capability_rule;
use super::*;
use crate::protocol::handshake::get_auth_method_id;

rules! {
    party Client;
    when "the client sends `initialize`" {
        /// No session method is called before the `initialize` response.
        Must CLIENT_INIT_FIRST "client.init.first" at "session-setup"
            when "the client calls a session method, in a recording that has the handshake and the exact message order"
            why "The agent rejects the request, or handles it without negotiated capabilities."
            fix "Await the response to `initialize`.";
        /// A connection is initialized once.
        Should CLIENT_INIT_ONCE "client.init.once" at "initialization" in V1
            why "Agents reject a second handshake, or discard their sessions."
            fix "Cache the `initialize` result for the lifetime of the process.";
        /// `clientInfo` contains a name and a version.
        Should CLIENT_INIT_CLIENT_INFO "client.init.client-info" at "initialization#implementation-information" in V1
            when "the client sends `initialize` for version 1"
            why "Agents' logs and bug reports need it."
            fix "Add \"clientInfo\": {\"name\": …, \"version\": …}.";
    }
    when "the client sends `initialize`" in V2 {
        /// `initialize` is repeated only before any other request.
        Should CLIENT_INIT_NO_LATE_REPEAT "client.init.no-late-repeat" at "initialization#repeating-initialization"
            why "The agent rejects the request."
            fix "Reconnect to negotiate again.";
    }
    when "the client calls `auth/login` with a `methodId`" in V2 {
        /// `auth/login` is called only if the agent listed a method.
        Must CLIENT_AUTH_LOGIN_NEEDS_METHODS "client.auth.login.needs-methods" at "schema#loginauthrequest"
            why "The agent rejects the request."
            fix "Check that `authMethods` is not empty.";
    }
    when "the agent selects a version above the client's, and the client then disconnects or sends a request" {
        /// The client disconnects if the agent selects a version above the requested one.
        Should CLIENT_INIT_VERSION_DISCONNECT "client.init.version.disconnect" at "initialization#version-negotiation"
            why "The client and agent use different protocol versions, which causes later errors that are hard to diagnose."
            fix "Close the connection, and notify the user.";
    }
    when "the client signs in with a `methodId`; in version 2, to an agent that lists a method" {
        /// `methodId` is one that the agent listed.
        Should CLIENT_AUTH_METHOD_LISTED "client.auth.method-listed" at "schema#authenticaterequest"
            why "The agent rejects the request."
            fix "Take the id from `authMethods`.";
        /// A `terminal` method is never passed to `authenticate`.
        Must CLIENT_AUTH_TERMINAL_NOT_VIA_AUTHENTICATE "client.auth.terminal.not-via-authenticate" at "authentication#terminal-authentication"
            when "the client signs in with a `methodId` that the agent listed"
            why "A `terminal` method authenticates in a separate process."
            fix "Run the agent's program in a terminal with the method's arguments, and reconnect.";
    }
    when "the client calls `logout` or `auth/logout`" {
        /// `logout` needs `auth.logout`.
        Must CLIENT_AUTH_LOGOUT_NEEDS_CAPABILITY "client.auth.logout.needs-capability" at "authentication#advertising-authentication"
            why "The agent rejects the request."
            fix "Check `agentCapabilities.auth.logout` first."
            in_v2 "Check that `authMethods` is not empty.";
        /// `auth/status` needs `auth.status`.
        Must CLIENT_AUTH_STATUS_NEEDS_CAPABILITY "client.auth.status.needs-capability" at "schema#authstatusrequest"
            when "the client calls `auth/status`"
            why "The agent rejects the request."
            fix "Check `agentCapabilities.auth.status` first.";
        /// `session/load` needs `loadSession`.
        Must CLIENT_SESSION_LOAD_NEEDS_CAPABILITY "client.session.load.needs-capability" at "session-setup#loading-sessions" in V1
            when "the client calls `session/load`"
            why "The agent rejects the request."
            fix "Check `agentCapabilities.loadSession` first.";
        /// `session/resume` needs `sessionCapabilities.resume`.
        Must CLIENT_SESSION_RESUME_NEEDS_CAPABILITY "client.session.resume.needs-capability" at "session-setup#resuming-sessions" in V1
            when "the client calls `session/resume`"
            why "The agent rejects the request."
            fix "Check `sessionCapabilities.resume` first.";
        /// `session/close` needs `sessionCapabilities.close`.
        Must CLIENT_SESSION_CLOSE_NEEDS_CAPABILITY "client.session.close.needs-capability" at "session-setup#closing-active-sessions" in V1
            when "the client calls `session/close`"
            why "The agent rejects the request."
            fix "Check `sessionCapabilities.close` first.";
        /// `session/list` needs `sessionCapabilities.list`.
        Must CLIENT_LIST_NEEDS_CAPABILITY "client.list.needs-capability" at "session-list#checking-support" in V1
            when "the client calls `session/list`"
            why "The agent rejects the request."
            fix "Check `sessionCapabilities.list` first.";
        /// `session/delete` needs `sessionCapabilities.delete`.
        Must CLIENT_DELETE_NEEDS_CAPABILITY "client.delete.needs-capability" at "session-delete#checking-support"
            when "the client calls `session/delete`"
            why "The agent rejects the request."
            fix "Check `sessionCapabilities.delete` first.";
        /// `session/set_title` needs `sessionCapabilities.title`.
        Must CLIENT_TITLE_NEEDS_CAPABILITY "client.title.needs-capability" at "initialization#capabilities"
            when "the client calls `session/set_title`"
            why "The agent rejects the request."
            fix "Check `sessionCapabilities.title` first.";
    }
    when "the client calls `session/fork`, `session/archive`, `session/unarchive`, `session/status`, `session/options`, `quota/status` or a `providers/` method" {
        /// An unstable method is called only if the agent advertised it.
        Should CLIENT_INIT_OMITTED_MEANS_NO "client.init.omitted-means-no" at "initialization#capabilities"
            why "The agent rejects the request. A draft's capability may have had a different name, so this is not a `must`."
            fix "Check the agent's capabilities first.";
    }
    when "the client sets up a session with a non-empty `additionalDirectories`" {
        /// `additionalDirectories` is sent only to an agent that advertised it.
        Must CLIENT_SESSION_ROOTS_NEEDS_CAPABILITY "client.session.roots.needs-capability" at "session-setup#additional-workspace-roots"
            v2 Should at "session-setup#additional-workspace-roots"
            why "The agent silently ignores the directories."
            fix "Check `sessionCapabilities.additionalDirectories` first.";
        /// An MCP server is sent only if the agent advertised its transport. Version 1 always supports stdio.
        Must CLIENT_MCP_TRANSPORT_NEEDS_CAPABILITY "client.mcp.transport.needs-capability" at "session-setup#checking-transport-support"
            when "the client sets up a session with an HTTP or SSE server, or in version 2 a stdio server"
            why "The agent may reject the whole session."
            fix "Filter the servers by `mcpCapabilities`.";
        /// A system prompt needs `sessionCapabilities.systemPrompt`, and `override` needs its own capability.
        Must CLIENT_SYSTEM_PROMPT_NEEDS_CAPABILITY "client.system-prompt.needs-capability" at "schema#systemprompt"
            when "the client sets up a session with a `systemPrompt`"
            why "The session runs without the instructions, or does not start."
            fix "Check the capability first.";
        /// An image, audio or an embedded resource is sent in a prompt only if the agent advertised it.
        Must CLIENT_PROMPT_CONTENT_NEEDS_CAPABILITY "client.prompt.content.needs-capability" at "prompt-turn#1-user-message"
            when "the client sends a prompt with an image, audio or an embedded resource"
            why "The turn fails, or the block is dropped."
            fix "Check `promptCapabilities`, and fall back to a `resource_link`.";
    }
}

#[derive(Default)]
pub(super) struct Checks {
    /// The sequence number of the first request other than `initialize`.
    first_request: Option<Seq>,
}

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        if frame.from != Client || frame.kind == MessageKind::Response {
            return;
        }
        match frame.method {
            method::INITIALIZE => {
                check_initialize_params(frame.params, facts, findings);
                let late_repeat = self.first_request.map(|seq| {
                    violation("`initialize` was repeated after another request").with_earlier_frame(seq)
                });
                findings.record_result(
                    &CLIENT_INIT_NO_LATE_REPEAT,
                    late_repeat.filter(|_| facts.initialize_result.is_some()),
                );
            }
            method::AUTHENTICATE | method::AUTH_LOGIN => {
                check_auth_method(&frame.params["methodId"], facts, findings)
            }
            method if method.starts_with("session/") => check_order(method, facts, findings),
            _ => {}
        }
        if frame.kind == MessageKind::Request && frame.method != method::INITIALIZE {
            self.first_request.get_or_insert(frame.seq);
        }
        if let Some((capability, rule)) = find_capability_rule(frame.method) {
            check_receiver_capability(rule, capability, frame, facts, findings);
        } else if let Some(capability) = find_unstable_capability(frame.method) {
            check_receiver_capability(&CLIENT_INIT_OMITTED_MEANS_NO, capability, frame, facts, findings);
        }
        check_optional_params(frame, facts, findings);
    }

    fn observe_note(&mut self, note: &Note, facts: &ConnectionState, findings: &mut Findings) {
        if *note == Note::ClientClosed && find_unsupported_version(facts).is_some() {
            findings.record_pass(&CLIENT_INIT_VERSION_DISCONNECT);
        }
    }
}

/// Returns the version that the agent selected, if it is above the version that the client requested.
fn find_unsupported_version(facts: &ConnectionState) -> Option<u64> {
    let version = |message: &Option<Value>| message.as_ref()?["protocolVersion"].as_u64();
    version(&facts.initialize_result)
        .filter(|&selected| version(&facts.initialize_params).is_some_and(|requested| selected > requested))
}

/// This rule applies to every version, so it runs with the envelope checks.
pub(super) fn check_version(frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
    if frame.from == Client
        && frame.kind == MessageKind::Request
        && let Some(version) = find_unsupported_version(facts)
    {
        let message =
            format!("the client sent a request after the agent selected the unsupported version {version}");
        findings.record_violation(&CLIENT_INIT_VERSION_DISCONNECT, message);
    }
}

fn check_initialize_params(params: &Value, facts: &ConnectionState, findings: &mut Findings) {
    findings.check_rule(
        &CLIENT_INIT_ONCE,
        facts.initialize_result.is_none(),
        || "`initialize` was sent on a connection that is already initialized",
    );
    if params["protocolVersion"] == 1 {
        let has_info = !params["clientInfo"].is_null();
        findings.check_rule(&CLIENT_INIT_CLIENT_INFO, has_info, || "`initialize` has no `clientInfo`");
    }
}

fn check_order(method: &str, facts: &ConnectionState, findings: &mut Findings) {
    let find_pending_initialize =
        || facts.requests(Client).iter_pending().find(|request| request.method == method::INITIALIZE);
    if facts.initialize_result.is_some() {
        if !facts.is_order_unreliable {
            findings.record_pass(&CLIENT_INIT_FIRST);
        }
    } else if let Some(request) = find_pending_initialize().filter(|_| !facts.is_order_unreliable) {
        let message = format!("`{method}` was sent before the `initialize` response");
        findings.record_violation(&CLIENT_INIT_FIRST, violation(message).with_earlier_frame(request.seq));
    } else if facts.has_launch_event && !facts.was_initialize_sent {
        findings.record_violation(
            &CLIENT_INIT_FIRST,
            format!("`{method}` was sent before any `initialize` request"),
        );
    }
}

fn check_auth_method(id: &Value, facts: &ConnectionState, findings: &mut Findings) {
    let Some(handshake) = facts.initialize_result.as_ref().filter(|_| id.is_string()) else { return };
    let methods = get_items(&handshake["authMethods"]);
    findings.check_rule(
        &CLIENT_AUTH_LOGIN_NEEDS_METHODS,
        !methods.is_empty(),
        || "the client called `auth/login`, but `authMethods` is empty",
    );
    if methods.is_empty() && facts.has_feature(Feature::GatedLogin) {
        return;
    }
    let listed: Vec<_> = methods.iter().filter(|method| get_auth_method_id(method) == id).collect();
    findings.check_rule(&CLIENT_AUTH_METHOD_LISTED, !listed.is_empty(), || {
        violation(format!("`methodId` {} is not in `authMethods`", summarize_value(id))).with_value(id)
    });
    if !listed.is_empty() {
        let is_allowed = listed.iter().any(|method| method["type"] != "terminal");
        findings.check_rule(&CLIENT_AUTH_TERMINAL_NOT_VIA_AUTHENTICATE, is_allowed, || {
            violation(format!("`methodId` {} identifies a `terminal` method", summarize_value(id)))
                .with_value(id)
        });
    }
}

fn find_unstable_capability(method: &str) -> Option<&'static str> {
    Some(match method {
        method::SESSION_FORK => "sessionCapabilities.fork",
        method::SESSION_ARCHIVE | method::SESSION_UNARCHIVE => "sessionCapabilities.archive",
        method::SESSION_STATUS => "sessionCapabilities.status",
        method::SESSION_OPTIONS => "sessionCapabilities.options",
        method::PROVIDERS_LIST | method::PROVIDERS_SET | method::PROVIDERS_DISABLE => "providers",
        "quota/status" => "quota",
        _ => return None,
    })
}

fn check_optional_params(frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
    let mut check_advertised = |rule, capability: &str, value: &Value| {
        let Some(is_advertised) = facts.has_capability(Agent, capability) else { return };
        findings.check_rule(rule, is_advertised, || {
            let message =
                format!("`{}` uses `{capability}`, which the agent did not advertise", frame.method);
            violation(message).with_cause(capability).with_value(value)
        });
    };
    let params = frame.params;
    if frame.method == method::SESSION_PROMPT {
        for block in get_items(&params["prompt"]) {
            let capability = match block["type"].as_str() {
                Some("image") => "promptCapabilities.image",
                Some("audio") => "promptCapabilities.audio",
                Some("resource") => "promptCapabilities.embeddedContext",
                _ => continue,
            };
            check_advertised(&CLIENT_PROMPT_CONTENT_NEEDS_CAPABILITY, capability, &block["type"]);
        }
    }
    if !matches!(frame.method, method::SESSION_NEW | method::SESSION_LOAD | method::SESSION_RESUME) {
        return;
    }
    let roots = &params["additionalDirectories"];
    let prompt = &params["systemPrompt"];
    if !get_items(roots).is_empty() {
        check_advertised(
            &CLIENT_SESSION_ROOTS_NEEDS_CAPABILITY,
            "sessionCapabilities.additionalDirectories",
            roots,
        );
    }
    for transport in get_items(&params["mcpServers"]).iter().map(|server| &server["type"]) {
        if let Some(name @ ("http" | "sse" | "stdio")) = transport.as_str()
            && (name != "stdio" || facts.has_feature(Feature::OptionalStdioMcp))
        {
            check_advertised(
                &CLIENT_MCP_TRANSPORT_NEEDS_CAPABILITY,
                &format!("mcpCapabilities.{name}"),
                transport,
            );
        }
    }
    if prompt.is_object() {
        let mode = if prompt["mode"] == "override" { ".mode.override" } else { "" };
        let capability = format!("sessionCapabilities.systemPrompt{mode}");
        check_advertised(&CLIENT_SYSTEM_PROMPT_NEEDS_CAPABILITY, &capability, prompt);
    }
}
