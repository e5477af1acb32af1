//! `read_file` and `write_file`: use the editor's `fs/*` methods if advertised, and otherwise the local file
//! system.

use std::io;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::json;

use super::call::{ToolCall, ToolError, ToolOutput};
use super::permission::{self, Subject};
use crate::reference::rpc::NOT_FOUND;

const OUTSIDE_WORKSPACE_MESSAGE: &str = "The path is outside the workspace.";

#[derive(Deserialize)]
pub struct Read {
    path: PathBuf,
    line: Option<NonZeroU32>,
    limit: Option<u32>,
}

#[derive(Deserialize)]
pub struct Write {
    path: PathBuf,
    content: String,
}

pub async fn read_file(
    call: &ToolCall<'_>,
    Read { path, line, limit }: Read,
) -> Result<ToolOutput, ToolError> {
    let first_line = line.map_or(1, NonZeroU32::get);
    let resolved = call.turn.session.workspace().resolve_path(&path);
    let location = resolved.as_ref().map(|path| json!({"path": path, "line": first_line}));
    call.send_pending("read", &format!("Read {}", path.display()), location);
    let path = resolved.ok_or(OUTSIDE_WORKSPACE_MESSAGE)?;
    call.send_in_progress();

    if !call.turn.capabilities().read_files {
        let text = read_from_disk(&path).await?;
        let lines = text.split_inclusive('\n').skip(first_line as usize - 1);
        return Ok(ToolOutput::from_text(lines.take(limit.unwrap_or(u32::MAX) as usize).collect::<String>()));
    }
    let mut request = json!({"path": path});
    if let Some(line) = line {
        request["line"] = json!(line);
    }
    if let Some(limit) = limit {
        request["limit"] = json!(limit);
    }
    let response = call.turn.send_request("fs/read_text_file", request).await?;
    Ok(ToolOutput::from_text(response["content"].as_str().ok_or("The editor sent no content.")?))
}

pub async fn write_file(
    call: &ToolCall<'_>,
    Write { path, content }: Write,
) -> Result<ToolOutput, ToolError> {
    let resolved = call.turn.session.workspace().resolve_path(&path);
    let location = resolved.as_ref().map(|path| json!({"path": path}));
    call.send_pending("edit", &format!("Write {}", path.display()), location);
    let path = resolved.ok_or(OUTSIDE_WORKSPACE_MESSAGE)?;
    let old_text = read_current_text(call, &path).await;
    let diff = json!({"type": "diff", "path": path, "oldText": old_text, "newText": content});
    permission::check_permission(call, Subject::Change(&diff)).await?;
    call.send_in_progress();

    if call.turn.capabilities().write_files {
        call.turn.send_request("fs/write_text_file", json!({"path": path, "content": content})).await?;
    } else {
        write_to_disk(&path, &content).await?;
    }
    Ok(ToolOutput { text: format!("Wrote {}", path.display()), content: vec![diff] })
}

/// Reads the current text of `path` for the diff. Returns `None` on failure, which must not prevent the
/// write.
async fn read_current_text(call: &ToolCall<'_>, path: &Path) -> Option<String> {
    if call.turn.capabilities().read_files {
        match call.turn.send_request("fs/read_text_file", json!({"path": path})).await {
            Ok(response) => return response["content"].as_str().map(str::to_owned),
            Err(error) if error.code == NOT_FOUND => return None,
            Err(_) => {}
        }
    }
    read_from_disk(path).await.ok()
}

async fn read_from_disk(path: &Path) -> io::Result<String> {
    reject_special_file(path)?;
    tokio::fs::read_to_string(path).await
}

async fn write_to_disk(path: &Path, content: &str) -> io::Result<()> {
    reject_special_file(path)?;
    if let Some(directory) = path.parent() {
        tokio::fs::create_dir_all(directory).await?;
    }
    tokio::fs::write(path, content).await
}

/// Fails if `path` exists and is not a regular file. Opening a pipe or a device can block indefinitely, and
/// cannot be cancelled.
fn reject_special_file(path: &Path) -> io::Result<()> {
    if path.exists() && !path.is_file() { Err(io::Error::other("not a regular file")) } else { Ok(()) }
}
