//! Classifies each position in a message by how its strings may be masked.

/// What a JSON value is, by the keys that lead to it. The items of an array have the array's scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    /// The top level of a message.
    Envelope,
    /// The top level of a transcript's note.
    Note,
    /// `params` or `result`.
    Body,
    Error,
    /// Any other value that a schema describes.
    Protocol,
    /// A value with arbitrary keys, such as `rawInput`.
    FreeForm,
    /// Inside the `_meta` of a body, which holds credentials if the method logs in.
    Meta,
    /// The terminal output that Zed's extension streams in `_meta`.
    TerminalMeta,
    Server,
    Account,
    /// The `env` or `headers` of an MCP server or a provider: every value is masked.
    Setting,
    /// Any other `env` or `headers`: a value is masked if it is a credential.
    Variable,
    /// The `command` of an MCP server.
    Command,
    /// The `args` of an MCP server.
    Argument,
    /// The URL of an MCP server or a provider.
    EndpointUrl,
    /// An id or a value of a fixed format, which is never masked.
    Identifier,
    /// A member of an enumeration, in which only a generated token is masked.
    Keyword,
    Path,
    Uri,
    Patch,
    Base64,
    /// A terminal's output, whose length the judge compares with a limit.
    Output,
    /// An error's message, whose length the judge compares with a limit.
    ErrorMessage,
}

impl Scope {
    /// The scope of the member `key` of an object in this scope.
    pub fn enter_member(self, key: &[u8]) -> Self {
        use Scope::*;
        match (self, key) {
            (Note, b"command" | b"cwd" | b"path" | b"heard" | b"did" | b"message" | b"status") => FreeForm,
            (Note, b"from" | b"rule" | b"session" | b"name" | b"date" | b"purpose" | b"media_type") => {
                Identifier
            }
            (Note, _) => Keyword,
            (Setting | Variable | Argument, _) => self,
            (_, b"mcpServers") => Server,
            (Envelope, b"jsonrpc" | b"id" | b"method") => Identifier,
            (Envelope, b"params" | b"result") => Body,
            (Envelope, b"error") => Error,
            (Error, b"message") => ErrorMessage,
            (Body, b"_meta") => Meta,
            (Body, b"accounts") => Account,
            (Body, b"output") => Output,
            (Body, b"content") => FreeForm,
            (Body, b"headers") | (Server | Meta, b"env" | b"headers") => Setting,
            (_, b"env" | b"headers") => Variable,
            (Server, b"command") => Command,
            (Server, b"args") => Argument,
            (Server, b"url") => EndpointUrl,
            (Server, b"type" | b"id" | b"serverId") => Identifier,
            (Account, b"name" | b"email" | b"organization") => Account,
            (Meta | FreeForm | TerminalMeta, b"traceparent" | b"terminal_id") => Identifier,
            (FreeForm, b"terminal_output" | b"terminal_output_delta") => TerminalMeta,
            (Server | Meta | FreeForm | TerminalMeta, _) | (Patch, b"text") => self,
            (Envelope | Error, _) => FreeForm,
            _ => Self::classify_schema_key(key),
        }
    }

    fn classify_schema_key(key: &[u8]) -> Self {
        match key {
            b"_meta" | b"rawInput" | b"rawOutput" => Self::FreeForm,
            b"id"
            | b"compactionId"
            | b"configId"
            | b"currentModeId"
            | b"cursorId"
            | b"elicitationId"
            | b"groupId"
            | b"languageId"
            | b"messageId"
            | b"meterId"
            | b"methodId"
            | b"modeId"
            | b"optionId"
            | b"planId"
            | b"poolId"
            | b"providerId"
            | b"recipientMessageId"
            | b"recipientSessionId"
            | b"requestId"
            | b"senderMessageId"
            | b"senderSessionId"
            | b"serverId"
            | b"sessionId"
            | b"terminalId"
            | b"toolCallId"
            | b"idempotencyKey"
            | b"cursor"
            | b"nextCursor"
            | b"sessionUpdate"
            | b"mimeType"
            | b"updatedAt"
            | b"resetsAt"
            | b"lastModified"
            | b"required" => Self::Identifier,
            b"action" | b"apiType" | b"archived" | b"audience" | b"category" | b"fileType" | b"format"
            | b"kind" | b"mode" | b"operation" | b"outcome" | b"position" | b"priority" | b"severity"
            | b"state" | b"status" | b"stopReason" | b"supported" | b"theme" | b"type" | b"currency"
            | b"group" | b"method" | b"signal" | b"value" | b"currentValue" | b"protocolVersion" => {
                Self::Keyword
            }
            b"path" | b"oldPath" | b"cwd" | b"additionalDirectories" => Self::Path,
            b"uri" | b"url" | b"src" | b"documentUri" | b"newUri" | b"oldUri" | b"rootUri" => Self::Uri,
            b"baseUrl" => Self::EndpointUrl,
            b"patch" => Self::Patch,
            b"data" | b"blob" => Self::Base64,
            _ => Self::Protocol,
        }
    }
}
