//! Runs every faulty backend against the cases of the default run.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::sync::LazyLock;

use rayon::prelude::*;
use reshardcheck_case::Suite;
use reshardcheck_generators::{QUICK, Recipe, catalog};
use reshardcheck_report::{CaseReport, Verdict};
use reshardcheck_runner::{TestCase, stage_job};
use reshardcheck_support::Scratch;

use crate::all_faults::all_faults;
use crate::fault::Fault;
use crate::loaded_job::{LoadedJob, Output};
use crate::resharder::SOUND;
use crate::running::{case_named, make_case, runner};

/// A case is small if it is within this limit and the next. Every fault is run against every small
/// case.
const MOST_ELEMENTS: u64 = 1500;
const MOST_FRAGMENTS: usize = 101;

const QUICK_CASES: usize = 56;
/// The cases that `--quick` always has. They cover converters of ZeRO checkpoints, which few cases
/// can be staged for, and sizes that no small case has.
const QUICK_ALWAYS: &[&str] = &[
    "bad-extra-shard",
    "bad-missing-middle-zero3",
    "bad-replica-last-bit-large",
    "payload-past-1-mib",
    "tile-33-merge",
    "zero2-merge",
    "zero2-tied",
    "zero3-eleven-ranks",
    "zero3-frozen-and-buffer",
    "zero3-merge",
];

/// A small case, with its loaded job and the sound resharder's output.
pub(crate) struct SmallCase {
    pub(crate) case: TestCase,
    job: LoadedJob,
    sound: Option<Output>,
}

static CATALOG: LazyLock<Vec<Recipe>> = LazyLock::new(catalog);

fn is_default(suite: Suite) -> bool {
    matches!(suite, Suite::Exact | Suite::Refuse)
}

/// The small cases of the default run, smallest first.
pub(crate) static SMALL_CASES: LazyLock<Vec<SmallCase>> = LazyLock::new(|| {
    let scratch = Scratch::private(None).unwrap();
    let mut small_cases = Vec::new();
    for recipe in CATALOG.iter() {
        if is_default(recipe.suite()) && !recipe.is_heavy() && recipe.elements() <= MOST_ELEMENTS {
            small_cases.extend(small_case(make_case(recipe, &CATALOG).unwrap(), &scratch));
        }
    }
    small_cases.sort_by_key(|small_case| (small_case.case.elements(), small_case.job.source.len()));
    small_cases
});

fn small_case(case: TestCase, scratch: &Scratch) -> Option<SmallCase> {
    let folder = scratch.path().join(case.id());
    stage_job(&case, &folder).unwrap();
    let job = LoadedJob::load(&folder);
    if job.source.len().max(job.target.len()) > MOST_FRAGMENTS {
        return None;
    }
    let sound = SOUND.reshard(job.clone());
    Some(SmallCase { case, job, sound })
}

/// The failures of each fault, as the runner judged them.
pub(crate) static FAILURES: LazyLock<BTreeMap<String, Vec<CaseReport>>> = LazyLock::new(|| {
    LazyLock::force(&SMALL_CASES);
    let faults: Vec<&Fault> = all_faults().collect();
    let named_failures = |fault: &&Fault| (fault.name.to_owned(), failures(fault));
    // This needs its own pool, because the global one must stay free for the parser that the runs
    // call.
    let pool = rayon::ThreadPoolBuilder::new().build().unwrap();
    pool.install(|| {
        faults
            .par_iter()
            .with_max_len(1)
            .map(named_failures)
            .collect()
    })
});

fn failures(fault: &Fault) -> Vec<CaseReport> {
    let runner = runner(fault.resharder);
    let mut reports = Vec::new();
    for small_case in SMALL_CASES.iter() {
        // If the fault changes nothing, the verdict is the sound resharder's, which another test
        // requires to be a pass.
        if fault.resharder.reshard(small_case.job.clone()) != small_case.sound {
            reports.push(runner.run(&small_case.case).unwrap().report);
        }
    }
    if let Some(id) = fault.catching_case {
        reports.push(runner.run(&case_named(id, &CATALOG)).unwrap().report);
    }
    reports
}

/// Returns the ids of the cases of the default run that catch `fault`.
fn catching_cases(fault: &Fault) -> Vec<&'static str> {
    let failures = FAILURES[fault.name]
        .iter()
        .filter(|failure| is_default(failure.suite));
    failures.map(|failure| failure.id.as_str()).collect()
}

#[test]
fn the_sound_model_passes_the_cases_that_catch_the_faulty_ones() {
    let runner = runner(SOUND);
    let passes = |case: &TestCase| {
        let report = runner.run(case).unwrap().report;
        assert_eq!(
            report.verdict,
            Verdict::Pass,
            "{}: {}",
            report.id,
            report.message
        );
    };
    for small_case in SMALL_CASES.iter() {
        passes(&small_case.case);
    }
    for id in all_faults().filter_map(|fault| fault.catching_case) {
        passes(&case_named(id, &CATALOG));
    }
}

#[test]
fn the_default_run_catches_every_faulty_backend_but_the_one_that_reads_a_stray_file() {
    let survivors = all_faults().filter(|fault| catching_cases(fault).is_empty());
    let survivors: Vec<&str> = survivors.map(|fault| fault.name).collect();
    assert_eq!(survivors, ["stale-files-globbed"]);
}

#[test]
fn every_changed_answer_fails_and_each_faulty_backend_passes_simple_cases() {
    let sound_cases = SMALL_CASES
        .iter()
        .filter(|small_case| !small_case.case.is_damaged())
        .count();
    for (name, failures) in FAILURES.iter() {
        for CaseReport {
            id,
            verdict,
            message,
            ..
        } in failures
        {
            let is_caught = verdict.fails() && *verdict != Verdict::Crashed;
            assert!(is_caught, "{name} on {id} is {verdict}: {message}");
        }
        let failed = failures
            .iter()
            .filter(|failure| failure.suite == Suite::Exact)
            .count();
        assert!(
            failed + 20 <= sound_cases,
            "{name} fails {failed} sound cases, so it is no plausible resharder"
        );
    }
}

fn is_caught_by_quick(fault: &Fault) -> bool {
    catching_cases(fault).iter().any(|id| QUICK.contains(id))
}

fn summary(kind: &str, faults: &[&Fault]) -> String {
    let by_default = faults
        .iter()
        .filter(|fault| !catching_cases(fault).is_empty())
        .count();
    let by_quick = faults
        .iter()
        .filter(|fault| is_caught_by_quick(fault))
        .count();
    format!(
        "{} {kind}: the default run catches {by_default}, and --quick {by_quick}.\n",
        faults.len()
    )
}

#[test]
fn the_snapshot_says_which_cases_catch_which_fault() {
    let all: Vec<&Fault> = all_faults().collect();
    let reported: Vec<&Fault> = all_faults()
        .filter(|fault| fault.report.is_some())
        .collect();
    let mut text =
        summary("faulty backends", &all) + &summary("of them have a public report", &reported);
    text.push_str("Each meets every small case, and a large one only where it names it. The smallest come first.\n\n");
    for fault in all {
        let ids: Vec<&str> = FAILURES[fault.name]
            .iter()
            .map(|failure| &*failure.id)
            .collect();
        let note = match catching_cases(fault)[..] {
            [] => ", only with --suite manifest",
            _ if is_caught_by_quick(fault) => "",
            _ => ", none in --quick",
        };
        writeln!(text, "{}: caught by {}{note}", fault.name, ids.len()).unwrap();
        if let Some(link) = fault.report {
            writeln!(text, "    {link}").unwrap();
        }
        let more = if ids.len() > 12 { ", ..." } else { "" };
        writeln!(text, "    {}{more}", ids[..ids.len().min(12)].join(", ")).unwrap();
    }
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path("../../../../reports");
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.bind(|| insta::assert_snapshot!("faulty-backends", text));
}

/// Returns how much each case would add to the `chosen` ones. A publicly reported fault counts for
/// more than one of our own.
fn gains(chosen: &BTreeSet<&str>) -> BTreeMap<&'static str, u32> {
    let mut gains = BTreeMap::new();
    for fault in all_faults() {
        let ids = catching_cases(fault);
        if !ids.iter().any(|id| chosen.contains(id)) {
            for id in ids {
                *gains.entry(id).or_default() += if fault.report.is_some() { 5 } else { 1 };
            }
        }
    }
    gains
}

#[test]
fn quick_is_the_greedy_cover_and_catches_the_reported_kinds_that_the_default_run_does() {
    let mut chosen: BTreeSet<&str> = QUICK_ALWAYS.iter().copied().collect();
    for _ in chosen.len()..QUICK_CASES {
        let gains = gains(&chosen);
        // The last of equal cases wins, and in this order that is the smallest.
        let ids = SMALL_CASES
            .iter()
            .rev()
            .map(|small_case| small_case.case.id());
        chosen.extend(ids.max_by_key(|id| gains.get(id)));
    }
    assert!(
        chosen.iter().eq(QUICK),
        "QUICK in the catalog should be {:?}",
        Vec::from_iter(&chosen)
    );
    for fault in all_faults().filter(|fault| fault.report.is_some()) {
        assert_eq!(
            is_caught_by_quick(fault),
            !catching_cases(fault).is_empty(),
            "{}",
            fault.name
        );
    }
}
