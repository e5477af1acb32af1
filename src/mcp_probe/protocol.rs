//! The MCP protocol revisions and elicitation modes.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Revision {
    V2024_11_05,
    /// The only revision with JSON-RPC batches.
    V2025_03_26,
    /// Adds elicitation, with forms only.
    V2025_06_18,
    /// Adds elicitation modes. The last revision with `initialize`.
    V2025_11_25,
    /// Stateless: each request carries the revision and the capabilities in `_meta`.
    V2026_07_28,
}

impl Revision {
    pub const ALL: [Self; 5] =
        [Self::V2026_07_28, Self::V2025_11_25, Self::V2025_06_18, Self::V2025_03_26, Self::V2024_11_05];

    pub fn name(self) -> &'static str {
        match self {
            Self::V2024_11_05 => "2024-11-05",
            Self::V2025_03_26 => "2025-03-26",
            Self::V2025_06_18 => "2025-06-18",
            Self::V2025_11_25 => "2025-11-25",
            Self::V2026_07_28 => "2026-07-28",
        }
    }

    pub fn is_stateless(self) -> bool {
        self >= Self::V2026_07_28
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ElicitationMode {
    Form,
    Url,
}

impl ElicitationMode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Form => "form",
            Self::Url => "url",
        }
    }

    pub(super) fn describe_missing_capability(self) -> String {
        format!("The client did not declare the capability elicitation.{}", self.name())
    }
}
