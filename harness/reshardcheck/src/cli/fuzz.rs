//! `fuzz`: runs random cases against a backend, and shrinks and saves the first failure.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use reshardcheck_format::{Detail, Dtype, Error, FEATURES, Suite};
use reshardcheck_generators::{Draws, Sketch};
use reshardcheck_runner::report::Verdict;
use reshardcheck_runner::{Runner, TestCase};
use reshardcheck_support::text::{counted, one_line};

use super::backend::{BackendFlags, flag_words};
use super::console::{GOOD, case_bar};
use super::from_model::publish_folder;
use super::selection::SuiteName;
use super::{Status, failures};
use crate::corpus::build;

const EXAMPLES: &str = "\
Examples:
  reshardcheck fuzz --python my_backend.py --out findings/
  reshardcheck fuzz --seed 7 --suite exact --without view,target_view --dtypes float32,bfloat16 --out findings/ -- my-resharder {source} {output}";

/// Draws in a row that the options may rule out before they are taken to rule out everything.
const DRAWS: usize = 20_000;

/// Run random cases against a backend; shrink the first failure and save it as an ordinary case
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Fuzz {
    /// The folder to save a failing case in
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// One seed gives one run
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// How many cases to try
    #[arg(long, value_name = "N", default_value_t = 2000, value_parser = clap::value_parser!(u64).range(1..))]
    count: u64,
    /// Valid cases, damaged ones or both
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "exact,refuse"
    )]
    suite: Vec<SuiteName>,
    /// Features to leave out, as `list` shows them
    #[arg(long, value_name = "FEATURES", value_delimiter = ',', value_parser = feature)]
    without: Vec<String>,
    /// Only these dtypes
    #[arg(long, value_name = "DTYPES", value_delimiter = ',', value_parser = dtype)]
    dtypes: Vec<Dtype>,
    #[command(flatten)]
    backend: BackendFlags,
}

fn dtype(name: &str) -> Result<Dtype, String> {
    Dtype::from_name(name).ok_or_else(|| {
        format!(
            "the dtypes are {}",
            Dtype::ALL
                .iter()
                .map(|dtype| dtype.name())
                .collect::<Vec<_>>()
                .join(", ")
        )
    })
}

fn feature(name: &str) -> Result<String, String> {
    let names = || FEATURES.iter().map(|feature| feature.0);
    let is_known = names().any(|known| known == name)
        || Detail::from_name(name).is_some()
        || name
            .strip_prefix("dtype_")
            .is_some_and(|rest| dtype(rest).is_ok());
    is_known.then(|| name.to_owned()).ok_or_else(|| {
        format!(
            "the features are dtype_NAME, the details of refusals, and {}",
            names().collect::<Vec<_>>().join(", ")
        )
    })
}

impl Fuzz {
    pub(super) fn run(self) -> Result<Status> {
        let damaged = match [Suite::Exact, Suite::Refuse]
            .map(|suite| self.suite.iter().any(|name| name.includes(suite)))
        {
            [false, false] => bail!("fuzz makes cases of the suites exact and refuse only"),
            [true, false] => 0.0,
            [true, true] => 0.4,
            [false, true] => 1.0,
        };
        if self.out.exists() && !self.out.is_dir() {
            bail!("{} is not a folder", self.out.display());
        }
        let runner = self
            .backend
            .start(self.backend.timeout.or(Some(Duration::from_secs(20))), None)?;
        let (mut draws, bar, mut unsupported) = (
            Draws::new(self.seed, damaged),
            case_bar(self.count as usize),
            0,
        );
        for number in 1..=self.count {
            let (draw, case) = (draws
                .by_ref()
                .take(DRAWS)
                .find_map(|draw| self.case(&draw.sketch()).map(|case| (draw, case))))
            .context("the options leave no case to make")?;
            let verdict = runner.run(&case)?.report.verdict;
            if verdict.fails() {
                bar.set_message("shrinking");
                // A case that is inconclusive only shows that its control fails, which is the finding.
                let is_of_control = verdict == Verdict::Inconclusive;
                let case = |sketch: &Sketch| {
                    self.case(&if is_of_control {
                        sketch.undamaged()
                    } else {
                        sketch.clone()
                    })
                };
                let verdict_of =
                    |sketch: &Sketch| Some(runner.run(&case(sketch)?).ok()?.report.verdict);
                let wanted = if is_of_control {
                    verdict_of(&draw.sketch())
                } else {
                    Some(verdict)
                };
                let smallest = draw.shrink(
                    if wanted == Some(Verdict::Timeout) {
                        40
                    } else {
                        4000
                    },
                    |sketch| verdict_of(sketch) == wanted,
                );
                drop(bar);
                return self.save(
                    &runner,
                    &if is_of_control {
                        smallest.undamaged()
                    } else {
                        smallest
                    },
                    number,
                );
            }
            unsupported += u64::from(verdict == Verdict::Unsupported);
            bar.inc(1);
        }
        drop(bar);
        if unsupported == self.count {
            bail!(
                "every case is unsupported, so nothing was checked; narrow them with --without and --dtypes"
            );
        }
        say!(
            "{GOOD}No finding{GOOD:#} in {} of seed {}: {} passed, {unsupported} unsupported",
            counted(self.count, "case"),
            self.seed,
            self.count - unsupported
        );
        Ok(Status::Fine)
    }

    /// The sketch's case, if it makes one that the options allow.
    fn case(&self, sketch: &Sketch) -> Option<TestCase> {
        let is_allowed = |case: &TestCase| {
            let has_dtypes = self.dtypes.is_empty()
                || case
                    .case
                    .oracles
                    .iter()
                    .all(|oracle| self.dtypes.contains(&oracle.dtype));
            has_dtypes
                && !case
                    .case
                    .features
                    .iter()
                    .any(|feature| self.without.contains(feature))
        };
        let case = assemble(sketch, "fuzz", "")?;
        (is_allowed(&case) && case.control.as_deref().is_none_or(is_allowed)).then_some(case)
    }

    fn save(&self, runner: &Runner, sketch: &Sketch, number: u64) -> Result<Status> {
        let vanished = "the failing case can no longer be made";
        // The id follows from the content, so a folder that is already there holds this very case.
        let id = format!(
            "fuzz-{}",
            &assemble(sketch, "fuzz", "")
                .context(vanished)?
                .digest()
                .to_string()[7..19]
        );
        let description = "The smallest case that fuzzing found a backend to fail.";
        for recipe in sketch
            .recipes(&id, description)
            .iter()
            .rev()
            .filter(|recipe| !self.out.join(&recipe.id).exists())
        {
            let files = recipe.build().context(vanished)?;
            publish_folder(&self.out.join(&recipe.id), |staging| {
                files.iter().try_for_each(|(name, bytes)| {
                    fs::write(staging.join(name), bytes).map_err(Error::io("write in", &self.out))
                })
            })?;
        }
        let (case, folder) = (
            assemble(sketch, &id, description).context(vanished)?,
            self.out.join(&id).to_string_lossy().into_owned(),
        );
        let outcome = runner.run(&case)?;
        if !outcome.report.verdict.fails() {
            warn!(
                "the case did not fail when it was run again; the backend may not be deterministic"
            );
        }
        failures::print_in_full(
            &outcome,
            &self
                .backend
                .run_command(flag_words("--cases", folder.clone())),
        );
        say!(
            "Case {number} of seed {} failed. It was shrunk to {} and saved in {}",
            self.seed,
            counted(case.elements(), "element"),
            one_line(&folder)
        );
        Ok(Status::Finding)
    }
}

fn assemble(sketch: &Sketch, id: &str, description: &str) -> Option<TestCase> {
    let recipes = sketch.recipes(id, description);
    let mut case = build(&recipes[0]).ok()?;
    case.control = recipes.get(1).map(build).transpose().ok()?.map(Arc::new);
    Some(case)
}
