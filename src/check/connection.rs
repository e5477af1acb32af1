//! Passes the events of one recorded connection to the judge, and collects the result.

use std::fs::File;
use std::io::BufWriter;
use std::path::PathBuf;

use serde_json::Value;

use super::line_numbers::LineNumbers;
use super::stall::StallAnalyzer;
use crate::judge::{Judge, Judgement, Layer, Message, rules};
use crate::protocol::Party;
use crate::secrets::FrameMasker;
use crate::transcript::{Event, EventKind, Mask, Note, Writer};
use crate::util::text::get_last_lines;
use crate::verdict::{Incomplete, Launch, Reason, Recording};

const MAX_STDERR_BYTES: usize = 16 << 10;

pub(super) struct ConnectionChecker {
    judge: Judge,
    connection: CheckedConnection,
    mask: Mask,
    /// Collects the secrets in the traffic when there is no `spool` writer to collect them.
    masker: FrameMasker,
    spool: Option<Writer<BufWriter<File>>>,
    stall_analyzer: StallAnalyzer,
    /// The lowest layer that the log format preserves. Passes of rules in lower layers are discarded.
    preserved_layer: Layer,
}

/// The judgement and metadata of a checked connection.
#[derive(Default)]
pub(super) struct CheckedConnection {
    pub judgement: Judgement,
    pub recording: Recording,
    pub command: Option<Vec<String>>,
    /// The path of the spooled transcript. It identifies the connection even if no file is written.
    pub spool_path: PathBuf,
    pub line_numbers: LineNumbers,
    /// The transcript was written by `tap` or `run`.
    pub is_native_transcript: bool,
    has_agent_message: bool,
    is_closed_by_client: bool,
    has_ended: bool,
    stderr: String,
}

impl CheckedConnection {
    pub fn is_empty(&self) -> bool {
        self.recording.message_count == 0 && !self.is_native_transcript && self.judgement.findings.is_empty()
    }
}

impl ConnectionChecker {
    pub fn new(file: String, spool: PathBuf, is_spooled: bool, mask: Mask) -> Self {
        let create_writer = |file| Writer::new(BufWriter::new(file), mask.clone());
        Self {
            judge: Judge::default(),
            // A failure to create the file is ignored here. The HTML report shows the transcript as unreadable.
            spool: is_spooled.then(|| File::create(&spool).ok()).flatten().map(create_writer),
            connection: CheckedConnection {
                recording: Recording { file, ..Recording::default() },
                spool_path: spool,
                ..CheckedConnection::default()
            },
            masker: FrameMasker::new(mask.clone()),
            mask,
            stall_analyzer: StallAnalyzer::default(),
            preserved_layer: Layer::Framing,
        }
    }

    pub fn observe_event(&mut self, line: usize, event: &Event, parsed: Option<Value>) -> Vec<Message> {
        self.stall_analyzer.observe_event(event, &self.judge, &self.connection.line_numbers);
        let messages = self.judge.observe_parsed(event, parsed);
        self.connection.recording.message_count += messages.len() as u64;
        self.connection.line_numbers.add_mapping(self.judge.seq(), line as u64);
        match &event.kind {
            EventKind::Line(line) => {
                self.connection.has_agent_message |= line.from == Party::Agent && !messages.is_empty()
            }
            EventKind::Stderr(bytes)
                if !self.connection.has_agent_message && self.connection.stderr.len() < MAX_STDERR_BYTES =>
            {
                self.connection.stderr += &(String::from_utf8_lossy(bytes) + "\n");
            }
            EventKind::Stderr(_) => {}
            EventKind::Note(note) => self.observe_note(note),
        }
        if self.spool.as_mut().is_some_and(|spool| spool.write_event(event).is_err()) {
            self.spool = None;
            _ = std::fs::remove_file(&self.connection.spool_path);
        }
        if let (None, EventKind::Line(line)) = (&self.spool, &event.kind) {
            self.masker.learn_secrets(line.from.into(), &line.bytes);
        }
        messages
    }

    fn observe_note(&mut self, note: &Note) {
        let CheckedConnection {
            recording,
            command: launch_command,
            is_native_transcript: is_ours,
            is_closed_by_client: has_hung_up,
            has_ended,
            ..
        } = &mut self.connection;
        match note {
            Note::Launch { command, cwd, path, .. } => {
                self.mask.add_command(command);
                *launch_command = Some(command.clone());
                *is_ours = true;
                recording.launch = Some(Launch { cwd: cwd.clone(), path: path.clone() });
            }
            Note::Scenario { .. } => *is_ours = true,
            Note::Imported { rebuilt: false } => self.preserved_layer = Layer::Envelope,
            Note::Imported { rebuilt: true } => self.preserved_layer = Layer::Message,
            Note::ClientClosed => {
                *has_hung_up = true;
                recording.end_reason = Some("the client closed the connection".to_owned());
            }
            Note::End { status, .. } => {
                let prefix = if *has_hung_up { "the client closed the connection, and " } else { "" };
                recording.end_reason = Some(format!("{prefix}the agent {status}"));
                *has_ended = true;
            }
            _ => {}
        }
    }

    pub fn finish_check(mut self) -> CheckedConnection {
        if let Some(spool) = &mut self.spool {
            _ = spool.flush();
        }
        let info = self.judge.initialize_params().map(|params| {
            ["name", "version"].map(|key| params.get("clientInfo").unwrap_or(&params["info"])[key].as_str())
        });
        let client = info.into_iter().flatten().flatten().collect::<Vec<_>>().join(" ");
        let (waits, remarks) =
            self.stall_analyzer.finish_analysis(&self.judge, &self.connection.line_numbers);
        let client = Some(client).filter(|client| !client.is_empty());
        let mut judgement = self.judge.finish();
        judgement
            .passed
            .retain(|id| rules::find(id).is_none_or(|rule| rule.attributes.layer >= self.preserved_layer));
        CheckedConnection {
            judgement,
            recording: Recording {
                client,
                pending_requests: waits,
                notes: remarks,
                ..self.connection.recording
            },
            ..self.connection
        }
    }
}

/// Returns the reason why `connections` are insufficient for a verdict, if there is one.
pub(super) fn find_incomplete_reason(connections: &[CheckedConnection]) -> Option<Incomplete> {
    let get_unsupported_version = |connection: &CheckedConnection| {
        let version = connection.judgement.handshake.as_ref()?["protocolVersion"].as_u64()?;
        Some(Some(version).filter(|&version| Some(version) > connection.judgement.protocol.version()))
    };
    if let Some(version) = connections.iter().filter_map(get_unsupported_version).min().flatten() {
        let message = format!(
            "the traffic uses protocol version {version}, for which only the JSON-RPC envelopes are judged"
        );
        let fix = "Record a connection in which both sides agree on version 1 or 2.".to_owned();
        return Some(Incomplete { fix, ..Incomplete::new(Reason::Limit, message) });
    }
    // An editor may start an agent and close it without sending a message.
    let is_response_expected = |connection: &CheckedConnection| {
        connection.recording.launch.is_some()
            && (connection.recording.message_count > 0 || !connection.is_closed_by_client)
    };
    let is_all_silent = connections.iter().all(|connection| !connection.has_agent_message);
    let last = connections.iter().rfind(|connection| {
        !connection.has_agent_message && (is_all_silent || is_response_expected(connection))
    })?;
    let reason = if last.has_ended { Reason::LaunchFailed } else { Reason::Timeout };
    let ending = last.recording.end_reason.as_ref().map_or(String::new(), |ending| format!("; {ending}"));
    let launch = last
        .recording
        .launch
        .iter()
        .flat_map(|launch| [format!("cwd: {}", launch.cwd), format!("PATH: {}", launch.path)]);
    Some(Incomplete {
        fix: "Diagnose the missing response with `acp-conform doctor -- CMD`, or `doctor --client EDITOR`."
            .to_owned(),
        evidence: get_last_lines(&last.stderr)
            .iter()
            .map(|line| format!("stderr: {line}"))
            .chain(launch)
            .collect(),
        ..Incomplete::new(
            reason,
            format!("in {}, the agent never sent a message{ending}", last.recording.file),
        )
    })
}
