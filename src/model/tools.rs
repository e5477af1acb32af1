//! Finds the tool for an action among those that a request offers, and builds its arguments.
//!
//! A known tool name has priority. Otherwise a tool is matched by its parameter schema and by keywords in its
//! name or description. Keywords match complete words, and some words exclude a tool: `write` also occurs in
//! `write_stdin` and `write_todos`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::action::{Action, PLAN_TEXT};
use super::naming::{has_word, split_words};
use super::request::{Request, Tool};
use super::schema::{PLACEHOLDER_ARGUMENT, Schema};

const PATH_WORDS: &[&str] = &["path", "file", "filename", "filepath", "target", "location"];
const CONTENT_WORDS: &[&str] = &["content", "contents", "text", "body", "data"];
const COMMAND_WORDS: &[&str] = &["command", "cmd", "cmdline", "script", "argv", "line"];
/// A tool whose name contains one of these words has another purpose, even if its schema matches.
#[rustfmt::skip]
const EXCLUDED_WORDS: &[&str] = &[
    "mcp", "probe", "list", "ls", "dir", "directory", "search", "grep", "glob", "find", "delete", "remove",
    "move", "rename", "media", "image", "web", "url", "memory", "stdin", "append", "replace", "scratchpad",
    "skill", "agent",
];

/// The exact names and the keywords that identify one kind of tool.
struct ToolMatcher {
    purpose: &'static str,
    names: &'static [&'static str],
    keywords: &'static [&'static str],
}

const READ: ToolMatcher = ToolMatcher {
    purpose: "read a file",
    names: &["read", "readfile", "readtextfile", "view", "viewfile", "openfile", "cat"],
    keywords: &[
        "read", "reads", "view", "open", "show", "load", "get", "fetch", "return", "returns", "contents",
        "look", "peek",
    ],
};
const WRITE: ToolMatcher = ToolMatcher {
    purpose: "write a file",
    names: &["write", "writefile", "writetextfile", "writetofile", "create", "createfile", "savefile"],
    keywords: &["write", "writes", "save", "saves", "create", "creates", "overwrite", "store", "put"],
};
const RUN: ToolMatcher = ToolMatcher {
    purpose: "run a command",
    names: &[
        "bash",
        "shell",
        "exec",
        "run",
        "runcommand",
        "runshellcommand",
        "execcommand",
        "executecommand",
        "shellcommand",
    ],
    keywords: &["shell", "bash", "sh", "command", "terminal"],
};
const PLAN: ToolMatcher = ToolMatcher {
    purpose: "keep a plan",
    names: &["todowrite", "writetodos", "updateplan", "todolist", "todo", "taskcreate", "progresscard"],
    keywords: &["plan", "todo", "todos", "checklist"],
};
const ASK: ToolMatcher = ToolMatcher {
    purpose: "ask the user",
    names: &["askuser", "askuserquestion", "question", "requestuserinput"],
    keywords: &[],
};
const DELEGATE: ToolMatcher = ToolMatcher {
    purpose: "delegate",
    names: &["delegatetask", "delegate", "task", "agent", "subagent"],
    keywords: &[],
};
const LEAVE_PLAN: ToolMatcher =
    ToolMatcher { purpose: "leave plan mode", names: &["exitplanmode"], keywords: &[] };
const PATCH: ToolMatcher = ToolMatcher { purpose: WRITE.purpose, names: &["applypatch"], keywords: &[] };

impl Request {
    pub fn has_tool_for(&self, action: &Action) -> bool {
        build_tool_call(action, &self.tools).is_ok()
    }

    /// Returns the name of the tool that the model calls for `read`, `write` and `run`, for each that has one.
    pub fn match_tools(&self) -> BTreeMap<String, String> {
        let actions = [
            ("read", Action::Read("a".into())),
            ("write", Action::Write("a".into(), String::new())),
            ("run", Action::Run("true".to_owned())),
        ];
        let find_tool = |(label, action): (&str, Action)| {
            Some((label.to_owned(), build_tool_call(&action, &self.tools).ok()?.0))
        };
        actions.into_iter().filter_map(find_tool).collect()
    }

    pub fn has_read_tool(&self) -> bool {
        has_read_tool(&self.tools)
    }
}

/// Returns the tool name and arguments for `action`, or its purpose as the error if none of `tools` matches.
pub(super) fn build_tool_call(action: &Action, tools: &[Tool]) -> Result<(String, Value), &'static str> {
    match action {
        Action::Read(path) => {
            let path = path.to_string_lossy();
            let cat_command = format!("cat {}", shlex::try_quote(&path).unwrap_or_default());
            build_read_call(tools, &path).or_else(|purpose| {
                RUN.build_call(tools, |tool| build_shell_arguments(tool, &cat_command, false))
                    .or(Err(purpose))
            })
        }
        Action::Write(path, text) => {
            let path = path.to_string_lossy();
            WRITE
                .build_call(tools, |tool| build_write_arguments(tool, &path, text))
                .or_else(|_| PATCH.build_call(tools, |tool| build_patch_arguments(tool, &path, text)))
                .or_else(|purpose| {
                    build_text_editor_call(tools, "create", [("path", &path), ("file_text", text)])
                        .ok_or(purpose)
                })
        }
        Action::Run(command) => RUN.build_call(tools, |tool| build_shell_arguments(tool, command, true)),
        Action::Plan(entries) => PLAN.build_call(tools, |tool| build_plan_arguments(tool, entries)),
        Action::Ask(question) => ASK.build_call(tools, |tool| Some(tool.schema().generate_value(question))),
        Action::Delegate(prompt) => DELEGATE.build_call(tools, |tool| build_delegate_arguments(tool, prompt)),
        Action::LeavePlanMode => {
            LEAVE_PLAN.build_call(tools, |tool| Some(tool.schema().generate_value(PLAN_TEXT)))
        }
        Action::Mcp(name, text) => {
            let normalize =
                |name: &str| name.to_lowercase().replace(|character: char| !character.is_alphanumeric(), "");
            let tool = tools.iter().find(|tool| normalize(&tool.name).contains(&normalize(name)));
            tool.map(|tool| (tool.name.clone(), json!({"text": text}))).ok_or("reach the MCP server")
        }
        Action::Editor(call) => call.build_tool_call(tools),
    }
}

fn has_read_tool(tools: &[Tool]) -> bool {
    build_read_call(tools, "").is_ok()
}

/// Whether any of `tools` reads a file, writes a file or runs a command.
pub(super) fn has_file_or_shell_tool(tools: &[Tool]) -> bool {
    let actions = [Action::Read("a".into()), Action::Write("a".into(), String::new())];
    actions.iter().any(|action| build_tool_call(action, tools).is_ok())
}

fn build_read_call(tools: &[Tool], path: &str) -> Result<(String, Value), &'static str> {
    READ.build_call(tools, |tool| build_read_arguments(tool, path))
        .or_else(|purpose| build_text_editor_call(tools, "view", [("path", path)]).ok_or(purpose))
}

/// Builds a call to a tool such as Anthropic's text editor, whose `command` argument selects the operation.
fn build_text_editor_call<const N: usize>(
    tools: &[Tool],
    command: &str,
    given: [(&str, &str); N],
) -> Option<(String, Value)> {
    let tool = tools.iter().find(|tool| {
        tool.schema().get_property("file_text").is_some()
            && tool
                .schema()
                .get_property("command")
                .is_some_and(|property| property.enum_values().contains(&command.into()))
            && !has_word(&tool.name, &["mcp", "memory"])
    })?;
    let mut arguments = add_placeholders(tool, given.map(|(name, text)| (name, text.into())))?;
    arguments["command"] = command.into();
    Some((tool.name.clone(), arguments))
}

impl ToolMatcher {
    /// Selects the best match in `tools`. `build_arguments` returns `None` for a tool with an incompatible
    /// schema.
    fn build_call(
        &self,
        tools: &[Tool],
        build_arguments: impl Fn(&Tool) -> Option<Value>,
    ) -> Result<(String, Value), &'static str> {
        let rank = |tool: &Tool| match split_words(&tool.name) {
            name if self.names.contains(&name.concat().as_str()) => Some(0),
            _ if has_word(&tool.name, EXCLUDED_WORDS) && self.purpose != PLAN.purpose => None,
            _ if has_word(&tool.name, self.keywords) => Some(1),
            _ => has_word(tool.first_sentence(), self.keywords).then_some(2),
        };
        let candidates =
            tools.iter().filter_map(|tool| Some((rank(tool)?, tool.name.clone(), build_arguments(tool)?)));
        candidates
            .min_by_key(|&(rank, ..)| rank)
            .map(|(_, name, arguments)| (name, arguments))
            .ok_or(self.purpose)
    }
}

/// Finds a property of one of `types` whose name, or else description, has one of `keywords`. Skips
/// `excluded_name`.
fn find_parameter<'s>(
    schema: Schema<'s>,
    types: &[&str],
    keywords: &[&str],
    excluded_name: &str,
) -> Option<&'s str> {
    let candidates = schema.properties().filter(|(name, property)| {
        *name != excluded_name
            && types.iter().any(|type_name| property.has_type(type_name))
            && property.enum_values().is_empty()
    });
    let ranked = candidates.filter_map(|(name, property)| {
        let is_named = split_words(name).last().is_some_and(|last| keywords.contains(&last.as_str()));
        let is_described = schema.is_required(name)
            && property.description.is_some_and(|description| has_word(description, keywords));
        (is_named || is_described).then_some((!schema.is_required(name), !is_named, name))
    });
    ranked.min_by_key(|&(optional, described, _)| (optional, described)).map(|(.., name)| name)
}

/// Lists the required string parameters that are not enums.
fn list_required_strings(schema: Schema<'_>) -> Vec<&str> {
    schema
        .required_properties()
        .filter(|(_, property)| property.has_type("string") && property.enum_values().is_empty())
        .map(|(name, _)| name)
        .collect()
}

/// Returns the arguments in `given`, plus placeholders for the other required parameters.
fn add_placeholders<const N: usize>(tool: &Tool, given: [(&str, Value); N]) -> Option<Value> {
    let Value::Object(mut arguments) = tool.schema().generate_value(PLACEHOLDER_ARGUMENT) else {
        return None;
    };
    for (name, value) in &mut arguments {
        if has_word(name, &["cwd", "workdir", "dir", "directory"]) {
            *value = ".".into();
        }
    }
    arguments.extend(given.map(|(name, value)| (name.to_owned(), value)));
    Some(arguments.into())
}

fn build_read_arguments(tool: &Tool, path: &str) -> Option<Value> {
    let schema = tool.schema();
    let sole_string = Some(list_required_strings(schema))
        .filter(|names| names.len() == 1 && has_word(&tool.description, PATH_WORDS));
    let name = find_parameter(schema, &["string"], PATH_WORDS, "").or(sole_string.map(|names| names[0]))?;
    let has_other_purpose = list_required_strings(schema)
        .iter()
        .any(|other_name| *other_name != name && has_word(other_name, CONTENT_WORDS))
        || has_word(name, COMMAND_WORDS);
    let mut arguments = add_placeholders(tool, [(name, path.into())]).filter(|_| !has_other_purpose)?;
    // Passing line 1 reads the same text, and shows whether the agent's line numbers are 1-based.
    if let Some((line, _)) = schema
        .properties()
        .find(|(name, _)| matches!(split_words(name).concat().as_str(), "line" | "startline"))
    {
        arguments[line] = 1.into();
    }
    Some(arguments)
}

fn build_write_arguments(tool: &Tool, path: &str, text: &str) -> Option<Value> {
    let schema = tool.schema();
    let required = list_required_strings(schema);
    if required.iter().any(|name| has_word(name, &["old"])) {
        return None;
    }
    // With two required strings, the one that is not the content is the path.
    let content_name = find_parameter(schema, &["string"], CONTENT_WORDS, "");
    let remaining_name = required
        .iter()
        .copied()
        .find(|candidate| required.len() == 2 && content_name.is_some_and(|content| content != *candidate));
    let name = find_parameter(schema, &["string"], PATH_WORDS, content_name.unwrap_or_default())
        .or(remaining_name.filter(|_| has_word(&format!("{} {}", tool.name, tool.description), PATH_WORDS)))?;
    let content = find_parameter(schema, &["string"], CONTENT_WORDS, name)
        .or(required.into_iter().find(|candidate| *candidate != name))?;
    add_placeholders(tool, [(name, path.into()), (content, text.into())])
}

fn build_patch_arguments(tool: &Tool, path: &str, text: &str) -> Option<Value> {
    let lines: String = text.lines().map(|line| format!("+{line}\n")).collect();
    let patch = Value::from(format!("*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch\n"));
    if tool.freeform {
        Some(patch)
    } else {
        add_placeholders(tool, [(list_required_strings(tool.schema()).first()?, patch)])
    }
}

fn build_shell_arguments(tool: &Tool, command: &str, may_write: bool) -> Option<Value> {
    let schema = tool.schema();
    let sole_string = Some(list_required_strings(schema))
        .filter(|names| names.len() == 1 && !has_word(names[0], PATH_WORDS));
    let name = find_parameter(schema, &["string", "array"], COMMAND_WORDS, "")
        .or(sole_string.map(|names| names[0]))?;
    let is_array = |name| schema.get_property(name).is_some_and(|property| property.has_type("array"));
    let mut arguments = if is_array(name) {
        add_placeholders(tool, [(name, json!(["sh", "-c", command]))])
    } else if is_array("args") {
        add_placeholders(tool, [(name, "sh".into()), ("args", json!(["-c", command]))])
    } else {
        add_placeholders(tool, [(name, command.into())])
    }?;
    // A sandboxed tool requests permission only for a command that needs escalation.
    if may_write && schema.get_property("sandbox_permissions").is_some() {
        arguments["sandbox_permissions"] = "require_escalated".into();
        arguments["justification"] = PLACEHOLDER_ARGUMENT.into();
    }
    Some(arguments)
}

fn build_plan_arguments(tool: &Tool, entries: &[(String, bool)]) -> Option<Value> {
    if has_word(&tool.name, &["mode"]) {
        return None;
    }
    // A tool that adds one entry per call can create a plan but cannot update it.
    if has_word(&tool.name, &["create"]) && !list_required_strings(tool.schema()).is_empty() {
        let first = entries.first().filter(|_| entries.iter().all(|(_, done)| !done))?;
        return Some(tool.schema().generate_value(&first.0));
    }
    let (name, list) = tool.schema().properties().find(|(_, property)| property.has_type("array"))?;
    let entry = |(index, (text, done)): (usize, &(String, bool))| {
        let mut entry = list.item_schema().generate_value(text);
        let status_names: &[&str] =
            if *done { &["completed", "complete", "done", "finished"] } else { &["pending", "todo", "open"] };
        for (field, property) in list.item_schema().properties() {
            let state =
                property.enum_values().iter().find(|choice| status_names.iter().any(|word| *choice == word));
            entry[field] = match (field, state) {
                (_, Some(state)) => state.clone(),
                ("id", _) if property.has_type("string") => (index + 1).to_string().into(),
                ("status", _) => status_names[0].into(),
                ("priority", _) if property.enum_values().is_empty() => "medium".into(),
                ("done" | "completed", _) => (*done).into(),
                _ => continue,
            };
        }
        entry
    };
    let mut arguments = add_placeholders(tool, [(name, entries.iter().enumerate().map(entry).collect())])?;
    if let Some(action) = arguments.get_mut("action") {
        *action = "write".into();
    }
    Some(arguments)
}

fn build_delegate_arguments(tool: &Tool, prompt: &str) -> Option<Value> {
    let schema = tool.schema();
    let mut arguments = add_placeholders(
        tool,
        [(
            find_parameter(schema, &["string"], &["prompt", "task", "message"], "description")?,
            prompt.into(),
        )],
    )?;
    // Tools list their subagent types only in the description.
    if let Some(kind) = arguments.get_mut("subagent_type")
        && schema.get_property("subagent_type")?.enum_values().is_empty()
    {
        *kind = ["general-purpose", "general"]
            .into_iter()
            .find(|agent_type| tool.description.contains(agent_type))?
            .into();
    }
    if schema.get_property("run_in_background").is_some() {
        arguments["run_in_background"] = false.into();
    }
    Some(arguments)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_tool(name: &str, description: &str, required: &[&str]) -> Tool {
        let properties: Value =
            required.iter().map(|name| (name.to_owned(), json!({"type": "string"}))).collect();
        let parameters = json!({"type": "object", "properties": properties, "required": required});
        Tool { name: name.into(), description: description.into(), parameters, freeform: false }
    }

    #[test]
    fn tools_match_by_name_description_and_schema_but_similar_tools_do_not() {
        let build_similar_tools = || {
            vec![
                build_tool("read_mcp_resource", "Read a resource.", &["path"]),
                build_tool("write_stdin", "Write to a command.", &["file", "text"]),
                build_tool("edit", "Write a change.", &["path", "old_str", "new_str"]),
                build_tool("list_directory", "Show a directory.", &["path"]),
            ]
        };
        let mut tools = build_similar_tools();
        tools.push(build_tool("slurp", "Return the text of a file.", &["where"]));
        tools.push(build_tool("storeDocument", "", &["target_file", "payload"]));
        tools.push(build_tool("do_it", "Start a shell command.", &["what"]));
        let cases = [
            (Action::Read("/a".into()), "slurp", json!({"where": "/a"})),
            (
                Action::Write("/a".into(), "x".into()),
                "storeDocument",
                json!({"target_file": "/a", "payload": "x"}),
            ),
            (Action::Run("ls".into()), "do_it", json!({"what": "ls"})),
        ];
        for (action, name, arguments) in cases {
            assert_eq!(build_tool_call(&action, &tools), Ok((name.to_owned(), arguments)));
            assert!(build_tool_call(&action, &build_similar_tools()).is_err(), "{action:?}");
        }
    }

    #[test]
    fn non_content_string_parameter_receives_the_path() {
        let call = build_tool_call(
            &Action::Write("/a".into(), "x".into()),
            &[build_tool("save_file", "", &["where", "body"])],
        );
        assert_eq!(call, Ok(("save_file".into(), json!({"where": "/a", "body": "x"}))));
    }

    #[test]
    fn read_falls_back_to_a_shell_command() {
        let tools = [build_tool("exec_command", "", &["cmd"])];
        assert_eq!(
            build_tool_call(&Action::Read("/a b".into()), &tools),
            Ok(("exec_command".into(), json!({"cmd": "cat '/a b'"})))
        );
    }
}
