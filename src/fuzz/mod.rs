//! Generated scenarios: legal variation, illegal input, and sequences of valid calls.
//!
//! A [`Case`] holds structured parameters instead of raw bytes, so it shrinks in few steps and fits on a
//! command line. This module generates and runs cases; the runner schedules and shrinks them.

mod generate;
mod illegal;
mod legal;
mod liveness;
mod params;
mod sequence;
mod variation;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::scenario::{Editor, Outcome};
pub(crate) use generate::generate_case_tree;
pub use generate::generate_first_round;
pub use illegal::{Envelope, Illegal};
pub use legal::{Legal, ToolAction};
pub use sequence::Operation;
pub use variation::{Escapes, Padding, SplitPoint, Variation};

/// One fuzz test case. Its text form is JSON, which `--replay` accepts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Case {
    Legal(Legal),
    Illegal(Illegal),
    Sequence(Vec<Operation>),
}

impl Case {
    /// The legal cases without any variation. A violation in these is not attributed to a variation.
    pub(crate) fn list_control_cases() -> [Self; 4] {
        [ToolAction::Chat, ToolAction::Read, ToolAction::Write, ToolAction::Run]
            .map(|errand| Self::Legal(Legal { tool_action: errand, variations: Vec::new() }))
    }

    pub async fn run(&self, editor: &Editor) -> Outcome {
        match self {
            Self::Legal(legal) => legal.run(editor).await,
            Self::Illegal(illegal) => illegal.run(editor).await,
            Self::Sequence(operations) => sequence::run_sequence(editor, operations).await,
        }
    }

    /// Every sequence with one operation removed. An operation may become redundant once a later one is
    /// removed.
    pub(crate) fn list_shorter_sequences(&self) -> Vec<Self> {
        let Self::Sequence(operations) = self else { return Vec::new() };
        let remove_operation = |index: usize| {
            sequence::retain_valid_operations([&operations[..index], &operations[index + 1..]].concat())
        };
        (0..operations.len()).map(remove_operation).map(Self::Sequence).collect()
    }

    /// One case for each variation, if this case has more than one.
    pub(crate) fn split_variations(&self) -> Vec<Self> {
        let Self::Legal(Legal { tool_action: errand, variations: vary }) = self else { return Vec::new() };
        let build_case = |variation: &Variation| {
            Self::Legal(Legal { tool_action: *errand, variations: vec![variation.clone()] })
        };
        vary.iter().filter(|_| vary.len() > 1).map(build_case).collect()
    }

    /// `legal`, `illegal` or `sequence`.
    pub fn kind(&self) -> String {
        get_variant_name(self)
    }

    /// The tags of the case. A case with all the tags of a fatal case is expected to fail in the same way.
    pub(crate) fn list_tags(&self) -> Vec<String> {
        let mut tags = vec![self.kind()];
        match self {
            Self::Legal(Legal { tool_action: errand, variations: vary }) => {
                tags.extend((*errand != ToolAction::Chat).then(|| get_variant_name(errand)));
                tags.extend(vary.iter().map(get_variant_name));
            }
            Self::Illegal(Illegal::Envelope(envelope)) => tags.push(get_variant_name(envelope)),
            Self::Illegal(Illegal::Params { method, .. }) => tags.push(method.clone()),
            Self::Illegal(illegal) => tags.push(get_variant_name(illegal)),
            Self::Sequence(operations) => tags.extend(operations.iter().map(get_variant_name)),
        }
        tags
    }
}

/// The serialized name of the enum variant `value`.
fn get_variant_name(value: &impl Serialize) -> String {
    match serde_json::to_value(value) {
        Ok(Value::String(name)) => name,
        Ok(Value::Object(members)) => members.into_iter().map(|(name, _)| name).collect(),
        _ => String::new(),
    }
}

impl fmt::Display for Case {
    /// Writes ASCII only, so that the text can be copied from a terminal unchanged.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let formatter = variation::JsonFormatter { escapes: Some(Escapes::NonAscii), ..Default::default() };
        f.write_str(&formatter.format_value(&serde_json::to_value(self).map_err(|_| fmt::Error)?))
    }
}

impl FromStr for Case {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let case = serde_json::from_str(text).map_err(|error| format!("invalid fuzz case: {error}"))?;
        match &case {
            Self::Legal(legal) => legal.variations.iter().try_for_each(Variation::validate_value),
            Self::Illegal(Illegal::Params { method, .. }) if !params::METHODS.contains(&method.as_str()) => {
                Err(format!("`method` is `{method}`: expected one of {}", params::METHODS.join(", ")))
            }
            _ => Ok(()),
        }
        .map(|()| case)
    }
}
