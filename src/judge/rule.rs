//! The `Rule` type and the macro that declares rules.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Attributes;
use crate::Transport;
use crate::protocol::{Party, Protocol, ProtocolSet};

/// The severity of a violation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// The specification, its schema or JSON-RPC says MUST, and the transcript proves the violation.
    Must,
    /// The specification says SHOULD or only implies the requirement, or the frame may be valid in a later release.
    Should,
    /// The specification allows the behaviour, but it causes problems for editors or their users.
    Hazard,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Must => "must",
            Self::Should => "should",
            Self::Hazard => "hazard",
        })
    }
}

/// What can record a pass for a rule. The judge may detect a violation in either case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evaluator {
    /// A passive check of the transcript.
    Judge,
    /// Only an expectation of a scenario.
    Scenario,
}

/// One requirement. This declaration is the only source for `list`, `explain`, reports and the docs.
#[derive(Debug)]
pub struct Rule {
    /// The id never changes, because users store it in baselines.
    pub id: &'static str,
    /// The level in the first protocol that the rule applies to; see [`Rule::level_in`].
    pub level: Level,
    pub(super) protocol_set: ProtocolSet,
    /// The level and source in version 2, if they differ from version 1.
    pub(super) in_v2: Option<(Level, &'static str)>,
    pub(super) summary: &'static str,
    pub(super) source: &'static str,
    pub why: &'static str,
    pub fix: &'static str,
    pub(super) v2_fix: Option<&'static str>,
    pub evaluator: Evaluator,
    /// The complete precondition: if it occurs, the rule passes or fails. It completes "exercised when …".
    /// With [`Evaluator::Scenario`], it has to occur in a scenario that targets the rule.
    pub when: &'static str,
    /// What was sent and what was missing, if a scenario that targets the rule completes without exercising it.
    pub unmet: Option<&'static str>,
    /// The agent capability without which the rule does not apply, as a dotted path.
    pub needs: Option<&'static str>,
    pub(crate) attributes: Attributes,
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Rule {
    /// What the rule checks, in a sentence.
    pub fn summary(&self) -> &'static str {
        self.summary.trim()
    }

    /// The party that must satisfy the rule.
    pub fn party(&self) -> Party {
        self.attributes.party
    }

    /// Whether the rule can be judged over `transport`.
    pub fn applies_over(&self, transport: Transport) -> bool {
        self.attributes.transports.contains(transport)
    }

    /// Whether the rule applies to `protocol`.
    pub fn applies_to(&self, protocol: Protocol) -> bool {
        self.protocol_set.contains(protocol)
    }

    /// The protocols that the rule applies to.
    pub fn protocols(&self) -> impl Iterator<Item = Protocol> {
        Protocol::ALL.into_iter().filter(|&protocol| self.applies_to(protocol))
    }

    pub fn level_in(&self, protocol: Protocol) -> Level {
        self.in_v2.filter(|_| protocol == Protocol::V2).map_or(self.level, |(level, _)| level)
    }

    /// Formats the level for each applicable protocol, such as `v1: should, v2: must`.
    pub fn format_levels(&self) -> String {
        self.protocols()
            .map(|protocol| format!("{protocol}: {}", self.level_in(protocol)))
            .collect::<Vec<_>>()
            .join(", ")
    }

    pub fn fix_in(&self, protocol: Protocol) -> &'static str {
        self.v2_fix.filter(|_| protocol == Protocol::V2).unwrap_or(self.fix)
    }

    /// The URL of the requirement in the specification of the first applicable protocol.
    pub fn url(&self) -> String {
        self.url_in(Protocol::V1)
    }

    pub fn url_in(&self, protocol: Protocol) -> String {
        const SITE_URL: &str = "https://agentclientprotocol.com";
        let is_v2 = self.applies_to(Protocol::V2)
            && (protocol == Protocol::V2 || self.protocol_set == ProtocolSet::V2);
        let source = self.in_v2.filter(|_| is_v2).map_or(self.source, |(_, source)| source);
        match source.strip_prefix("json-rpc") {
            Some(anchor) => format!("https://www.jsonrpc.org/specification{anchor}"),
            None if source.starts_with("rfds/") => format!("{SITE_URL}/{source}"),
            None if source.starts_with("docs/") => source.to_owned(),
            None if is_v2 => {
                format!("{SITE_URL}/protocol/v2/{}", source.replace("prompt-turn", "prompt-lifecycle"))
            }
            None => format!("{SITE_URL}/protocol/v1/{source}"),
        }
    }
}

/// Declares the rules of one specification page, in groups that share a precondition, and lists them in `RULES`.
///
/// A rule applies to both versions of ACP, unless it or its group selects another protocol set with `in`.
/// `v2 Must at "…"` gives the level and source that it has in version 2, and `in_v2 "…"` its fix.
/// `by Scenario` sets the [`Evaluator`], `when "…"` replaces the group's precondition, and `unmet "…"`
/// sets [`Rule::unmet`]. `with { … }` overrides fields of its [`Attributes`], whose default party is the file's.
macro_rules! rules {
    (party $party:ident; $(when $when:literal $(needs $needs:literal)? $(in $protocols:ident)? { $($group:tt)* })*) => {
        $(rules!(@group $party, $when, rules!(@option $($needs)?), rules!(@last $crate::protocol::ProtocolSet::ACP $(, $crate::protocol::ProtocolSet::$protocols)?); $($group)*);)*
        pub(super) static RULES: &[&[&$crate::judge::Rule]] = &[$(rules!(@names $($group)*)),*];
    };
    (@option) => { None };
    (@option $value:expr) => { Some($value) };
    (@last $only:expr) => { $only };
    (@last $default:expr, $chosen:expr) => { $chosen };
    (@group $party:ident, $when:literal, $needs:expr, $protocols:expr; $(
        $(#[doc = $summary:literal])+
        $level:ident $name:ident $id:literal at $source:literal $(in $own_protocols:ident)?
            $(v2 $v2_level:ident at $v2_source:literal)?
            $(by $evaluator:ident)? $(when $own_when:literal)? $(unmet $unmet:literal)?
            $(with { $($attribute:ident: $value:expr),+ })?
            why $why:literal fix $fix:literal $(in_v2 $v2_fix:literal)?;
    )*) => {$(
        $(#[doc = $summary])+
        pub static $name: $crate::judge::Rule = $crate::judge::Rule {
            id: $id,
            level: $crate::judge::Level::$level,
            protocol_set: rules!(@last $protocols $(, $crate::protocol::ProtocolSet::$own_protocols)?),
            in_v2: rules!(@option $(($crate::judge::Level::$v2_level, $v2_source))?),
            summary: concat!($($summary),+),
            source: $source,
            why: $why,
            fix: $fix,
            v2_fix: rules!(@option $($v2_fix)?),
            evaluator: rules!(@last $crate::judge::Evaluator::Judge $(, $crate::judge::Evaluator::$evaluator)?),
            when: rules!(@last $when $(, $own_when)?),
            unmet: rules!(@option $($unmet)?),
            needs: $needs,
            attributes: $crate::judge::Attributes {
                $($($attribute: $value,)+)?
                ..$crate::judge::Attributes::new($crate::protocol::Party::$party)
            },
        };
    )*};
    (@names $(
        $(#[doc = $summary:literal])+
        $level:ident $name:ident $id:literal at $source:literal $(in $own_protocols:ident)?
            $(v2 $v2_level:ident at $v2_source:literal)?
            $(by $evaluator:ident)? $(when $own_when:literal)? $(unmet $unmet:literal)?
            $(with { $($attribute:ident: $value:expr),+ })?
            why $why:literal fix $fix:literal $(in_v2 $v2_fix:literal)?;
    )*) => {
        &[$(&$name),*]
    };
}
pub(super) use rules;
