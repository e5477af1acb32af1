//! The report as one self-contained HTML file.
//!
//! The verdict, findings and rules are static markup. Each scenario's traffic is a JSON block that `page.js`
//! parses on demand; it renders only the visible rows.

mod label;
mod traffic;

use askama::Template;
use foldhash::HashMap;

use crate::judge::rules;
use crate::util::text::sanitize_text;
use crate::verdict::{Frame, Report, RuleStatus};
use traffic::ScenarioTrace;
pub use traffic::Traffic;

pub(super) const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

#[derive(Template)]
#[template(path = "html/report.html", config = "src/report/askama.toml")]
struct ReportTemplate<'r> {
    report: &'r Report,
    traffic: &'r Traffic,
    /// The indexes of each scenario's findings, one for each rule.
    finding_indexes: HashMap<&'r str, Vec<usize>>,
}

/// Renders `report` as HTML. `traffic` must have been loaded from the same report.
pub fn render_html(report: &Report, traffic: &Traffic) -> askama::Result<String> {
    let mut finding_indexes = HashMap::<_, Vec<usize>>::default();
    for (index, finding) in report.findings.iter().enumerate() {
        for scenario in finding.scenario.iter().chain(&finding.scenarios) {
            let indexes = finding_indexes.entry(scenario.as_str()).or_default();
            if indexes.last().is_none_or(|&last| report.findings[last].rule != finding.rule) {
                indexes.push(index);
            }
        }
    }
    ReportTemplate { report, traffic, finding_indexes }.render()
}

impl ReportTemplate<'_> {
    fn count_rules_by_status(&self) -> [(RuleStatus, usize); 4] {
        use RuleStatus::*;
        let count = |status| self.report.rules.iter().filter(|rule| rule.status == status).count();
        [Passed, Failed, NotExercised, NotApplicable].map(|status| (status, count(status)))
    }

    fn get_finding_indexes(&self, trace: &ScenarioTrace) -> &[usize] {
        self.finding_indexes.get(trace.name.as_str()).map_or(&[], Vec::as_slice)
    }

    fn find_first_finding(&self, rule: &str) -> Option<usize> {
        self.report.findings.iter().position(|finding| finding.rule == rule)
    }
}

fn get_rule_summary(rule: &str) -> &'static str {
    rules::find(rule).map_or("", |rule| rule.summary())
}

/// Splits `frame.line` into the text before, inside and after `frame.span`.
fn split_frame(frame: &Frame) -> [String; 3] {
    let line = &frame.line;
    let split =
        |[start, end]: [usize; 2]| Some([line.get(..start)?, line.get(start..end)?, line.get(end..)?]);
    frame.span.and_then(split).unwrap_or([line, "", ""]).map(sanitize_text)
}
