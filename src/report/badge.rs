//! The verdict and its coverage as an SVG badge.

use askama::Template;

use crate::util::text::truncate_text;
use crate::verdict::{Coverage, Report, Verdict};

/// The width of one character in pixels. The text is scaled to it, so the layout does not depend on the font.
const CHARACTER_WIDTH: usize = 6;
const PADDING: usize = 7;

#[derive(Template)]
#[template(path = "badge.svg", config = "src/report/askama.toml")]
struct Badge {
    title: String,
    fields: [Field; 2],
}

struct Field {
    text: String,
    left: usize,
    colour: &'static str,
}

impl Field {
    fn text_width(&self) -> usize {
        self.text.chars().count() * CHARACTER_WIDTH
    }

    fn right(&self) -> usize {
        self.left + self.text_width() + 2 * PADDING
    }
}

pub fn render_badge(report: &Report) -> askama::Result<String> {
    let protocol: String = report.protocol.chars().filter(char::is_ascii_alphanumeric).collect();
    let label = Field { text: format!("ACP {}", truncate_text(&protocol, 12)), left: 0, colour: "#555" };
    let colour = match report.verdict {
        Verdict::Conformant => "#1a7f37",
        Verdict::NotConformant => "#cf222e",
        Verdict::Incomplete => "#9a6700",
    };
    let Coverage { exercised, applicable, .. } = report.coverage;
    let text =
        format!("{}: {exercised}/{applicable} rules{}", report.verdict, report.scope.describe_restrictions());
    let message = Field { text, left: label.right(), colour };
    let title = format!("{} {}: {}", label.text, report.format_verdict(), report.describe_coverage());
    Ok(Badge { title, fields: [label, message] }.render()? + "\n")
}
