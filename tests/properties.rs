//! Seeded property tests of the harness's own framing, transcript reader and judge.

#[path = "properties/checks.rs"]
mod checks;
#[path = "properties/masking.rs"]
mod masking;
mod support;

use std::sync::LazyLock;

use acp_conform::transcript::{self, EventKind, Party};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

/// A recorded transcript with most message kinds, used as the seed for mutations.
static TRANSCRIPT: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let directory = tempfile::tempdir().unwrap();
    let filters = ["cancel_during_permission", "short_command", "plans::", "modes::switch", "close_mid_turn"];
    let mut arguments = vec!["--agent", "reference", "--jobs", "1", "--transcripts", "."];
    arguments.extend(filters.iter().flat_map(|filter| ["--filter", filter]));
    support::run_in_directory(directory.path(), &arguments);
    std::fs::read(directory.path().join("connection-001.jsonl")).unwrap()
});

fn read_seed_messages() -> Vec<(Party, Value)> {
    let lines = transcript::read(&TRANSCRIPT[..]).filter_map(|event| match event.unwrap().kind {
        EventKind::Line(line) => Some((line.from, serde_json::from_slice(&line.bytes).unwrap())),
        _ => None,
    });
    lines.collect()
}

/// Replaces the value at the path `steps` with `replacement`.
fn replace_json_value(value: &mut Value, steps: &[Index], replacement: &Value) {
    let mut children: Vec<_> = match value {
        Value::Object(members) => members.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => Vec::new(),
    };
    match steps.split_first().filter(|_| !children.is_empty()) {
        Some((step, rest)) => {
            replace_json_value(children.swap_remove(step.index(children.len())), rest, replacement)
        }
        None => *value = replacement.clone(),
    }
}

fn apply_edits(bytes: &mut Vec<u8>, edits: Vec<(Index, usize, Vec<u8>)>) {
    for (index, length, replacement) in edits {
        let start = index.index(bytes.len());
        bytes.splice(start..(start + length).min(bytes.len()), replacement);
    }
}

fn generate_edits() -> impl Strategy<Value = Vec<(Index, usize, Vec<u8>)>> {
    let tokens = select(&["\n", "\r", "\"", "{", "[", "}", "\\", "\\ud83d", "1e999", "null", "\u{feff}"][..]);
    vec((any::<Index>(), 0..40_usize, prop_oneof![tokens.prop_map(Vec::from), vec(any::<u8>(), 0..4)]), 0..12)
}

fn build_seeded_config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(build_seeded_config(2000))]

    #[test]
    fn framing_is_independent_of_read_size(
        stream in vec(select(&b"ab \"\n\r\xff"[..]), 0..80), read_size in 1..20_usize, max_line_bytes in 1..30_usize,
    ) {
        checks::check_framing_ignores_read_size(&stream, read_size, max_line_bytes);
    }
}

proptest! {
    #![proptest_config(build_seeded_config(48))]

    #[test]
    fn arbitrary_bytes_are_read_and_judged(bytes in vec(any::<u8>(), 0..600)) {
        checks::check_transcript_round_trip(&bytes);
        checks::check_saved_traffic_findings(&bytes);
    }

    #[test]
    fn corrupted_transcript_is_read(edits in generate_edits()) {
        let mut file = TRANSCRIPT.clone();
        apply_edits(&mut file, edits);
        checks::check_transcript_round_trip(&file);
    }

    #[test]
    fn corrupted_traffic_has_the_same_findings_after_saving(
        changes in vec((any::<Index>(), vec(any::<Index>(), 1..6), select(vec![
            Value::Null, json!(-1), json!(1e300), json!(""), json!("é"), json!([]), json!([{}]), json!({}), json!(true),
        ])), 0..60),
        swaps in vec(any::<(Index, Index)>(), 0..6),
        edits in generate_edits(),
    ) {
        let mut messages = read_seed_messages();
        let count = messages.len();
        for (index, steps, replacement) in &changes {
            replace_json_value(&mut messages[index.index(count)].1, steps, replacement);
        }
        for (first, second) in swaps {
            messages.swap(first.index(count), second.index(count));
        }
        let line = |(from, message): &(Party, Value)| format!("{}{message}\n", if *from == Party::Client { '>' } else { '<' });
        let mut traffic = messages.iter().map(line).collect::<String>().into_bytes();
        apply_edits(&mut traffic, edits);
        checks::check_saved_traffic_findings(&traffic);
    }
}
