//! The editor of the Agent Control Protocol, which `docs/control.md` describes.
//!
//! A scenario sets up an [`EditorState`] and sends the agent a [`Task`]. This editor shares the connection,
//! the judge and the scripted model with the Agent Client Protocol editor, and has no sessions.

mod editor_state;
mod handler;
mod smoke_test;
mod steps;
mod task;
mod text;
mod workspace;

pub use editor_state::{ApprovalPolicy, EditorState};
pub(crate) use smoke_test::{build_scenario as build_smoke_test, run_probe_task};
pub use steps::*;
pub use task::Task;
