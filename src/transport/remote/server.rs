//! A server process that the harness spawns. Its stdout and stderr are both treated as log output.

use std::io;
use std::sync::{Arc, Mutex};

use super::EventSink;
use crate::transport::{CommandSpec, Stdio, TransportEvent};
use crate::util::lock;

pub struct Server {
    pub process: Stdio,
    /// The event sink of the current connection.
    sink: Arc<Mutex<EventSink>>,
}

impl Server {
    pub fn spawn(
        command: &CommandSpec,
        on_event: impl Fn(TransportEvent) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let sink = Arc::new(Mutex::new(Arc::new(on_event) as EventSink));
        let current_sink = sink.clone();
        let process = Stdio::spawn(command, move |event| {
            let on_event = lock(&current_sink).clone();
            on_event(match event {
                TransportEvent::Line { bytes, .. } => TransportEvent::Stderr(bytes),
                TransportEvent::Fragment { bytes, .. } => TransportEvent::Fragment { bytes, is_stderr: true },
                other => other,
            });
        })?;
        Ok(Self { process, sink })
    }

    pub(super) fn set_sink(&self, sink: EventSink) {
        *lock(&self.sink) = sink;
    }
}
