//! Joins the parts of split runs.

use std::collections::BTreeMap;

use reshardcheck_support::text::quoted;

use super::Report;

/// Whole reports stay as they are; the parts of each backend's run become one. Each comes with its file's name.
pub fn merge_parts(reports: Vec<(String, Report)>) -> Result<Vec<Report>, String> {
    let mut runs: Vec<Vec<(String, Report)>> = Vec::new();
    for (name, report) in reports {
        let is_same_run = |first: &Report| {
            first.partition.is_some()
                && report.partition.is_some()
                && first.backend == report.backend
        };
        match runs.iter_mut().find(|run| is_same_run(&run[0].1)) {
            Some(run) => run.push((name, report)),
            None => runs.push(vec![(name, report)]),
        }
    }
    runs.into_iter().map(merge).collect()
}

fn merge(mut parts: Vec<(String, Report)>) -> Result<Report, String> {
    let (first_name, first) = &parts[0];
    let Some(split) = first.partition else {
        return Ok(parts.swap_remove(0).1);
    };
    let mut names = BTreeMap::new();
    for (name, report) in &parts {
        let part = report.partition.unwrap_or(split);
        if report.corpus_digest != first.corpus_digest {
            return Err(format!(
                "{name} is from another corpus or selection of cases than {first_name}"
            ));
        }
        if part.count != split.count || !(1..=split.count).contains(&part.index) {
            return Err(format!(
                "{name} is part {}/{}, but {first_name} is one of {} parts",
                part.index, part.count, split.count
            ));
        }
        if let Some(earlier) = names.insert(part.index, name) {
            return Err(format!(
                "part {}/{} is repeated: {earlier} and {name}",
                part.index, part.count
            ));
        }
    }
    let missing: Vec<String> = (1..=split.count)
        .filter(|index| !names.contains_key(index))
        .take(8)
        .map(|index| format!("{index}/{}", split.count))
        .collect();
    let (backend, corpus_digest) = (first.backend.clone(), first.corpus_digest);
    if !missing.is_empty() {
        return Err(format!(
            "the run of {} {} is missing part {}",
            quoted(&backend.name),
            quoted(&backend.version),
            missing.join(", ")
        ));
    }
    let mut merged = Report::new(
        backend,
        corpus_digest,
        None,
        parts.into_iter().flat_map(|(_, part)| part.cases).collect(),
    );
    let listed = merged.cases.len() as u64;
    merged.cases.dedup_by(|a, b| a.id == b.id);
    if listed != split.total_cases || merged.cases.len() as u64 != listed {
        return Err(format!(
            "the parts list {listed} cases, {} of them distinct, but the run had {}",
            merged.cases.len(),
            split.total_cases
        ));
    }
    Ok(merged)
}
