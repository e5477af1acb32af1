//! The stdio transport: the agent is a child process, and each line is one message.

use std::io;
use std::process::Stdio as Pipe;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{CommandSpec, ExitReason, MAX_LINE_BYTES, ProcessTree, TransportEvent};
use crate::os::PipeMonitor;
use crate::transcript::{LineChunk, LineSplitter};
use crate::util::lock;

/// Longer stderr lines are reported in chunks.
const MAX_STDERR_LINE_BYTES: usize = 64 << 10;
const MAX_FRAGMENT_BYTES: usize = 16 << 10;
/// How long to wait for end of file after the process exits, or for its exit after end of file.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(500);
/// The delay between the chunks of a split write, so that the agent reads each one separately.
const CHUNK_DELAY: Duration = Duration::from_millis(10);
/// A longer line needs a permit, since parsed JSON can use 70 times its length in memory.
const LARGE_LINE_BYTES: usize = 256 << 10;

/// Only one connection at a time buffers a large line, so memory use does not grow with the number of agents.
static LARGE_LINE_SEMAPHORE: Semaphore = Semaphore::const_new(1);

enum WriteCommand {
    Bytes(Bytes),
    Pause,
    Close,
}

/// A running agent. Dropping the value kills its process tree.
pub struct Stdio {
    writes: mpsc::UnboundedSender<WriteCommand>,
    backlog_bytes: Arc<AtomicUsize>,
    exited: watch::Receiver<bool>,
    pub process_tree: ProcessTree,
    /// The inode of the agent's stdin, on systems where both ends of a pipe share one.
    pub stdin_inode: Option<u64>,
    /// Monitors the stdin pipe, and must be dropped when stdin is closed.
    pipe_monitor: Mutex<Option<PipeMonitor>>,
    _tasks: JoinSet<()>,
}

impl Stdio {
    /// Spawns the agent. `on_event` is called for all of its output, and must not block.
    pub fn spawn(
        command: &CommandSpec,
        on_event: impl Fn(TransportEvent) + Clone + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let (mut child, process_tree) = command
            .spawn(|builder| builder.stdin(Pipe::piped()).stdout(Pipe::piped()).stderr(Pipe::piped()))?;
        let (writes, queue) = mpsc::unbounded_channel();
        let (exit_sender, exited) = watch::channel(false);
        let backlog = Arc::new(AtomicUsize::new(0));
        let mut tasks = JoinSet::new();
        let stdin = child.stdin.take().expect("stdin is piped");
        let monitor = PipeMonitor::from_stdin(&stdin);
        let stdin_inode = monitor.as_ref().and_then(PipeMonitor::inode);
        tasks.spawn(write_stdin(stdin, queue, backlog.clone()));
        tasks.spawn(supervise_process(child, exit_sender, on_event));
        Ok(Self {
            writes,
            backlog_bytes: backlog,
            exited,
            process_tree,
            stdin_inode,
            pipe_monitor: monitor.into(),
            _tasks: tasks,
        })
    }

    /// Queues `chunks` for stdin, with a pause between consecutive chunks. Never blocks.
    pub fn send_chunks(&self, chunks: impl IntoIterator<Item = Bytes>) {
        for (index, chunk) in chunks.into_iter().enumerate() {
            if index > 0 {
                _ = self.writes.send(WriteCommand::Pause);
            }
            self.backlog_bytes.fetch_add(chunk.len(), Ordering::Relaxed);
            _ = self.writes.send(WriteCommand::Bytes(chunk));
        }
    }

    /// The number of queued bytes that have not been written to stdin.
    pub fn backlog_bytes(&self) -> usize {
        self.backlog_bytes.load(Ordering::Relaxed)
    }

    /// Whether the write queue and the stdin pipe are both empty. The pipe is checked only on Linux.
    pub fn is_stdin_drained(&self) -> bool {
        lock(&self.pipe_monitor).as_ref().is_none_or(PipeMonitor::is_drained) && self.backlog_bytes() == 0
    }

    pub fn close_stdin(&self) {
        lock(&self.pipe_monitor).take();
        _ = self.writes.send(WriteCommand::Close);
    }

    pub fn has_exited(&self) -> bool {
        *self.exited.borrow()
    }
}

async fn write_stdin(
    mut stdin: ChildStdin,
    mut queue: mpsc::UnboundedReceiver<WriteCommand>,
    backlog: Arc<AtomicUsize>,
) {
    while let Some(command) = queue.recv().await {
        match command {
            // A write error surfaces as a request without a response.
            WriteCommand::Bytes(bytes) if stdin.write_all(&bytes).await.is_err() => return,
            WriteCommand::Bytes(bytes) => _ = backlog.fetch_sub(bytes.len(), Ordering::Relaxed),
            WriteCommand::Pause => wait_until_drained(&stdin).await,
            WriteCommand::Close => return,
        }
    }
}

/// Waits until the agent has drained the `stdin` pipe, up to a timeout. Waits for `CHUNK_DELAY` if the pipe
/// cannot be monitored.
async fn wait_until_drained(stdin: &ChildStdin) {
    // Spin first: a fast agent reads well within the timer's resolution.
    const SPIN_DURATION: Duration = Duration::from_micros(200);
    let start = Instant::now();
    let monitor = PipeMonitor::from_stdin(stdin);
    let drain_timeout = if monitor.is_some() { 20 * CHUNK_DELAY } else { CHUNK_DELAY };
    while !monitor.as_ref().is_some_and(PipeMonitor::is_drained) && start.elapsed() < drain_timeout {
        if start.elapsed() < SPIN_DURATION {
            tokio::task::yield_now().await
        } else {
            sleep(SPIN_DURATION).await
        }
    }
}

/// Reads stdout and stderr, then emits `TransportEvent::Closed`. Exit and end of file are separate events: a
/// descendant can keep the pipes open, and an agent can close them and keep running.
async fn supervise_process(
    mut child: Child,
    exit_sender: watch::Sender<bool>,
    on_event: impl Fn(TransportEvent) + Clone + Send + Sync + 'static,
) {
    let stdout = child.stdout.take().expect("stdout is piped");
    let stderr = child.stderr.take().expect("stderr is piped");
    // Drain stderr from the start: an agent that logs a lot blocks on a full pipe and appears to hang.
    let log = on_event.clone();
    let log_fragment = on_event.clone();
    let on_fragment = move |bytes| log_fragment(TransportEvent::Fragment { bytes, is_stderr: true });
    let mut stderr_reader = JoinSet::new();
    stderr_reader.spawn(async move {
        let on_chunk = |(LineChunk::Line(bytes) | LineChunk::Oversized(bytes)): LineChunk| {
            log(TransportEvent::Stderr(bytes));
            true
        };
        read_lines(stderr, MAX_STDERR_LINE_BYTES, on_fragment, on_chunk)
            .await
            .map(|last_line| log(TransportEvent::Stderr(last_line)))
    });
    let stdout_reader = async {
        let on_fragment = |bytes| on_event(TransportEvent::Fragment { bytes, is_stderr: false });
        let on_chunk = |chunk| {
            let is_within_limit = matches!(chunk, LineChunk::Line(_));
            on_event(match chunk {
                LineChunk::Line(bytes) => TransportEvent::Line { bytes, unterminated: false },
                LineChunk::Oversized(_) => TransportEvent::LineTooLong,
            });
            is_within_limit
        };
        if let Some(bytes) = read_lines(stdout, MAX_LINE_BYTES, on_fragment, on_chunk).await {
            on_event(TransportEvent::Line { bytes, unterminated: true });
        }
    };
    let mut stdout_reader = Box::pin(stdout_reader);
    let status = tokio::select! {
        () = &mut stdout_reader => timeout(SHUTDOWN_TIMEOUT, child.wait()).await.ok(),
        status = child.wait() => {
            _ = timeout(SHUTDOWN_TIMEOUT, &mut stdout_reader).await;
            Some(status)
        }
    };
    // Releases the reader's `LARGE_LINE_SEMAPHORE` permit.
    drop(stdout_reader);
    if status.is_some() {
        _ = exit_sender.send(true);
        _ = timeout(SHUTDOWN_TIMEOUT, stderr_reader.join_next()).await;
    }
    on_event(TransportEvent::Closed(status.map_or(ExitReason::StdoutClosed, ExitReason::from)));
    _ = child.wait().await;
    _ = exit_sender.send(true);
}

/// Calls `on_chunk` for each chunk of `pipe` until it returns false. Returns the last line if that has no
/// newline.
async fn read_lines(
    pipe: impl AsyncRead + Unpin,
    max_line_bytes: usize,
    on_fragment: impl Fn(Bytes),
    mut on_chunk: impl FnMut(LineChunk) -> bool,
) -> Option<Bytes> {
    let mut reader = BufReader::with_capacity(64 << 10, pipe);
    let mut lines = LineSplitter::new(max_line_bytes);
    let mut permit = None;
    while let Ok(available @ [_, ..]) = reader.fill_buf().await {
        let mut rest = available;
        let chunk = lines.next_chunk(&mut rest);
        let consumed_bytes = available.len() - rest.len();
        reader.consume(consumed_bytes);
        match (chunk.map(&mut on_chunk), lines.buffered_bytes()) {
            (Some(false), _) => return None,
            (Some(true), _) => permit = None,
            (None, partial_line) if partial_line.len() <= MAX_FRAGMENT_BYTES => {
                on_fragment(Bytes::copy_from_slice(partial_line))
            }
            (None, partial_line) if partial_line.len() > LARGE_LINE_BYTES && permit.is_none() => {
                permit = LARGE_LINE_SEMAPHORE.acquire().await.ok()
            }
            _ => {}
        }
        // Yield: a continuously readable pipe would otherwise starve the timers on this thread.
        tokio::task::coop::consume_budget().await;
    }
    lines.into_remainder()
}
