//! The persistent state of a session, and its files under `~/.acp-conform-reference`.

use std::collections::{BTreeMap, BinaryHeap};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};
use std::{env, fs};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Workspace;
use super::settings::Settings;
use super::system_prompt::SystemPrompt;
use crate::os;
use crate::reference::rpc::{Error, RpcResult};

const RECORD_EXTENSION: &str = "json";
const PLAN_EXTENSION: &str = "md";
/// Each save appends one line to the record's file until the file reaches this size, because an atomic rename
/// blocks on disk I/O.
const MAX_JOURNAL_BYTES: u64 = 256 << 10;

#[derive(Default, Deserialize, Serialize)]
pub struct SessionRecord {
    pub id: String,
    pub workspace: Workspace,
    pub title: Option<String>,
    pub updated_at: String,
    pub settings: Settings,
    pub system_prompt: Option<SystemPrompt>,
    pub usage: Usage,
    /// The messages sent to the model, without the system message.
    pub messages: Vec<Value>,
    /// The updates to send to the editor on replay.
    pub history: Vec<HistoryEntry>,
    /// Maps each idempotency key to the id of the message that it inserted.
    #[serde(default, rename = "keys")]
    pub idempotency_keys: BTreeMap<String, String>,
}

impl SessionRecord {
    pub fn new(id: String, workspace: Workspace) -> Self {
        let mut record = Self { id, workspace, ..Self::default() };
        record.update_timestamp();
        record
    }

    pub fn update_timestamp(&mut self) {
        self.updated_at = format!("{:.3}", jiff::Timestamp::now());
    }
}

/// One `session/update`. `owner` is the id of the session or of a descendant.
#[derive(Deserialize, Serialize)]
pub struct HistoryEntry {
    pub owner: String,
    pub update: Value,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Usage {
    pub context_tokens: u64,
    /// The cumulative token count, including child sessions.
    pub billed_tokens: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum SortOrder {
    Creation,
    Activity,
}

#[derive(Clone)]
pub struct Store {
    directory: PathBuf,
}

impl Store {
    pub fn from_home_directory() -> Self {
        let home = env::home_dir().filter(|home| home.is_absolute()).unwrap_or_else(env::temp_dir);
        Self { directory: home.join(".acp-conform-reference") }
    }

    pub fn contains(&self, id: &str) -> bool {
        self.build_path(id, RECORD_EXTENSION).is_some_and(|file| file.is_file())
    }

    pub fn load_record(&self, id: &str) -> RpcResult<SessionRecord> {
        let file = self.build_path(id, RECORD_EXTENSION).filter(|file| file.is_file());
        let bytes = fs::read(file.ok_or_else(|| Error::unknown_session(id))?).map_err(to_store_error)?;
        // The last line may be truncated if the process was killed, so use the last line that parses.
        let latest_record =
            bytes.rsplit(|&byte| byte == b'\n').find_map(|line| serde_json::from_slice(line).ok());
        latest_record.ok_or_else(|| to_store_error("the file holds no record"))
    }

    pub fn save_record(&self, record: &SessionRecord) -> RpcResult<()> {
        let mut line = vec![b'\n'];
        serde_json::to_writer(&mut line, record).map_err(to_store_error)?;
        let file = self
            .build_path(&record.id, RECORD_EXTENSION)
            .ok_or_else(|| Error::unknown_session(&record.id))?;
        let is_below_limit =
            |journal: &fs::File| journal.metadata().is_ok_and(|metadata| metadata.len() < MAX_JOURNAL_BYTES);
        let journal = os::restrict_to_owner(fs::File::options().create(true).append(true)).open(&file);
        let written = match journal.ok().filter(is_below_limit) {
            Some(mut journal) => journal.write_all(&line).map(|()| journal),
            None => self.write_atomically(&file, &line),
        };
        let written = written.map_err(to_store_error)?;
        // Set the mtime so that `session/list` can sort without reading records. A failure affects only the
        // order.
        if let Ok(time) = record.updated_at.parse::<jiff::Timestamp>() {
            let _ = written
                .set_modified(UNIX_EPOCH + Duration::from_millis(time.as_millisecond().unsigned_abs()));
        }
        Ok(())
    }

    /// Writes the Markdown `plan` of session `id`, and returns the file's path.
    pub fn save_plan(&self, id: &str, plan: &str) -> RpcResult<PathBuf> {
        let file = self.build_path(id, PLAN_EXTENSION).ok_or_else(|| Error::unknown_session(id))?;
        self.write_atomically(&file, plan.as_bytes()).map_err(to_store_error)?;
        Ok(file)
    }

    /// Deletes the files of session `id`. Also succeeds if they do not exist.
    pub fn delete_session(&self, id: &str) -> RpcResult<()> {
        let files = [RECORD_EXTENSION, PLAN_EXTENSION]
            .into_iter()
            .filter_map(|extension| self.build_path(id, extension));
        files.filter(|file| file.exists()).try_for_each(fs::remove_file).map_err(to_store_error)
    }

    /// Iterates over `(sort_key, id)` of all stored sessions, newest first by `order`. Sorts lazily.
    pub fn iter_newest_first(&self, order: SortOrder) -> impl Iterator<Item = (String, String)> {
        let to_keyed_id = |file: fs::DirEntry| {
            let id = file.file_name().to_str()?.strip_suffix(RECORD_EXTENSION)?.strip_suffix('.')?.to_owned();
            if order == SortOrder::Creation {
                return Some((id.clone(), id));
            }
            let time = file.metadata().ok()?.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
            Some((format!("{:012x}_{id}", time.as_millis()), id))
        };
        let files = fs::read_dir(&self.directory).into_iter().flatten().flatten();
        let mut heap: BinaryHeap<_> = files.filter_map(to_keyed_id).collect();
        std::iter::from_fn(move || heap.pop())
    }

    /// Returns the path for session `id`, or `None` if `id` is not `[A-Za-z0-9_]+`. The editor supplies `id`,
    /// so this prevents path traversal.
    fn build_path(&self, id: &str, extension: &str) -> Option<PathBuf> {
        let is_valid_id =
            !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        is_valid_id.then(|| self.directory.join(id).with_extension(extension))
    }

    /// Replaces `file` atomically, so that a partial write is never visible to another process or after a
    /// kill.
    fn write_atomically(&self, file: &Path, bytes: &[u8]) -> io::Result<fs::File> {
        fs::create_dir_all(&self.directory)?;
        let mut temp_file = tempfile::NamedTempFile::new_in(&self.directory)?;
        temp_file.write_all(bytes)?;
        Ok(temp_file.persist(file)?)
    }
}

fn to_store_error(cause: impl std::fmt::Display) -> Error {
    Error::internal("The session store failed").with_cause(cause)
}
