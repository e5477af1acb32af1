//! A saved run gives the same findings, whichever of its substrings are masked.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use acp_conform::judge::Judge;
use acp_conform::transcript::{self, Event, EventKind, Mask};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::Value;

use crate::checks::save_and_read;
use crate::support::{PROGRAM, run_in_directory};

/// The connections of runs in both protocol versions, with and without findings.
static CONNECTIONS: LazyLock<Vec<Vec<Event>>> = LazyLock::new(|| {
    let filters =
        ["cancel_mid_stream", "read_write_run", "plans::", "mcp::tool_call", "content::resource_link"];
    let mut connections = Vec::new();
    for options in
        [&["--protocol=v1"][..], &["--protocol=v2"], &["--", PROGRAM, "agent", "--fault", "cancel-ends-turn"]]
    {
        let directory = tempfile::tempdir().unwrap();
        let mut arguments = vec!["--agent=reference", "--jobs=1", "--transcripts=."];
        arguments.extend(filters.iter().flat_map(|filter| ["--filter", filter]));
        arguments.extend(options);
        run_in_directory(directory.path(), &arguments);
        for file in transcript::list_files(directory.path()).unwrap() {
            connections
                .push(transcript::read(&std::fs::read(file).unwrap()[..]).map(Result::unwrap).collect());
        }
    }
    connections
});

fn get_text(event: &Event) -> String {
    match &event.kind {
        EventKind::Line(line) => String::from_utf8_lossy(&line.bytes).into_owned(),
        EventKind::Stderr(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        EventKind::Note(note) => serde_json::to_string(note).unwrap(),
    }
}

/// The value with each string that may be masked replaced by whether it is an absolute path.
fn extract_structure(key: &str, value: &Value) -> Value {
    let is_fixed =
        ["jsonrpc", "method", "sessionId", "toolCallId", "sessionUpdate", "stopReason"].contains(&key);
    match value {
        Value::String(text) if !is_fixed => {
            Value::from(["path", "cwd"].contains(&key) && text.starts_with('/'))
        }
        Value::Array(items) => items.iter().map(|item| extract_structure(key, item)).collect(),
        Value::Object(members) => {
            members.iter().map(|(key, member)| (key.clone(), extract_structure(key, member))).collect()
        }
        other => other.clone(),
    }
}

/// Each finding's rule, count and frames.
fn collect_findings(events: &[Event]) -> BTreeSet<(&'static str, u64, Vec<u64>)> {
    let mut judge = Judge::default();
    for event in events {
        judge.observe(event);
    }
    let findings = judge.finish().findings.into_iter();
    findings
        .map(|finding| {
            (finding.rule.id, finding.count, finding.frames.iter().map(|frame| frame.seq).collect())
        })
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 200, ..crate::build_seeded_config(96) })]

    #[test]
    fn saved_run_has_the_same_findings_under_any_mask(
        connection in any::<Index>(),
        substrings in vec((any::<Index>(), any::<Index>(), 4..24_usize), 1..40),
    ) {
        let events = connection.get(&CONNECTIONS);
        let mask = Mask::default();
        let mut secrets = Vec::new();
        for (event, start, length) in substrings {
            let characters: Vec<_> = get_text(event.get(events)).chars().collect();
            let secret: String = characters.iter().skip(start.index(characters.len() + 1)).take(length).collect();
            // A substring seldom stays inside one JSON token, so the tokens in it are secrets too.
            secrets.extend(secret.split(['"', ',', ':', '}']).map(str::to_owned));
            secrets.push(secret);
        }
        for secret in &secrets {
            mask.add(secret);
        }
        let saved = save_and_read(events, mask);

        prop_assert_eq!(saved.len(), events.len());
        for (saved, original) in saved.iter().zip(events).filter(|(_, event)| !matches!(event.kind, EventKind::Stderr(_))) {
            let [saved, original] = [saved, original].map(|event| {
                serde_json::from_str(&get_text(event)).ok().map(|value| extract_structure("", &value))
            });
            prop_assert_eq!(saved, original, "secrets: {:?}", secrets);
        }
        prop_assert_eq!(collect_findings(&saved), collect_findings(events), "secrets: {:?}", secrets);
    }
}
