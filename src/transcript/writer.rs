//! Writes the events of one connection, with their secrets masked.

use std::io::{self, Cursor, Seek, SeekFrom, Write};

use super::file::{encode_line, encode_note};
use super::{Event, EventKind, Line, Mask};
use crate::protocol::Party;
use crate::secrets::{ChunkJoiner, FrameMasker, Rewrite, Source};

/// A longer line is encoded directly to the output, so that memory holds no second copy of it.
const MAX_BUFFERED_BYTES: usize = 1 << 20;

/// Appends events to a new transcript.
///
/// It seeks back only to mask the earlier chunks of a streamed secret. Masking never lengthens a record, and
/// the record is padded with spaces to its original length.
pub struct Writer<W> {
    output: W,
    length: u64,
    masker: FrameMasker,
    joiner: ChunkJoiner<RecordLocation>,
    record: Vec<u8>,
}

/// The file offset and metadata of a line's record.
#[derive(Clone, Copy)]
struct RecordLocation {
    offset: u64,
    ms: u64,
    unterminated: bool,
}

struct ByteCounter<W> {
    output: W,
    count: u64,
}

impl<W: Write> Write for ByteCounter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.output.write(bytes).inspect(|&length| self.count += length as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

impl<W: Write + Seek> Writer<W> {
    pub fn new(output: W, mask: Mask) -> Self {
        let masker = FrameMasker::new(mask.clone());
        Self { output, length: 0, masker, joiner: ChunkJoiner::new(mask), record: Vec::new() }
    }

    pub fn write_event(&mut self, Event { ms, kind }: &Event) -> io::Result<()> {
        let ms = *ms;
        // Reuse the buffer, but release the excess capacity left by a huge line.
        self.record.clear();
        self.record.shrink_to(64 << 10);
        match kind {
            EventKind::Note(note) => {
                self.record.extend(&*self.masker.mask_line(Source::Note, &encode_note(ms, note)?))
            }
            EventKind::Stderr(bytes) => {
                let masked = self.masker.mask_line(Source::Stderr, bytes);
                encode_line(&mut self.record, ms, None, &masked, false)?;
            }
            EventKind::Line(line) => {
                let mut masked = self.masker.mask_line(line.from.into(), &line.bytes);
                if line.from == Party::Agent {
                    let slot = RecordLocation { offset: self.length, ms, unterminated: line.unterminated };
                    for rewrite in self.joiner.add_line(&masked, slot) {
                        if rewrite.handle.offset == self.length {
                            masked = rewrite.new_line.into();
                        } else {
                            self.overwrite_record(&rewrite)?;
                        }
                    }
                }
                if masked.len() > MAX_BUFFERED_BYTES {
                    let mut counter = ByteCounter { output: &mut self.output, count: 0 };
                    encode_line(&mut counter, ms, Some(line), &masked, false)?;
                    counter.write_all(b"\n")?;
                    self.length += counter.count;
                    return Ok(());
                }
                encode_line(&mut self.record, ms, Some(line), &masked, false)?;
            }
        }
        self.record.push(b'\n');
        self.output.write_all(&self.record)?;
        self.length += self.record.len() as u64;
        Ok(())
    }

    fn overwrite_record(
        &mut self,
        Rewrite { handle: slot, old_line, new_line }: &Rewrite<RecordLocation>,
    ) -> io::Result<()> {
        let line = Line { unterminated: slot.unterminated, ..Line::new(Party::Agent, "") };
        let is_binary = str::from_utf8(old_line).is_err();
        let mut old_record = Vec::new();
        let mut new_record = Vec::new();
        encode_line(&mut old_record, slot.ms, Some(&line), old_line, is_binary)?;
        encode_line(&mut new_record, slot.ms, Some(&line), new_line, is_binary)?;
        new_record.resize(old_record.len(), b' ');
        self.output.seek(SeekFrom::Start(slot.offset))?;
        self.output.write_all(&new_record)?;
        self.output.seek(SeekFrom::Start(self.length)).map(drop)
    }

    /// The total size in bytes of the completely written events.
    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }

    pub fn into_inner(self) -> W {
        self.output
    }
}

/// Appends `event` to `output`. Secrets that span several events are not masked.
pub fn write_event(output: &mut impl Write, event: &Event, mask: &Mask) -> io::Result<()> {
    let mut writer = Writer::new(Cursor::new(Vec::new()), mask.clone());
    writer.write_event(event)?;
    output.write_all(writer.into_inner().get_ref())
}

impl From<Party> for Source {
    fn from(party: Party) -> Self {
        match party {
            Party::Agent => Self::Agent,
            Party::Client => Self::Client,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn length_includes_a_line_that_is_not_buffered() {
        let mut writer = Writer::new(Cursor::new(Vec::new()), Mask::default());
        let line = Line::new(Party::Agent, "\"".repeat(MAX_BUFFERED_BYTES + 1));
        writer.write_event(&Event { ms: 0, kind: EventKind::Line(line) }).unwrap();
        let length = writer.length();
        let file = writer.into_inner().into_inner();
        assert_eq!((length, file.last()), (file.len() as u64, Some(&b'\n')));
        assert!(super::super::read(&file[..]).next().unwrap().is_ok());
    }
}
