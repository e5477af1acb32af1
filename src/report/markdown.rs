//! The report as Markdown, for a job summary or a pull request.
//!
//! Agent-supplied text is placed in a code span or block, so that it cannot create a link, image or mention.

use std::fmt::{self, Display, Formatter};

use super::summary::group_by_rule;
use super::terminal::{format_change, format_findings, format_incomplete};
use crate::judge::{Level, rules};
use crate::util::text::{sanitize_text, truncate_text};
use crate::verdict::{BaselineResult, Finding, Report, RuleStatus};

/// GitHub rejects a comment of more than 65,536 characters.
const MAX_DOCUMENT_BYTES: usize = 60_000;
const MAX_SPAN_BYTES: usize = 600;

pub fn render_markdown(report: &Report) -> String {
    let mut text = fmt::from_fn(|f| write_summary(f, report)).to_string();
    let findings = Vec::from_iter(&report.findings);
    let (fatal, other): (Vec<_>, Vec<_>) =
        group_by_rule(&findings).partition(|group| group.iter().any(|finding| report.is_fatal(finding)));
    let fatal = fatal.iter().map(|group| {
        format!("### {}\n\n{}", format_heading(report, group[0]), format_evidence(report, group))
    });
    let other = other
        .iter()
        .map(|group| format_collapsible(&format_heading(report, group[0]), format_evidence(report, group)));
    let snapshots = report.snapshots.iter().map(|snapshots| {
        format!("### Snapshots\n\n{}: {}.\n\n", format_code_span(&snapshots.directory), snapshots.summarize())
    });
    let changes =
        report.snapshot_changes().iter().map(|change| format_code_block(&format_change(change)) + "\n");
    let sections = (report.baseline.iter().map(format_baseline))
        .chain(fatal)
        .chain(snapshots)
        .chain(changes)
        .chain(other)
        .chain(format_unexercised_rules(report));

    let mut omitted_count = 0;
    for section in sections {
        if text.len() + section.len() <= MAX_DOCUMENT_BYTES {
            text += &section;
        } else {
            omitted_count += 1;
        }
    }
    if omitted_count > 0 {
        text += &format!(
            "Sections omitted because of the size limit: {omitted_count}. The HTML and JSON reports are complete.\n"
        );
    }
    text.trim_end().to_owned() + "\n"
}

fn write_summary(f: &mut Formatter<'_>, report: &Report) -> fmt::Result {
    writeln!(f, "## ACP conformance of {}\n", escape_text(&report.format_title()))?;
    writeln!(f, "**{}**: {}\n", report.format_verdict(), report.describe_coverage())?;
    writeln!(f, "{}; {}.\n", report.describe_failures(), report.describe_execution())?;
    if let Some(incomplete) = &report.incomplete {
        writeln!(
            f,
            "{}",
            format_code_block(&truncate_text(&format_incomplete(incomplete), MAX_DOCUMENT_BYTES / 10))
        )?;
    }
    let footer: Vec<_> = report.build_footer_lines().iter().map(|line| sanitize_text(line)).collect();
    if !footer.is_empty() {
        writeln!(f, "{}", format_code_block(&truncate_text(&footer.join("\n"), MAX_DOCUMENT_BYTES / 4)))?;
    }
    for (label, text) in report.list_properties() {
        writeln!(f, "- {label}: {}", format_code_span(&text))?;
    }
    writeln!(f)
}

fn format_baseline(baseline: &BaselineResult) -> String {
    let rows = baseline.rules.iter().map(|rule| {
        let notes: Vec<_> = rule.reason.iter().cloned().chain(rule.describe_causes()).collect();
        let reason = if notes.is_empty() { String::new() } else { escape_text(&notes.join("; ")) };
        format_table_row([rule.status.to_string(), format_code_span(&rule.id), reason])
    });
    let heading =
        if baseline.rules.is_empty() { "" } else { "| status | rule | reason |\n| --- | --- | --- |\n" };
    let file = format_code_span(&baseline.file);
    let summary = baseline.summarize();
    format!("### Baseline\n\n{file}: {summary}.\n\n{heading}{}\n", rows.collect::<String>())
}

/// Formats the heading of `finding`. It uses only text from the rule catalogue, so it needs no escaping.
fn format_heading(report: &Report, finding: &Finding) -> String {
    let id = rules::find(&finding.rule).map_or("an unknown rule", |rule| rule.id);
    let status = report.get_baseline_status(id).map_or(String::new(), |status| format!(" ({status})"));
    format!("{}: {id}{status}", finding.level)
}

fn format_evidence(report: &Report, same_rule: &[&Finding]) -> String {
    let rule = &same_rule[0].rule;
    let link =
        report.get_specification_url(rule).map_or(String::new(), |url| format!(" [Specification]({url})"));
    let description = rules::find(rule).map_or(String::new(), |rule| format!("{}{link}\n\n", rule.summary()));
    format!("{description}{}\n", format_code_block(&format_findings(same_rule)))
}

fn format_unexercised_rules(report: &Report) -> Option<String> {
    let rules = report.rules.iter().filter(|rule| rule.status == RuleStatus::NotExercised);
    let rules: Vec<_> = rules.collect();
    let lists = [Level::Must, Level::Should, Level::Hazard].into_iter().filter_map(|level| {
        let ids: Vec<_> =
            rules.iter().filter(|rule| rule.level == level).map(|rule| format_code_span(&rule.id)).collect();
        (!ids.is_empty()).then(|| format!("- {level}: {}\n", ids.join(", ")))
    });
    let summary = format!("Rules not exercised: {}", rules.len());
    (!rules.is_empty()).then(|| format_collapsible(&summary, lists.collect::<String>() + "\n"))
}

pub(super) fn format_collapsible(summary: &str, body: impl Display) -> String {
    format!("<details><summary>{summary}</summary>\n\n{body}</details>\n\n")
}

pub(super) fn format_table_row(cells: impl IntoIterator<Item = String>) -> String {
    // An unescaped `|` ends the cell even inside a code span.
    cells.into_iter().map(|cell| format!("| {} ", cell.replace('|', "\\|"))).collect::<String>() + "|\n"
}

/// Returns `text` unchanged if it has no Markdown syntax or autolink, and otherwise as a code span.
pub(super) fn escape_text(text: &str) -> String {
    let is_plain = text.chars().all(|character| character.is_alphanumeric() || " .,-".contains(character))
        && !text.to_lowercase().contains("www.")
        && text.len() <= MAX_SPAN_BYTES;
    if is_plain { text.to_owned() } else { format_code_span(text) }
}

pub(super) fn format_code_span(text: &str) -> String {
    let text = sanitize_text(&truncate_text(text, MAX_SPAN_BYTES));
    let fence = build_fence(&text, 1);
    let padding = if text.contains('`') || text.is_empty() { " " } else { "" };
    format!("{fence}{padding}{text}{padding}{fence}")
}

fn format_code_block(text: &str) -> String {
    let fence = build_fence(text, 3);
    format!("{fence}text\n{text}\n{fence}\n")
}

/// Returns at least `min_length` backticks, and more than the longest run of backticks in `text`.
fn build_fence(text: &str, min_length: usize) -> String {
    let longest_run = text.split(|character| character != '`').map(str::len).max().unwrap_or_default();
    "`".repeat(min_length.max(longest_run + 1))
}
