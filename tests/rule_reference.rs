//! Checks that `docs/rules.md` matches the rule catalogue and `tests/requirements/`.
//!
//! `BLESS=1 cargo test --test rule_reference` rewrites the page.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use acp_conform::Protocol::{self, V1, V2};
use acp_conform::judge::{Level, Rule, rules};

const PAGE_PATH: &str = "docs/rules.md";
const KIT_FILE: &str = "kit.txt";
const KIT_ID_COUNT: usize = 134;
const SPECIFICATION_FILE: &str = "specification.txt";
const V2_FILE: &str = "v2.txt";

/// The degree to which the rules cover a requirement.
#[derive(Clone, Copy, PartialEq)]
enum Coverage {
    Full,
    Partial,
    Missing,
    Unstable,
    Unobservable,
    Allowed,
}

impl Coverage {
    /// Each variant, with its keyword in the data files and the page, and its description.
    const ALL: [(Self, &str, &str); 6] = [
        (Self::Full, "yes", "The rules named check it"),
        (Self::Partial, "partly", "They check some of it; the note says what is left"),
        (Self::Missing, "no", "It could be checked, and is not"),
        (
            Self::Unstable,
            "unstable",
            "Only the unstable schema has the feature. No scenario uses it; what the agent sends is only validated and gated",
        ),
        (Self::Unobservable, "unobservable", "Neither the wire nor the scripted model shows a breach"),
        (Self::Allowed, "allowed", "The specification allows either behaviour, so there is nothing to fail"),
    ];

    fn keyword(self) -> &'static str {
        Self::ALL.iter().find(|(coverage, ..)| *coverage == self).unwrap().1
    }
}

/// One line of a data file: `id | description | coverage | rule ids | note`.
struct Requirement {
    id: String,
    description: String,
    coverage: Coverage,
    rules: Vec<String>,
    note: String,
}

fn resolve_repository_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn load_requirements(file: &str) -> Vec<Requirement> {
    let text = fs::read_to_string(resolve_repository_path("tests/requirements").join(file)).unwrap();
    let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines
        .map(|line| parse_requirement(line).unwrap_or_else(|| panic!("{file}: cannot parse `{line}`")))
        .collect()
}

fn parse_requirement(line: &str) -> Option<Requirement> {
    let mut cells = line.splitn(5, '|').map(|cell| cell.trim().to_owned());
    let id = cells.next()?;
    let description = cells.next()?;
    let coverage = cells.next()?;
    Some(Requirement {
        id,
        description,
        coverage: Coverage::ALL.iter().find(|(_, keyword, _)| *keyword == coverage)?.0,
        rules: cells.next()?.split_whitespace().map(str::to_owned).collect(),
        note: cells.next().unwrap_or_default(),
    })
}

fn render_table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows = [header.map(str::to_owned), header.map(|_| "---".to_owned())].into_iter().chain(rows);
    let lines = rows.map(|cells| format!("| {} |", cells.map(|cell| cell.replace('|', "\\|")).join(" | ")));
    lines.collect::<Vec<_>>().join("\n")
}

fn build_rule_row(rule: &Rule) -> [String; 4] {
    let url = rule.url();
    let source = url.rsplit('/').next().unwrap().replace("specification", "JSON-RPC");
    let page = source.split('#').next().unwrap();
    let link = format!("[{page}]({})", url.trim_start_matches("docs/"));
    let has_uniform_level =
        [V1, V2].iter().all(|&protocol| rule.applies_to(protocol) && rule.level_in(protocol) == rule.level);
    let level = if has_uniform_level { rule.level.to_string() } else { rule.format_levels() };
    [format!("`{}`", rule.id), level, rule.summary().to_owned(), link]
}

fn render_coverage_tables(requirements: &[Requirement]) -> String {
    let counts = Coverage::ALL.into_iter().filter_map(|(coverage, keyword, meaning)| {
        let count = requirements.iter().filter(|requirement| requirement.coverage == coverage).count();
        (count > 0).then(|| [keyword.to_owned(), count.to_string(), meaning.to_owned()])
    });
    let rows = requirements.iter().map(|requirement| {
        let rules = requirement.rules.iter().map(|id| format!("`{id}`")).collect::<Vec<_>>().join(", ");
        [
            requirement.id.clone(),
            requirement.description.clone(),
            requirement.coverage.keyword().to_owned(),
            rules,
            requirement.note.clone(),
        ]
    });
    let rows = render_table(["id", "what it asks", "covered", "rules", "note"], rows);
    format!("{}\n\n{rows}", render_table(["covered", "count", "meaning"], counts))
}

fn render_page() -> String {
    let levels = [
        (
            Level::Must,
            "The specification, its schema or JSON-RPC says MUST, and the transcript proves the breach",
        ),
        (
            Level::Should,
            "It says SHOULD or only implies the duty, its prose and schema disagree, or the frame may belong to a later release",
        ),
        (Level::Hazard, "It does not forbid the behaviour, but editors or their users get hurt"),
    ];
    let levels = levels.into_iter().map(|(level, meaning)| {
        let [v1, v2, control] = Protocol::ALL.map(|protocol| {
            rules::all()
                .filter(|rule| rule.applies_to(protocol) && rule.level_in(protocol) == level)
                .count()
                .to_string()
        });
        [level.to_string(), v1, v2, control, meaning.to_owned()]
    });
    let pages = rules::group_by_page().map(|(title, rules)| {
        format!(
            "## {title}\n\n{}",
            render_table(["id", "level", "what it checks", "source"], rules.map(build_rule_row))
        )
    });
    let template = fs::read_to_string(resolve_repository_path("tests/requirements/template.md")).unwrap();
    template
        .replace("\r\n", "\n")
        .replace("{count}", &rules::all().count().to_string())
        .replace("{levels}", &render_table(["level", "v1", "v2", "control", "meaning"], levels))
        .replace("{pages}", &pages.collect::<Vec<_>>().join("\n\n"))
        .replace("{kit}", &render_coverage_tables(&load_requirements(KIT_FILE)))
        .replace("{specification}", &render_coverage_tables(&load_requirements(SPECIFICATION_FILE)))
        .replace("{v2}", &render_coverage_tables(&load_requirements(V2_FILE)))
}

#[test]
fn rule_reference_is_up_to_date() {
    if std::env::var_os("BLESS").is_some_and(|value| value == "1") {
        return fs::write(resolve_repository_path(PAGE_PATH), render_page()).unwrap();
    }
    let saved =
        fs::read_to_string(resolve_repository_path(PAGE_PATH)).unwrap_or_default().replace("\r\n", "\n");
    assert!(saved == render_page(), "{PAGE_PATH} is stale; run `BLESS=1 cargo test --test rule_reference`");
}

#[test]
fn every_referenced_rule_exists() {
    let referenced_ids = [KIT_FILE, SPECIFICATION_FILE, V2_FILE]
        .into_iter()
        .flat_map(load_requirements)
        .flat_map(|requirement| requirement.rules);
    let unknown: BTreeSet<_> = referenced_ids.filter(|id| rules::find(id).is_none()).collect();
    assert!(unknown.is_empty(), "unknown rule ids: {unknown:?}");
}

#[test]
fn covered_requirements_list_rules_and_gaps_have_a_note() {
    for Requirement { id, coverage, rules, note, .. } in
        [KIT_FILE, SPECIFICATION_FILE, V2_FILE].into_iter().flat_map(load_requirements)
    {
        let has_rules = matches!(coverage, Coverage::Full | Coverage::Partial | Coverage::Unstable);
        assert_eq!(
            !rules.is_empty(),
            has_rules,
            "{id}: the rule list is inconsistent with coverage `{}`",
            coverage.keyword()
        );
        let needs_note = !matches!(coverage, Coverage::Full | Coverage::Unstable);
        assert!(!needs_note || !note.is_empty(), "{id}: `{}` needs a note", coverage.keyword());
    }
}

#[test]
fn each_kit_id_is_listed_once() {
    let rows = load_requirements(KIT_FILE);
    let ids: BTreeSet<_> = rows.iter().map(|requirement| &requirement.id).collect();
    assert_eq!((rows.len(), ids.len()), (KIT_ID_COUNT, KIT_ID_COUNT));
}

#[test]
fn requirement_ids_do_not_duplicate_rule_ids() {
    for Requirement { id, .. } in [SPECIFICATION_FILE, V2_FILE].into_iter().flat_map(load_requirements) {
        assert!(rules::find(&id).is_none(), "`{id}` is a rule; remove it from tests/requirements/");
    }
}
