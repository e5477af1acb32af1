//! The names of the JSON-RPC methods, in any version.

// The Agent Client Protocol.
pub const INITIALIZE: &str = "initialize";
pub const AUTHENTICATE: &str = "authenticate";
pub const LOGOUT: &str = "logout";
pub const AUTH_LOGIN: &str = "auth/login";
pub const AUTH_LOGOUT: &str = "auth/logout";
pub const AUTH_STATUS: &str = "auth/status";
pub const AUTH_STATUS_UPDATE: &str = "auth/status_update";
pub const SESSION_NEW: &str = "session/new";
pub const SESSION_LOAD: &str = "session/load";
pub const SESSION_RESUME: &str = "session/resume";
pub const SESSION_FORK: &str = "session/fork";
pub const SESSION_LIST: &str = "session/list";
pub const SESSION_CLOSE: &str = "session/close";
pub const SESSION_DELETE: &str = "session/delete";
pub const SESSION_ARCHIVE: &str = "session/archive";
pub const SESSION_UNARCHIVE: &str = "session/unarchive";
pub const SESSION_STATUS: &str = "session/status";
pub const SESSION_OPTIONS: &str = "session/options";
pub const SESSION_SET_TITLE: &str = "session/set_title";
pub const SESSION_SET_MODE: &str = "session/set_mode";
pub const SESSION_SET_CONFIG_OPTION: &str = "session/set_config_option";
pub const SESSION_PROMPT: &str = "session/prompt";
pub const SESSION_CANCEL: &str = "session/cancel";
pub const SESSION_UPDATE: &str = "session/update";
pub const SESSION_REQUEST_PERMISSION: &str = "session/request_permission";
pub const FS_READ_TEXT_FILE: &str = "fs/read_text_file";
pub const FS_WRITE_TEXT_FILE: &str = "fs/write_text_file";
pub const TERMINAL_CREATE: &str = "terminal/create";
pub const TERMINAL_OUTPUT: &str = "terminal/output";
pub const TERMINAL_WAIT_FOR_EXIT: &str = "terminal/wait_for_exit";
pub const TERMINAL_KILL: &str = "terminal/kill";
pub const TERMINAL_RELEASE: &str = "terminal/release";
pub const TERMINAL_CANCEL: &str = "terminal/cancel";
pub const TOOL_CALL_CANCEL: &str = "tool_call/cancel";
pub const ELICITATION_CREATE: &str = "elicitation/create";
pub const ELICITATION_COMPLETE: &str = "elicitation/complete";
pub const PROVIDERS_LIST: &str = "providers/list";
pub const PROVIDERS_SET: &str = "providers/set";
pub const PROVIDERS_DISABLE: &str = "providers/disable";
pub const MCP_MESSAGE: &str = "mcp/message";
pub const CANCEL_REQUEST: &str = "$/cancel_request";

// The Agent Control Protocol.
pub const TASK_REQUEST: &str = "task/request";
pub const STATE_GET_WORKSPACE: &str = "state/getWorkspace";
pub const STATE_GET_OPEN_DOCUMENTS: &str = "state/getOpenDocuments";
pub const STATE_GET_DIAGNOSTICS: &str = "state/getDiagnostics";
pub const STATE_GET_TERMINAL_OUTPUT: &str = "state/getTerminalOutput";
pub const ACTION_EDIT_TEXT: &str = "action/editText";
pub const ACTION_CREATE_FILE: &str = "action/createFile";
pub const ACTION_RENAME_FILE: &str = "action/renameFile";
pub const ACTION_DELETE_FILE: &str = "action/deleteFile";
pub const ACTION_RUN_COMMAND: &str = "action/runCommand";
pub const ACTION_SHOW_MESSAGE: &str = "action/showMessage";
