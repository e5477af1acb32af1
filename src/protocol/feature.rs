//! The differences between protocol versions.
//!
//! Other modules test for a [`Feature`] or call [`Protocol::by_version`], and never compare versions. A new
//! version then fails to compile at each row of [`Protocol::has`] and each call of `by_version`.

use super::Protocol;

/// A behaviour that only some versions have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// `session/prompt` returns immediately, and `state_update`s report the start and the end of the turn.
    SessionStates,
    /// The agent sends the prompt back as a user message, with an id that a replay keeps.
    PromptEcho,
    /// An update can create or replace an entire message or tool call, and `null` clears a field.
    Upserts,
    /// The agent runs commands itself, and reports their output in terminal updates.
    DisplayTerminals,
    /// The client serves `fs/*` and `terminal/*`.
    ClientFilesAndTerminals,
    /// Every MCP server entry and config value has a `type`.
    TaggedValues,
    /// `session/resume` with `replayFrom` replaces `session/load`, and replays only the retained history.
    ReplayOnResume,
    /// The result of session set-up lists the slash commands.
    CommandsInSetup,
    /// Slash commands must have distinct names.
    UniqueCommandNames,
    /// The agent may respond to `initialize` with version 1 or the error -32022, and the client may repeat it.
    VersionNegotiation,
    /// Sessions are a capability, which includes `session/list`, `session/resume` and `session/close`.
    OptionalSessions,
    /// MCP servers on stdio need a capability.
    OptionalStdioMcp,
    /// The login methods exist only if `authMethods` is not empty.
    GatedLogin,
    /// A request id is a string or a safe integer, and `params` is never `null`.
    StrictEnvelopes,
    /// Every enumeration accepts custom values.
    OpenEnums,
    /// A diff lists `changes` and a `patch`, instead of the old and the new text.
    StructuredDiffs,
    /// The `line` of a tool call's location is checked to be at least 1.
    OneBasedLocations,
    /// The session mode is a config option.
    ModesAsOptions,
    /// Options need `session/set_config_option`, have distinct groups, and may have custom types.
    StrictConfigOptions,
    /// On a cancel, the agent cancels its permission requests with `$/cancel_request`.
    PermissionCancellation,
    /// The schema requires permission options, their outcome is binding, and a rejection may stop the turn.
    StrictPermissions,
    /// A session message may refer to a session that is unknown on this connection.
    ExternalSessionMessages,
    /// A refused prompt is excluded from the model's later context.
    RefusalDropsTurn,
}

impl Protocol {
    pub fn has(self, feature: Feature) -> bool {
        let (in_v1, in_v2) = match feature {
            Feature::SessionStates => (false, true),
            Feature::PromptEcho => (false, true),
            Feature::Upserts => (false, true),
            Feature::DisplayTerminals => (false, true),
            Feature::ClientFilesAndTerminals => (true, false),
            Feature::TaggedValues => (false, true),
            Feature::ReplayOnResume => (false, true),
            Feature::CommandsInSetup => (false, true),
            Feature::UniqueCommandNames => (false, true),
            Feature::VersionNegotiation => (false, true),
            Feature::OptionalSessions => (false, true),
            Feature::OptionalStdioMcp => (false, true),
            Feature::GatedLogin => (false, true),
            Feature::StrictEnvelopes => (false, true),
            Feature::OpenEnums => (false, true),
            Feature::StructuredDiffs => (false, true),
            Feature::OneBasedLocations => (true, false),
            Feature::ModesAsOptions => (false, true),
            Feature::StrictConfigOptions => (false, true),
            Feature::PermissionCancellation => (false, true),
            Feature::StrictPermissions => (false, true),
            Feature::ExternalSessionMessages => (false, true),
            Feature::RefusalDropsTurn => (true, false),
        };
        self.by_version(in_v1, in_v2)
    }

    /// Returns the argument for this version. The control protocol shares only JSON-RPC with ACP, and gets `v1`.
    pub fn by_version<T>(self, v1: T, v2: T) -> T {
        match self {
            Self::V1 | Self::Control => v1,
            Self::V2 => v2,
        }
    }
}
