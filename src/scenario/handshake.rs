//! Performs the handshake and authentication, and diagnoses their failures.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Editor, Outcome, PendingRequest, Profile, Reply, ScenarioError, get_items};
use crate::Transport;
use crate::diagnosis::startup::StartupMonitor;
use crate::diagnosis::{Diagnosis, remote, replies, startup};
use crate::judge::Message;
use crate::judge::rules::{INIT_RESPONDS, RPC_RESPONSE_ID_MATCHES};
use crate::protocol::envelope::build_request;
use crate::protocol::handshake::get_auth_method_id;
use crate::protocol::{error_code, method};
use crate::transcript::Note;
use crate::verdict::{Cause, Reason};

impl Editor {
    /// Sends `initialize` with `params`, and waits for the reply for up to the startup timeout.
    pub async fn send_initialize(&self, params: Value, off_contract: bool) -> Outcome<Reply> {
        // A server may accept only one `initialize` per connection, even if it failed.
        let has_failed =
            self.list_received_messages().last().is_some_and(|message| message.value.get("error").is_some());
        if has_failed && self.transport() != Transport::Stdio {
            self.replace_connection(self.capabilities()).await?;
        }
        let pending = self.send_request(method::INITIALIZE, params, off_contract);
        self.wait_for_startup(&pending).await;
        pending.wait_for_reply().await
    }

    /// The maximum observed time from launch to the `initialize` response.
    pub fn startup_time(&self) -> Duration {
        self.observations().startup_time()
    }

    /// Waits for any response from a new process, for up to the startup timeout minus the regular timeout.
    async fn wait_for_startup(&self, first_request: &PendingRequest) {
        let is_response = |message: &Arc<Message>| message.method().is_empty();
        let run = &self.environment().run;
        let timeout = run.config.startup_timeout.saturating_sub(run.config.timeout);
        self.wait_for(timeout, || {
            (first_request.peek_reply().is_some() || self.list_received_messages().iter().any(is_response))
                .then_some(())
        })
        .await;
    }

    /// Performs the handshake, and authenticates if `--auth` is set.
    pub async fn initialize_and_authenticate(&self) -> Outcome {
        self.perform_handshake().await?;
        if self.has_deviations()
            && self.profile() == Some(Profile::DevoxxGenie)
            && self.config().auth.is_some()
        {
            self.connection().record_deviation("never calls `authenticate`");
        } else {
            self.authenticate_if_configured().await?;
        }
        self.connection().record_note(Note::Initialized);
        Ok(())
    }

    pub(crate) async fn perform_handshake(&self) -> Outcome {
        let start = Instant::now();
        let reply = self.request_handshake().await?;
        if let Err(diagnosis) = self.check_handshake(&reply) {
            let is_rejected = self.connection().violated_in_scenario().contains(&&INIT_RESPONDS);
            if is_rejected || diagnosis.cause == Cause::Version {
                self.observations().record_version_rejection();
            }
            return Err(diagnosis.into());
        }
        let startup_ms = 1 + start.elapsed().as_millis() as u64;
        self.observations().slowest_start_ms.fetch_max(startup_ms, Ordering::Relaxed);
        self.lock_agent_connection().handshake = Arc::new(reply.result().clone());
        Ok(())
    }

    /// Sends `initialize`, and monitors the agent's startup until the reply arrives.
    async fn request_handshake(&self) -> Outcome<Reply> {
        let environment = self.environment();
        let connection = self.connection();
        let params = self.profile().map_or_else(
            || self.capabilities().build_initialize_params(self.protocol()),
            Profile::build_initialize_params,
        );
        let pending = self.start_request(method::INITIALIZE, params.clone());
        let startup = StartupMonitor {
            connection: &connection,
            command: &environment.command,
            notifications: environment.notifier.subscribe(),
            request: build_request(&pending.id, method::INITIALIZE, &params),
            timeout: environment.run.config.startup_timeout,
            is_first_start: !environment.run.observations.has_started(),
            is_command_suspect: environment.is_command_suspect,
        };
        let startup_result = startup
            .wait_for_response(|| {
                pending.peek_reply().is_some() || self.diagnose_handshake_id_mismatch().is_some()
            })
            .await;
        let is_initialize_unsupported = match &startup_result {
            Ok(()) => pending.peek_reply().is_some_and(|reply| {
                matches!(reply.error_code(), Some(error_code::INVALID_REQUEST | error_code::METHOD_NOT_FOUND))
            }),
            // On stdio, the startup monitor has already probed for the control protocol.
            Err(diagnosis) => diagnosis.cause == Cause::SilentHang && self.transport() != Transport::Stdio,
        };
        if is_initialize_unsupported
            && !environment.run.observations.has_started()
            && !environment.is_command_suspect
            && let Some(diagnosis) = self.detect_control_protocol().await
        {
            return Err(diagnosis.into());
        }
        startup_result?;
        pending.peek_reply().ok_or_else(|| match self.diagnose_handshake_id_mismatch() {
            Some(diagnosis) => diagnosis.into(),
            None => ScenarioError::Incomplete(Reason::Limit, connection.exceeded_limit().unwrap_or_default()),
        })
    }

    fn diagnose_handshake_id_mismatch(&self) -> Option<Diagnosis> {
        let is_unmatched = |message: &Message| {
            message.request_seq.is_none() && !message.value["result"]["protocolVersion"].is_null()
        };
        let response = self.list_received_messages().into_iter().find(|message| is_unmatched(message))?;
        let message = "the `id` of the `initialize` response does not match the request";
        let diagnosis = Diagnosis::new(Cause::InitializeShape, message, RPC_RESPONSE_ID_MATCHES.fix);
        Some(diagnosis.with_evidence("stdout", [response.value.to_string()]))
    }

    fn check_handshake(&self, reply: &Reply) -> Result<(), Diagnosis> {
        if self.list_received_messages().iter().any(|message| message.method() == method::INITIALIZE) {
            let message = "the program echoes the `initialize` request, so it is not an agent";
            let fix = "Launch an ACP agent, with the flag that starts its ACP mode.";
            return Err(Diagnosis::new(Cause::WrongFlag, message, fix));
        }
        if !reply.is_ok() {
            let diagnosis = self.diagnose_error_response(method::INITIALIZE, reply);
            // Any other error code may result from the agent's configuration, and is not a protocol
            // violation.
            if matches!(reply.error_code(), Some(error_code::METHOD_NOT_FOUND | error_code::INVALID_PARAMS))
                && diagnosis.cause == Cause::Backend
            {
                reply.set_as_evidence(self);
                self.expect(&INIT_RESPONDS, false, reply.describe());
            }
            return Err(diagnosis);
        }
        let result_diagnosis = replies::diagnose_handshake(reply.result(), self.protocol());
        result_diagnosis
            .map_or(Ok(()), |diagnosis| Err(diagnosis.with_evidence("result", [reply.result().to_string()])))
    }

    /// Diagnoses the error `reply` to `method`, a request that every editor depends on.
    pub(crate) fn diagnose_error_response(&self, method: &str, reply: &Reply) -> Diagnosis {
        let cwd = self.workspace().to_string_lossy();
        let diagnosis =
            replies::diagnose_error_response(self.protocol(), method, reply.error(), &self.handshake(), &cwd);
        if diagnosis.cause == Cause::Backend {
            startup::collect_output(&self.connection()).add_evidence_to(diagnosis)
        } else {
            diagnosis
        }
    }

    /// Diagnoses a missing response to `method`. `timeout_message` describes the wait and its timeout.
    pub(crate) fn diagnose_missing_response(&self, method: &str, timeout_message: String) -> Diagnosis {
        let connection = self.connection();
        if connection.exit_reason().is_some() {
            return startup::diagnose_exit(&connection, &self.environment().command, method);
        }
        if let Some(reason) = connection.find_delivery_error(|_| true) {
            return remote::diagnose_lost_connection(
                &connection,
                Cause::Backend,
                &format!("rejected `{method}`: {reason}"),
            );
        }
        let fix = "If the agent is slow, increase --timeout. Otherwise check that its backend and its provider are reachable.";
        let processes = self.environment().spawns_agent().then(|| self.list_process_names().join(", "));
        let diagnosis =
            Diagnosis::new(Cause::SilentHang, timeout_message, fix).with_evidence("processes", processes);
        startup::collect_output(&connection).add_evidence_to(diagnosis)
    }

    /// Authenticates with the method that `--auth` selects. Returns false if `--auth` is not set.
    pub async fn authenticate_if_configured(&self) -> Outcome<bool> {
        let Some(method_id) = &self.config().auth else { return Ok(false) };
        let rpc_method = self.select_by_version(method::AUTHENTICATE, method::AUTH_LOGIN);
        if !self.list_auth_method_ids().contains(method_id) {
            let fix = format!(
                "Omit --auth, or select one of the agent's methods: {:?}.",
                self.list_auth_method_ids()
            );
            let message = format!("the agent does not advertise the method `{method_id}` for `{rpc_method}`");
            return Err(Diagnosis::new(Cause::Auth, message, fix).into());
        }
        let reply = self.request(rpc_method, json!({"methodId": method_id})).await?;
        if reply.is_ok() { Ok(true) } else { Err(self.diagnose_error_response(rpc_method, &reply).into()) }
    }

    /// Returns the `methodId` values that `authenticate` accepts.
    pub fn list_auth_method_ids(&self) -> Vec<String> {
        let handshake = self.handshake();
        let methods =
            get_items(&handshake["authMethods"]).iter().filter(|method| method["type"] != "terminal");
        methods.filter_map(|method| Some(get_auth_method_id(method).as_str()?.to_owned())).collect()
    }
}
