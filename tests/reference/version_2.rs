//! Version 2 behaviour of the reference agent that no scenario covers.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::{Value, json};

/// An agent with no model, which is driven by its slash commands.
struct AgentProcess {
    process: Child,
    output: Receiver<Value>,
    received_frames: Vec<Value>,
    next_id: u64,
}

impl AgentProcess {
    fn start(home: &Path, version: u64) -> Self {
        let mut command = Command::new(crate::support::PROGRAM);
        command.args(["agent", "--protocol", "v2"]).env("HOME", home).env("USERPROFILE", home);
        command.env_remove("OPENAI_BASE_URL").stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines().map_while(Result::ok);
        let (sender, output) = channel();
        std::thread::spawn(move || {
            lines.try_for_each(|line| sender.send(serde_json::from_str(&line).unwrap()))
        });
        let mut agent = Self { process, output, received_frames: Vec::new(), next_id: 0 };
        let initialize_params = json!({"protocolVersion": version, "info": {"name": "test", "version": "1"}});
        assert_eq!(agent.call_method("initialize", initialize_params)["result"]["protocolVersion"], version);
        agent
    }

    /// Creates a session in which tools run without a permission request.
    fn create_session(&mut self, cwd: &Path) -> Value {
        let id =
            self.call_method("session/new", json!({"cwd": cwd, "mcpServers": []}))["result"]["sessionId"]
                .take();
        let mode = json!({"sessionId": id, "configId": "mode", "type": "id", "value": "code"});
        assert!(self.call_method("session/set_config_option", mode)["result"].is_object());
        id
    }

    fn write_frame(&mut self, mut frame: Value) {
        frame["jsonrpc"] = json!("2.0");
        writeln!(self.process.stdin.as_ref().unwrap(), "{frame}").unwrap();
    }

    fn send_request(&mut self, method: &str, params: Value) -> u64 {
        self.next_id += 1;
        self.write_frame(json!({"id": self.next_id, "method": method, "params": params}));
        self.next_id
    }

    fn send_prompt(&mut self, session: &Value, text: &str, key: Option<&str>) -> u64 {
        let prompt = json!([{"type": "text", "text": text}]);
        self.send_request(
            "session/prompt",
            json!({"sessionId": session, "prompt": prompt, "idempotencyKey": key}),
        )
    }

    fn wait_for_frame(&mut self, predicate: impl Fn(&Value) -> bool) -> Value {
        while !self.received_frames.iter().any(&predicate) {
            self.received_frames.push(
                self.output
                    .recv_timeout(Duration::from_secs(30))
                    .expect("expected another frame from the agent within 30 s"),
            );
        }
        self.received_frames.iter().find(|frame| predicate(frame)).unwrap().clone()
    }

    fn wait_for_response(&mut self, id: u64) -> Value {
        self.wait_for_frame(|frame| frame["id"] == id && frame["method"].is_null())
    }

    fn call_method(&mut self, method: &str, params: Value) -> Value {
        let id = self.send_request(method, params);
        self.wait_for_response(id)
    }

    fn wait_for_update(&mut self, key: &str, value: &str) -> Value {
        self.wait_for_frame(|frame| frame["params"]["update"][key] == value)["params"]["update"].take()
    }

    /// Calls `method` and returns the updates received before its response.
    fn collect_updates(&mut self, method: &str, params: Value) -> Vec<Value> {
        self.received_frames.clear();
        assert!(self.call_method(method, params)["result"].is_object());
        self.received_frames.iter().filter_map(|frame| frame.pointer("/params/update").cloned()).collect()
    }
}

impl Drop for AgentProcess {
    fn drop(&mut self) {
        // `Child::wait` closes stdin first.
        self.process.wait().unwrap();
    }
}

fn list_update_kinds(updates: &[Value]) -> Vec<&str> {
    let mut kinds: Vec<_> = updates.iter().filter_map(|update| update["sessionUpdate"].as_str()).collect();
    kinds.dedup();
    kinds
}

#[test]
fn retry_of_a_queued_prompt_gets_the_same_response_and_cancel_releases_the_key() {
    let home = tempfile::tempdir().unwrap();
    let mut agent = AgentProcess::start(home.path(), 2);
    let session = agent.create_session(home.path());
    agent.send_prompt(&session, "/run sleep 60", None);
    let cancelled = [(); 2].map(|()| agent.send_prompt(&session, "/help", Some("key")));
    agent.write_frame(json!({"method": "session/cancel", "params": {"sessionId": session}}));
    let later = [(); 2].map(|()| agent.send_prompt(&session, "/help", Some("key")));

    assert_eq!(cancelled.map(|id| agent.wait_for_response(id)["error"]["code"].take()), [-32800, -32800]);
    let [first, retry] = later.map(|id| agent.wait_for_response(id)["result"]["messageId"].take());
    assert!(first.is_string() && first == retry);
    agent.call_method("session/close", json!({"sessionId": session}));
    let echoes = agent
        .received_frames
        .iter()
        .filter(|frame| frame["params"]["update"]["content"][0]["text"] == "/help");
    assert_eq!(echoes.count(), 1);
}

#[test]
fn resuming_a_busy_session_does_not_cancel_its_work() {
    let home = tempfile::tempdir().unwrap();
    let mut agent = AgentProcess::start(home.path(), 2);
    let session = agent.create_session(home.path());
    agent.send_prompt(&session, "/run sleep 60", None);
    let terminal =
        agent.wait_for_update("sessionUpdate", "tool_call_content_chunk")["content"]["terminalId"].take();

    let resume = json!({"sessionId": session, "cwd": home.path(), "replayFrom": {"type": "start"}});
    let updates = agent.collect_updates("session/resume", resume);
    let history = ["user_message", "tool_call_update", "terminal_update"];
    assert_eq!(
        list_update_kinds(&updates),
        [history, ["replay_complete", "session_info_update", "state_update"]].concat()
    );
    assert_eq!(updates.last().unwrap()["state"], "running");

    agent.call_method("terminal/cancel", json!({"sessionId": session, "terminalId": terminal}));
    assert_eq!(agent.wait_for_update("state", "idle")["stopReason"], "end_turn");
}

#[test]
fn history_is_replayed_in_the_negotiated_version() {
    let home = tempfile::tempdir().unwrap();
    let mut v2_agent = AgentProcess::start(home.path(), 2);
    let session = v2_agent.create_session(home.path());
    for text in ["/write note.txt hello", "/run echo hello"] {
        v2_agent.received_frames.clear();
        v2_agent.send_prompt(&session, text, None);
        v2_agent.wait_for_update("state", "idle");
    }
    drop(v2_agent);

    let load = json!({"sessionId": session, "cwd": home.path(), "mcpServers": []});
    let updates = AgentProcess::start(home.path(), 1).collect_updates("session/load", load);
    let turn = ["user_message_chunk", "tool_call", "tool_call_update", "agent_message_chunk"];
    assert_eq!(list_update_kinds(&updates), [turn, turn].concat());
    let results: Vec<_> = updates.iter().filter(|update| update["status"] == "completed").collect();
    assert_eq!(results[0]["content"][0]["newText"], "hello\n");
    assert_eq!(results[1]["content"][0]["type"], "content");
    assert!(updates.iter().all(|update| update.get("capabilities").is_none()));
}

#[test]
fn null_id_is_rejected_only_in_v2() {
    let home = tempfile::tempdir().unwrap();
    for (version, code) in [(1, Value::Null), (2, json!(-32600))] {
        let mut agent = AgentProcess::start(home.path(), version);
        agent.write_frame(json!({"id": null, "method": "auth/status"}));
        assert_eq!(
            agent.wait_for_frame(|frame| frame.get("id") == Some(&Value::Null))["error"]["code"],
            code
        );
    }
}
