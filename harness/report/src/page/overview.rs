//! Collects the facts of the first screen, in the words that the page and the Markdown share.

use std::collections::BTreeMap;

use reshardcheck_support::text::{counted, printable, shortened};
use serde::Serialize;
use strum::VariantArray;

use super::architectures::ArchitectureTable;
use super::category::{Category, TERMS, Term};
use super::changes::{RunChange, changes};
use super::notes::UnshownBug;
use super::summary::{CauseGroup, RunSummary};
use crate::{Report, Verdict};

const MAX_MESSAGE_CHARACTERS: usize = 300;

#[derive(Serialize)]
pub(super) struct Overview<'a> {
    pub(super) headline: String,
    pub(super) corpora_differ: bool,
    pub(super) terms: &'static [Term],
    pub(super) categories: Vec<CategoryTerm>,
    pub(super) runs: Vec<RunOverview<'a>>,
    pub(super) architectures: ArchitectureTable,
    pub(super) changes: Vec<RunChange>,
}

#[derive(Serialize)]
pub(super) struct CategoryTerm {
    pub(super) key: Category,
    pub(super) short: &'static str,
    #[serde(flatten)]
    pub(super) term: Term,
}

#[derive(Serialize)]
pub(super) struct RunOverview<'a> {
    pub(super) key: &'a str,
    pub(super) name: &'a str,
    pub(super) version: &'a str,
    pub(super) options: String,
    pub(super) label: String,
    pub(super) drives: Option<&'a str>,
    pub(super) answer: Corruption,
    pub(super) counts: BTreeMap<Category, usize>,
    pub(super) total: usize,
    /// The commonest reason why a case was not judged.
    pub(super) main_reason: Option<String>,
    /// Sentences about the cases that the counts leave out.
    pub(super) caveats: Vec<String>,
    pub(super) causes: Vec<CauseOverview<'a>>,
    pub(super) unshown_bugs: &'a [UnshownBug],
}

/// The answer to "does it corrupt weights silently?".
#[derive(Serialize)]
pub(super) struct Corruption {
    pub(super) is_seen: bool,
    pub(super) word: &'static str,
    pub(super) evidence: String,
}

#[derive(Serialize)]
pub(super) struct CauseOverview<'a> {
    pub(super) category: Category,
    pub(super) title: String,
    pub(super) link: Option<&'a str>,
    pub(super) count: usize,
    /// The id of the cause's smallest case, as the page's addresses spell it.
    pub(super) example: String,
    /// The message of the cause's smallest case.
    pub(super) message: String,
}

impl<'a> Overview<'a> {
    pub(super) fn of(reports: &[Report], summaries: &'a [RunSummary]) -> Self {
        let runs: Vec<RunOverview> = summaries.iter().map(RunOverview::of).collect();
        let term = |&key: &Category| CategoryTerm {
            key,
            short: key.short(),
            term: key.term(),
        };
        let differ = |pair: &[Report]| pair[0].corpus_digest != pair[1].corpus_digest;
        Self {
            headline: headline(&runs),
            corpora_differ: reports.windows(2).any(differ),
            terms: &TERMS,
            categories: Category::VARIANTS.iter().map(term).collect(),
            runs,
            architectures: ArchitectureTable::of(summaries),
            changes: changes(reports),
        }
    }
}

fn headline(runs: &[RunOverview]) -> String {
    if let [run] = runs {
        return format!("{}: {}.", run.answer.word, run.answer.evidence);
    }
    let corrupting = runs.iter().filter(|run| run.answer.is_seen);
    let names: Vec<&str> = corrupting.map(|run| run.name).collect();
    if names.is_empty() {
        return format!("Not seen in any of these {} runs.", runs.len());
    }
    format!(
        "Yes in {} of {} runs: {}.",
        names.len(),
        runs.len(),
        names.join(", ")
    )
}

impl<'a> RunOverview<'a> {
    fn of(run: &'a RunSummary) -> Self {
        let backend = &run.report.backend;
        let count = |&category: &Category| (category, run.count(category));
        let main_reason = run.causes_in(Category::NotJudged).next();
        Self {
            key: &run.key,
            name: &backend.name,
            version: &backend.version,
            options: run.report.options.to_string(),
            label: run.label(),
            drives: run.drives,
            answer: Corruption::of(run),
            counts: Category::VARIANTS.iter().map(count).collect(),
            total: run.report.cases.len(),
            main_reason: main_reason
                .map(|group| format!("{} × {}", group.cases.len(), brief(&group.title))),
            caveats: caveats(run.report),
            causes: run.causes.iter().map(CauseOverview::of).collect(),
            unshown_bugs: run.unshown_bugs,
        }
    }
}

impl Corruption {
    fn of(run: &RunSummary) -> Self {
        let sound = run.report.cases.iter().filter(|case| !case.damaged);
        let is_judged = |verdict| Category::of(verdict, false) != Category::NotJudged;
        let judged = sound.clone().filter(|case| is_judged(case.verdict)).count();
        let mut scope = format!(
            "{judged} of {} judged",
            counted(sound.count(), "sound case")
        );
        if !caveats(run.report).is_empty() {
            scope += "; not every case was run";
        }
        let is_seen = run.count(Category::Silent) > 0;
        if !is_seen
            && run
                .unshown_bugs
                .iter()
                .any(|bug| bug.category == Category::Silent)
        {
            scope += "; but see its known bug";
        }
        let gave_output =
            run.report.cases.iter().any(|case| {
                !case.damaged && matches!(case.verdict, Verdict::Pass | Verdict::Wrong)
            });
        let (word, evidence) = match (is_seen, gave_output) {
            (true, _) => ("Yes", scope),
            (false, true) => ("Not seen", scope),
            (false, false) => ("Unknown", "no output to judge".to_owned()),
        };
        Self {
            is_seen,
            word,
            evidence,
        }
    }
}

fn caveats(report: &Report) -> Vec<String> {
    let mut caveats = Vec::new();
    if let Some(incomplete) = &report.incomplete {
        let left = counted(incomplete.cases_left, "case");
        caveats.push(format!(
            "The run stopped with {left} to go: {}",
            brief(&incomplete.reason)
        ));
    }
    if let Some(first) = report.broken.first() {
        let broken = counted(report.broken.len(), "broken case");
        caveats.push(format!(
            "{broken} could not be run, such as {}: {}",
            first.id,
            brief(&first.message)
        ));
    }
    caveats
}

impl<'a> CauseOverview<'a> {
    fn of(group: &'a CauseGroup) -> Self {
        let smallest = group.cases[0];
        Self {
            category: group.category,
            title: brief(&group.title),
            link: group.link,
            count: group.cases.len(),
            example: printable(&smallest.id),
            message: brief(smallest.diagnosis.first().unwrap_or(&smallest.message)),
        }
    }
}

fn brief(text: &str) -> String {
    shortened(text, MAX_MESSAGE_CHARACTERS)
}
