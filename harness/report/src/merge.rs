//! Joins the parts of split runs.

use std::collections::BTreeMap;

use reshardcheck_support::text::quoted;

use super::options::RunOptions;
use super::record::{Identity, Partition, Report};

/// At most this many missing parts are named.
const NAMED_PARTS: usize = 8;

pub struct NamedReport {
    /// The name of the report's file.
    pub name: String,
    pub report: Report,
}

#[derive(Debug, thiserror::Error)]
pub enum MergeError {
    #[error("{name} is from another corpus or selection of cases than {first}")]
    OtherCorpus { name: String, first: String },
    #[error(
        "{name} was run with {}, but {first} with {}, so they are not parts of one run",
        spelled(options),
        spelled(first_options)
    )]
    OtherOptions {
        name: String,
        options: Box<RunOptions>,
        first: String,
        first_options: Box<RunOptions>,
    },
    #[error("{name} is part {}/{}, but {first} is one of {count} parts", part.index, part.count)]
    OtherCount {
        name: String,
        part: Partition,
        first: String,
        count: u64,
    },
    #[error("part {}/{} is repeated: {earlier} and {name}", part.index, part.count)]
    Repeated {
        part: Partition,
        earlier: String,
        name: String,
    },
    #[error(
        "the run of {} {} is missing part {}",
        quoted(&backend.name),
        quoted(&backend.version),
        listed(indexes, *count)
    )]
    Missing {
        backend: Identity,
        indexes: Vec<u64>,
        count: u64,
    },
    #[error("{name} is of a part that did not finish: {reason}")]
    Unfinished { name: String, reason: String },
    #[error("the parts list {listed} cases, {distinct} of them distinct, but the run had {total}")]
    Miscounted {
        listed: usize,
        distinct: usize,
        total: u64,
    },
}

fn spelled(options: &RunOptions) -> String {
    if options.is_default() {
        "no --source-format or other converter option".to_owned()
    } else {
        options.to_string()
    }
}

fn listed(indexes: &[u64], count: u64) -> String {
    let parts: Vec<String> = indexes
        .iter()
        .map(|index| format!("{index}/{count}"))
        .collect();
    parts.join(", ")
}

/// Joins the parts of each split run into one report. Reports of whole runs stay as they are.
pub fn merge_parts(reports: Vec<NamedReport>) -> Result<Vec<Report>, MergeError> {
    let mut runs: Vec<Vec<NamedReport>> = Vec::new();
    for named in reports {
        let is_same_run = |first: &NamedReport| {
            are_parts_of_one_backend(first, &named) && first.report.options == named.report.options
        };
        match runs.iter_mut().find(|run| is_same_run(&run[0])) {
            Some(run) => run.push(named),
            None => runs.push(vec![named]),
        }
    }
    for run in &runs {
        if let Some(split) = run[0].report.partition {
            check_parts(run, split, &runs)?;
        }
    }
    runs.into_iter().map(merge).collect()
}

fn are_parts_of_one_backend(a: &NamedReport, b: &NamedReport) -> bool {
    a.report.partition.is_some()
        && b.report.partition.is_some()
        && a.report.backend == b.report.backend
}

fn check_parts(
    parts: &[NamedReport],
    split: Partition,
    runs: &[Vec<NamedReport>],
) -> Result<(), MergeError> {
    let first = &parts[0];
    let mut names = BTreeMap::new();
    for named in parts {
        let part = check_belongs(named, first, split)?;
        if let Some(earlier) = names.insert(part.index, &named.name) {
            return Err(MergeError::Repeated {
                part,
                earlier: earlier.clone(),
                name: named.name.clone(),
            });
        }
    }
    let missing = (1..=split.count).filter(|index| !names.contains_key(index));
    let indexes: Vec<u64> = missing.take(NAMED_PARTS).collect();
    if indexes.is_empty() {
        return Ok(());
    }
    let was_meant_to_fit = |other: &&NamedReport| {
        are_parts_of_one_backend(first, other) && other.report.options != first.report.options
    };
    Err(match runs.iter().flatten().find(was_meant_to_fit) {
        Some(other) => MergeError::OtherOptions {
            name: other.name.clone(),
            options: Box::new(other.report.options.clone()),
            first: first.name.clone(),
            first_options: Box::new(first.report.options.clone()),
        },
        None => MergeError::Missing {
            backend: first.report.backend.clone(),
            indexes,
            count: split.count,
        },
    })
}

/// Checks that a report is a finished part of the same run as `first`, and returns which part it is.
fn check_belongs(
    named: &NamedReport,
    first: &NamedReport,
    split: Partition,
) -> Result<Partition, MergeError> {
    let name = named.name.clone();
    let part = named.report.partition.unwrap_or(split);
    if named.report.corpus_digest != first.report.corpus_digest {
        let first = first.name.clone();
        return Err(MergeError::OtherCorpus { name, first });
    }
    if part.count != split.count || !(1..=split.count).contains(&part.index) {
        return Err(MergeError::OtherCount {
            name,
            part,
            first: first.name.clone(),
            count: split.count,
        });
    }
    if let Some(incomplete) = &named.report.incomplete {
        let reason = incomplete.reason.clone();
        return Err(MergeError::Unfinished { name, reason });
    }
    Ok(part)
}

fn merge(mut parts: Vec<NamedReport>) -> Result<Report, MergeError> {
    let mut merged = parts.remove(0).report;
    let Some(split) = merged.partition.take() else {
        return Ok(merged);
    };
    for part in parts {
        merged.cases.extend(part.report.cases);
        merged.broken.extend(part.report.broken);
    }
    // Every part lists all the broken cases.
    merged.broken.sort_by(|a, b| a.id.cmp(&b.id));
    merged.broken.dedup_by(|a, b| a.id == b.id);

    let listed = merged.cases.len();
    merged.cases.sort_by(|a, b| a.id.cmp(&b.id));
    merged.cases.dedup_by(|a, b| a.id == b.id);
    let distinct = merged.cases.len();
    if listed as u64 != split.total_cases || distinct != listed {
        return Err(MergeError::Miscounted {
            listed,
            distinct,
            total: split.total_cases,
        });
    }
    Ok(merged)
}

#[cfg(test)]
mod tests {
    use reshardcheck_core::Digest;

    use super::*;

    fn part(index: u64, source_format: &str) -> NamedReport {
        let backend = Identity {
            name: "mine".into(),
            version: "1".into(),
        };
        let mut report = Report::new(backend, Digest::of(b""), Vec::new());
        report.options.source_format = Some(source_format.to_owned());
        report.partition = Some(Partition {
            index,
            count: 2,
            total_cases: 0,
        });
        NamedReport {
            name: format!("{source_format}-{index}"),
            report,
        }
    }

    #[test]
    fn parts_with_other_options_are_other_runs() {
        let mixed = merge_parts(vec![part(1, "dcp"), part(2, "zero")]);
        assert!(matches!(mixed, Err(MergeError::OtherOptions { .. })));

        let both = vec![
            part(1, "dcp"),
            part(2, "zero"),
            part(1, "zero"),
            part(2, "dcp"),
        ];
        let runs = merge_parts(both).unwrap();
        let options: Vec<String> = runs.iter().map(|run| run.options.to_string()).collect();
        assert_eq!(options, ["--source-format dcp", "--source-format zero"]);
    }
}
