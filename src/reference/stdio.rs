//! The stdio transport: splits stdin into frames, and writes the relay's output to stdout.

use std::io::{self, Read, Write};
use std::sync::Arc;

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::connection::serve_connection;
use super::faults::relay::Relay;
use super::faults::{Fault, TransportCommand};
use crate::Protocol;

pub async fn serve(fault: Option<&'static Fault>, protocol: Protocol) -> io::Result<()> {
    let (to_client, output) = unbounded_channel();
    tokio::try_join!(serve_connection(fault, protocol, to_client, read_frames), write_stdout(output))
        .map(drop)
}

async fn read_frames(relay: Arc<Relay>) {
    let mut chunk_receiver = spawn_stdin_reader();
    let mut line = Vec::new();
    let deliver = |line: Vec<u8>| {
        if !line.trim_ascii().is_empty() {
            relay.handle_incoming(line);
        }
    };
    while let Some(mut bytes) = chunk_receiver.recv().await {
        relay.handle_read(&mut bytes);
        for segment in bytes.split_inclusive(|&byte| byte == b'\n') {
            line.extend_from_slice(segment);
            if line.ends_with(b"\n") {
                deliver(std::mem::take(&mut line));
            }
        }
    }
    deliver(line);
    relay.handle_end_of_input();
}

/// Reads stdin on a dedicated thread, because a pending read in `tokio::io::stdin` prevents process exit.
fn spawn_stdin_reader() -> UnboundedReceiver<Vec<u8>> {
    let (sender, chunk_receiver) = unbounded_channel();
    std::thread::spawn(move || {
        let mut buffer = vec![0; 64 * 1024];
        loop {
            match io::stdin().read(&mut buffer) {
                Ok(length @ 1..) if sender.send(buffer[..length].to_vec()).is_ok() => {}
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => break,
            }
        }
    });
    chunk_receiver
}

/// Writes `output` to stdout on a dedicated thread, so that backpressure from the editor does not block other
/// tasks.
async fn write_stdout(mut output: UnboundedReceiver<TransportCommand>) -> io::Result<()> {
    let write_all = move || {
        let mut stdout = io::BufWriter::with_capacity(64 * 1024, io::stdout());
        while let Some(item) = output.blocking_recv() {
            match item {
                TransportCommand::Bytes(bytes) => stdout.write_all(&bytes)?,
                TransportCommand::Crash => {
                    stdout.flush()?;
                    std::process::exit(1);
                }
            }
            if output.is_empty() {
                stdout.flush()?;
            }
        }
        Ok(())
    };
    tokio::task::spawn_blocking(write_all).await?
}
