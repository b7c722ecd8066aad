//! Renders a short form of the results page as Markdown.

use std::fmt::Write;

use reshardcheck_support::text::one_line;

use super::architectures::ArchitectureTable;
use super::category::Category;
use super::changes::RunChange;
use super::notes::LibraryNotes;
use super::overview::{CauseOverview, Overview, RunOverview};
use super::summary::RunSummary;
use crate::Report;

/// The Markdown gives this many of a run's reasons for not judging cases. The page gives them all.
const MAX_REASONS: usize = 3;
const ZERO_WIDTH_SPACE: char = '\u{200b}';

pub fn to_markdown(reports: &[Report], notes: &LibraryNotes) -> String {
    let summaries = RunSummary::of_all(reports, notes);
    let overview = Overview::of(reports, &summaries);
    let mut blocks = vec![
        "# Resharding conformance".to_owned(),
        format!(
            "**Does it corrupt weights silently?** {}",
            as_text(&overview.headline)
        ),
        summary_table(&overview),
    ];
    if overview.corpora_differ {
        blocks.push("These runs were not over the same cases.".to_owned());
    }
    blocks.push(legend(&overview));
    blocks.extend(architecture_section(&overview.architectures));
    blocks.extend(overview.changes.iter().flat_map(change_section));
    blocks.extend(overview.runs.iter().flat_map(run_section));
    blocks.join("\n\n") + "\n"
}

fn summary_table(overview: &Overview) -> String {
    let mut header = vec!["Backend", "Corrupts silently?"];
    header.extend(
        overview
            .categories
            .iter()
            .map(|category| category.term.label),
    );
    table(&header, overview.runs.iter().map(summary_row))
}

fn summary_row(run: &RunOverview) -> Vec<String> {
    let emphasis = if run.answer.is_seen { "**" } else { "" };
    let mut row = vec![
        as_text(&run.label),
        format!(
            "{emphasis}{}{emphasis} ({})",
            run.answer.word, run.answer.evidence
        ),
    ];
    for (category, count) in &run.counts {
        row.push(match category {
            Category::Silent => format!("{emphasis}{count}{emphasis}"),
            Category::NotJudged => format!("{count} of {}", run.total),
            _ => count.to_string(),
        });
    }
    row
}

fn legend(overview: &Overview) -> String {
    let categories = overview.categories.iter().map(|category| &category.term);
    let terms = overview.terms.iter().chain(categories);
    let lines: Vec<String> = terms
        .map(|term| format!("- **{}**: {}", term.label, term.meaning))
        .collect();
    lines.join("\n")
}

fn architecture_section(architectures: &ArchitectureTable) -> Vec<String> {
    if architectures.rows.is_empty() {
        return Vec::new();
    }
    let labels: Vec<String> = architectures
        .runs
        .iter()
        .map(|run| as_text(&run.label))
        .collect();
    let mut header = vec!["Architecture"];
    header.extend(labels.iter().map(String::as_str));
    let rows = architectures.rows.iter().map(|row| {
        let cells = row.cells.iter().map(|cell| cell.text.clone());
        [as_text(&row.architecture)]
            .into_iter()
            .chain(cells)
            .collect()
    });
    vec![
        "## Sound cases by architecture".to_owned(),
        table(&header, rows),
    ]
}

/// Returns a link whose text is already escaped.
fn link_to(address: &str, text: &str) -> String {
    format!("[{text}](<{}>)", address.replace(['<', '>', '|'], ""))
}

fn change_section(change: &RunChange) -> [String; 2] {
    let heading = format!(
        "## What changed from {} to {}",
        as_text(&change.from),
        as_text(&change.to)
    );
    if change.cases.is_empty() {
        return [heading, "No verdict changed.".to_owned()];
    }
    let cases = change.cases.iter();
    let rows = cases.map(|case| vec![as_text(&case.id), case.before.clone(), case.after.clone()]);
    [heading, table(&["Case", "Before", "After"], rows)]
}

fn run_section(run: &RunOverview) -> Vec<String> {
    let mut blocks = vec![format!("## {}", as_text(&run.label))];
    blocks.extend(
        run.drives
            .map(|drives| format!("Drives: {}", as_text(drives))),
    );
    blocks.extend(run.caveats.iter().map(|caveat| as_text(caveat)));
    for bug in run.unshown_bugs {
        blocks.push(format!(
            "A known bug that no case shows: {}.",
            link_to(&bug.link, &as_text(&bug.title))
        ));
    }
    let is_reason = |cause: &&CauseOverview| cause.category == Category::NotJudged;
    let (reasons, failures): (Vec<_>, Vec<_>) = run.causes.iter().partition(is_reason);
    let mut rows: Vec<Vec<String>> = failures.into_iter().map(cause_row).collect();
    rows.extend(reasons.iter().copied().take(MAX_REASONS).map(cause_row));
    let others: usize = reasons
        .iter()
        .skip(MAX_REASONS)
        .map(|reason| reason.count)
        .sum();
    if others > 0 {
        let label = Category::NotJudged.term().label;
        rows.push(
            [label, &others.to_string(), "other reasons", ""]
                .map(str::to_owned)
                .into(),
        );
    }
    if !rows.is_empty() {
        blocks.push(table(
            &["Result", "Cases", "Cause", "Example"],
            rows.into_iter(),
        ));
    } else if run.total > 0 {
        blocks.push("Every case that was run passed.".to_owned());
    }
    blocks
}

fn cause_row(cause: &CauseOverview) -> Vec<String> {
    let mut title = as_text(&cause.title);
    let mut example = as_text(&cause.example);
    match cause.link {
        Some(link) => title = link_to(link, &title),
        None if cause.category != Category::NotJudged => {
            example = format!("{example}: {}", as_text(&cause.message));
        }
        None => {}
    }
    vec![
        cause.category.term().label.to_owned(),
        cause.count.to_string(),
        title,
        example,
    ]
}

fn table(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut text = format!(
        "| {} |\n{}|",
        header.join(" | "),
        "|---".repeat(header.len())
    );
    for row in rows {
        write!(text, "\n| {} |", row.join(" | ")).expect("a string takes any text");
    }
    text
}

/// Escapes users' text, so that nothing in it can start markup, become a link, or end a table cell.
fn as_text(text: &str) -> String {
    let line = one_line(text);
    let mut safe = String::new();
    for (at, character) in line.char_indices() {
        let (before, after) = line.split_at(at);
        if joins_an_address(before, after) {
            safe.push(ZERO_WIDTH_SPACE);
        }
        match character {
            '<' => safe += "&lt;",
            '>' => safe += "&gt;",
            '&' => safe += "&amp;",
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '#' | '~' | '$' | '!' | '@' => {
                safe.extend(['\\', character]);
            }
            _ => safe.push(character),
        }
    }
    safe
}

/// Tells whether an invisible space is needed between two pieces of text. Renderers find addresses in plain text,
/// escaped or not: `https://a`, `www.a`, `a.org`, `a@b`, `@a` and `#1`.
fn joins_an_address(before: &str, after: &str) -> bool {
    let last_three = before
        .get(before.len().saturating_sub(3)..)
        .unwrap_or_default();
    match before.chars().next_back() {
        Some('@' | '#') => true,
        Some(':' | '/') => after.starts_with('/'),
        Some('.') => after.starts_with(char::is_alphabetic),
        _ => last_three.eq_ignore_ascii_case("www") && after.starts_with('.'),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_broken_and_read_the_same() {
        let addresses = [
            ("https://a.org", "https:^/^/a.^org"),
            ("WWW.1.org", "WWW^.1.^org"),
            ("//host", "/^/host"),
            ("me@a.org", "me\\@^a.^org"),
            ("fixes #12", "fixes \\#^12"),
            ("torch 2.16.0, é.", "torch 2.16.0, é."),
        ];
        for (text, expected) in addresses {
            assert_eq!(as_text(text).replace(ZERO_WIDTH_SPACE, "^"), expected);
        }
    }

    #[test]
    fn markup_is_escaped() {
        assert_eq!(
            as_text("<b> | [x](y)\n*z*"),
            r"&lt;b&gt; \| \[x\](y)\\n\*z\*"
        );
    }
}
