//! Rules for elicitation: requesting user input through a form or a URL.

use url::{Host, Url};

use super::*;

rules! {
    party Agent;
    when "the scripted model calls a tool that asks the user, for a client without elicitation" {
        /// `form` and `url` are each used only if the client advertised that mode.
        Must ELICIT_MODE_NEEDS_CAPABILITY "elicit.mode.needs-capability" at "elicitation#checking-support"
            by Scenario
            unmet "an MCP server requested URL mode, but the model requested no user input for a client without elicitation"
            why "Other clients return an error, or never respond."
            fix "Check `clientCapabilities.elicitation.form` or `.url`; an empty object advertises neither."
            in_v2 "Check the client's `capabilities.elicitation.form` or `.url`; an empty object advertises neither.";
        /// If the client lacks the required mode, the agent uses a fallback or fails gracefully.
        Should ELICIT_FALLBACK "elicit.fallback" at "elicitation#checking-support"
            by Scenario when "the scripted model calls a tool that asks the user, for a client without elicitation, and the turn ends"
            why "The turn hangs or fails in most editors."
            fix "Report to the model or the MCP server that user input is unavailable.";
        /// If the client lacks URL mode, the agent does not send a sensitive request as a form.
        Must ELICIT_FORM_NO_SECRET_FALLBACK "elicit.form.no-secret-fallback" at "elicitation#form-mode"
            v2 Should at "elicitation#form-mode"
            by Scenario when "an MCP server asks for URL mode, and the client has only forms"
            why "The secret would pass through the editor and the model."
            fix "Decline the request.";
    }
    when "the agent sends `elicitation/create`" {
        /// `elicitation/create` has a `message`, a `mode`, and a session or request as its scope.
        Must ELICIT_REQUEST_SHAPE "elicit.request.shape" at "elicitation#creating-an-elicitation"
            why "Typed clients reject the request."
            fix "Send the field as the schema defines it.";
        /// The scope is a known session, or a request that the client sent.
        Should ELICIT_SCOPE_KNOWN "elicit.scope.known" at "schema#elicitationrequestscope"
            when "an elicitation names a known session or a `requestId`"
            why "The editor cannot associate the elicitation with a session or request."
            fix "Send the `sessionId`, or the id of the client's pending request as `requestId`.";
        /// A decline, a cancel or an error leads to a fallback or a failure, never to assumed success.
        Must ELICIT_RESPONSE_REFUSAL_HANDLED "elicit.response.refusal-handled" at "elicitation#responses"
            v2 Should at "elicitation#responses"
            by Scenario when "the agent's user-input tool sends an elicitation, and the client declines it"
            why "The agent acts on input that the user did not submit."
            fix "Treat the elicitation as accepted only if `action` is `accept`.";
        /// `accept` without `content` is handled, and `content` is ignored for any other `action`.
        Should ELICIT_RESPONSE_CONTENT_OPTIONAL "elicit.response.content-optional" at "elicitation#responses"
            by Scenario when "the agent's user-input tool sends an elicitation, and the client accepts it without content"
            why "`content` is optional."
            fix "Treat absent and null content as an empty form.";
        /// An unknown `action` is not treated as `accept`.
        Must ELICIT_RESPONSE_UNKNOWN_ACTION "elicit.response.unknown-action" at "schema#createelicitationresponse"
            by Scenario when "the agent's user-input tool sends an elicitation, and the client responds with an unknown action"
            why "A later release may add actions that indicate rejection."
            fix "Treat the elicitation as accepted only if `action` is `accept`.";
    }
    when "the agent sends a form" {
        /// A form's fields are primitives or selections, never nested objects.
        Should ELICIT_FORM_FLAT_SCHEMA "elicit.form.flat-schema" at "schema#elicitationschema"
            unmet "the model called a tool that asks the user, and the agent sent no elicitation in form mode"
            why "Editors cannot render a nested field. The schema reserves other types for later releases, so this is not a `must`."
            fix "Flatten the fields.";
        /// Each name in `required` is one of the form's fields.
        Should ELICIT_FORM_REQUIRED_DEFINED "elicit.form.required-defined" at "schema#elicitationschema"
            why "The form can never be submitted."
            fix "List only defined fields in `required`.";
        /// A form's fields contain no links.
        Should ELICIT_FORM_NO_LINKS "elicit.form.no-links" at "elicitation#url-security"
            why "A link bypasses the user consent that URL mode requires."
            fix "Use URL mode.";
        /// The agent validates submitted values against `requestedSchema`.
        Should ELICIT_FORM_REVALIDATES "elicit.form.revalidates" at "elicitation#form-mode"
            by Scenario when "the client submits a number for a form of the agent's user-input tool that has no number field"
            unmet "the client submitted a number, and the form has a number field"
            why "Some editors do not validate form input."
            fix "Check each value's type before using it.";
    }
    when "the agent sends a URL elicitation with a valid `url`" {
        /// A URL request has an `elicitationId` and a `url`.
        Must ELICIT_URL_SHAPE "elicit.url.shape" at "elicitation#url-mode"
            when "the agent sends an elicitation in URL mode"
            unmet "the model called an MCP tool that needs a URL, and the agent sent no elicitation in URL mode"
            why "Typed clients reject the request."
            fix "Send the field as the schema defines it.";
        /// Pending URL elicitations have distinct `elicitationId`s.
        Must ELICIT_URL_UNIQUE_ID "elicit.url.unique-id" at "elicitation#url-completion"
            when "the agent sends a second URL elicitation with an `elicitationId` on one connection"
            why "`elicitation/complete` for one elicitation also closes the other."
            fix "Generate a new `elicitationId` for each request.";
        /// The `url` contains no password.
        Must ELICIT_URL_NO_CREDENTIALS "elicit.url.no-credentials" at "elicitation#url-security"
            v2 Should at "elicitation#url-security"
            why "Editors display and log the full URL."
            fix "Authenticate the user on the target page.";
        /// The URL uses HTTPS, except on loopback.
        Should ELICIT_URL_HTTPS "elicit.url.https" at "elicitation#url-security"
            why "The user enters sensitive data on that page."
            fix "Serve the page over HTTPS.";
        /// `elicitation/complete` has the `elicitationId` of a URL elicitation on this connection.
        Must ELICIT_COMPLETE_ORIGINAL_ID "elicit.complete.original-id" at "elicitation#url-completion"
            when "the agent sends `elicitation/complete` with an `elicitationId`"
            unmet "the model called an MCP tool that needs a URL, and the agent sent no `elicitation/complete` with an id"
            with { transports: TransportSet::SINGLE_STREAM }
            why "The editor keeps waiting for the elicitation to complete."
            fix "Send the `elicitationId` of the request.";
    }
}

#[derive(Default)]
pub(super) struct Checks {
    url_ids: HashSet<Value>,
    /// The ids of the requests that the agent has cancelled.
    cancelled_request_ids: HashSet<Value>,
}

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        let params = frame.params;
        if frame.is_call(Agent, method::ELICITATION_COMPLETE)
            && facts.is_complete()
            && params["elicitationId"].is_string()
        {
            findings.check_rule(
                &ELICIT_COMPLETE_ORIGINAL_ID,
                self.url_ids.contains(&params["elicitationId"]),
                || {
                    violation(format!(
                        "`elicitation/complete` has the `elicitationId` {}, which matches no URL elicitation",
                        summarize_value(&params["elicitationId"])
                    ))
                    .with_pointer("/params/elicitationId")
                },
            );
        }
        if frame.is_call(Agent, method::CANCEL_REQUEST) && !self.url_ids.is_empty() {
            self.cancelled_request_ids.insert(params["requestId"].clone());
        }
        if !frame.is_call(Agent, method::ELICITATION_CREATE) {
            return;
        }
        // The rule `session.id.known` reports an unknown session.
        if facts.find_session(frame).is_some() {
            findings.record_pass(&ELICIT_SCOPE_KNOWN);
        }
        let scope = params.get("requestId").filter(|_| frame.session.is_none() && facts.is_complete());
        if let Some(id) = scope {
            findings.check_rule(&ELICIT_SCOPE_KNOWN, facts.requests(Client).is_known_id(id), || {
                violation(format!(
                    "`elicitation/create` has the `requestId` {}, which matches no client request",
                    summarize_value(id)
                ))
                .with_pointer("/params/requestId")
            });
        }
        match params["mode"].as_str() {
            Some("form") => {
                check_receiver_capability(
                    &ELICIT_MODE_NEEDS_CAPABILITY,
                    "elicitation.form",
                    frame,
                    facts,
                    findings,
                );
                check_form(&params["requestedSchema"], findings);
            }
            Some("url") => {
                check_receiver_capability(
                    &ELICIT_MODE_NEEDS_CAPABILITY,
                    "elicitation.url",
                    frame,
                    facts,
                    findings,
                );
                self.check_url(params, facts, findings);
            }
            _ => {}
        }
    }
}

impl Checks {
    fn check_url(&mut self, params: &Value, facts: &ConnectionState, findings: &mut Findings) {
        let id = &params["elicitationId"];
        if id.is_string() {
            let mut pending = facts
                .requests(Agent)
                .iter_pending()
                .filter(|request| !self.cancelled_request_ids.contains(&request.id));
            let duplicate = pending.find(|request| request.params["elicitationId"] == *id);
            if !self.url_ids.is_empty() {
                findings.record_result(
                    &ELICIT_URL_UNIQUE_ID,
                    duplicate.map(|request| {
                        violation(format!(
                            "a pending elicitation already has the `elicitationId` {}",
                            summarize_value(id)
                        ))
                        .with_earlier_frame(request.seq)
                    }),
                );
            }
            self.url_ids.insert(id.clone());
        }
        let Some(Ok(url)) = params["url"].as_str().map(Url::parse) else { return };
        findings.check_rule(
            &ELICIT_URL_NO_CREDENTIALS,
            url.password().is_none(),
            || "the `url` of `elicitation/create` contains a password",
        );
        let is_loopback = match url.host() {
            Some(Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            None => false,
        };
        findings.check_rule(&ELICIT_URL_HTTPS, url.scheme() == "https" || is_loopback, || {
            violation(format!(
                "the `url` of `elicitation/create` has the scheme `{}`: expected `https`",
                url.scheme()
            ))
            .with_pointer("/params/url")
        });
    }
}

fn check_form(form: &Value, findings: &mut Findings) {
    let fields = || form["properties"].as_object().into_iter().flatten();
    let quote_name = |name: &String| summarize_value(&name.as_str().into());
    let nested = fields().find(|(_, field)| field["type"] == "object" || field["items"]["type"] == "object");
    findings.record_result(
        &ELICIT_FORM_FLAT_SCHEMA,
        nested.map(|(name, _)| {
            format!(
                "the form field {} contains an object: expected a primitive or a selection",
                quote_name(name)
            )
        }),
    );

    let mut required = get_items(&form["required"]).iter();
    let undefined =
        required.find(|name| name.as_str().is_some_and(|name| form["properties"].get(name).is_none()));
    findings.record_result(
        &ELICIT_FORM_REQUIRED_DEFINED,
        undefined.map(|name| {
            format!(
                "`requestedSchema.required` lists {}, which is not in `properties`",
                summarize_value(name)
            )
        }),
    );

    let has_link = |text: &Value| {
        text.as_str().is_some_and(|text| text.contains("https://") || text.contains("http://"))
    };
    // A field with the format `uri` may include a URL as an example.
    let linked = fields().find(|(_, field)| {
        field["format"] != "uri" && (has_link(&field["description"]) || has_link(&field["title"]))
    });
    findings.record_result(
        &ELICIT_FORM_NO_LINKS,
        linked.map(|(name, _)| {
            format!("the form field {} has a URL in its `title` or `description`", quote_name(name))
        }),
    );
}
