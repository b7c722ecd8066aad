//! Sorts one run's cases into categories, and groups them by cause.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::category::Category;
use super::notes::{LibraryNotes, UnshownBug};
use crate::{CaseReport, Report, SkippedBy, Verdict, group_failures};

/// At most this many reasons are listed, because a backend may word each one differently. The rarest form one group.
const MAX_REASONS: usize = 12;

pub(super) struct RunSummary<'a> {
    pub(super) report: &'a Report,
    /// The run's name in the page's addresses.
    pub(super) key: String,
    pub(super) drives: Option<&'a str>,
    /// The groups of the cases that did not pass. The worst category comes first, and within it the largest group.
    pub(super) causes: Vec<CauseGroup<'a>>,
    pub(super) unshown_bugs: &'a [UnshownBug],
}

/// Cases that fail for one cause, or are not judged for one reason.
pub(super) struct CauseGroup<'a> {
    pub(super) category: Category,
    pub(super) title: String,
    /// The address of the cause's entry in `library-bugs.md`.
    pub(super) link: Option<&'a str>,
    /// The cases, with the smallest first. There is always at least one.
    pub(super) cases: Vec<&'a CaseReport>,
}

impl<'a> RunSummary<'a> {
    pub(super) fn of_all(reports: &'a [Report], notes: &'a LibraryNotes) -> Vec<Self> {
        let mut runs: Vec<Self> = Vec::new();
        for report in reports {
            let stem = slug(&report.backend.name);
            let mut key = stem.clone();
            let mut number = 1;
            while runs.iter().any(|run| run.key == key) {
                number += 1;
                key = format!("{stem}-{number}");
            }
            runs.push(Self {
                report,
                key,
                drives: notes
                    .drives(&report.backend.name)
                    .or(report.description.as_deref()),
                causes: causes(report, notes),
                unshown_bugs: notes.unshown_bugs(&report.backend.name),
            });
        }
        runs
    }

    /// Returns the run's backend and version, with the options that tell two runs of one converter apart.
    pub(super) fn label(&self) -> String {
        let label = format!("{} {}", self.report.backend, self.report.options);
        label.trim_end().to_owned()
    }

    pub(super) fn causes_in(&self, category: Category) -> impl Iterator<Item = &CauseGroup<'a>> {
        self.causes
            .iter()
            .filter(move |cause| cause.category == category)
    }

    pub(super) fn count(&self, category: Category) -> usize {
        match category {
            Category::Passed => self.report.count(Verdict::Pass),
            _ => self
                .causes_in(category)
                .map(|cause| cause.cases.len())
                .sum(),
        }
    }
}

fn slug(name: &str) -> String {
    let words = name.split(|character: char| !character.is_ascii_alphanumeric());
    let words: Vec<&str> = words.filter(|word| !word.is_empty()).take(6).collect();
    if words.is_empty() {
        return "run".to_owned();
    }
    words.join("-")
}

fn causes<'a>(report: &'a Report, notes: &'a LibraryNotes) -> Vec<CauseGroup<'a>> {
    let mut by_category: BTreeMap<Category, Vec<&CaseReport>> = BTreeMap::new();
    for case in &report.cases {
        let category = Category::of(case.verdict, case.damaged);
        by_category.entry(category).or_default().push(case);
    }
    by_category.remove(&Category::Passed);
    let not_judged = by_category.remove(&Category::NotJudged).unwrap_or_default();

    let mut groups: Vec<CauseGroup> = Vec::new();
    for (category, mut cases) in by_category {
        cases.sort_by_key(|case| (case.elements, case.features.len()));
        let mut unexplained = Vec::new();
        for case in cases {
            let Some(known) = notes.cause(&report.backend.name, &case.id, category) else {
                unexplained.push(case);
                continue;
            };
            let category = match known.category {
                Category::Choice => Category::Choice,
                _ => category,
            };
            let is_its = |group: &&mut CauseGroup| {
                group.link.is_some() && group.category == category && group.title == known.title
            };
            match groups.iter_mut().find(is_its) {
                Some(group) => group.cases.push(case),
                None => groups.push(CauseGroup {
                    category,
                    title: known.title.clone(),
                    link: Some(&known.link),
                    cases: vec![case],
                }),
            }
        }
        groups.extend(by_shared_feature(&unexplained, category, report));
    }
    groups.sort_by_key(|group| (group.category, Reverse(group.cases.len())));
    groups.extend(by_reason(not_judged));
    groups
}

/// Groups failures that have no recorded cause by what they have in common, which is the best hint of one.
fn by_shared_feature<'a>(
    failures: &[&'a CaseReport],
    category: Category,
    report: &'a Report,
) -> impl Iterator<Item = CauseGroup<'a>> + use<'a> {
    let groups = group_failures(failures, &report.cases).into_iter();
    groups.map(move |group| CauseGroup {
        category,
        title: format!("No cause recorded ({}): {}", group.verdict, group.heading()),
        link: None,
        cases: group.cases,
    })
}

fn by_reason(cases: Vec<&CaseReport>) -> Vec<CauseGroup<'_>> {
    let mut reasons: BTreeMap<&str, Vec<&CaseReport>> = BTreeMap::new();
    for case in cases {
        reasons.entry(reason(case)).or_default().push(case);
    }
    let mut groups = Vec::new();
    for (reason, cases) in reasons {
        groups.push(CauseGroup {
            category: Category::NotJudged,
            title: reason.to_owned(),
            link: None,
            cases,
        });
    }
    groups.sort_by_key(|group| Reverse(group.cases.len()));
    if groups.len() > MAX_REASONS {
        let rest = groups.split_off(MAX_REASONS - 1);
        groups.push(CauseGroup {
            category: Category::NotJudged,
            title: format!("{} other reasons", rest.len()),
            link: None,
            cases: rest.into_iter().flat_map(|group| group.cases).collect(),
        });
    }
    groups
}

fn reason(case: &CaseReport) -> &str {
    if case.verdict == Verdict::Inconclusive {
        "it rejected the damage, but fails the sound control too"
    } else if case.skipped_by == Some(SkippedBy::Control) {
        "it cannot take the sound control"
    } else if case.message.trim().is_empty() {
        "it gave no reason"
    } else {
        &case.message
    }
}

#[cfg(test)]
mod tests {
    use reshardcheck_core::Digest;
    use serde_json::json;

    use super::*;
    use crate::Identity;

    /// Makes a report. Each case is given as an id, which is also its message, and a verdict.
    fn report<'a>(name: &str, cases: impl IntoIterator<Item = (&'a str, &'a str)>) -> Report {
        let case = |(id, verdict)| {
            let fields = json!({"id": id, "suite": "refuse", "damaged": true, "features": [], "verdict": verdict, "message": id});
            serde_json::from_value(fields).unwrap()
        };
        let backend = Identity {
            name: name.to_owned(),
            version: "1".to_owned(),
        };
        Report::new(
            backend,
            Digest::of(&[]),
            cases.into_iter().map(case).collect(),
        )
    }

    #[test]
    fn a_documented_choice_is_no_failure_and_takes_no_pass() {
        let findings = json!({
            "adapters": {"lib": {"drives": "", "failures": {"last": ["overlap-*"]}}},
            "causes": {"last": {"title": "The last wins", "anchor": "last", "kind": "choice"}},
        });
        let notes = LibraryNotes::parse(&findings.to_string(), "").unwrap();
        let cases = [
            ("overlap-1", "accepted"),
            ("overlap-2", "pass"),
            ("gap", "accepted"),
        ];
        let reports = [report("lib", cases), report("other", cases)];
        let counts = |run: &RunSummary| {
            [Category::Choice, Category::Unnoticed, Category::Passed]
                .map(|category| run.count(category))
        };
        let runs = RunSummary::of_all(&reports, &notes);
        assert_eq!(counts(&runs[0]), [1, 1, 1]);
        assert_eq!(counts(&runs[1]), [0, 2, 1]);
    }

    #[test]
    fn rare_reasons_are_one_group_and_none_is_lost() {
        let ids: Vec<String> = (0..40).map(|number| number.to_string()).collect();
        let report = report("lib", ids.iter().map(|id| (id.as_str(), "unsupported")));
        let groups = by_reason(report.cases.iter().collect());
        assert_eq!(groups.len(), MAX_REASONS);
        assert_eq!(
            groups.iter().map(|group| group.cases.len()).sum::<usize>(),
            40
        );
    }

    #[test]
    fn every_run_has_a_key_of_its_own() {
        let reports = ["a b", "a/b", "a-b-2", "é"].map(|name| report(name, []));
        let notes = LibraryNotes::default();
        let keys: Vec<String> = RunSummary::of_all(&reports, &notes)
            .into_iter()
            .map(|run| run.key)
            .collect();
        assert_eq!(keys, ["a-b", "a-b-2", "a-b-2-2", "run"]);
    }
}
