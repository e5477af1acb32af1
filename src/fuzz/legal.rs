//! Legal variations, which must not change the agent's behaviour.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Variation;
use super::variation::{COALESCED_ID_BASE, build_output_transform};
use crate::scenario::ModelMode;
use crate::scenario::prelude::*;

/// Characters of two, three and four bytes.
const MULTIBYTE_TEXT: &str = "é語🦀";
/// Delimiters of the test text, which locate it in model requests and updates.
const START_DELIMITER: &str = "from";
const END_DELIMITER: &str = "to";
/// How long to wait for the model's output after the turn's response.
const LATE_OUTPUT_TIMEOUT: Duration = Duration::from_millis(300);

/// One `session/new` and one turn, sent with legal variations.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Legal {
    #[serde(rename = "errand")]
    pub tool_action: ToolAction,
    #[serde(rename = "vary")]
    pub variations: Vec<Variation>,
}

/// The model's action in the turn. A tool call causes agent requests, so the client's responses are varied
/// too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ToolAction {
    #[default]
    Chat,
    Read,
    Write,
    Run,
}

/// A difference from the expected behaviour: a fixed summary, and details.
type Mismatch = (&'static str, String);

const NO_EFFECT: &str = "the tool call had no effect";

impl Legal {
    pub async fn run(&self, editor: &Editor) -> Outcome {
        // Variations of lines and writes apply only to stdio.
        let mut applicable = self.clone();
        applicable.variations.retain(|variation| variation.rule().applies_over(editor.transport()));
        // Version 2 forbids a null `id`. Use 0, which is also often mistaken for a missing `id`.
        let null_ids = applicable.variations.iter_mut().filter(|variation| {
            editor.has_feature(Feature::StrictEnvelopes) && **variation == Variation::Id(Value::Null)
        });
        for variation in null_ids {
            *variation = Variation::Id(0.into());
        }
        if applicable.variations.is_empty() && !self.variations.is_empty() {
            Ok(())
        } else {
            applicable.compare_with_control(editor).await
        }
    }

    async fn compare_with_control(&self, editor: &Editor) -> Outcome {
        let adds_requests =
            self.variations.iter().any(|variation| matches!(variation, Variation::Coalesced(_)));
        if adds_requests && editor.observations().supports_barriers.get() == Some(&false) {
            return Ok(());
        }
        let Some(rule) = self.select_rule() else { return self.run_exchange(editor, &[]).await.map(drop) };
        // When confirming, run the control exchange first, so that an unrelated timeout is not attributed to
        // the variation.
        let control = if editor.is_confirming() { Some(self.run_exchange(editor, &[]).await?) } else { None };

        editor.attribute_timeout_to(rule);
        editor.connection().set_output_transform(Some(build_output_transform(self.variations.clone())));
        let varied = self.run_exchange(editor, &self.variations).await;
        editor.connection().set_output_transform(None);
        let varied = varied?;
        let evidence = editor.evidence();
        editor.clear_timeout_attribution();

        let control = match control {
            None if !varied.is_empty() => self.run_exchange(editor, &[]).await?,
            control => control.unwrap_or_default(),
        };
        editor.set_evidence(evidence);
        match varied
            .iter()
            .find(|(summary, _)| control.iter().all(|(control_summary, _)| control_summary != summary))
        {
            Some((summary, details)) => {
                return editor.report_suspected_violation(
                    rule,
                    format!("only with the variation, {summary}{details}"),
                );
            }
            // The control exchange fails in the same way, so the result is inconclusive.
            None if varied.iter().any(|(summary, _)| *summary != NO_EFFECT) => {}
            None => editor.expect(rule, true, ""),
        }
        Ok(())
    }

    /// The rule that a failure violates. `None` if the case has no variation.
    fn select_rule(&self) -> Option<&'static Rule> {
        self.variations
            .iter()
            .map(Variation::rule)
            .reduce(|first, other| if first == other { first } else { &TRANSPORT_READ_COMBINED })
    }

    async fn run_exchange(&self, editor: &Editor, variations: &[Variation]) -> Outcome<Vec<Mismatch>> {
        let start = editor.list_received_messages().len();
        let reply = editor.send_session_request(editor.build_session_request()).await?;
        let Ok(session) = editor.build_session(&editor.build_session_request(), reply.clone()) else {
            return Ok(vec![("`session/new` created no session", format!(": {}", reply.describe()))]);
        };
        // A live model costs money and is nondeterministic, so the turn is omitted.
        let is_live = editor.config().model_mode == ModelMode::Live;
        let mut mismatches =
            if is_live { Vec::new() } else { self.run_turn(editor, &session, variations).await? };

        let coalesced_counts = variations.iter().map(|variation| {
            if let Variation::Coalesced(count) = variation { usize::from(*count) } else { 0 }
        });
        let expected_count = coalesced_counts.sum::<usize>() * if is_live { 1 } else { 2 };
        let is_coalesced = |id: &Value| {
            id.as_u64().is_some_and(|id| {
                (COALESCED_ID_BASE + 1..=COALESCED_ID_BASE + expected_count as u64).contains(&id)
            })
        };
        let count_responses = || {
            editor.list_received_messages()[start..]
                .iter()
                .filter(|message| is_coalesced(&message.value["id"]))
                .count()
        };
        if !editor
            .wait_until(editor.timeout().min(GRACE_PERIOD), || count_responses() >= expected_count)
            .await
        {
            mismatches.push(("a request sent in the same write as another got no response", String::new()));
        }
        Ok(mismatches)
    }

    async fn run_turn(
        &self,
        editor: &Editor,
        session: &Session,
        variations: &[Variation],
    ) -> Outcome<Vec<Mismatch>> {
        let text = self.build_test_text(variations);
        let file_content = editor.create_marker("text") + &self.build_test_text(&[]);
        let path = editor.new_path();
        _ = std::fs::remove_file(&path);
        let mut steps = match self.tool_action {
            ToolAction::Chat => Vec::new(),
            ToolAction::Read => editor.save(&path, &file_content).map(|()| vec![read(&path)])?,
            ToolAction::Write => vec![write(&path, "written\n")],
            ToolAction::Run => vec![run_with_output_file("echo ran", &path)],
        };
        match variations
            .iter()
            .find_map(|variation| if let Variation::Packets(bytes) = variation { Some(*bytes) } else { None })
        {
            Some(bytes) => {
                steps.extend([set_packet_size(bytes.into()), stream_chunks(text.chars().map(String::from))])
            }
            None => steps.extend([set_packet_size(usize::MAX), stream_chunks([&text])]),
        }
        steps.push(say(" Done"));
        let turn = session.send_custom_prompt(steps, |mut block| {
            block["text"] = format!("{} {text}", block["text"].as_str().unwrap_or_default()).into();
            json!({"prompt": [block]})
        });
        turn.finish().await?;
        if !turn.ended_with("end_turn") {
            return Ok(vec![(
                "the turn did not end with `stopReason` `end_turn`",
                format!(": {}", turn.reply()?.describe()),
            )]);
        }
        if !editor.is_scripted() {
            return Ok(Vec::new());
        }

        let has_effect = match self.tool_action {
            ToolAction::Chat => true,
            ToolAction::Read => turn.model_saw(&file_content),
            ToolAction::Write | ToolAction::Run => path.exists(),
        };
        let get_message_text = || turn.list_updates_since_prompt().said();
        let has_answered = turn.require_script_executed().is_ok()
            && editor.wait_until(LATE_OUTPUT_TIMEOUT, || get_message_text().contains(turn.marker())).await;
        // An agent may strip invisible characters, so such text only must not cause a failure.
        let expected_text = if text.contains(is_invisible) { "" } else { &text };
        let model_prompt = turn
            .list_model_requests()
            .pop()
            .map(|request| request.get_prompt_text(turn.nonce()))
            .unwrap_or_default();
        let checks = [
            (
                turn.model_saw(expected_text),
                "the model request lacks the exact prompt text",
                describe_difference(&text, &model_prompt),
            ),
            (has_effect, NO_EFFECT, String::new()),
            (
                !has_effect || has_answered && get_message_text().contains(expected_text),
                "the `agent_message_chunk` text lacks the exact model output",
                describe_difference(&text, &get_message_text()),
            ),
        ];
        Ok(checks
            .into_iter()
            .filter(|(is_met, ..)| !is_met)
            .map(|(_, summary, details)| (summary, details))
            .collect())
    }

    /// Builds the test text. It is ASCII unless a variation requires other characters.
    fn build_test_text(&self, variations: &[Variation]) -> String {
        let needs_multibyte = |variation: &Variation| {
            matches!(variation, Variation::Split(_) | Variation::Escapes(_) | Variation::Packets(_))
        };
        let extra_text =
            variations.iter().map(|variation| if let Variation::Text(text) = variation { text } else { "" });
        format!(
            "{START_DELIMITER}{}{}{END_DELIMITER}",
            if self.variations.iter().any(needs_multibyte) { MULTIBYTE_TEXT } else { "" },
            extra_text.collect::<String>()
        )
    }
}

/// Describes how the delimited test text in `received` differs from `sent`.
fn describe_difference(sent: &str, received: &str) -> String {
    let rest = received.rfind(START_DELIMITER).map(|index| &received[index..]);
    match rest.and_then(|rest| Some(&rest[..rest.find(END_DELIMITER)? + END_DELIMITER.len()])) {
        Some(received) => format!(": sent {}, received {}", quote_as_ascii(sent), quote_as_ascii(received)),
        None => format!(": sent {}, which was not found", quote_as_ascii(sent)),
    }
}

/// Quotes `text` with non-ASCII characters escaped, since homoglyphs would hide a difference.
fn quote_as_ascii(text: &str) -> String {
    format!("\"{}\"", text.escape_default())
}

fn is_invisible(character: char) -> bool {
    character.is_control() && !"\t\n".contains(character)
        || matches!(character, '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{feff}' | '\u{ffff}' | '\u{e0000}'..)
}
