//! Selects the scenarios of a run by protocol, transport, filters and shard.

use crate::Transport;
use crate::launch::{BUILT_IN, Error, LaunchPlan, Options, Preset};
use crate::scenario::Scenario;
use crate::transport::remote::Endpoint;

impl Options {
    /// Whether `scenario` supports the protocol and transport of these options, ignoring filters and shards.
    pub(crate) fn supports_scenario(&self, scenario: &Scenario) -> bool {
        let preset_file =
            self.agent.as_deref().filter(|agent| BUILT_IN.iter().all(|(name, _)| name != agent));
        let url = self.url.clone().or_else(|| Preset::load(preset_file?).ok()?.url);
        self.supports_scenario_over(
            url.and_then(|url| Endpoint::parse_transport(&url)).unwrap_or_default(),
            scenario,
        )
    }

    pub(super) fn supports_scenario_over(&self, transport: Transport, scenario: &Scenario) -> bool {
        scenario.supports_protocol(self.protocol.unwrap_or_default())
            && scenario.supports_transport(transport)
    }
}

impl LaunchPlan {
    /// Returns those of `scenarios` that run after the smoke test.
    pub fn select_scenarios(&self, mut scenarios: Vec<Scenario>) -> Vec<Scenario> {
        scenarios.retain(|scenario| {
            self.options.supports_scenario_over(self.transport(), scenario)
                && self.matches_any_filter(scenario)
        });
        match self.options.shard {
            Some(shard) => shard.select_items(scenarios),
            None => scenarios,
        }
    }

    fn matches_any_filter(&self, scenario: &Scenario) -> bool {
        let filters = &self.options.filters;
        filters.is_empty() || filters.iter().any(|filter| matches_filter(scenario, filter))
    }

    /// Fails if a filter matches none of the `scenarios` that support this protocol and transport.
    pub fn check_filters(&self, scenarios: &[Scenario]) -> Result<(), Error> {
        let protocol = self.options.protocol.unwrap_or_default();
        let smoke_test = super::build_smoke_test(protocol);
        for filter in &self.options.filters {
            let matches: Vec<_> =
                scenarios.iter().filter(|scenario| matches_filter(scenario, filter)).collect();
            let is_available =
                |scenario: &&Scenario| self.options.supports_scenario_over(self.transport(), scenario);
            if matches_filter(&smoke_test, filter) || matches.iter().any(is_available) {
                continue;
            }
            let hint = match matches.is_empty() {
                true if crate::judge::rules::find(filter).is_some() => {
                    "no scenario targets that rule, because it is checked on all traffic".to_owned()
                }
                true => "see `acp-conform list scenarios`".to_owned(),
                false => {
                    format!("its scenarios require a --protocol other than {protocol}, or another transport")
                }
            };
            return Err(Error::Usage(format!("no scenario matches the filter {filter:?}; {hint}")));
        }
        Ok(())
    }
}

fn matches_filter(scenario: &Scenario, filter: &str) -> bool {
    format!("{}$", scenario.name).contains(filter) || scenario.targets.iter().any(|rule| rule.id == filter)
}
