//! The method names, update kinds and field names that several fault modules share.

pub const INITIALIZE: &str = "initialize";
pub const SESSION_NEW: &str = "session/new";
pub const SESSION_LOAD: &str = "session/load";
pub const SESSION_RESUME: &str = "session/resume";
pub const SESSION_CLOSE: &str = "session/close";
pub const SESSION_LIST: &str = "session/list";
pub const PROMPT: &str = "session/prompt";
pub const CANCEL: &str = "session/cancel";
pub const CANCEL_REQUEST: &str = "$/cancel_request";
pub const SET_OPTION: &str = "session/set_config_option";
pub const SESSION_UPDATE: &str = "session/update";
pub const PERMISSION: &str = "session/request_permission";
pub const TERMINAL_KILL: &str = "terminal/kill";
pub const TERMINAL_RELEASE: &str = "terminal/release";

pub const MESSAGE_CHUNK: &str = "agent_message_chunk";
pub const USER_MESSAGE: &str = "user_message";
pub const TOOL_CALL: &str = "tool_call";
pub const TOOL_CALL_UPDATE: &str = "tool_call_update";

pub const MCP_SERVERS: &str = "mcpServers";
