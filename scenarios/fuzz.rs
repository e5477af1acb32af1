//! One fuzzer round with a fixed seed. `acp-conform fuzz` runs more cases, and shrinks the failing ones.

use acp_conform::fuzz::{Case, Legal, Variation, generate_first_round};
use acp_conform::scenario::prelude::*;

const SEED: u32 = 1;

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(legal_variation: TRANSPORT_READ_ANY_JSON, TRANSPORT_READ_COMBINED, RPC_REQUEST_ANY_ID),
        scenario!(illegal_input: ERROR_SURVIVES_BAD_INPUT).isolated(Process),
        scenario!(call_sequence).scripted(),
    ]
}

/// Runs each variation separately, then all framing variations in one case.
async fn legal_variation(editor: Editor) -> Outcome {
    let mut combined = Legal::default();
    for case in generate_first_round(SEED) {
        let Case::Legal(legal) = case else { continue };
        legal.run(&editor).await?;
        let is_framing = |variation: &Variation| {
            !matches!(variation, Variation::Large(..) | Variation::Text(_) | Variation::Id(_))
        };
        combined.variations.extend(legal.variations.into_iter().filter(is_framing));
    }
    combined.run(&editor).await
}

async fn illegal_input(editor: Editor) -> Outcome {
    run_cases_of_kind(&editor, "illegal").await
}

async fn call_sequence(editor: Editor) -> Outcome {
    run_cases_of_kind(&editor, "sequence").await
}

async fn run_cases_of_kind(editor: &Editor, kind: &str) -> Outcome {
    for case in generate_first_round(SEED).into_iter().filter(|case| case.kind() == kind) {
        case.run(editor).await?;
    }
    Ok(())
}
