//! The steps that script the model of a control agent. Commands use `scenario::run`.

use std::path::Path;

use super::text::Position;
pub use crate::model::Query;
use crate::model::{Action, Edit, EditorCall, Step};

fn build_call_step(editor_call: EditorCall) -> Step {
    Step::Call(vec![Action::Editor(editor_call)])
}

/// Calls the agent's tool for one of the four state queries.
pub fn query_state(query: Query) -> Step {
    build_call_step(EditorCall::Query(query))
}

/// Calls the agent's edit tool to replace `old_text` with `new_text`. In the file, `prefix` precedes it.
pub fn replace_text(path: &Path, prefix: &str, old_text: &str, new_text: &str) -> Step {
    let range = [prefix, &format!("{prefix}{old_text}")]
        .map(Position::from_text_end)
        .map(|position| (position.line, position.column));
    build_call_step(EditorCall::Edit(Edit {
        path: path.to_owned(),
        old: old_text.to_owned(),
        new: new_text.to_owned(),
        range,
    }))
}

pub fn create_file(path: &Path, text: &str) -> Step {
    build_call_step(EditorCall::Create(path.to_owned(), text.to_owned()))
}

pub fn rename_file(old_path: &Path, new_path: &Path) -> Step {
    build_call_step(EditorCall::Rename(old_path.to_owned(), new_path.to_owned()))
}

pub fn delete_file(path: &Path) -> Step {
    build_call_step(EditorCall::Delete(path.to_owned()))
}

/// Calls the agent's tool that shows `message` to the user.
pub fn show_message(message: &str) -> Step {
    build_call_step(EditorCall::Show(message.to_owned()))
}
