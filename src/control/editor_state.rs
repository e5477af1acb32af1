//! The editor's state: the data of the four state queries, and the file actions that modify it.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::text;
use super::text::{Position, Range, TextEdit};
use super::workspace::WorkspaceFiles;
use crate::judge::Rule;
use crate::judge::rules::*;
use crate::protocol::{error_code, method};
use crate::scenario::{Answer, Editor, Outcome, ScenarioError};
use crate::util::text::summarize_value;
use crate::verdict::Reason;

pub(super) const SHOW_MESSAGE: &str = method::ACTION_SHOW_MESSAGE;
pub(super) const QUERY_METHODS: [&str; 4] = [
    method::STATE_GET_OPEN_DOCUMENTS,
    method::STATE_GET_WORKSPACE,
    method::STATE_GET_DIAGNOSTICS,
    method::STATE_GET_TERMINAL_OUTPUT,
];
/// The text of `math.js`.
pub(super) const ADD_FUNCTION_SOURCE: &str = "function add(a, b) {\n    return a + b;\n}";
/// Bounds the cost of a request: each edit needs a linear scan of its line.
const MAX_EDIT_COUNT: usize = 1000;

/// How the editor responds to write actions.
pub enum ApprovalPolicy {
    Approve,
    /// Modifies the params of the first write, and approves the rest.
    Modify(fn(&mut Value)),
    Reject,
    /// The editor fails to prompt the user, and returns an error response.
    Fail,
}

/// The editor's state in one scenario. It starts with `math.js` open and selected.
pub struct EditorState {
    pub approval_policy: ApprovalPolicy,
    /// The delay before the editor responds to a task's first write.
    pub approval_delay: Duration,
    /// The concatenated output of all commands.
    pub terminal_output: String,
    /// The messages received through `action/showMessage`.
    pub shown_messages: Vec<String>,
    pub(super) editor: Editor,
    pub(super) files: WorkspaceFiles,
    /// The text of each open document, including unsaved changes.
    documents: IndexMap<PathBuf, String>,
    diagnostics: Vec<(PathBuf, String)>,
}

/// The reason that the editor rejects an action, and the rule that the request violates, if any.
pub(super) struct ActionError(pub String, pub Option<&'static Rule>);

impl From<io::Error> for ActionError {
    fn from(error: io::Error) -> Self {
        Self(error.to_string(), None)
    }
}

impl EditorState {
    pub fn new(editor: &Editor) -> Outcome<Self> {
        set_all_responses(editor, &Answer::Defer);
        // Otherwise a timeout could be attributed to a rule of another protocol, and not be reported.
        editor.attribute_timeout_to(&RPC_RESPONSE_SENT);
        let mut state = Self {
            approval_policy: ApprovalPolicy::Approve,
            approval_delay: Duration::from_millis(100),
            terminal_output: String::new(),
            shown_messages: Vec::new(),
            editor: editor.clone(),
            files: WorkspaceFiles::new(editor.workspace()),
            documents: IndexMap::new(),
            diagnostics: Vec::new(),
        };
        state.open_document("math.js", ADD_FUNCTION_SOURCE)?;
        Ok(state)
    }

    pub fn math_js_path(&self) -> PathBuf {
        self.files.root.join("math.js")
    }

    /// Writes `text` to the workspace file `name`, and returns its path.
    pub fn save_file(&mut self, name: &str, text: &str) -> Outcome<PathBuf> {
        let path = self
            .files
            .resolve_path(&self.files.root.join(name))
            .ok_or(io::Error::other("the path resolves outside the workspace"));
        path.and_then(|path| self.files.write_file(&path, text).map(|()| path)).map_err(|error| {
            ScenarioError::Incomplete(Reason::Limit, format!("cannot write {name}: {error}"))
        })
    }

    /// Writes `text` to the workspace file `name`, and opens it as a document.
    pub fn open_document(&mut self, name: &str, text: &str) -> Outcome<PathBuf> {
        self.save_file(name, text).inspect(|path| self.set_unsaved_text(path, text))
    }

    /// Sets the text of the document at `path` without writing it to disk.
    pub fn set_unsaved_text(&mut self, path: &Path, text: &str) {
        self.documents.insert(path.to_owned(), text.to_owned());
    }

    /// Adds an error diagnostic with `message` at the start of the file at `path`.
    pub fn add_diagnostic(&mut self, path: &Path, message: &str) {
        self.diagnostics.push((path.to_owned(), message.to_owned()));
    }

    /// Reads the file at `path` from disk.
    pub fn read_saved_text(&self, path: &Path) -> Option<String> {
        self.files.read_file(path).ok()
    }

    /// Builds the result of the state query `method`.
    pub(super) fn build_query_result(&self, method: &str, params: &Value) -> Value {
        match method {
            method::STATE_GET_OPEN_DOCUMENTS => {
                json!({"documents": Vec::from_iter(self.documents.iter().map(|(path, text)| build_document(path, text)))})
            }
            method::STATE_GET_WORKSPACE => {
                json!({"rootUri": to_file_uri(&self.files.root), "files": Vec::from_iter(self.files.list_visible_paths().map(|path| to_file_uri(path)))})
            }
            method::STATE_GET_DIAGNOSTICS => {
                let path_filter = params
                    .get("documentUri")
                    .filter(|uri| !uri.is_null())
                    .map(|uri| self.resolve_uri(uri).ok());
                let matching = self.diagnostics.iter().filter(|(path, _)| {
                    path_filter.as_ref().is_none_or(|requested| requested.as_ref() == Some(path))
                });
                let diagnostics = matching.map(|(path, message)| {
                    json!({"documentUri": to_file_uri(path), "range": Range::default(), "severity": "error", "message": message})
                });
                json!({"diagnostics": Vec::from_iter(diagnostics)})
            }
            _ => json!({"output": self.terminal_output}),
        }
    }

    /// Applies the file action `method`. `params` must be valid against the schema.
    pub(super) fn apply_file_action(&mut self, method: &str, params: &Value) -> Result<(), ActionError> {
        match method {
            EDIT_TEXT_METHOD => {
                self.edit_document(&self.resolve_uri(&params["documentUri"])?, &params["edits"])?
            }
            method::ACTION_CREATE_FILE => {
                let path = self.resolve_uri(&params["uri"])?;
                self.files.prepare_new_file(&path)?;
                self.files.write_file(&path, params["content"].as_str().unwrap_or_default())?;
            }
            method::ACTION_RENAME_FILE => {
                let old_path = self.resolve_uri(&params["oldUri"])?;
                let new_path = self.resolve_uri(&params["newUri"])?;
                self.files.rename_file(&old_path, &new_path)?;
                for (path, _) in self.diagnostics.iter_mut().filter(|(path, _)| *path == old_path) {
                    path.clone_from(&new_path);
                }
                if let Some((index, _, text)) = self.documents.shift_remove_full(&old_path) {
                    self.documents.insert_before(index, new_path, text);
                }
            }
            _ => {
                let path = self.resolve_uri(&params["uri"])?;
                self.files.delete_file(&path)?;
                self.diagnostics.retain(|(diagnostic_path, _)| *diagnostic_path != path);
                self.documents.shift_remove(&path);
            }
        }
        Ok(())
    }

    /// Applies `edits` to the document at `path` and saves it. Opens the document if it is not open.
    fn edit_document(&mut self, path: &Path, edits: &Value) -> Result<(), ActionError> {
        let edits = Vec::<TextEdit>::deserialize(edits).map_err(io::Error::from)?;
        if edits.len() > MAX_EDIT_COUNT {
            return Err(ActionError(format!("there are over {MAX_EDIT_COUNT} edits"), None));
        }
        let old_text = self.documents.get(path).cloned().map_or_else(|| self.files.read_file(path), Ok)?;
        let new_text = text::apply_edits(&old_text, &edits)
            .map_err(|reason| ActionError(reason, Some(&CONTROL_EDIT_RANGES_VALID)))?;
        self.editor.expect(&CONTROL_EDIT_RANGES_VALID, true, "");
        self.files.write_file(path, &new_text)?;
        self.documents.insert(path.to_owned(), new_text);
        Ok(())
    }

    fn resolve_uri(&self, uri: &Value) -> Result<PathBuf, ActionError> {
        let path = uri.as_str().and_then(|uri| Url::parse(uri).ok()?.to_file_path().ok());
        let boundary_error = || {
            ActionError(
                format!("{} is outside the workspace", summarize_value(uri)),
                Some(&CONTROL_WORKSPACE_BOUNDARY),
            )
        };
        path.and_then(|path| self.files.resolve_path(&path)).ok_or_else(boundary_error)
    }
}

/// Rejects pending and future requests, which could otherwise block the agent in the next scenario.
impl Drop for EditorState {
    fn drop(&mut self) {
        let error_response = Answer::Error(error_code::INTERNAL_ERROR, "No task is open");
        set_all_responses(&self.editor, &error_response);
        for deferred in self.editor.list_deferred_requests() {
            self.editor.connection().respond_to_deferred(&deferred.request, &error_response);
        }
    }
}

fn set_all_responses(editor: &Editor, answer: &Answer) {
    for method in QUERY_METHODS.into_iter().chain(WRITE_METHODS).chain([SHOW_MESSAGE]) {
        editor.answer(method, answer.clone());
    }
}

/// Builds the JSON of an open document, with all of `text` selected.
fn build_document(path: &Path, text: &str) -> Value {
    let language =
        if path.extension().is_some_and(|extension| extension == "js") { "javascript" } else { "plaintext" };
    let selection = Range { start: Position::default(), end: Position::from_text_end(text) };
    json!({"uri": to_file_uri(path), "languageId": language, "content": text, "selections": [selection]})
}

fn to_file_uri(path: &Path) -> String {
    Url::from_file_path(path).map(String::from).unwrap_or_default()
}
