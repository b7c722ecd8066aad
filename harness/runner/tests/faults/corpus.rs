//! Every faulty backend against every case.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::LazyLock;

use rayon::prelude::*;
use reshardcheck_format::Suite;
use reshardcheck_generators::{QUICK, catalog};
use reshardcheck_runner::report::{CaseReport, Verdict};
use reshardcheck_runner::{TestCase, stage_job};
use reshardcheck_support::Scratch;

use crate::model::{Output, SOUND, Work};
use crate::{all_faults, build, reported, runner};

const QUICK_CASES: usize = 48;
/// `--quick` also serves converters of real formats, and only these kinds of case can be staged as ZeRO.
const QUICK_ALWAYS: &[&str] = &[
    "bad-missing-middle-zero3",
    "zero2-merge",
    "zero2-tied",
    "zero3-frozen-and-buffer",
    "zero3-merge",
];

pub(crate) struct Trial {
    pub(crate) case: TestCase,
    work: Work,
    sound: Option<Output>,
}

/// Smallest first. The model parses no manifests, so of that suite it gets only the stale shard.
pub(crate) static TRIALS: LazyLock<Vec<Trial>> = LazyLock::new(|| {
    let (recipes, scratch) = (catalog(), Scratch::private(None).unwrap());
    let trial = |recipe| {
        let case = build(recipe, &recipes).unwrap();
        stage_job(&case, &scratch.path().join(case.id())).unwrap();
        let work = Work::load(&scratch.path().join(case.id()));
        Trial {
            case,
            sound: SOUND.reshard(work.clone()),
            work,
        }
    };
    let mut trials: Vec<Trial> = recipes
        .iter()
        .filter(|recipe| recipe.suite() != Suite::Manifest || recipe.id == "bad-extra-shard")
        .map(trial)
        .collect();
    trials.sort_by_key(|trial| (trial.case.elements(), trial.case.case.fragments.len()));
    trials
});

/// Each fault's failures, as the runner judged them.
pub(crate) static FAILURES: LazyLock<Vec<(&str, Vec<CaseReport>)>> = LazyLock::new(|| {
    let (faults, trials) = (all_faults().collect::<Vec<_>>(), &*TRIALS);
    let failures = |&&(name, model): &&(&'static str, _)| {
        // Where a fault changes nothing, the verdict is the sound model's, which another test holds to a pass.
        let (model, runner): (crate::model::Model, _) = (model, runner(model));
        let changed = trials
            .iter()
            .filter(|trial| model.reshard(trial.work.clone()) != trial.sound);
        (
            name,
            changed
                .map(|trial| runner.run(&trial.case).unwrap().report)
                .collect(),
        )
    };
    // A pool of its own: the global one must stay free for the parser, which the runs call into.
    rayon::ThreadPoolBuilder::new()
        .build()
        .unwrap()
        .install(|| faults.par_iter().with_max_len(1).map(failures).collect())
});

#[test]
fn the_sound_model_passes_every_case() {
    let runner = runner(SOUND);
    for Trial { case, .. } in TRIALS.iter() {
        let report = runner.run(case).unwrap().report;
        assert_eq!(
            report.verdict,
            Verdict::Pass,
            "{}: {}",
            report.id,
            report.message
        );
    }
}

#[test]
fn no_faulty_backend_survives_and_each_passes_simple_cases() {
    assert_eq!(reported::FAULTS.len(), 40);
    let valid = TRIALS
        .iter()
        .filter(|trial| trial.case.suite == Suite::Exact)
        .count();
    let survivors: Vec<_> = FAILURES
        .iter()
        .filter(|(_, failures)| failures.is_empty())
        .map(|fault| fault.0)
        .collect();
    assert!(survivors.is_empty(), "these survive: {survivors:?}");
    for (name, failures) in FAILURES.iter() {
        for failure in failures {
            let is_caught = matches!(
                failure.verdict,
                Verdict::Wrong | Verdict::Accepted | Verdict::Refused
            );
            assert!(
                is_caught,
                "{name} changed its answer to {}, and the verdict is {}: {}",
                failure.id, failure.verdict, failure.message
            );
        }
        let passed = valid
            - failures
                .iter()
                .filter(|failure| failure.suite == Suite::Exact)
                .count();
        assert!(
            passed >= 20,
            "{name} passes only {passed} valid cases, so it is no plausible resharder"
        );
    }
}

#[test]
fn the_snapshot_says_which_cases_catch_which_fault() {
    let mut table = String::new();
    for (name, failures) in FAILURES.iter() {
        let ids: Vec<&str> = failures.iter().map(|failure| &*failure.id).collect();
        let quick = if ids.iter().any(|id| QUICK.contains(id)) {
            ""
        } else {
            ", none in --quick"
        };
        let more = if ids.len() > 12 { ", ..." } else { "" };
        writeln!(
            table,
            "{name}: caught by {}{quick}\n    {}{more}",
            ids.len(),
            ids[..ids.len().min(12)].join(", ")
        )
        .unwrap();
    }
    let caught = FAILURES
        .iter()
        .filter(|(_, failures)| failures.iter().any(|failure| QUICK.contains(&&*failure.id)))
        .count();
    let heading = format!(
        "{} faulty backends, {caught} of them caught by --quick. The smallest cases come first.",
        FAILURES.len()
    );
    insta::with_settings!({snapshot_path => "../../../../reports", prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!("faulty-backends", format!("{heading}\n\n{table}"));
    });
}

#[test]
fn quick_is_the_greedy_cover_and_catches_every_reported_kind() {
    let catchers: Vec<BTreeSet<&str>> = FAILURES
        .iter()
        .map(|(_, failures)| failures.iter().map(|failure| &*failure.id).collect())
        .collect();
    let mut chosen: BTreeSet<&str> = QUICK_ALWAYS.iter().copied().collect();
    while chosen.len() < QUICK_CASES {
        // A reported kind counts for more than one of our own, and of equals the smaller case wins.
        let open: Vec<_> = catchers
            .iter()
            .enumerate()
            .filter(|(_, ids)| ids.is_disjoint(&chosen))
            .collect();
        let gain = |id: &&str| {
            open.iter()
                .filter(|(_, ids)| ids.contains(id))
                .map(|&(at, _)| if at < reported::FAULTS.len() { 5 } else { 1 })
                .sum::<u32>()
        };
        let ids = TRIALS.iter().rev().map(|trial| trial.case.id());
        chosen.extend(ids.filter(|id| !chosen.contains(id)).max_by_key(gain));
    }
    assert!(
        catchers[..reported::FAULTS.len()]
            .iter()
            .all(|ids| !ids.is_disjoint(&chosen))
    );
    assert!(
        chosen.iter().eq(QUICK),
        "QUICK in the catalog should be {:?}",
        Vec::from_iter(&chosen)
    );
}
