//! The items that the readers of all input formats produce.

use serde_json::Value;

use crate::transcript::{Event, EventKind, Note};

pub(super) enum Entry {
    /// An event, with its first line number in the input file and its JSON if that is already parsed.
    Event(usize, Event, Option<Value>),
    /// The following entries belong to a new connection.
    NewConnection,
}

/// Builds the `Note::Imported` entry that starts a connection from another log format.
pub(super) fn build_import_entry(line: usize, rebuilt: bool) -> Entry {
    Entry::Event(line, Event { ms: 0, kind: EventKind::Note(Note::Imported { rebuilt }) }, None)
}
