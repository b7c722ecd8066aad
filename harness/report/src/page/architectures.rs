//! Counts each run's results for each architecture.

use std::collections::BTreeMap;

use reshardcheck_support::text::printable;
use serde::Serialize;

use super::category::Category;
use super::summary::RunSummary;

/// The table of architectures against runs. It has only the runs that judged some model case.
#[derive(Serialize)]
pub(super) struct ArchitectureTable {
    pub(super) runs: Vec<Column>,
    pub(super) rows: Vec<Row>,
}

#[derive(Serialize)]
pub(super) struct Column {
    key: String,
    pub(super) label: String,
}

#[derive(Serialize)]
pub(super) struct Row {
    pub(super) architecture: String,
    /// There is one cell for each of the table's runs.
    pub(super) cells: Vec<Cell>,
}

/// The results of one run on the sound cases of one architecture.
#[derive(Clone, Default, Serialize)]
pub(super) struct Cell {
    passed: usize,
    silent: usize,
    /// The failures that are not silent.
    failed: usize,
    not_judged: usize,
    /// The counts in words, leaving out those that are zero.
    pub(super) text: String,
}

impl ArchitectureTable {
    pub(super) fn of(summaries: &[RunSummary]) -> Self {
        let mut columns = Vec::new();
        for run in summaries {
            let cells = count(run);
            if cells
                .values()
                .any(|cell| cell.passed + cell.silent + cell.failed > 0)
            {
                columns.push((run, cells));
            }
        }
        let mut rows: BTreeMap<&str, Vec<Cell>> = BTreeMap::new();
        for (position, (_, cells)) in columns.iter().enumerate() {
            for (&architecture, cell) in cells {
                let row = rows
                    .entry(architecture)
                    .or_insert_with(|| vec![Cell::default(); columns.len()]);
                row[position] = cell.clone();
            }
        }
        let row = |(architecture, mut cells): (&str, Vec<Cell>)| {
            cells.iter_mut().for_each(Cell::describe);
            Row {
                architecture: printable(architecture),
                cells,
            }
        };
        let column = |(run, _): &(&RunSummary, _)| Column {
            key: run.key.clone(),
            label: run.label(),
        };
        Self {
            runs: columns.iter().map(column).collect(),
            rows: rows.into_iter().map(row).collect(),
        }
    }
}

impl Cell {
    fn describe(&mut self) {
        let counts = [
            (self.silent, Category::Silent.short()),
            (self.failed, "failed"),
            (self.passed, Category::Passed.short()),
            (self.not_judged, Category::NotJudged.short()),
        ];
        let parts = counts.into_iter().filter(|&(count, _)| count > 0);
        let parts: Vec<String> = parts
            .map(|(count, words)| format!("{count} {words}"))
            .collect();
        self.text = if parts.is_empty() {
            "not run".to_owned()
        } else {
            parts.join(", ")
        };
    }
}

fn count<'a>(run: &RunSummary<'a>) -> BTreeMap<&'a str, Cell> {
    let mut cells: BTreeMap<&str, Cell> = BTreeMap::new();
    let passes = run
        .report
        .cases
        .iter()
        .filter(|case| Category::of(case.verdict, case.damaged) == Category::Passed);
    let others = run
        .causes
        .iter()
        .flat_map(|cause| cause.cases.iter().map(|&case| (case, cause.category)));
    for (case, category) in passes.map(|case| (case, Category::Passed)).chain(others) {
        let Some(architecture) = case.architecture.as_deref().filter(|_| !case.damaged) else {
            continue;
        };
        let cell = cells.entry(architecture).or_default();
        match category {
            Category::Passed => cell.passed += 1,
            Category::Silent => cell.silent += 1,
            Category::NotJudged => cell.not_judged += 1,
            _ => cell.failed += 1,
        }
    }
    cells
}
