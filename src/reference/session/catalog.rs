//! `session/list`, `session/delete` and `session/set_title`, which apply to stored sessions whether open or
//! closed.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Value, json};

use super::store::{SessionRecord, SortOrder};
use super::{SessionIdParams, Sessions, reject_subagent_id, updates};
use crate::reference::rpc::{Error, RpcResult};
use crate::reference::text;

/// Small, so that three sessions are enough to exercise pagination.
const PAGE_SIZE: usize = 2;
/// A cursor contains the sort key of the last session on its page, so it remains valid when other sessions
/// are created or deleted.
const CURSOR_PREFIX: &str = "before:";

#[derive(Deserialize)]
pub struct ListParams {
    cwd: Option<PathBuf>,
    cursor: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SetTitleParams {
    session_id: String,
    title: String,
}

impl Sessions {
    pub fn list_sessions(&self, request: ListParams) -> RpcResult {
        let before = request.cursor.as_deref().map(|cursor| {
            cursor.strip_prefix(CURSOR_PREFIX).ok_or_else(|| Error::invalid_params("Unknown cursor"))
        });
        let before = before.transpose()?;
        let order = if self.editor.capabilities().is_v2 { SortOrder::Activity } else { SortOrder::Creation };
        let mut matches = (self.store.iter_newest_first(order))
            .filter(|(sort_key, _)| before.is_none_or(|before| sort_key.as_str() < before))
            .filter_map(|(sort_key, id)| Some((sort_key, self.store.load_record(&id).ok()?)))
            .filter(|(_, record)| request.cwd.as_ref().is_none_or(|cwd| *cwd == record.workspace.cwd));

        let page: Vec<_> = matches.by_ref().take(PAGE_SIZE).collect();
        let mut result = json!({"sessions": page.iter().map(|(_, record)| build_session_summary(record)).collect::<Value>()});
        if let (Some((last_key, _)), Some(_)) = (page.last(), matches.next()) {
            result["nextCursor"] = json!(format!("{CURSOR_PREFIX}{last_key}"));
        }
        Ok(result)
    }

    pub async fn delete_session(&self, params: SessionIdParams) -> RpcResult {
        reject_subagent_id(&params.session_id)?;
        self.close_if_open(&params.session_id).await;
        self.store.delete_session(&params.session_id)?;
        Ok(json!({}))
    }

    pub fn set_title(&self, request: SetTitleParams) -> RpcResult {
        reject_subagent_id(&request.session_id)?;
        let title = text::format_title(&request.title);
        if title.is_empty() {
            return Err(Error::invalid_params("A title cannot be empty"));
        }
        let rename = |record: &mut SessionRecord| {
            record.title = Some(title.clone());
            self.store.save_record(record)
        };
        match self.get_open_session(&request.session_id) {
            Ok(session) => {
                let mut record = session.record.lock();
                rename(&mut record)?;
                session.send_transient_update(updates::build_session_info_update(&record));
            }
            Err(_) => rename(&mut self.store.load_record(&request.session_id)?)?,
        }
        Ok(json!({"title": title}))
    }
}

fn build_session_summary(record: &SessionRecord) -> Value {
    json!({
        "sessionId": record.id,
        "cwd": record.workspace.cwd,
        "additionalDirectories": record.workspace.extra_roots,
        "title": record.title,
        "updatedAt": record.updated_at,
    })
}
