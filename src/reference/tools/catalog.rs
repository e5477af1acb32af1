//! The tool definitions sent to the model.

use serde_json::{Value, json};

use super::shell;
use crate::reference::chat::{build_function_tool, build_object_schema};
use crate::reference::turn::Turn;

pub fn build_tool_definitions(turn: &Turn<'_>) -> Vec<Value> {
    let string = |description: &str| json!({"type": "string", "description": description});
    let count = |description: &str| json!({"type": "integer", "minimum": 1, "description": description});
    let path = string("Absolute, or relative to the working directory");
    let status = json!({"type": "string", "enum": ["pending", "in_progress", "completed"]});
    let step =
        build_object_schema(json!({"step": string("What to do"), "status": status}), &["step", "status"]);
    let mut run_properties = json!({"command": string("The command line")});
    if shell::supports_background_jobs(turn) {
        run_properties["run_in_background"] =
            json!({"type": "boolean", "description": "Go on without waiting for it"});
    }

    let mut tools = vec![
        build_function_tool(
            "read_file",
            "Read a text file.",
            build_object_schema(
                json!({"path": path, "line": count("First line, from 1"), "limit": count("Number of lines")}),
                &["path"],
            ),
        ),
        build_function_tool(
            "write_file",
            "Create or overwrite a text file.",
            build_object_schema(
                json!({"path": path, "content": string("The whole new text")}),
                &["path", "content"],
            ),
        ),
        build_function_tool(
            "run_command",
            "Run a shell command in the working directory.",
            build_object_schema(run_properties, &["command"]),
        ),
        build_function_tool(
            "update_plan",
            "Show the user all the steps of your plan, with the status of each.",
            build_object_schema(json!({"plan": {"type": "array", "items": step}}), &["plan"]),
        ),
        build_function_tool(
            "ask_user",
            "Ask the user a question. Never ask for a secret.",
            build_object_schema(json!({"question": string("The question")}), &["question"]),
        ),
        build_function_tool(
            "delegate_task",
            "Hand a task to a subagent, and wait for its answer.",
            build_object_schema(
                json!({"prompt": string("All that the subagent needs to know")}),
                &["prompt"],
            ),
        ),
    ];
    if !turn.is_subagent() {
        tools.push(build_function_tool(
            "exit_plan_mode",
            "Present your finished plan, and leave plan mode.",
            build_object_schema(json!({"plan": string("The plan, in Markdown")}), &["plan"]),
        ));
    }
    let servers = turn.session.servers();
    tools.extend(
        servers.tools().map(|(_, tool)| {
            build_function_tool(&tool.full_name, &tool.description, tool.input_schema.clone())
        }),
    );
    tools
}
