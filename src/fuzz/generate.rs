//! Generates cases from a seed, as shrinkable proptest value trees.
//!
//! Cases are generated in rounds, and each index in a round has a fixed category, so a short run covers every
//! category. A case depends only on the seed and its index.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::{Value, json};
use strum::VariantArray;

use super::params::INVALID_MUTATIONS;
use super::variation::{MAX_PADDING_BYTES, MAX_SAFE_INTEGER_ID};
use super::*;

const LEGAL_CATEGORY_COUNT: usize = 15;
const ILLEGAL_CATEGORY_COUNT: usize = 9;
/// The number of cases in a round. The last one is a sequence.
const ROUND_LENGTH: usize = LEGAL_CATEGORY_COUNT + ILLEGAL_CATEGORY_COUNT + 1;

/// The maximum number of extra variations per case, cycled by round. The large counts cover every pair in few
/// rounds.
const MAX_EXTRA_VARIATION_COUNTS: [usize; 4] = [0, 3, 12, 12];

/// Generates the value tree of case `index` for `seed`.
pub(crate) fn generate_case_tree(seed: u32, index: usize) -> Box<dyn ValueTree<Value = Case>> {
    let mut key = [0; 32];
    key[..4].copy_from_slice(&seed.to_le_bytes());
    key[4..12].copy_from_slice(&(index as u64).to_le_bytes());
    let config = Config { failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::from_seed(RngAlgorithm::ChaCha, &key));
    let strategy = match index % ROUND_LENGTH {
        category @ ..LEGAL_CATEGORY_COUNT => build_legal_strategy(
            category,
            MAX_EXTRA_VARIATION_COUNTS[index / ROUND_LENGTH % MAX_EXTRA_VARIATION_COUNTS.len()],
        )
        .prop_map(Case::Legal)
        .boxed(),
        category if category < ROUND_LENGTH - 1 => {
            build_illegal_strategy(category - LEGAL_CATEGORY_COUNT).prop_map(Case::Illegal).boxed()
        }
        _ => build_sequence_strategy().prop_map(Case::Sequence).boxed(),
    };
    strategy.new_tree(&mut runner).expect("no strategy here rejects a value")
}

/// Generates one case of each category. Each legal case has a single variation.
pub fn generate_first_round(seed: u32) -> Vec<Case> {
    (0..ROUND_LENGTH).map(|index| generate_case_tree(seed, index).current()).collect()
}

/// A list strategy that shrinks in few steps, since each step may start a process. It bisects from the end,
/// then from the start, and only then removes single items.
fn build_list_strategy<S: Strategy>(item: S, max_length: usize) -> impl Strategy<Value = Vec<S::Value>> {
    // `from_end` almost always starts above `length`, and each `is_kept` flag starts true.
    let items = vec((prop::bool::weighted(1.0), item), max_length);
    (0..=max_length, 0..1_usize << 16, items).prop_map(|(length, from_end, items)| {
        let window = items.into_iter().take(length).skip(length.saturating_sub(from_end));
        window.filter_map(|(is_kept, item)| is_kept.then_some(item)).collect()
    })
}

fn build_legal_strategy(category: usize, max_extra_count: usize) -> impl Strategy<Value = Legal> {
    let tool_action = prop_oneof![14 => Just(ToolAction::Chat), 4 => Just(ToolAction::Read), 5 => Just(ToolAction::Write), 1 => Just(ToolAction::Run)];
    // Category 0 (large messages) is excluded, since it already accounts for most of the run time.
    let extras = build_list_strategy(
        prop::strategy::Union::new((1..LEGAL_CATEGORY_COUNT).map(build_variation_strategy)),
        max_extra_count,
    );
    // `has_primary` starts true, and lets shrinking remove the primary variation.
    (extras, prop::bool::weighted(1.0), tool_action, build_variation_strategy(category)).prop_map(
        |(mut variations, has_primary, tool_action, primary)| {
            variations.extend(has_primary.then_some(primary));
            // A parse error response has a null `id`, so it would be mistaken for the response to a null-id
            // request.
            if variations.len() > 1 {
                variations.retain(|variation| *variation != Variation::Id(Value::Null));
            }
            Legal { tool_action, variations }
        },
    )
}

fn build_variation_strategy(category: usize) -> BoxedStrategy<Variation> {
    use Variation::*;
    let split_point = prop_oneof![
        Just(SplitPoint::BeforeNewline),
        any::<u8>().prop_map(SplitPoint::At),
        (0..6_u8).prop_map(SplitPoint::InCharacter)
    ];
    match category {
        0 => {
            let bytes = prop_oneof![12 => 1_usize << 16..1 << 17, 3 => 1_usize << 17..1 << 20, 1 => 1 << 20..=MAX_PADDING_BYTES];
            (bytes, select(&[Padding::Meta, Padding::Space][..]))
                .prop_map(|(bytes, padding)| Large(bytes, padding))
                .boxed()
        }
        1 => vec(split_point, 1..6).prop_map(Split).boxed(),
        2 => (0..6_u8).prop_map(|number| Split(vec![SplitPoint::InCharacter(number)])).boxed(),
        3 => (1..5_u8).prop_map(Coalesced).boxed(),
        4 => build_text_strategy(
            &[
                "\u{2028}", "\u{2029}", "é", "語", "🦀", "e\u{301}", "\u{a0}", "\"", "\\", "\\n", "\t", "\n",
                "}", "\u{fffd}",
            ],
            8,
        ),
        5 => build_text_strategy(
            &[
                "\0",
                "\u{1b}",
                "\r",
                "\u{7f}",
                "\u{85}",
                "\u{b}",
                "\u{c}",
                "\u{200d}",
                "\u{202e}",
                "\u{feff}",
                "\u{ffff}",
                "\u{10ffff}",
            ],
            2,
        ),
        6 => select(&[self::Escapes::Slashes, self::Escapes::NonAscii, self::Escapes::Everything][..])
            .prop_map(Escapes)
            .boxed(),
        7 => (0..4_u8).prop_map(KeyOrder).boxed(),
        8 => vec(select(&[" ", "\t"][..]), 1..4).prop_map(|space| Space(space.concat())).boxed(),
        9 => Just(Crlf).boxed(),
        10 => (1..4_u8).prop_map(BlankLines).boxed(),
        11 => build_id_strategy().prop_map(Id).boxed(),
        12 => build_meta_strategy().prop_map(Meta).boxed(),
        13 => (1..4_u8).prop_map(Notifications).boxed(),
        _ => (16..=u8::MAX).prop_map(Packets).boxed(),
    }
}

/// Joins a sample of `fragments` with a letter, since Markdown and trimming treat consecutive ones specially.
fn build_text_strategy(fragments: &'static [&'static str], max_count: usize) -> BoxedStrategy<Variation> {
    let sample = build_list_strategy(select(fragments), 2 * max_count);
    (sample, prop::bool::weighted(1.0), select(fragments))
        .prop_map(|(mut sample, has_last, last)| {
            sample.extend((has_last || sample.is_empty()).then_some(last));
            Variation::Text(sample.join("x"))
        })
        .boxed()
}

fn build_id_strategy() -> impl Strategy<Value = Value> {
    let string_ids =
        ["", "0", "7", "null", "9f1c2b3a-5d4e-4f60-8a7b-0c1d2e3f4a5b", "é🦀", "a \"b\" \\ c", "__proto__"];
    prop_oneof![
        3 => Just(json!(0)),
        3 => select(vec![-1, 1 << 31, 1 << 32, MAX_SAFE_INTEGER_ID, -MAX_SAFE_INTEGER_ID]).prop_map(Value::from),
        4 => select(string_ids.to_vec()).prop_map(Value::from),
        1 => Just(Value::Null),
    ]
}

/// Generates `_meta` values whose keys are neither reserved by the specification nor likely to be used by an
/// agent.
fn build_meta_strategy() -> impl Strategy<Value = Value> {
    let key = || select(&["example.com/key", "acp-conform", "", "a.b c", "0"][..]);
    let scalar =
        select(vec![Value::Null, json!(false), json!(-1), json!(1.5e300), json!(""), json!("{\"id\":1}")]);
    let value = scalar.prop_recursive(4, 12, 3, move |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::from),
            vec((key(), inner), 0..3).prop_map(Value::from_iter)
        ]
    });
    prop_oneof![1 => Just(Value::Null), 5 => vec((key(), value), 0..4).prop_map(Value::from_iter)]
}

fn build_illegal_strategy(category: usize) -> BoxedStrategy<Illegal> {
    use Illegal::*;
    let unsolicited_id = || select(vec![json!("never-asked"), json!(987_654_321), json!(-7), Value::Null]);
    match category {
        0 => (1..80_u8).prop_map(Truncated).boxed(),
        1 => (1..80_u8, select(&['"', '}', ',', '\\', '\0', '[', 'é'][..]))
            .prop_map(|(offset, character)| Corrupted(offset, character))
            .boxed(),
        // Invalid start bytes, a truncated sequence, an overlong encoding, and a surrogate.
        2 => select(vec![vec![0xFF], vec![0x80], vec![0xF0, 0x9F], vec![0xC0, 0xAF], vec![0xED, 0xA0, 0x80]])
            .prop_map(BadUtf8)
            .boxed(),
        3 | 4 => select(self::Envelope::VARIANTS).prop_map(Envelope).boxed(),
        5 => (0..4_u8).prop_map(Batch).boxed(),
        6 => prop_oneof![2 => unsolicited_id().prop_map(UnsolicitedResult), 1 => unsolicited_id().prop_map(UnsolicitedError)].boxed(),
        7 => Just(DuplicateResponse).boxed(),
        _ => select(&INVALID_MUTATIONS[..]).prop_map(Illegal::from).boxed(),
    }
}

fn build_sequence_strategy() -> impl Strategy<Value = Vec<Operation>> {
    use Operation::*;
    let session_operations: &[fn(u8) -> Operation] = &[
        Chat, Chat, Write, Stall, Stall, Stall, Release, Cancel, Cancel, Configure, Close, Close, Load, Load,
        Resume, Delete,
    ];
    let session_operation =
        (select(session_operations), 0..4_u8).prop_map(|(constructor, selector)| constructor(selector));
    build_list_strategy(prop_oneof![3 => Just(New), 16 => session_operation, 1 => Just(List)], 48)
        .prop_map(sequence::retain_valid_operations)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn generate_cases(seed: u32) -> Vec<Case> {
        (0..8 * ROUND_LENGTH).map(|index| generate_case_tree(seed, index).current()).collect()
    }

    #[test]
    fn cases_are_deterministic_per_seed() {
        assert_eq!(generate_cases(1), generate_cases(1));
        assert_ne!(generate_cases(1), generate_cases(2));
    }

    #[test]
    fn cases_round_trip_through_ascii_text() {
        for case in generate_cases(3) {
            let text = case.to_string();
            assert!(text.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{text}");
            assert_eq!(text.parse(), Ok(case));
        }
    }
}
