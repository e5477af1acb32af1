//! Writes the transcript of `tap`. Each event is flushed before the call returns, and I/O errors are not
//! propagated.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::os;
use crate::protocol::Party;
use crate::transcript::{Event, EventKind, Line, LineChunk, LineSplitter, Mask, Note, Stream, Writer};
use crate::transport::MAX_LINE_BYTES;
use crate::util::{atomic_file, lock};

const STREAMS: [Stream; 3] = [Stream::Stdin, Stream::Stdout, Stream::Stderr];
const MAX_STDERR_LINE_BYTES: usize = 64 << 10;
/// The idle time before the first `Note::Silence`. Later notes use exponential backoff, so a recording that
/// ends in a kill still shows the duration of its hang.
const INITIAL_IDLE_INTERVAL: Duration = Duration::from_secs(1);
const MAX_IDLE_INTERVAL: Duration = Duration::from_secs(60);
/// Stderr counts as unread once it has accepted nothing for this long. A slow reader blocks each write briefly.
const STDERR_STALL_TIMEOUT: Duration = Duration::from_millis(1500);
/// Large enough for the records of one read, so that they need one system call.
const WRITE_BUFFER_BYTES: usize = 256 << 10;

pub(super) struct TapRecorder {
    /// `None` after the recording has ended or failed.
    state: Mutex<Option<RecorderState>>,
    /// For each stream, the start time of the write in progress.
    write_starts: [Mutex<Option<Instant>>; 3],
}

struct RecorderState {
    path: PathBuf,
    writer: Writer<BufWriter<File>>,
    /// The file length after the last complete event.
    length: u64,
    start_time: Instant,
    splitters: [LineSplitter; 3],
    /// For each stream, whether the remainder of an oversized line is being discarded.
    is_skipping: [bool; 3],
    is_closed_by_client: bool,
    is_closed_by_agent: bool,
    last_traffic: Instant,
    idle_threshold: Duration,
}

impl TapRecorder {
    pub fn new_disabled() -> Self {
        Self { state: Mutex::new(None), write_starts: Default::default() }
    }

    pub fn start_recording<'c>(requested_path: &Path, command: impl Iterator<Item = &'c OsString>) -> Self {
        let (path, file) = match create_transcript_file(requested_path) {
            Ok(created) => created,
            Err(error) => {
                super::print_warning(&format!("cannot record to {}: {error}", requested_path.display()));
                return Self::new_disabled();
            }
        };
        let command: Vec<_> = command.map(|argument| argument.to_string_lossy().into_owned()).collect();
        let mask = Mask::default();
        mask.add_process_environment();
        mask.add_command(&command);
        let state = RecorderState {
            path,
            writer: Writer::new(BufWriter::with_capacity(WRITE_BUFFER_BYTES, file), mask),
            length: 0,
            start_time: Instant::now(),
            splitters: STREAMS.map(create_splitter),
            is_skipping: [false; 3],
            is_closed_by_client: false,
            is_closed_by_agent: false,
            last_traffic: Instant::now(),
            idle_threshold: INITIAL_IDLE_INTERVAL,
        };
        let launch = Note::Launch {
            date: format!("{:.0}", jiff::Timestamp::now()),
            command,
            cwd: std::env::current_dir().unwrap_or_default().display().to_string(),
            path: std::env::var_os("PATH").unwrap_or_default().to_string_lossy().into_owned(),
        };
        let recorder = Self { state: Mutex::new(Some(state)), ..Self::new_disabled() };
        recorder.write_events(|_| [EventKind::Note(launch)]);
        recorder
    }

    /// Appends `bytes` to the buffer of `stream`, and records each complete line.
    pub fn record_bytes(&self, stream: Stream, mut bytes: &[u8]) {
        self.write_events(|state| {
            if stream != Stream::Stderr {
                state.last_traffic = Instant::now();
                state.idle_threshold = INITIAL_IDLE_INTERVAL;
            }
            let mut events = Vec::new();
            while let Some(chunk) = state.splitters[stream as usize].next_chunk(&mut bytes) {
                let is_too_long = stream != Stream::Stderr && matches!(chunk, LineChunk::Oversized(_));
                let (LineChunk::Line(bytes) | LineChunk::Oversized(bytes)) = chunk;
                match (mem::replace(&mut state.is_skipping[stream as usize], is_too_long), is_too_long) {
                    (false, false) => events.push(build_line_event(stream, bytes, false)),
                    (false, true) => {
                        let message = format!("a line is longer than {} MiB", MAX_LINE_BYTES >> 20);
                        events.push(EventKind::Note(Note::Limit { message }));
                    }
                    (true, _) => {}
                }
            }
            events
        });
    }

    pub fn track_write<T>(&self, stream: Stream, write: impl FnOnce() -> T) -> T {
        *lock(&self.write_starts[stream as usize]) = Some(Instant::now());
        let result = write();
        *lock(&self.write_starts[stream as usize]) = None;
        result
    }

    /// Whether a write of the agent's stdout or stderr is waiting for the editor to read.
    pub fn is_output_waiting(&self) -> bool {
        self.list_blocked_streams().iter().any(|stream| *stream != Stream::Stdin)
    }

    /// Records the last line of `stream` if it is unterminated.
    pub fn close_stream(&self, stream: Stream) {
        self.write_events(|state| {
            let rest =
                mem::replace(&mut state.splitters[stream as usize], create_splitter(stream)).into_remainder();
            let rest = rest.filter(|_| !state.is_skipping[stream as usize]);
            rest.map(|bytes| build_line_event(stream, bytes, true))
        });
    }

    /// Records that `party` closed its end. A close by the client after the agent's close is not recorded.
    pub fn record_close(&self, party: Party) {
        let is_client_close = lock(&self.state).as_mut().is_some_and(|state| {
            state.is_closed_by_agent |= party == Party::Agent;
            !state.is_closed_by_agent
        });
        if is_client_close {
            self.record_client_close();
        }
    }

    pub fn record_client_close(&self) {
        self.write_events(|state| {
            (!mem::replace(&mut state.is_closed_by_client, true))
                .then_some(EventKind::Note(Note::ClientClosed))
        });
    }

    /// Records `Note::End` and stops recording. The connection counts as ended by `by`, unless the client
    /// closed it first.
    pub fn finish_recording(&self, by: Party, status: String) {
        for stream in STREAMS {
            self.close_stream(stream);
        }
        self.write_events(|state| {
            [EventKind::Note(Note::End {
                by: if state.is_closed_by_client { Party::Client } else { by },
                status,
            })]
        });
        lock(&self.state).take();
    }

    /// Records `Note::Silence` while the connection is idle. Blocks until the recording ends.
    pub fn monitor_idle_time(&self) {
        while lock(&self.state).is_some() {
            std::thread::sleep(INITIAL_IDLE_INTERVAL / 4);
            self.write_events(|state| {
                // While stderr is draining, neither stderr nor the agent's unterminated line counts as stalled.
                let stderr_write_start = *lock(&self.write_starts[Stream::Stderr as usize]);
                let is_stderr_draining =
                    stderr_write_start.is_some_and(|start| start.elapsed() < STDERR_STALL_TIMEOUT);
                if is_stderr_draining || state.last_traffic.elapsed() < state.idle_threshold {
                    return None;
                }
                state.idle_threshold += state.idle_threshold.min(MAX_IDLE_INTERVAL);
                let has_partial_line =
                    |stream: &Stream| !state.splitters[*stream as usize].buffered_bytes().is_empty();
                let unfinished =
                    STREAMS.into_iter().filter(has_partial_line).filter_map(get_sender).collect();
                let mut unread = self.list_blocked_streams();
                unread.retain(|stream| *stream != Stream::Stderr || stderr_write_start.is_some());
                Some(EventKind::Note(Note::Silence { unread, unfinished }))
            });
        }
    }

    fn list_blocked_streams(&self) -> Vec<Stream> {
        STREAMS.into_iter().filter(|stream| lock(&self.write_starts[*stream as usize]).is_some()).collect()
    }

    fn write_events<E: IntoIterator<Item = EventKind>>(&self, events: impl FnOnce(&mut RecorderState) -> E) {
        let mut slot = lock(&self.state);
        let Some(state) = slot.as_mut() else { return };
        let events = events(state);
        if let Err(error) = state.append_events(events)
            && let Some(RecorderState { path, writer, length, .. }) = slot.take()
        {
            // Truncate the partially written event, which would corrupt the end of the file.
            let (file, _unwritten) = writer.into_inner().into_parts();
            _ = file.set_len(length);
            let message = format!("stopped recording to {}: {error}", path.display());
            drop(slot);
            super::print_warning(&message);
        }
    }
}

impl RecorderState {
    fn append_events(&mut self, events: impl IntoIterator<Item = EventKind>) -> io::Result<()> {
        let ms = self.start_time.elapsed().as_millis() as u64;
        for kind in events {
            self.writer.write_event(&Event { ms, kind })?;
        }
        self.writer.flush()?;
        self.length = self.writer.length();
        Ok(())
    }
}

fn create_splitter(stream: Stream) -> LineSplitter {
    LineSplitter::new(if stream == Stream::Stderr { MAX_STDERR_LINE_BYTES } else { MAX_LINE_BYTES })
}

fn get_sender(stream: Stream) -> Option<Party> {
    match stream {
        Stream::Stdin => Some(Party::Client),
        Stream::Stdout => Some(Party::Agent),
        Stream::Stderr => None,
    }
}

fn build_line_event(stream: Stream, bytes: Bytes, unterminated: bool) -> EventKind {
    match get_sender(stream) {
        Some(from) => EventKind::Line(Line { unterminated, ..Line::new(from, bytes) }),
        None => EventKind::Stderr(bytes),
    }
}

/// Creates an owner-only file at `requested_path` or, if that exists, at the first unused `NAME-2.EXT`,
/// `NAME-3.EXT`, and so on.
fn create_transcript_file(requested_path: &Path) -> io::Result<(PathBuf, File)> {
    // Most editors pass this option without a shell, so `~` is not yet expanded.
    let expanded_path =
        requested_path.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    let requested_path = expanded_path.as_deref().unwrap_or(requested_path);
    let is_regular =
        !atomic_file::is_descriptor(requested_path) && (requested_path.is_file() || !requested_path.exists());
    let stem = requested_path
        .file_stem()
        .filter(|_| is_regular)
        .ok_or_else(|| io::Error::other("the path is not a regular file"))?;
    if let Some(directory) = requested_path.parent().filter(|directory| !directory.exists()) {
        fs::create_dir_all(directory)?;
    }
    let mut path = requested_path.to_owned();
    let mut number = 1;
    loop {
        match os::restrict_to_owner(File::options().write(true).create_new(true)).open(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => number += 1,
            opened => return opened.map(|file| (path, file)),
        }
        let mut name = stem.to_owned();
        name.push(format!("-{number}"));
        path = requested_path
            .with_file_name(name)
            .with_added_extension(requested_path.extension().unwrap_or_default());
    }
}
