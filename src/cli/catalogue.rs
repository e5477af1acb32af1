//! The `list` and `explain` commands.

use std::fmt::Write;

use clap::ValueEnum;

use super::RegressionError;
use crate::judge::{Rule, rules};
use crate::launch::{BUILT_IN, Preset};
use crate::reference::faults;
use crate::report::terminal::get_level_style;
use crate::scenario::{Profile, Scenario};
use crate::{Protocol, runner};

#[derive(clap::Subcommand)]
pub enum ListCommand {
    /// List the rules of a protocol, with their levels
    Rules {
        #[arg(long, value_enum, default_value_t)]
        protocol: Protocol,
    },
    /// List the scenarios of a protocol, with the rules that they target
    Scenarios {
        #[arg(long, value_enum, default_value_t)]
        protocol: Protocol,
    },
    /// List the built-in presets, or print one
    Agents {
        /// Print this preset, for use as a template
        name: Option<String>,
    },
    /// List the editors that `run --client` emulates
    Clients,
    /// List the faults that the reference agent can inject
    Faults,
}

fn list_all_scenarios() -> impl Iterator<Item = Scenario> {
    [Protocol::V1, Protocol::Control].map(runner::build_smoke_test).into_iter().chain(crate::scenarios::all())
}

pub fn render_list(listing: ListCommand) -> Result<String, RegressionError> {
    let rows: Vec<(String, String)> = match listing {
        ListCommand::Rules { protocol } => rules::all()
            .filter(|rule| rule.applies_to(protocol))
            .map(|rule| (rule.id.to_owned(), format!("{:<6}  {}", rule.level_in(protocol), rule.summary())))
            .collect(),
        ListCommand::Scenarios { protocol } => {
            let join_ids = |targets: Vec<&Rule>| {
                targets
                    .iter()
                    .filter(|rule| rule.applies_to(protocol))
                    .map(|rule| rule.id)
                    .collect::<Vec<_>>()
                    .join(", ")
            };
            runner::build_catalogue(&crate::scenarios::all(), protocol)
                .into_iter()
                .map(|(name, targets)| (name, join_ids(targets)))
                .collect()
        }
        ListCommand::Agents { name: None } => Preset::list_built_in()
            .map(|preset| (preset.name, preset.command.join(" ").replace("{self}", "acp-conform")))
            .collect(),
        ListCommand::Agents { name: Some(name) } => {
            let text = BUILT_IN
                .iter()
                .find(|(preset_name, _)| *preset_name == name)
                .map(|(_, text)| (*text).to_owned());
            return Ok(
                text.ok_or(format!("there is no built-in preset `{name}`; see `acp-conform list agents`"))?
            );
        }
        ListCommand::Clients => Profile::value_variants()
            .iter()
            .map(|profile| (profile.name(), profile.summary().to_owned()))
            .collect(),
        ListCommand::Faults => {
            faults::list_faults().map(|fault| (fault.name.to_owned(), describe_fault(fault))).collect()
        }
    };
    let width = rows.iter().map(|(name, _)| name.len()).max().unwrap_or_default();
    Ok(rows
        .iter()
        .map(|(name, rest)| format!("{name:<width$}  {rest}").trim_end().to_owned() + "\n")
        .collect())
}

fn describe_fault(fault: &faults::Fault) -> String {
    let violated_rules =
        if fault.violated_rules.is_empty() { "legal".to_owned() } else { fault.violated_rules.join(", ") };
    let protocol = if fault.protocol == Protocol::V1 {
        String::new()
    } else {
        format!("--protocol {}: ", fault.protocol)
    };
    format!("{protocol}{} [{violated_rules}]", fault.summary)
}

pub fn explain_rule(id: &str) -> Result<String, RegressionError> {
    let Some(rule) = rules::find(id) else {
        let similar_ids: Vec<_> =
            rules::all().map(|rule| rule.id).filter(|rule_id| rule_id.contains(id)).take(8).collect();
        let hint = if similar_ids.is_empty() {
            "see `acp-conform list rules`".to_owned()
        } else {
            format!("did you mean {}?", similar_ids.join(", "))
        };
        return Err(format!("there is no rule `{id}`; {hint}").into());
    };
    let Rule { level, why, fix, when, .. } = rule;
    let style = get_level_style(*level);
    let mut text = format!("{style}{level}[{id}]{style:#}: {}\n\n", rule.summary());
    let scenario_names: Vec<_> = list_all_scenarios()
        .filter(|scenario| scenario.targets.iter().any(|target| target.id == id))
        .map(|scenario| scenario.name)
        .collect();
    let faults: Vec<_> = faults::list_faults()
        .filter(|fault| fault.violated_rules.contains(&id))
        .map(|fault| fault.name)
        .collect();
    let rows = [
        ("why", (*why).to_owned()),
        ("fix", (*fix).to_owned()),
        (
            "fix in v2",
            if rule.fix_in(Protocol::V2) == *fix {
                String::new()
            } else {
                rule.fix_in(Protocol::V2).to_owned()
            },
        ),
        ("levels", rule.format_levels()),
        ("spec", rule.url()),
        ("exercised", format!("when {when}")),
        (
            "needs",
            rule.needs.map(|capability| format!("the agent capability {capability}")).unwrap_or_default(),
        ),
        ("scenarios", scenario_names.join(", ")),
        ("faults", faults.join(", ")),
    ];
    for (label, value) in rows.iter().filter(|(_, value)| !value.is_empty()) {
        writeln!(text, "  {:<11}{value}", format!("{label}:"))?;
    }
    Ok(text)
}
