//! Rules for session modes.

use super::config_options::iter_choices;
use super::*;

rules! {
    party Agent;
    when "the agent offers modes" in V1 {
        /// `currentModeId` is listed in `availableModes`.
        Should MODE_CURRENT_IS_AVAILABLE "mode.current-is-available" at "session-modes#initial-state"
            with { topic: Some(Topic::Modes) }
            why "The editor's selector shows nothing."
            fix "Include the current mode in `availableModes`.";
        /// Mode ids are distinct.
        Should MODE_UNIQUE_IDS "mode.unique-ids" at "session-modes#sessionmode"
            with { topic: Some(Topic::Modes) }
            why "One of the two modes cannot be selected."
            fix "Give each mode a unique id.";
        /// `session/set_mode` selects an available mode.
        Should MODE_SET_WORKS "mode.set.works" at "session-modes#from-the-client"
            by Scenario when "`session/set_mode` is sent to an agent that lists its current mode"
            with { topic: Some(Topic::Modes) }
            why "The editor's selector does nothing."
            fix "Implement `session/set_mode`.";
        /// The mode can be changed while a turn runs.
        Should MODE_SET_DURING_TURN "mode.set.during-turn" at "session-modes#setting-the-current-mode"
            by Scenario when "`session/set_mode` succeeds between turns, and is repeated while the scripted model blocks a turn"
            with { topic: Some(Topic::Modes) }
            why "Users switch modes during a turn to reduce permission requests."
            fix "Do not hold the session's lock for the entire turn.";
        /// `session/set_mode` with an unknown mode returns -32602.
        Should MODE_SET_UNKNOWN_REJECTED "mode.set.unknown-rejected" at "error#invalid-parameters"
            by Scenario when "setting the current mode succeeds, and an unlisted mode is then set"
            with { topic: Some(Topic::Modes) }
            why "After a stale setting is applied, the active mode differs from the displayed mode."
            fix "Validate `modeId`, and return -32602.";
    }
    when "the agent sends `current_mode_update`" in V1 {
        /// `current_mode_update` names the mode in `currentModeId`.
        Should MODE_UPDATE_SHAPE "mode.update.shape" at "schema#currentmodeupdate"
            unmet "the mode was set, and no `current_mode_update` followed"
            with { topic: Some(Topic::Modes) }
            why "Typed clients drop the update. The specification's example has `modeId`, contrary to the schema, so this is not a `must`."
            fix "Name the field `currentModeId`.";
        /// The mode in `current_mode_update` is an available mode.
        Should MODE_UPDATE_KNOWN_MODE "mode.update.known-mode" at "session-modes#from-the-agent"
            when "the agent sends `current_mode_update` with a `currentModeId` for a top-level session, while no setup is pending"
            unmet "the mode was set, and no `current_mode_update` with a `currentModeId` followed"
            with { topic: Some(Topic::Modes) }
            why "The editor's selector shows nothing."
            fix "Report the id that `availableModes` uses.";
    }
    when "the model leaves the agent's planning mode, and then writes a file successfully" in V1 {
        /// The agent notifies the client when it changes the mode itself.
        Should MODE_UPDATE_ON_OWN_CHANGE "mode.update.on-own-change" at "session-modes#from-the-agent"
            by Scenario
            with { topic: Some(Topic::Modes) }
            why "The editor shows a more restrictive mode than the active one."
            fix "Send `current_mode_update`.";
    }
}

#[derive(Default)]
pub(super) struct Checks {
    /// The ids of all modes on the connection, from `availableModes` or from a config option.
    available_modes: HashSet<String>,
}

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        for (definition, value) in frame.iter_typed_values() {
            match definition {
                "SessionModeState" => {
                    let modes = get_items(&value["availableModes"]);
                    check_unique_values(&MODE_UNIQUE_IDS, modes, "id", findings);
                    self.available_modes
                        .extend(modes.iter().filter_map(|mode| mode["id"].as_str()).map(str::to_owned));
                    let current = &value["currentModeId"];
                    if current.is_string() {
                        findings.check_rule(
                            &MODE_CURRENT_IS_AVAILABLE,
                            modes.iter().any(|mode| mode["id"] == *current),
                            || {
                                format!(
                                    "`currentModeId` is {}, which is not in `availableModes`",
                                    summarize_value(current)
                                )
                            },
                        );
                    }
                }
                "SessionConfigOption" if value["category"] == "mode" => {
                    self.available_modes.extend(
                        iter_choices(value).filter_map(|choice| choice["value"].as_str()).map(str::to_owned),
                    );
                }
                // During session set-up, `availableModes` may not have arrived yet.
                "CurrentModeUpdate"
                    if facts.is_complete()
                        && facts.pending_create_count + facts.pending_restore_count == 0 =>
                {
                    let is_child = facts.find_session(frame).is_some_and(|session| session.parent.is_some());
                    if let Some(mode) = value["currentModeId"].as_str().filter(|_| !is_child) {
                        findings.check_rule(&MODE_UPDATE_KNOWN_MODE, self.available_modes.contains(mode), || {
                            format!("`current_mode_update` has the `currentModeId` {}, which is not an available mode", summarize_value(&value["currentModeId"]))
                        });
                    }
                }
                _ => {}
            }
        }
    }
}
