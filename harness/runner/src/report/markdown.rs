//! Reports as Markdown.

use reshardcheck_support::text::{one_line, shortened};

use super::Report;
use super::comparison::{Comparison, Counts, Row};

/// Users' text stays text: nothing in it can start markup or a link, or end a table cell.
fn escaped(text: &str) -> String {
    let mut safe = String::new();
    for character in one_line(text).replace("://", ":\u{200b}//").chars() {
        match character {
            '<' => safe += "&lt;",
            '>' => safe += "&gt;",
            '&' => safe += "&amp;",
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '#' | '~' | '$' | '!' | '@' => {
                safe.extend(['\\', character])
            }
            _ => safe.push(character),
        }
    }
    safe
}

fn table(header: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let rule = "|---".repeat(header.len()) + "|\n";
    line(header) + &rule + &rows.map(line).collect::<String>()
}

fn cell(counts: &Counts) -> String {
    match (counts.passed, counts.passed + counts.failed) {
        (_, 0) => "-".to_owned(),
        (passed, judged) if passed == judged => format!("{passed}/{judged}"),
        (passed, judged) => format!("**{passed}/{judged}**"),
    }
}

pub fn to_markdown(reports: &[Report]) -> String {
    let comparison = Comparison::of(reports);
    let totals = reports.iter().map(|report| {
        vec![
            escaped(&report.backend.name),
            escaped(&report.backend.version),
            report.summary(),
        ]
    });
    let mut sections = vec![
        "# Resharding conformance\n".to_owned(),
        table(
            ["Backend", "Version", "Cases"].map(str::to_owned).into(),
            totals,
        ),
    ];
    if comparison.corpora_differ {
        sections.push("These runs were not over the same cases.\n".to_owned());
    }
    for changes in &comparison.changes {
        sections.push(format!(
            "## What changed from {} to {}\n",
            escaped(&changes.from),
            escaped(&changes.to)
        ));
        let rows = changes
            .cases
            .iter()
            .map(|case| case.iter().map(|text| escaped(text)).collect());
        sections.push(if changes.cases.is_empty() {
            "No verdict changed.\n".to_owned()
        } else {
            table(["Case", "Before", "After"].map(str::to_owned).into(), rows)
        });
    }
    sections.push(
        "A cell is cases passed / cases judged, bold where some failed. Unsupported cases are not judged.\n"
            .to_owned(),
    );
    let tables = [
        ("Suite", &comparison.suites),
        ("Feature of valid cases", &comparison.features),
        ("Damage to refuse", &comparison.refusals),
    ];
    for (title, rows) in tables.into_iter().filter(|(_, rows)| !rows.is_empty()) {
        let header = std::iter::once(title.to_owned())
            .chain(
                reports
                    .iter()
                    .map(|report| escaped(&report.backend.to_string())),
            )
            .collect();
        let row = |row: &Row| {
            std::iter::once(escaped(&row.label))
                .chain(row.cells.iter().map(cell))
                .collect()
        };
        sections.extend([format!("## {title}\n"), table(header, rows.iter().map(row))]);
    }
    for report in reports {
        let groups = report.failure_groups();
        if !groups.is_empty() {
            let rows = groups.iter().map(|group| {
                let ids: Vec<&str> = group.cases.iter().map(|case| &*case.id).collect();
                let cells = [
                    group.verdict.name(),
                    &group.heading(),
                    &ids.join(", "),
                    &shortened(&group.cases[0].message, 600),
                ];
                cells.map(escaped).into()
            });
            let header = ["Verdict", "Group", "Cases, smallest first", "The smallest"]
                .map(str::to_owned)
                .into();
            sections.extend([
                format!("## Failures of {}\n", escaped(&report.backend.to_string())),
                table(header, rows),
            ]);
        }
    }
    sections.join("\n")
}
