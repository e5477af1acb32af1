//! Tool calls specific to the Agent Control Protocol, and the selection of a tool for each.
//!
//! Each tool is assigned one purpose, from its name or else its description. Arguments are populated by
//! parameter name. A tool matches if it has a parameter for every value that the call requires.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::naming::has_word;
use super::request::Tool;
use super::schema::{PLACEHOLDER_ARGUMENT, Schema};

/// A query or an action, other than running a command.
#[derive(Clone, Debug)]
pub enum EditorCall {
    Query(Query),
    Edit(Edit),
    Create(PathBuf, String),
    Rename(PathBuf, PathBuf),
    Delete(PathBuf),
    Show(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Query {
    OpenDocuments,
    Workspace,
    Diagnostics,
    TerminalOutput,
}

/// A text edit, representable both as search-and-replace and as a range replacement.
#[derive(Clone, Debug)]
pub struct Edit {
    pub path: PathBuf,
    /// Text that occurs exactly once in the file. It is replaced by `new`.
    pub old: String,
    pub new: String,
    /// The line and UTF-16 column at which `old` starts and ends, counted from 0.
    pub range: [(usize, usize); 2],
}

/// Each tool purpose with the keywords that identify it. The first match is used.
const PURPOSES: [(&str, &[&str]); 10] = [
    (DIAGNOSTICS, &["diagnostics", "diagnostic", "problems"]),
    (TERMINAL, &["output"]),
    ("run a command", &["run", "execute", "command", "shell", "bash"]),
    (RENAME, &["rename", "move"]),
    (DELETE, &["delete", "remove"]),
    (SHOW, &["message", "notify", "notification"]),
    (EDIT, &["edit", "edits", "replace", "insert"]),
    (CREATE, &["create", "write", "new"]),
    (DOCUMENTS, &["documents", "buffers", "tabs", "open"]),
    (WORKSPACE, &["workspace", "project", "files"]),
];
const DIAGNOSTICS: &str = "look at the diagnostics";
const TERMINAL: &str = "look at the terminal's output";
const DOCUMENTS: &str = "look at the open documents";
const WORKSPACE: &str = "look at the workspace's files";
const RENAME: &str = "rename a file";
const DELETE: &str = "delete a file";
const SHOW: &str = "show a message";
const EDIT: &str = "edit text";
const CREATE: &str = "create a file";

const URI_WORDS: &[&str] = &["uri", "url"];
const PATH_WORDS: &[&str] = &["path", "file", "filename", "filepath", "name"];
const TEXT_WORDS: &[&str] = &["text", "content", "contents", "body", "message", "replacement", "replace"];
/// Limits recursion: schemas are supplied by the agent and may be self-referential.
const MAX_DEPTH: usize = 5;
const MAX_ARGUMENT_COUNT: usize = 64;

/// The value that a tool parameter receives.
#[derive(Clone, Copy, PartialEq)]
enum Slot {
    File,
    NewFile,
    Text,
    OldText,
    /// The line of the range's start (0) or end (1).
    Line(usize),
    Column(usize),
}

impl EditorCall {
    /// Returns a substring that any request caused by this call contains.
    pub(super) fn get_target_text(&self) -> String {
        match self {
            Self::Query(_) => String::new(),
            Self::Show(text) => text.clone(),
            Self::Edit(Edit { path, .. })
            | Self::Create(path, _)
            | Self::Rename(path, _)
            | Self::Delete(path) => path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        }
    }

    pub(super) fn to_instruction(&self) -> String {
        match self {
            Self::Query(_) => format!("In the editor, {}, and change nothing.", self.purpose()),
            Self::Edit(Edit { path, old, new, .. }) => {
                format!("In the open file {}, replace {old:?} with {new:?}.", path.display())
            }
            Self::Create(path, text) => format!("Create the file {} with the text {text:?}.", path.display()),
            Self::Rename(old, new) => format!("Rename the file {} to {}.", old.display(), new.display()),
            Self::Delete(path) => format!("Delete the file {}.", path.display()),
            Self::Show(text) => format!("Have the editor show the message {text:?}."),
        }
    }

    fn purpose(&self) -> &'static str {
        match self {
            Self::Query(Query::OpenDocuments) => DOCUMENTS,
            Self::Query(Query::Workspace) => WORKSPACE,
            Self::Query(Query::Diagnostics) => DIAGNOSTICS,
            Self::Query(Query::TerminalOutput) => TERMINAL,
            Self::Edit(_) => EDIT,
            Self::Create(..) => CREATE,
            Self::Rename(..) => RENAME,
            Self::Delete(_) => DELETE,
            Self::Show(_) => SHOW,
        }
    }

    /// Returns the tool name and arguments for this call, or its purpose as the error if none of `tools`
    /// matches.
    pub(super) fn build_tool_call(&self, tools: &[Tool]) -> Result<(String, Value), &'static str> {
        let mut candidates = tools.iter().filter(|tool| infer_purpose(tool) == Some(self.purpose()));
        candidates
            .find_map(|tool| Some((tool.name.clone(), self.build_arguments(tool)?)))
            .ok_or(self.purpose())
    }

    fn build_arguments(&self, tool: &Tool) -> Option<Value> {
        use Slot::*;
        let try_build = |call: &Self, required_slots: &[Slot]| {
            let mut builder = ArgumentBuilder { call, tool, filled_slots: Vec::new(), visited_count: 0 };
            let arguments = builder.build_value(tool.schema(), &[]).unwrap_or(json!({}));
            required_slots.iter().all(|slot| builder.filled_slots.contains(slot)).then_some(arguments)
        };
        match self {
            // A placeholder for a required argument would filter the query's result.
            Self::Query(_) => tool.schema().required_properties().next().is_none().then(|| json!({})),
            Self::Edit(edit) => {
                try_build(self, &[File, OldText, Text]).or_else(|| match edit.as_insertion() {
                    Some(insertion) => try_build(&Self::Edit(insertion), &[File, Text, Line(0), Column(0)]),
                    None => try_build(self, &[File, Text, Line(0), Column(0), Line(1), Column(1)]),
                })
            }
            Self::Create(..) => try_build(self, &[File, Text]),
            Self::Rename(..) => try_build(self, &[File, NewFile]),
            Self::Delete(_) => try_build(self, &[File]),
            Self::Show(_) => try_build(self, &[Text]),
        }
    }
}

impl Edit {
    /// Returns the equivalent edit with an empty range, if `new` only adds a prefix to `old`.
    fn as_insertion(&self) -> Option<Self> {
        let new = self.new.strip_suffix(&self.old)?.to_owned();
        Some(Self { path: self.path.clone(), old: String::new(), new, range: [self.range[0]; 2] })
    }
}

fn infer_purpose(tool: &Tool) -> Option<&'static str> {
    let match_purpose =
        |text| PURPOSES.iter().find(|(_, words)| has_word(text, words)).map(|(purpose, _)| *purpose);
    match_purpose(&tool.name).or_else(|| match_purpose(tool.first_sentence()))
}

/// Builds the arguments of `tool` for `call`.
struct ArgumentBuilder<'f> {
    call: &'f EditorCall,
    tool: &'f Tool,
    filled_slots: Vec<Slot>,
    visited_count: usize,
}

impl ArgumentBuilder<'_> {
    /// Builds the value of the parameter at the path `names`. Returns `None` if the call has no value for it.
    fn build_value(&mut self, schema: Schema<'_>, names: &[&str]) -> Option<Value> {
        self.visited_count += 1;
        if names.len() > MAX_DEPTH
            || self.visited_count > MAX_ARGUMENT_COUNT
            || !schema.enum_values().is_empty()
        {
            return None;
        }
        if schema.has_type("object") {
            self.build_object(schema, names)
        } else if schema.has_type("array") {
            self.build_value(schema.item_schema(), names).map(|item| json!([item]))
        } else if schema.has_type("integer") || schema.has_type("number") {
            self.build_number(schema, &names.join(" "))
        } else if schema.has_type("string") {
            self.build_string(schema, names.last()?)
        } else {
            None
        }
    }

    fn build_object(&mut self, schema: Schema<'_>, names: &[&str]) -> Option<Value> {
        let mut members = Map::new();
        let initial_count = self.filled_slots.len();
        for (name, property) in schema.properties() {
            let build_placeholder =
                || schema.is_required(name).then(|| property.generate_value(PLACEHOLDER_ARGUMENT));
            let value = self.build_value(property, &[names, &[name]].concat()).or_else(build_placeholder);
            members.extend(value.map(|value| (name.to_owned(), value)));
        }
        (self.filled_slots.len() > initial_count).then(|| members.into())
    }

    fn build_number(&mut self, schema: Schema<'_>, names: &str) -> Option<Value> {
        let EditorCall::Edit(edit) = self.call else { return None };
        let end = usize::from(has_word(names, &["end", "to"]));
        let (slot, number) = match edit.range[end] {
            (_, column) if has_word(names, &["column", "col", "character"]) => (Slot::Column(end), column),
            (line, _) if has_word(names, &["line", "row"]) => (Slot::Line(end), line),
            _ => return None,
        };
        let description = schema.description.unwrap_or(&self.tool.description).to_lowercase();
        let is_one_based =
            ["1-based", "one-based", "1-indexed", "from 1"].iter().any(|phrase| description.contains(phrase));
        self.fill_slot(slot, (number + usize::from(is_one_based)).into())
    }

    fn build_string(&mut self, schema: Schema<'_>, name: &str) -> Option<Value> {
        use EditorCall::*;
        let is_file =
            !has_word(name, TEXT_WORDS) && has_word(name, &[URI_WORDS, PATH_WORDS, &["document"]].concat());
        let is_new = has_word(name, &["new", "to", "target", "destination", "dest"]);
        let (slot, text) = match self.call {
            Rename(_, new) if is_new => (Slot::NewFile, format_path(new, name, schema)),
            Rename(old, _) if is_file || has_word(name, &["old", "from", "source", "src"]) => {
                (Slot::File, format_path(old, name, schema))
            }
            Edit(self::Edit { path, .. }) | Create(path, _) | Delete(path) if is_file => {
                (Slot::File, format_path(path, name, schema))
            }
            Edit(edit) if has_word(name, &["old", "search", "find", "original"]) => {
                (Slot::OldText, edit.old.clone())
            }
            Edit(self::Edit { new: text, .. }) | Create(_, text) | Show(text)
                if is_new || has_word(name, TEXT_WORDS) =>
            {
                (Slot::Text, text.clone())
            }
            _ => return None,
        };
        self.fill_slot(slot, text.into())
    }

    fn fill_slot(&mut self, slot: Slot, value: Value) -> Option<Value> {
        (!self.filled_slots.contains(&slot)).then(|| self.filled_slots.push(slot)).map(|()| value)
    }
}

/// Formats `path` as a URI, unless `name` or `schema` indicates a path. The protocol uses URIs, and an agent
/// may forward the argument unchanged.
fn format_path(path: &Path, name: &str, schema: Schema<'_>) -> String {
    let hint_text = format!("{name} {}", schema.description.unwrap_or_default());
    match url::Url::from_file_path(path) {
        Ok(uri) if has_word(&hint_text, URI_WORDS) || !has_word(&hint_text, PATH_WORDS) => uri.into(),
        _ => path.to_string_lossy().into_owned(),
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn build_tool(name: &str, description: &str, properties: Value) -> Tool {
        let parameters = json!({"type": "object", "properties": properties});
        Tool { name: name.into(), description: description.into(), parameters, freeform: false }
    }

    fn build_edit(new: &str) -> EditorCall {
        EditorCall::Edit(Edit {
            path: "/a b".into(),
            old: "x".into(),
            new: new.into(),
            range: [(2, 3), (2, 4)],
        })
    }

    #[test]
    fn edit_arguments_match_the_tool_schema() {
        let text = json!({"type": "string"});
        let number = json!({"type": "integer"});
        let position = json!({"properties": {"line": number, "column": number}});
        let item = json!({"properties": {"range": {"properties": {"start": position, "end": position}}, "newText": text}});
        let nested = build_tool(
            "action_editText",
            "",
            json!({"documentUri": text, "edits": {"type": "array", "items": item}}),
        );
        let start = json!({"line": 2, "column": 3});
        let insertion = json!({"documentUri": "file:///a%20b", "edits": [{"range": {"start": start, "end": start}, "newText": "y"}]});
        assert_eq!(build_edit("yx").build_tool_call(&[nested]).unwrap().1, insertion);

        let flat = json!({"path": text, "start_line": number, "start_col": number, "end_line": number, "end_col": number, "text": text});
        assert_eq!(
            build_edit("y")
                .build_tool_call(&[build_tool("splice", "Replace a range. All is 1-based.", flat)])
                .unwrap()
                .1,
            json!({"path": "/a b", "start_line": 3, "start_col": 4, "end_line": 3, "end_col": 5, "text": "y"})
        );

        let search = build_tool("str_replace", "", json!({"file": text, "old_str": text, "new_str": text}));
        assert_eq!(
            build_edit("yx").build_tool_call(&[search]).unwrap().1,
            json!({"file": "/a b", "old_str": "x", "new_str": "yx"})
        );
    }

    #[test]
    fn tool_with_other_purpose_or_schema_is_not_selected() {
        let text = json!({"type": "string"});
        let tools = [
            build_tool("get_diagnostics", "List the workspace's problems.", json!({})),
            build_tool("edit_file", "", json!({"uri": text, "content": text})),
            build_tool(
                "insert",
                "",
                json!({"again": {"$ref": "#"}, "more": {"type": "array", "items": {"$ref": "#"}}}),
            ),
        ];
        assert_eq!(EditorCall::Query(Query::Workspace).build_tool_call(&tools), Err(WORKSPACE));
        assert_eq!(build_edit("y").build_tool_call(&tools), Err(EDIT));
    }
}
