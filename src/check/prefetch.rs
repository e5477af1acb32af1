//! Reads and parses a file on a separate thread, ahead of the judge.

use std::io::Read;
use std::sync::mpsc::channel;

use super::entry::Entry;
use super::input;
use crate::judge::{Message, parse_ahead};
use crate::transcript::{Event, EventKind, Line, ReadError};

/// Large enough to keep thread synchronization rare, and small enough to fit in a core's cache.
const BATCH_BYTES: usize = 128 << 10;
/// The estimated size of an entry, excluding its line.
const ENTRY_OVERHEAD_BYTES: usize = 64;
/// The reader blocks while more bytes than this are unprocessed, so huge lines do not accumulate in memory.
const MAX_PREFETCH_BYTES: usize = 4 * BATCH_BYTES;

/// Like [`input::read`], but also parses each line's JSON if [`parse_ahead`] can.
///
/// `on_entry` returns the messages that it no longer needs. The reader thread drops them, because freeing is
/// fastest on the allocating thread.
pub(super) fn read_entries(
    input: impl Read + Send,
    mut on_entry: impl FnMut(Entry) -> Vec<Message>,
) -> Result<Vec<String>, ReadError> {
    let (sender, batches) = channel();
    std::thread::scope(|scope| {
        let (recycler, recycled) = channel::<(Vec<Message>, usize)>();
        let reader = scope.spawn(move || {
            let mut batch = Vec::new();
            let mut bytes = 0;
            let mut prefetched_bytes = 0;
            let result = input::read_entries(input, |mut entry| {
                if let Entry::Event(_, Event { kind, .. }, parsed) = &mut entry {
                    if let EventKind::Line(line) = kind {
                        *parsed = parsed.take().or_else(|| parse_ahead(&line.bytes));
                    }
                    bytes += estimate_entry_size(kind);
                }
                batch.push(entry);
                if bytes > BATCH_BYTES {
                    prefetched_bytes += bytes;
                    _ = sender.send((std::mem::take(&mut batch), std::mem::take(&mut bytes)));
                    while prefetched_bytes > MAX_PREFETCH_BYTES {
                        prefetched_bytes -= recycled.recv().map_or(prefetched_bytes, |(_, bytes)| bytes);
                    }
                }
            });
            _ = sender.send((batch, bytes));
            result
        });
        for (batch, bytes) in batches {
            _ = recycler.send((batch.into_iter().flat_map(&mut on_entry).collect(), bytes));
        }
        reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn estimate_entry_size(kind: &EventKind) -> usize {
    match kind {
        EventKind::Line(Line { bytes, .. }) | EventKind::Stderr(bytes) => ENTRY_OVERHEAD_BYTES + bytes.len(),
        EventKind::Note(_) => ENTRY_OVERHEAD_BYTES,
    }
}
