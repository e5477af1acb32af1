//! The terminal report: each `must` finding with its evidence, one line for each advisory rule, and the
//! verdict.

use std::fmt::{self, Display, Formatter};

use anstyle::{AnsiColor, Style};

use super::summary::group_by_rule;
use crate::judge::Level;
use crate::util::text::{sanitize_text, truncate_text};
use crate::verdict::{
    BaselineResult, BaselineStatus, Change, Finding, Frame, Incomplete, Report, RuleStatus, Verdict, excerpt,
};

pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const DIM: Style = Style::new().dimmed();
pub(crate) const RED: Style = AnsiColor::Red.on_default().bold();
const YELLOW: Style = AnsiColor::Yellow.on_default().bold();
const MAGENTA: Style = AnsiColor::Magenta.on_default().bold();
pub(crate) const GREEN: Style = AnsiColor::Green.on_default().bold();

const FRAME_WIDTH: usize = 140;
/// Limits the output, because one change in an agent can affect every snapshot.
const MAX_DIFF_COUNT: usize = 8;
const ADVICE_WIDTH: usize = 130;

/// Displays a report with ANSI styles. The output stream strips them if colour is disabled.
pub struct Terminal<'r> {
    pub report: &'r Report,
    /// Also shows the evidence of `should` and `hazard` findings, and the rules that were not exercised.
    pub verbose: bool,
}

pub fn get_level_style(level: Level) -> Style {
    match level {
        Level::Must => RED,
        Level::Should => YELLOW,
        Level::Hazard => MAGENTA,
    }
}

pub(super) fn get_verdict_style(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Conformant => GREEN,
        Verdict::NotConformant => RED,
        Verdict::Incomplete => YELLOW,
    }
}

/// Formats `findings` in the terminal layout, without ANSI styles.
pub(crate) fn format_findings(findings: &[&Finding]) -> String {
    strip_styles(fmt::from_fn(|f| {
        group_by_rule(findings).try_for_each(|same_rule| write_findings(f, same_rule))
    }))
}

pub(crate) fn format_incomplete(incomplete: &Incomplete) -> String {
    strip_styles(fmt::from_fn(|f| write_incomplete(f, incomplete)))
}

pub(crate) fn format_change(change: &Change) -> String {
    strip_styles(fmt::from_fn(|f| write_change(f, change)))
}

fn strip_styles(styled: impl Display) -> String {
    anstream::adapter::strip_str(&styled.to_string()).to_string().trim_end().to_owned()
}

impl Display for Terminal<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let report = self.report;
        let visible =
            report.findings.iter().filter(|finding| self.verbose || !report.is_known_finding(finding));
        let (detailed, advisory): (Vec<_>, Vec<_>) =
            visible.partition(|finding| self.verbose || finding.level == Level::Must);
        for same_rule in group_by_rule(&detailed) {
            write_findings(f, same_rule)?;
        }
        for same_rule in group_by_rule(&advisory) {
            let Finding { rule, level, message, .. } = same_rule[0];
            let style = get_level_style(*level);
            write!(
                f,
                "{style}{level}[{rule}]{style:#}: {}",
                sanitize_text(&truncate_text(message, ADVICE_WIDTH))
            )?;
            match same_rule.len() - 1 {
                0 => writeln!(f)?,
                others => writeln!(f, " {DIM}(and {others} more){DIM:#}")?,
            }
        }
        if !advisory.is_empty() {
            writeln!(
                f,
                "{DIM}For the evidence, add --verbose; for the rationale and the fix, run `acp-conform explain RULE`.{DIM:#}\n"
            )?;
        }
        if self.verbose {
            for rule in report.rules.iter().filter(|rule| rule.status == RuleStatus::NotExercised) {
                writeln!(
                    f,
                    "{DIM}not-exercised[{}]: {}{DIM:#}",
                    rule.id,
                    sanitize_text(rule.reason.as_deref().unwrap_or_default())
                )?;
            }
        }
        if report.findings.iter().any(|finding| !report.is_party_judged(finding)) {
            let attribution =
                if report.scope.client.is_some() { "the editor's own" } else { "bugs of the harness" };
            writeln!(f, "The client.* findings are {attribution}, and do not count against the agent.\n")?;
        }
        if let Some(incomplete) = &report.incomplete {
            write_incomplete(f, incomplete)?;
        }
        if let Some(baseline) = &report.baseline {
            write_baseline(f, baseline)?;
        }
        if let Some(snapshots) = &report.snapshots {
            let max_change_count = if self.verbose { usize::MAX } else { MAX_DIFF_COUNT };
            for change in snapshots.changes.iter().take(max_change_count) {
                write_change(f, change)?;
            }
            if snapshots.changes.len() > max_change_count {
                writeln!(
                    f,
                    "{DIM}For the other {}, add --verbose.{DIM:#}",
                    snapshots.changes.len() - max_change_count
                )?;
            }
            writeln!(f, "snapshots {}: {}\n", sanitize_text(&snapshots.directory), snapshots.summarize())?;
        }
        let footer = report.build_footer_lines();
        for line in &footer {
            writeln!(f, "{}", sanitize_text(line))?;
        }
        if !footer.is_empty() {
            writeln!(f)?;
        }
        if report.is_strict_only_failure() {
            writeln!(f, "{RED}With --strict, these findings fail the run.{RED:#}")?;
        }
        write_verdict(f, report)
    }
}

/// Writes each finding of one rule with its frames, followed by the fix, URL, transcript path and rerun
/// command.
fn write_findings(f: &mut Formatter<'_>, same_rule: &[&Finding]) -> fmt::Result {
    for finding in same_rule {
        let style = get_level_style(finding.level);
        writeln!(
            f,
            "{style}{}[{}]{style:#}: {BOLD}{}{BOLD:#}",
            finding.level,
            finding.rule,
            sanitize_text(&finding.message)
        )?;
        let occurrences = (finding.count > 1).then(|| format!("{} times in total", finding.count));
        let context: Vec<_> = finding
            .scenario
            .iter()
            .map(|name| format!("in {}", sanitize_text(name)))
            .chain(occurrences)
            .collect();
        if !context.is_empty() {
            writeln!(f, "  {}", context.join(", "))?;
        }
        for frame in &finding.frames {
            write_frame(f, frame, style)?;
        }
    }
    let finding = same_rule[0];
    let line = finding
        .frames
        .last()
        .map_or(String::new(), |frame| format!(":{}", frame.file_line.unwrap_or(frame.seq)));
    let file = finding.transcript.as_ref().map(|file| format!("{file}{line}"));
    for (label, text) in [
        ("fix:", Some(&finding.fix)),
        ("spec:", Some(&finding.spec)),
        ("file:", file.as_ref()),
        ("rerun:", finding.rerun.as_ref()),
    ] {
        if let Some(text) = text {
            writeln!(f, "  {DIM}{label:<6}{DIM:#} {}", sanitize_text(text))?;
        }
    }
    writeln!(f)
}

fn write_frame(f: &mut Formatter<'_>, frame: &Frame, style: Style) -> fmt::Result {
    let span =
        frame.span.map(|[start, end]| start..end).filter(|span| frame.line.get(span.clone()).is_some());
    let (line, span) = excerpt::truncate_around_span(&frame.line, span, FRAME_WIDTH);
    let margin = format!("  {:>6} ms  {:<6}  ", frame.ms, frame.from);
    writeln!(f, "{DIM}{margin}{DIM:#}{}", sanitize_text(&line))?;
    let Some(span) = span else { return Ok(()) };
    let count_columns = |text: &str| sanitize_text(text).chars().count();
    let indent = margin.len() + count_columns(&line[..span.start]);
    writeln!(f, "{:indent$}{style}{}{style:#}", "", "^".repeat(count_columns(&line[span]).max(1)))
}

fn write_incomplete(f: &mut Formatter<'_>, incomplete: &Incomplete) -> fmt::Result {
    writeln!(
        f,
        "{YELLOW}stopped[{}]{YELLOW:#}: {BOLD}{}{BOLD:#}",
        incomplete.cause.as_deref().map_or(incomplete.reason.to_string(), sanitize_text),
        sanitize_text(&incomplete.message)
    )?;
    for line in &incomplete.evidence {
        writeln!(f, "  {}", sanitize_text(&truncate_text(line.trim_end(), 2 * FRAME_WIDTH)))?;
    }
    writeln!(f, "  {DIM}fix:{DIM:#}   {}\n", sanitize_text(&incomplete.fix))
}

fn write_change(f: &mut Formatter<'_>, change: &Change) -> fmt::Result {
    writeln!(
        f,
        "{RED}{}[{}]{RED:#}: {}",
        change.kind,
        sanitize_text(&change.scenario),
        sanitize_text(&change.file)
    )?;
    for line in change.diff.lines() {
        let style = match line.bytes().next() {
            Some(b'-') => RED,
            Some(b'+') => GREEN,
            _ => DIM,
        };
        writeln!(f, "  {style}{}{style:#}", sanitize_text(line))?;
    }
    Ok(())
}

fn write_baseline(f: &mut Formatter<'_>, baseline: &BaselineResult) -> fmt::Result {
    for rule in &baseline.rules {
        let style = if rule.status == BaselineStatus::Known { DIM } else { RED };
        writeln!(
            f,
            "{style}{}[{}]{style:#}: {}",
            rule.status,
            rule.id,
            sanitize_text(&rule.explain_status())
        )?;
    }
    writeln!(f, "baseline {}: {}\n", sanitize_text(&baseline.file), baseline.summarize())
}

fn write_verdict(f: &mut Formatter<'_>, report: &Report) -> fmt::Result {
    let title = sanitize_text(&report.format_title());
    let failures = report.describe_failures();
    let tools = report.describe_tools().map(|tools| format!("; tools matched: {}", sanitize_text(&tools)));
    writeln!(
        f,
        "{DIM}exercised {} must rules{}{DIM:#}",
        report.describe_must_coverage(),
        tools.unwrap_or_default()
    )?;
    writeln!(
        f,
        "{title}: {failures}; {}; {}",
        report.describe_execution(),
        sanitize_text(&report.describe_protocol())
    )?;
    let style = get_verdict_style(report.verdict);
    writeln!(f, "{style}{}{style:#}: {}", report.format_verdict(), report.describe_coverage())
}
