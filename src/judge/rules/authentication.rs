//! Authentication: login, logout and status.

use super::*;
use crate::protocol::handshake::read_client_capability;

rules! {
    party Agent;
    when "the agent lists authentication methods" {
        /// No two authentication methods share an id.
        Should AUTH_METHODS_UNIQUE_IDS "auth.methods.unique-ids" at "authentication#advertising-authentication"
            why "The client identifies a method only by its id."
            fix "Give each method a unique id.";
        /// A `terminal` method is listed only for a client that set `auth.terminal`.
        Must AUTH_METHODS_TERMINAL_NEEDS_CAPABILITY "auth.methods.terminal-needs-capability" at "schema#authmethodterminal"
            when "the agent lists authentication methods for a client without `auth.terminal`"
            why "Other clients cannot run it, or cannot decode the handshake."
            fix "Check `clientCapabilities.auth.terminal` before listing it."
            in_v2 "Check the client's `capabilities.auth.terminal` before listing it.";
        /// In a `terminal` method, `args` and `env` have the types that the schema defines.
        Should AUTH_METHODS_TERMINAL_SHAPE "auth.methods.terminal-shape" at "schema#authmethodterminal"
            v2 Must at "schema#authmethodterminal"
            when "the agent lists a `terminal` authentication method"
            why "The client decodes it as a method of a different type."
            fix "Send the field as the schema defines it.";
        /// An unlisted `methodId` is rejected.
        Should AUTH_AUTHENTICATE_UNKNOWN_METHOD "auth.authenticate.unknown-method" at "error#invalid-parameters"
            by Scenario when "an agent that lists authentication methods is sent an unlisted `methodId`, in a scratch home"
            why "The editor incorrectly reports that the user is signed in."
            fix "Return error -32602.";
    }
    when "the agent responds to a login request for a listed method; a run sends one only with --auth or a preset's `auth`" {
        /// `authenticate` is implemented for each listed method that is not a terminal one.
        Should AUTH_AUTHENTICATE_AVAILABLE "auth.authenticate.available" at "authentication#protocol-driven-authentication"
            v2 Must at "schema#loginauthrequest"
            why "The editor's sign-in button fails."
            fix "Implement `authenticate`, or stop listing the method."
            in_v2 "Implement `auth/login` and `auth/logout`, or list no method.";
        /// After a successful `authenticate`, `session/new` does not require authentication.
        Should AUTH_AUTHENTICATE_UNLOCKS_SESSIONS "auth.authenticate.unlocks-sessions" at "authentication#protocol-driven-authentication"
            when "`session/new` is answered after a successful login; a run signs in only with --auth or a preset's `auth`"
            why "The editor prompts the user to sign in repeatedly."
            fix "Return an error from `authenticate` unless authentication succeeded.";
    }
    when "the agent rejects the first session or prompt for lack of a login, or rejects `session/new` after a logout" {
        /// A request that fails for missing authentication returns error -32000.
        Should AUTH_REQUIRED_ERROR_CODE "auth.required.error-code" at "error#error-codes"
            by Scenario
            unmet "`session/new` was sent, and was not rejected for lack of a login"
            why "Only that code makes an editor offer to sign in."
            fix "Return error -32000.";
        /// An agent that requires authentication lists an authentication method.
        Should AUTH_REQUIRED_OFFERS_METHOD "auth.required.offers-method" at "authentication#advertising-authentication"
            when "`session/new` is rejected with -32000 for a client with `auth.terminal`"
            unmet "the logout succeeded, and the next `session/new` was not rejected with -32000"
            why "Authentication is required, but the editor has no method to offer."
            fix "List a method in `authMethods`.";
    }
    when "the harness logs out, in a scratch home" needs "auth.logout" {
        /// `logout` succeeds.
        Should AUTH_LOGOUT_WORKS "auth.logout.works" at "authentication#logging-out"
            by Scenario
            why "The editor's sign-out button fails."
            fix "Return {}, even if no user was signed in.";
        /// After the agent reports `unauthenticated`, `session/new` requires authentication.
        Should AUTH_LOGOUT_GATES_AGAIN "auth.logout.gates-again" at "authentication#logging-out"
            by Scenario when "`auth/status` reports `unauthenticated` after a logout in a scratch home"
            unmet "the logout succeeded, and no `auth/status` reported `unauthenticated`"
            why "The agent keeps using the account after the user has signed out."
            fix "Drop cached credentials on logout.";
    }
    when "`auth/status` succeeds twice after a turn" needs "auth.status" {
        /// `auth/status` is never rejected with -32000.
        Must AUTH_STATUS_NEVER_AUTH_REQUIRED "auth.status.never-auth-required" at "schema#authstatusrequest"
            when "the agent responds to `auth/status`"
            why "Clients call it to determine whether authentication is required."
            fix "Return {\"state\": \"unauthenticated\"}.";
        /// `auth/status` has no side effects.
        Must AUTH_STATUS_NO_SIDE_EFFECTS "auth.status.no-side-effects" at "schema#authstatusrequest"
            by Scenario
            why "Clients poll it."
            fix "Only read the stored state.";
        /// The reported state predicts whether a session can start.
        Should AUTH_STATUS_TRUTHFUL "auth.status.truthful" at "schema#authstate"
            by Scenario
            why "The editor prompts for an unnecessary sign-in, or skips a required one."
            fix "Derive the state from the check that `session/new` makes.";
        /// No account field contains a secret.
        Must AUTH_STATUS_NO_SECRETS "auth.status.no-secrets" at "schema#authaccount"
            when "the agent reports an account after it has called the scripted model on that connection"
            unmet "`auth/status` succeeded, and no account was reported after a request to the scripted model"
            why "Editors show these fields, and log the traffic."
            fix "Send a description of the key, not its value.";
    }
    when "the agent sends `auth/status_update`" {
        /// Only an agent that advertised `auth.status` sends status updates.
        Should AUTH_STATUS_UPDATE_NEEDS_CAPABILITY "auth.status-update.needs-capability" at "schema#authstatusupdatenotification"
            why "The client has no handler for the notifications."
            fix "Advertise `auth.status`.";
        /// A status update differs from the previous one.
        Hazard AUTH_STATUS_UPDATE_ONLY_ON_CHANGE "auth.status-update.only-on-change" at "schema#authstatusupdatenotification"
            when "the agent sends `auth/status_update` twice on one connection"
            unmet "the logout succeeded, and fewer than two `auth/status_update` notifications came"
            why "A repeated status is legal, but an editor may redraw or notify on each."
            fix "Store the last status sent, and send an update only if it differs.";
    }
}

#[derive(Default)]
pub(super) struct Checks {
    last_update: Option<(Seq, Value)>,
    /// The sequence number of the last successful `authenticate` response, unless a logout followed it.
    login_seq: Option<Seq>,
}

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        if frame.from == Client || frame.is_invalid_input {
            return;
        }
        let is_auth_required = frame.error_code() == Some(error_code::AUTH_REQUIRED);
        match frame.method {
            method::INITIALIZE if frame.schema.is_some() => check_methods(frame, facts, findings),
            method::AUTHENTICATE | method::AUTH_LOGIN => {
                check_available(frame, facts, findings);
                self.login_seq = frame.result().map(|_| frame.seq);
            }
            method::LOGOUT => self.login_seq = None,
            method::AUTH_LOGOUT => {
                check_available(frame, facts, findings);
                self.login_seq = None;
            }
            method::AUTH_STATUS => {
                findings.check_rule(
                    &AUTH_STATUS_NEVER_AUTH_REQUIRED,
                    !is_auth_required,
                    || "`auth/status` failed with -32000: expected a result",
                );
            }
            method::AUTH_STATUS_UPDATE => self.check_update(frame, facts, findings),
            method::SESSION_NEW => {
                if let Some(login_seq) = self.login_seq.take() {
                    findings.check_rule(&AUTH_AUTHENTICATE_UNLOCKS_SESSIONS, !is_auth_required, || {
                        violation("`session/new` failed with -32000 after a successful authentication")
                            .with_earlier_frame(login_seq)
                    });
                }
                // Without `auth.terminal`, the agent may have had to omit its only method.
                if let Some(handshake) = &facts.initialize_result
                    && is_auth_required
                    && facts.has_capability(Client, "auth.terminal") == Some(true)
                {
                    let has_method = !get_items(&handshake["authMethods"]).is_empty();
                    findings.check_rule(
                        &AUTH_REQUIRED_OFFERS_METHOD,
                        has_method,
                        || "`session/new` failed with -32000, but `authMethods` is empty",
                    );
                }
            }
            _ => {}
        }
    }
}

impl Checks {
    fn check_update(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        if let Some(is_advertised) = facts.has_capability(Agent, "auth.status") {
            findings.check_rule(
                &AUTH_STATUS_UPDATE_NEEDS_CAPABILITY,
                is_advertised,
                || "the agent sent `auth/status_update` without advertising `auth.status`",
            );
        }
        if let Some((seq, previous_params)) = self.last_update.replace((frame.seq, frame.params.clone())) {
            findings.check_rule(&AUTH_STATUS_UPDATE_ONLY_ON_CHANGE, previous_params != *frame.params, || {
                violation("`auth/status_update` has the same params as the previous one")
                    .with_earlier_frame(seq)
            });
        }
    }
}

fn check_available(frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
    if facts.has_feature(Feature::GatedLogin) && facts.has_capability(Agent, "auth.logout") != Some(true) {
        return;
    }
    findings.check_rule(
        &AUTH_AUTHENTICATE_AVAILABLE,
        frame.error_code() != Some(error_code::METHOD_NOT_FOUND),
        || format!("`{}` failed with -32601 (method not found)", frame.method),
    );
}

fn check_methods(frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
    let methods = get_items(&frame.message["result"]["authMethods"]);
    check_unique_values(
        &AUTH_METHODS_UNIQUE_IDS,
        methods,
        facts.protocol.by_version("id", "methodId"),
        findings,
    );
    // Version 2 allows a repeated `initialize`, so use the params of the request that matches this response.
    let is_advertised = facts.has_capability(Client, "auth.terminal").and_then(|initial_value| {
        if facts.has_feature(Feature::VersionNegotiation) {
            read_client_capability(frame.params, facts.protocol, "auth.terminal")
        } else {
            Some(initial_value)
        }
    });
    if !methods.is_empty() && is_advertised == Some(false) {
        let terminal = methods.iter().position(|method| method["type"] == "terminal").map(|index| {
            violation("`authMethods` contains a `terminal` method, but the client did not advertise `auth.terminal`")
                .with_pointer(format!("/result/authMethods/{index}/type"))
        });
        findings.record_result(&AUTH_METHODS_TERMINAL_NEEDS_CAPABILITY, terminal);
    }
}
