//! Compares the reports of several agents or versions: one row for each report, then the rules whose status
//! differs.

use askama::Template;
use indexmap::IndexMap;

use super::markdown::{escape_text, format_code_span, format_collapsible, format_table_row};
use super::terminal::{BOLD, DIM, get_level_style, get_verdict_style};
use crate::judge::Level;
use crate::util::text::{sanitize_text, truncate_text};
use crate::verdict::{Report, RuleStatus};

const MAX_NAME_BYTES: usize = 60;
const HEADINGS: [&str; 8] =
    ["agent", "version", "verdict", "rules exercised", "`must`s failed", "`should`s", "hazards", "time"];
const FAILED_BY_SOME: &str = "Rules that only some agents fail";
const EXERCISED_BY_SOME: &str = "Rules that no agent fails and only some exercise";

#[derive(Template)]
#[template(path = "html/comparison.html", config = "src/report/askama.toml")]
pub struct Comparison<'r> {
    reports: Vec<ComparedReport<'r>>,
    failed_by_some: Vec<Difference<'r>>,
    exercised_by_some: Vec<Difference<'r>>,
}

struct ComparedReport<'r> {
    report: &'r Report,
    name: String,
    version: String,
    /// The shortest column heading that is unique in the comparison.
    label: String,
}

struct Difference<'r> {
    rule: &'r str,
    level: Level,
    /// The rule's status in each report; `None` if the report does not list the rule.
    statuses: Vec<Option<RuleStatus>>,
}

impl<'r> Comparison<'r> {
    /// Each of `reports` is paired with its file name, which distinguishes reports of the same agent and
    /// version.
    pub fn new(reports: &'r [(String, Report)]) -> Self {
        let truncate = |text: Option<&String>| {
            sanitize_text(&truncate_text(text.map_or("", String::as_str), MAX_NAME_BYTES))
        };
        let identities: Vec<_> = (reports.iter())
            .map(|(_, report @ Report { agent, .. })| {
                let name = agent.preset.as_ref().or(agent.name.as_ref()).or(agent.command.first());
                (
                    truncate(name) + &truncate(Some(&report.format_client_suffix())),
                    truncate(agent.version.as_ref()),
                )
            })
            .collect();
        let compared_reports = reports.iter().zip(&identities).map(|((file, report), identity)| {
            let (name, version) = identity.clone();
            let (name, label) = if identities.iter().filter(|other| *other == identity).count() > 1 {
                (format!("{name} ({})", sanitize_text(file)), sanitize_text(file))
            } else if identities.iter().filter(|(other, _)| *other == name).count() > 1 {
                (name.clone(), format!("{name} {version}"))
            } else {
                (name.clone(), name)
            };
            ComparedReport { report, name, version, label }
        });

        let mut rules = IndexMap::new();
        for (column, (_, report)) in reports.iter().enumerate() {
            for rule in &report.rules {
                let create_difference =
                    || Difference { rule: &rule.id, level: rule.level, statuses: vec![None; reports.len()] };
                rules.entry(&rule.id).or_insert_with(create_difference).statuses[column] = Some(rule.status);
            }
        }
        rules.sort_by_key(|_, rule| rule.level);
        let differing = rules.into_values().filter(|difference| {
            difference.is_status_mixed(RuleStatus::Failed) || difference.is_status_mixed(RuleStatus::Passed)
        });
        let (failed_by_some, exercised_by_some) =
            differing.partition(|difference| difference.is_status_mixed(RuleStatus::Failed));
        Self { reports: compared_reports.collect(), failed_by_some, exercised_by_some }
    }

    /// Renders the comparison with ANSI styles. If `verbose` is true, also lists the differences in coverage.
    pub fn render_terminal(&self, verbose: bool) -> String {
        let plain = |text: &str| (text.to_owned(), anstyle::Style::new());
        let mut summary = vec![HEADINGS.map(|heading| (heading.replace('`', ""), BOLD)).to_vec()];
        summary.extend(self.reports.iter().map(|compared| {
            let failed_musts = compared.report.list_failed_rules(Level::Must).len().to_string();
            let mut cells = compared.build_cells(str::to_owned, failed_musts).map(|cell| plain(&cell));
            cells[2].1 = get_verdict_style(compared.report.verdict);
            cells.to_vec()
        }));
        let differences = |title: &str, rules: &[Difference]| {
            let labels = self.reports.iter().map(|compared| compared.label.as_str());
            let mut rows = vec![
                ["rule", "level"]
                    .into_iter()
                    .chain(labels)
                    .map(|heading| (heading.to_owned(), BOLD))
                    .collect(),
            ];
            rows.extend(rules.iter().map(|rule| {
                let statuses = rule.format_statuses().map(|status| {
                    let style = if status == "failed" { get_level_style(rule.level) } else { DIM };
                    (status, style)
                });
                [plain(rule.rule), plain(&rule.level.to_string())].into_iter().chain(statuses).collect()
            }));
            format!(
                "\n{title}: {}\n{}",
                rules.len(),
                if rules.is_empty() { String::new() } else { format_table(&rows) }
            )
        };
        let coverage = match self.exercised_by_some.len() {
            count @ 1.. if !verbose => format!("\n{EXERCISED_BY_SOME}: {count}; --verbose lists them\n"),
            _ => differences(EXERCISED_BY_SOME, &self.exercised_by_some),
        };
        format_table(&summary) + &differences(FAILED_BY_SOME, &self.failed_by_some) + &coverage
    }

    pub fn render_markdown(&self) -> String {
        let mut text = format_table_row(HEADINGS.map(str::to_owned))
            + "| --- | --- | --- | --- | --- | --: | --: | --: |\n";
        for compared in &self.reports {
            let failed_musts: Vec<_> =
                compared.report.list_failed_rules(Level::Must).into_iter().map(format_code_span).collect();
            text += &format_table_row(compared.build_cells(escape_text, failed_musts.join(", ")));
        }
        let table = |rules: &[Difference]| {
            let labels = self.reports.iter().map(|compared| escape_text(&compared.label));
            let rows = rules.iter().map(|rule| {
                let statuses = rule
                    .format_statuses()
                    .map(|status| if status == "failed" { "**failed**".to_owned() } else { status });
                format_table_row(
                    [format_code_span(rule.rule), rule.level.to_string()].into_iter().chain(statuses),
                )
            });
            format_table_row(["rule".to_owned(), "level".to_owned()].into_iter().chain(labels))
                + &format_table_row(vec!["---".to_owned(); 2 + self.reports.len()])
                + &rows.collect::<String>()
        };
        if !self.failed_by_some.is_empty() {
            text += &format!("\n### {FAILED_BY_SOME}\n\n{}", table(&self.failed_by_some));
        }
        if !self.exercised_by_some.is_empty() {
            let summary = format!("{EXERCISED_BY_SOME}: {}", self.exercised_by_some.len());
            text += &format!(
                "\n{}\n",
                format_collapsible(&summary, table(&self.exercised_by_some) + "\n").trim_end()
            );
        }
        text
    }

    pub fn render_html(&self) -> askama::Result<String> {
        self.render()
    }

    fn sections(&self) -> [(&'static str, &[Difference<'r>]); 2] {
        [(FAILED_BY_SOME, &self.failed_by_some), (EXERCISED_BY_SOME, &self.exercised_by_some)]
    }
}

impl ComparedReport<'_> {
    /// Builds the cells for the columns in [`HEADINGS`]. `quote` escapes agent-supplied text.
    fn build_cells(&self, quote: fn(&str) -> String, failed_musts: String) -> [String; 8] {
        let count = |level| self.report.list_failed_rules(level).len().to_string();
        let verdict = self.report.format_verdict();
        [
            quote(&self.name),
            quote(&self.version),
            verdict,
            self.format_coverage(),
            failed_musts,
            count(Level::Should),
            count(Level::Hazard),
            self.format_duration(),
        ]
    }

    fn format_coverage(&self) -> String {
        let Report { coverage, scope, .. } = self.report;
        format!("{} of {}{}", coverage.exercised, coverage.applicable, scope.describe_restrictions())
    }

    fn format_duration(&self) -> String {
        let decimals = usize::from(self.report.ms < 10_000);
        format!("{:.decimals$} s", self.report.ms as f64 / 1000.0)
    }
}

impl Difference<'_> {
    fn is_status_mixed(&self, status: RuleStatus) -> bool {
        self.statuses.contains(&Some(status)) && self.statuses.iter().any(|other| *other != Some(status))
    }

    fn format_statuses(&self) -> impl Iterator<Item = String> {
        self.statuses.iter().map(|status| status.map_or("absent".to_owned(), |status| status.to_string()))
    }
}

fn format_table(rows: &[Vec<(String, anstyle::Style)>]) -> String {
    let width =
        |column: usize| rows.iter().map(|row| row[column].0.chars().count()).max().unwrap_or_default();
    let widths: Vec<_> = (0..rows[0].len()).map(width).collect();
    let line = |row: &Vec<(String, anstyle::Style)>| {
        let cells = row.iter().zip(&widths).map(|((text, style), width)| {
            format!("{style}{text}{style:#}{}", " ".repeat(width + 2 - text.chars().count()))
        });
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}
