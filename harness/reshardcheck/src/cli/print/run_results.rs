//! Prints what a run has shown.

use reshardcheck_conformance::run::{Audience, Completeness, Conclusion, RunPlan};
use reshardcheck_report::{Standing, Verdict};
use reshardcheck_runner::Outcome;
use reshardcheck_support::text::{counted, one_line};

use crate::cli::console::{BAD, GOOD, NOTICE};
use crate::cli::print::failures::{self, FEW};

pub(crate) fn print(plan: &RunPlan, conclusion: &Conclusion) {
    print_failures(plan, conclusion);
    if plan.verbose {
        print_unsupported(conclusion);
    }
    print_standings(conclusion);
    print_summary(conclusion);
}

fn print_failures(plan: &RunPlan, conclusion: &Conclusion) {
    let show = |outcome: &Outcome| {
        let reproduction = conclusion.reproductions.get(&outcome.report.id);
        let rerun = plan.rerun_line(&outcome.report, reproduction, Audience::ThisShell);
        failures::print_in_full(outcome, reproduction, &rerun);
    };
    let unexpected = conclusion.unexpected_failures();
    let sign = conclusion.sign_of_not_running();
    match sign {
        // Hundreds of failures would all say the same.
        Some(sign) if unexpected.is_empty() || unexpected.len() > FEW && !plan.verbose => {
            show(sign)
        }
        _ => failures::print_grouped(&unexpected, &conclusion.report.cases, plan.verbose, show),
    }
    if sign.is_some() {
        say!(
            "{BAD}The backend does not run{BAD:#} on these cases: no sound case passed, so no rejection counts."
        );
    }
}

fn print_unsupported(conclusion: &Conclusion) {
    for case in &conclusion.report.cases {
        if case.verdict == Verdict::Unsupported {
            let id = one_line(&case.id);
            say!(
                "{NOTICE}unsupported{NOTICE:#} {id}: {}",
                one_line(&case.message)
            );
        }
    }
}

fn print_standings(conclusion: &Conclusion) {
    for case in &conclusion.report.cases {
        let id = one_line(&case.id);
        match conclusion.standing(case) {
            Some(Standing::New) => say!(
                "{NOTICE}new{NOTICE:#} {id}: {}, and newer than the baseline",
                case.verdict
            ),
            Some(Standing::Deviates(how)) => say!("{BAD}baseline{BAD:#} {id}: {how}"),
            Some(Standing::AsExpected) | None => {}
        }
    }
    for id in &conclusion.unknown_ids {
        say!(
            "{BAD}baseline{BAD:#} {}: unknown id; no such case exists",
            one_line(id)
        );
    }
}

fn print_summary(conclusion: &Conclusion) {
    let report = &conclusion.report;
    let is_complete = conclusion.completeness() == Completeness::Complete;
    let style = if is_complete && !conclusion.has_finding() {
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
    match conclusion.deviations() {
        0 if conclusion.baseline.is_some() && is_complete => say!("The run keeps to the baseline."),
        0 => {}
        count if !is_complete => say!("{} from the baseline.", counted(count, "deviation")),
        count => say!(
            "{} from the baseline; --update-baseline records this run.",
            counted(count, "deviation")
        ),
    }
}
