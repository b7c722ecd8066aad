//! Prints the results of a run.

use reshardcheck_conformance::batch::{BatchPlan, BatchResults};
use reshardcheck_conformance::run::ShownIn;
use reshardcheck_report::{BaselineComparison, Verdict};
use reshardcheck_runner::Outcome;
use reshardcheck_support::text::{counted, one_line};

use crate::cli::console::{BAD, GOOD, NOTICE};
use crate::cli::print::failures::{self, FEW};

pub(crate) fn print(plan: &BatchPlan, results: &BatchResults) {
    print_failures(plan, results);
    if plan.verbose {
        print_unsupported(results);
    }
    print_baseline_comparisons(results);
    print_summary(results);
}

fn print_failures(plan: &BatchPlan, results: &BatchResults) {
    let show = |outcome: &Outcome| {
        let reproduction = results.reproductions.get(&outcome.report.id);
        let rerun = plan.rerun_line(&outcome.report, reproduction, ShownIn::Terminal);
        failures::print_in_full(outcome, reproduction, &rerun);
    };
    let unexpected = results.unexpected_failures();
    let sign = results.failure_if_nothing_runs();
    match sign {
        // Hundreds of failures would all say the same.
        Some(sign) if unexpected.is_empty() || unexpected.len() > FEW && !plan.verbose => {
            show(sign)
        }
        _ => failures::print_grouped(&unexpected, &results.report.cases, plan.verbose, show),
    }
    if sign.is_some() {
        say!(
            "{BAD}The backend does not run{BAD:#} on these cases: no sound case passed, so no rejection counts."
        );
    }
}

fn print_unsupported(results: &BatchResults) {
    for case in &results.report.cases {
        if case.verdict == Verdict::Unsupported {
            let id = one_line(&case.id);
            say!(
                "{NOTICE}unsupported{NOTICE:#} {id}: {}",
                one_line(&case.message)
            );
        }
    }
}

fn print_baseline_comparisons(results: &BatchResults) {
    for case in &results.report.cases {
        let id = one_line(&case.id);
        match results.comparison(case) {
            Some(BaselineComparison::New) => say!(
                "{NOTICE}new{NOTICE:#} {id}: {}, and newer than the baseline",
                case.verdict
            ),
            Some(BaselineComparison::Deviates(how)) => say!("{BAD}baseline{BAD:#} {id}: {how}"),
            Some(BaselineComparison::AsExpected) | None => {}
        }
    }
    for id in &results.unknown_ids {
        say!(
            "{BAD}baseline{BAD:#} {}: unknown id; no such case exists",
            one_line(id)
        );
    }
}

fn print_summary(results: &BatchResults) {
    let report = &results.report;
    let is_complete = results.is_complete();
    let style = if is_complete && !results.has_finding() {
        GOOD
    } else {
        BAD
    };
    let backend = match &*report.backend.version {
        "unknown" => report.backend.name.clone(),
        _ => report.backend.to_string(),
    };
    say!(
        "{}: {style}{}{style:#}",
        one_line(&backend),
        report.summary()
    );
    match results.deviations() {
        0 if results.baseline.is_some() && is_complete => say!("The run keeps to the baseline."),
        0 => {}
        count if !is_complete => say!("{} from the baseline.", counted(count, "deviation")),
        count => say!(
            "{} from the baseline; --update-baseline records this run.",
            counted(count, "deviation")
        ),
    }
}
