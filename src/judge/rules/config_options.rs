//! Session config options.

use super::*;

rules! {
    party Agent;
    when "the agent offers config options" {
        /// Every option has a current value from the start.
        Must CONFIG_HAS_DEFAULT "config.has-default" at "session-config-options#default-values-and-graceful-degradation"
            when "the agent offers a select or a boolean config option"
            with { topic: Some(Topic::ConfigOptions) }
            why "The session has to work in editors that never set an option."
            fix "Always send `currentValue`.";
        /// An option is a `select` with a flat or a grouped list, or a `boolean`.
        Must CONFIG_OPTION_SHAPE "config.option.shape" at "session-config-options#configoption"
            with { topic: Some(Topic::ConfigOptions) }
            why "Typed clients drop the option."
            fix "Send the field as the schema defines it.";
        /// Option ids are distinct.
        Should CONFIG_UNIQUE_IDS "config.unique-ids" at "schema#sessionconfigid"
            v2 Must at "schema#sessionconfigoption"
            with { topic: Some(Topic::ConfigOptions) }
            why "Only one of the options with that id can be set."
            fix "Give each option a unique id.";
        /// The values of a select are distinct.
        Should CONFIG_SELECT_UNIQUE_VALUES "config.select.unique-values" at "schema#sessionconfigselectoption"
            v2 Must at "schema#sessionconfigselect"
            when "the agent offers a select with choices, whose values and current value are strings"
            with { topic: Some(Topic::ConfigOptions) }
            why "The editor cannot determine which choice is selected."
            fix "List each value once, across groups too.";
        /// A select's current value is one of its choices.
        Should CONFIG_SELECT_CURRENT_IS_LISTED "config.select.current-is-listed" at "schema#sessionconfigselect"
            v2 Must at "schema#sessionconfigselect"
            when "the agent offers a select whose values and current value are strings"
            with { topic: Some(Topic::ConfigOptions) }
            why "The editor's selector shows nothing."
            fix "Add a custom value to the list while it is current.";
        /// Boolean options are sent only to a client that advertised `session.configOptions.boolean`.
        Must CONFIG_BOOLEAN_NEEDS_CAPABILITY "config.boolean.needs-capability" at "session-config-options#boolean-config-options" in V1
            when "the agent offers config options to a client without `session.configOptions.boolean`"
            with { topic: Some(Topic::ConfigOptions) }
            why "Other clients cannot decode the list."
            fix "Omit the option for those clients, or send it as a select.";
        /// A category that the specification does not list starts with an underscore.
        Should CONFIG_CATEGORY_CUSTOM_UNDERSCORE "config.category.custom-underscore" at "session-config-options#option-categories"
            when "the agent offers a config option with a `category`"
            with { topic: Some(Topic::ConfigOptions) }
            why "Other names are reserved for later releases."
            fix "Prefix the category with an underscore, or omit it.";
        /// Mode-like settings appear both as `modes` and as a `mode` option.
        Should CONFIG_MODES_OFFER_BOTH "config.modes.offer-both" at "session-config-options#relationship-to-session-modes" in V1
            when "a session's setup result has `modes` or a mode option"
            with { topic: Some(Topic::ConfigOptions) }
            why "Each editor reads only one of the two."
            fix "Derive both from one list.";
        /// `currentModeId` equals the `currentValue` of the mode option.
        Should CONFIG_MODES_IN_SYNC "config.modes.in-sync" at "session-config-options#relationship-to-session-modes" in V1
            when "a session's setup result has both `modes` and a mode option that lists the current mode"
            unmet "the mode was set, and the session has no mode option that lists it"
            with { topic: Some(Topic::ConfigOptions) }
            why "The editor shows a mode that is not active."
            fix "Store one value, and derive both fields from it.";
    }
    when "the model leaves the agent's planning mode, and then writes a file successfully" in V2 {
        /// An option change that the agent initiates is reported with `config_option_update`.
        Should CONFIG_UPDATE_ON_CHANGE "config.update.on-change" at "session-config-options#from-the-agent"
            by Scenario
            with { topic: Some(Topic::ConfigOptions) }
            why "The editor shows a mode that is not active."
            fix "Send a `config_option_update` on each change.";
    }
    when "an option is set to its current value" {
        /// A session that offers options supports `session/set_config_option`.
        Must CONFIG_SET_SUPPORTED "config.set.supported" at "schema#setsessionconfigoptionrequest" in V2
            by Scenario
            with { topic: Some(Topic::ConfigOptions) }
            why "The editor shows selectors that do nothing."
            fix "Implement the method, or offer no options.";
        /// Setting a listed value succeeds, and the result shows it as current.
        Should CONFIG_SET_WORKS "config.set.works" at "session-config-options#from-the-client"
            by Scenario when "an option is set to its current value, and in version 2 the method exists"
            with { topic: Some(Topic::ConfigOptions) }
            why "The editor's selector reverts to the previous value."
            fix "Store the value, then build the result.";
        /// The result lists every option.
        Must CONFIG_SET_RETURNS_ALL "config.set.returns-all" at "session-config-options#from-the-client"
            by Scenario when "setting an option to its current value succeeds"
            with { topic: Some(Topic::ConfigOptions) }
            why "The client replaces its list, so the other options are removed."
            fix "Return the complete `configOptions`.";
        /// An option can be changed while a turn runs.
        Should CONFIG_SET_DURING_TURN "config.set.during-turn" at "session-config-options#setting-a-config-option"
            by Scenario when "setting an option succeeds between turns, and is repeated while the scripted model blocks a turn"
            with { topic: Some(Topic::ConfigOptions) }
            why "The editor's selectors hang or fail while the agent works."
            fix "Do not hold the session's lock for the entire turn.";
        /// An unknown option or value is rejected with -32602.
        Should CONFIG_SET_UNKNOWN_REJECTED "config.set.unknown-rejected" at "error#invalid-parameters"
            v2 Must at "schema#setsessionconfigoptionrequest"
            by Scenario when "setting an option to its current value succeeds, and an unknown option is then set"
            with { topic: Some(Topic::ConfigOptions) }
            why "A stale setting makes the next turn fail, where the cause is hard to diagnose."
            fix "Check the id and the value, and return error -32602.";
        /// A rejected setting changes nothing.
        Must CONFIG_SET_INVALID_NO_CHANGE "config.set.invalid-no-change" at "schema#setsessionconfigoptionrequest" in V2
            by Scenario when "the agent rejects an unknown value in a scratch home, and setting a second option returns them all"
            unmet "invalid settings were sent, but no unknown value was rejected in a scratch home, or there is no second option with which to read the values back"
            with { topic: Some(Topic::ConfigOptions) }
            why "The editor shows the old value, while the agent uses the invalid one."
            fix "Check the value before storing it.";
        /// A changed model option applies to later turns.
        Should CONFIG_SET_TAKES_EFFECT "config.set.takes-effect" at "session-config-options#setting-a-config-option"
            by Scenario when "the model option is changed between two turns that reach the scripted model"
            with { topic: Some(Topic::ConfigOptions) }
            why "The user is billed for a different model than the editor shows."
            fix "Read the option at the start of each turn.";
        /// `config_option_update` contains every option.
        Should CONFIG_UPDATE_COMPLETE "config.update.complete" at "session-config-options#from-the-agent"
            by Scenario when "the agent sends `config_option_update` after the scenario has set an option"
            unmet "options were set, and no `config_option_update` followed"
            with { topic: Some(Topic::ConfigOptions) }
            why "The client replaces its list, so the other options are removed."
            fix "Send every option in each update.";
    }
}

const CATEGORIES: [&str; 5] = ["mode", "model", "model_config", "speed", "thought_level"];

/// Iterates over the choices of the select `option`, with its groups flattened.
pub(crate) fn iter_choices(option: &Value) -> impl Iterator<Item = &Value> {
    get_items(&option["options"])
        .iter()
        .flat_map(|entry| entry["options"].as_array().map_or(std::slice::from_ref(entry), Vec::as_slice))
}

#[derive(Default)]
pub(super) struct Checks;

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        let id_key = facts.protocol.by_version("id", "configId");
        for (definition, value) in frame.iter_typed_values().filter(|_| frame.from == Agent) {
            match definition {
                "SessionConfigOption" => check_option(value, facts, findings),
                "NewSessionResponse" | "LoadSessionResponse" | "ResumeSessionResponse" => {
                    check_unique_values(
                        &CONFIG_UNIQUE_IDS,
                        get_items(&value["configOptions"]),
                        id_key,
                        findings,
                    );
                    check_mode_consistency(value, findings);
                }
                "SetSessionConfigOptionResponse" | "ConfigOptionUpdate" => {
                    check_unique_values(
                        &CONFIG_UNIQUE_IDS,
                        get_items(&value["configOptions"]),
                        id_key,
                        findings,
                    );
                }
                _ => {}
            }
        }
    }
}

fn check_option(option: &Value, facts: &ConnectionState, findings: &mut Findings) {
    let format_id = || summarize_value(get_option_id(option));
    if facts.has_capability(Client, "session.configOptions.boolean") == Some(false) {
        findings.check_rule(&CONFIG_BOOLEAN_NEEDS_CAPABILITY, option["type"] != "boolean", || {
            violation(format!("the option {} is a boolean, but the client did not advertise `session.configOptions.boolean`", format_id()))
                .with_value(option)
        });
    }
    if let Some(category) = option["category"].as_str() {
        findings.check_rule(
            &CONFIG_CATEGORY_CUSTOM_UNDERSCORE,
            category.starts_with('_') || CATEGORIES.contains(&category),
            || {
                format!(
                    "the option {} has the non-standard `category` {} without a leading underscore",
                    format_id(),
                    summarize_value(&option["category"])
                )
            },
        );
    }
    let current = &option["currentValue"];
    if (option["type"] == "select" || !facts.has_feature(Feature::StrictConfigOptions))
        && option["options"].is_array()
        && current.is_string()
        && iter_choices(option).all(|choice| choice["value"].is_string())
    {
        check_unique_values(&CONFIG_SELECT_UNIQUE_VALUES, iter_choices(option), "value", findings);
        if facts.has_feature(Feature::StrictConfigOptions) {
            check_unique_values(
                &CONFIG_SELECT_UNIQUE_VALUES,
                get_items(&option["options"]),
                "groupId",
                findings,
            );
        }
        findings.check_rule(
            &CONFIG_SELECT_CURRENT_IS_LISTED,
            iter_choices(option).any(|choice| choice["value"] == *current),
            || {
                violation(format!(
                    "the option {} has the `currentValue` {}, which is not in its `options`",
                    format_id(),
                    summarize_value(current)
                ))
                .with_value(current)
            },
        );
    }
}

fn check_mode_consistency(result: &Value, findings: &mut Findings) {
    let options = get_items(&result["configOptions"]);
    let modes = Some(&result["modes"]).filter(|modes| modes.is_object());
    match (modes, options.iter().find(|option| option["category"] == "mode" || option["id"] == "mode")) {
        (Some(modes), Some(option)) => {
            findings.record_pass(&CONFIG_MODES_OFFER_BOTH);
            let mode = &modes["currentModeId"];
            let value = &option["currentValue"];
            if value.is_string() && iter_choices(option).any(|choice| choice["value"] == *mode) {
                findings.check_rule(&CONFIG_MODES_IN_SYNC, mode == value, || {
                    format!(
                        "`modes.currentModeId` is {}, but the mode option's `currentValue` is {}",
                        summarize_value(mode),
                        summarize_value(value)
                    )
                });
            }
        }
        (Some(_), None) => findings.record_violation(
            &CONFIG_MODES_OFFER_BOTH,
            "the session setup result has `modes`, but no mode option in `configOptions`",
        ),
        (None, Some(_)) => findings.record_violation(
            &CONFIG_MODES_OFFER_BOTH,
            "the result has a mode option in `configOptions`, but no `modes`",
        ),
        (None, None) => {}
    }
}
