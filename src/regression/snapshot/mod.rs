//! Snapshots: each scenario's messages as text, with nondeterministic values removed.
//!
//! A snapshot is a pure function of a run's transcripts. This module starts no process and decides no verdict.

mod filter;
mod merge;
mod pattern;
mod redact;
mod render;
mod scratch_path;
mod store;
mod tree;
mod turn_state;
mod upserts;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use foldhash::HashSet;

use crate::judge::Judge;
use crate::protocol::Party;
use crate::transcript::{EventKind, Mask, Note};
use crate::verdict::Catalogue;
use crate::{Protocol, transcript};
use filter::UpdateFilter;
use redact::Redactor;
pub use store::SnapshotStore;
use tree::CallTree;

/// Returns the snapshot of each scenario in `catalogue` that completed in `transcripts`, by scenario name.
pub fn build_snapshots(
    transcripts: &[PathBuf],
    catalogue: &Catalogue,
    mask: &Mask,
) -> io::Result<BTreeMap<String, String>> {
    let mut reader =
        SnapshotBuilder { catalogue, mask, pending_trees: BTreeMap::new(), snapshots: BTreeMap::new() };
    let mut sorted_files: Vec<_> = transcripts.iter().collect();
    sorted_files.sort_by_key(|file| (file.as_os_str().len(), *file));
    for file in sorted_files {
        reader.read_transcript(file)?;
    }
    Ok(reader.snapshots)
}

struct SnapshotBuilder<'s> {
    catalogue: &'s Catalogue,
    mask: &'s Mask,
    /// The call trees of the scenarios in progress. A scenario that restarts the agent continues in a later file.
    pending_trees: BTreeMap<String, CallTree>,
    snapshots: BTreeMap<String, String>,
}

impl SnapshotBuilder<'_> {
    fn read_transcript(&mut self, file: &Path) -> io::Result<()> {
        let mut judge = Judge::default();
        let mut sessions = HashSet::default();
        let mut scenario_index = None;
        let mut is_restart = false;
        let mut protocol = Protocol::V1;
        for event in transcript::read(BufReader::new(File::open(file)?)) {
            let mut event = event.map_err(io::Error::other)?;
            // Only the first scenario to reach a timeout is rerun to confirm it, and which is first depends on
            // scheduling.
            if let EventKind::Note(Note::Timeout { confirmed, .. }) = &mut event.kind {
                *confirmed = true;
            }
            let messages = judge.observe(&event);
            let violated_rules = judge.take_recent_violations();
            let mut initialize_results = messages
                .iter()
                .map(|message| &message.value["result"])
                .filter(|result| result["protocolVersion"].is_u64());
            protocol = initialize_results.next_back().map_or(protocol, Protocol::from_handshake);
            if let EventKind::Note(Note::Scenario { name }) = &event.kind {
                scenario_index = self.catalogue.iter().position(|(scenario_name, _)| scenario_name == name);
                is_restart = self.pending_trees.contains_key(name);
                let tree = self.pending_trees.entry(name.clone()).or_default();
                tree.reset_connection_state();
                tree.earlier_sessions.clone_from(&sessions);
            }
            let Some((name, targets)) = scenario_index.map(|position| &self.catalogue[position]) else {
                continue;
            };
            let Some(tree) = self.pending_trees.get_mut(name) else { continue };
            let filter = UpdateFilter { targets, is_smoke_test: scenario_index == Some(0), protocol };
            let is_shown = match &event.kind {
                EventKind::Line(line) => tree.record_line(line, messages, &filter),
                // Whether a scenario starts in a new process depends on scheduling, so discard the handshake.
                EventKind::Note(Note::Initialized) if !filter.is_smoke_test && !is_restart => {
                    *tree = CallTree::default();
                    false
                }
                EventKind::Note(Note::TurnBlocked { session, .. }) => {
                    tree.record_turn_block(session);
                    false
                }
                EventKind::Note(Note::Model { failed: true, .. }) => {
                    tree.record_model_failure();
                    false
                }
                EventKind::Note(
                    Note::End { by: Party::Agent, .. } | Note::Expectation { .. } | Note::Timeout { .. },
                ) => true,
                _ => false,
            };
            // An omitted message may arrive after the scenario ends, so its violation counts only for a targeted
            // rule.
            tree.record_violations(
                violated_rules.into_iter().filter(|rule| is_shown || targets.contains(rule)),
            );
            if event.kind == EventKind::Note(Note::ScenarioEnd) {
                sessions.extend(tree.sessions.drain());
                let tags =
                    [false, true].map(|is_confirming| transcript::build_marker_tag(name, is_confirming, 0));
                tree.assign_echoes();
                // A rerun is in a later transcript, so it replaces the first attempt.
                self.snapshots
                    .insert(name.clone(), render::render_tree(tree, Redactor::new(&tags, self.mask.clone())));
                self.pending_trees.remove(name);
            }
        }
        Ok(())
    }
}
