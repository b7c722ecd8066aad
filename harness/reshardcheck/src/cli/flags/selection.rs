//! The flags that choose cases, shared by `run` and `list`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use globset::{Glob, GlobBuilder};
use reshardcheck_case::Suite;
use reshardcheck_conformance::run::ConverterOptions;
use reshardcheck_conformance::selection::{Criteria, FeatureFilter, RunPart, Selection};
use reshardcheck_report::BrokenCase;

use crate::cli::flags::limits::LimitFlags;

#[derive(Args)]
#[command(next_help_heading = "Cases")]
pub(crate) struct SelectionFlags {
    /// Take the cases from this folder or tree of folders, in place of the built-in corpus. May be repeated
    #[arg(long, value_name = "PATH")]
    cases: Vec<PathBuf>,
    /// Take only cases whose whole id matches. May be repeated
    #[arg(long, value_name = "GLOB", value_parser = glob)]
    filter: Vec<Glob>,
    /// Leave out cases whose id matches. May be repeated
    #[arg(long, value_name = "GLOB", value_parser = glob)]
    exclude: Vec<Glob>,
    /// Take only a few dozen cases, which are chosen to catch the most kinds of bug
    #[arg(long)]
    quick: bool,
    /// Take only part I of N, counting from 1. `report` merges the parts
    #[arg(long, value_name = "I/N")]
    partition: Option<RunPart>,
    #[command(flatten)]
    kinds: KindFlags,
    #[command(flatten)]
    limits: LimitFlags,
}

/// The selection flags that `run` and `fuzz` share.
#[derive(Args)]
pub(crate) struct KindFlags {
    /// Take the cases of these suites, separated by commas [default: exact,refuse]
    #[arg(long, value_name = "LIST", value_delimiter = ',', ignore_case = true)]
    suite: Vec<SuiteName>,
    /// Take only cases that have all these features, as `list` shows them
    #[arg(long, value_name = "FEATURES", value_delimiter = ',', value_parser = feature)]
    with: Vec<String>,
    /// Leave out cases that have any of these features
    #[arg(long, value_name = "FEATURES", value_delimiter = ',', value_parser = feature)]
    without: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum SuiteName {
    /// The input is valid, and the output must match bit for bit
    Exact,
    /// The input lacks data or contradicts itself, and must be rejected
    Refuse,
    /// The input breaks another rule of the format. This is for backends that parse it themselves
    Manifest,
    /// The input has more than 2^31 elements or 4 GiB, and is made at run time
    Large,
    /// The input is a real architecture, in the convention of its framework
    Models,
    /// This stands for exact, refuse, manifest and models
    All,
}

impl SuiteName {
    fn suites(self) -> &'static [Suite] {
        match self {
            Self::Exact => &[Suite::Exact],
            Self::Refuse => &[Suite::Refuse],
            Self::Manifest => &[Suite::Manifest],
            Self::Large => &[Suite::Large],
            Self::Models => &[Suite::Models],
            Self::All => &[Suite::Exact, Suite::Refuse, Suite::Manifest, Suite::Models],
        }
    }
}

pub(crate) fn glob(text: &str) -> Result<Glob, globset::Error> {
    GlobBuilder::new(text).backslash_escape(true).build()
}

fn feature(name: &str) -> Result<String, &'static str> {
    match name.trim() {
        "" => Err("a feature's name is missing"),
        name => Ok(name.to_owned()),
    }
}

impl KindFlags {
    /// Returns a suite that was named and that `fuzz` cannot draw from. `all` stands for those that it can.
    pub(crate) fn suite_without_random_cases(&self) -> Option<Suite> {
        self.suite.iter().find_map(|name| match name {
            SuiteName::Manifest => Some(Suite::Manifest),
            SuiteName::Large => Some(Suite::Large),
            _ => None,
        })
    }

    pub(crate) fn criteria(&self, converter: &ConverterOptions) -> Criteria {
        Criteria {
            suites: self
                .suite
                .iter()
                .flat_map(|name| name.suites())
                .copied()
                .collect(),
            features: FeatureFilter {
                with: self.with.clone(),
                without: self.without.clone(),
            },
            staging: converter.staging.clone(),
            target_convention: converter.target_convention,
            ..Criteria::default()
        }
    }
}

impl SelectionFlags {
    pub(crate) fn criteria(&self, converter: &ConverterOptions) -> Criteria {
        Criteria {
            paths: self.cases.clone(),
            filters: self.filter.iter().map(Glob::compile_matcher).collect(),
            exclusions: self.exclude.iter().map(Glob::compile_matcher).collect(),
            quick: self.quick,
            part: self.partition,
            limits: self.limits.limits(),
            ..self.kinds.criteria(converter)
        }
    }
}

/// Selects the cases, and prints the warnings about them.
pub(crate) fn select(criteria: &Criteria) -> Result<Selection> {
    let selection = criteria.select()?;
    for warning in &selection.warnings {
        warn!("{warning}");
    }
    Ok(selection)
}

/// Fails with the messages of the broken cases, which were left out so that the others could run.
pub(crate) fn fail_if_any(broken: &[BrokenCase]) -> Result<()> {
    let messages: Vec<&str> = broken.iter().map(|case| &*case.message).collect();
    if !messages.is_empty() {
        bail!("{}", messages.join("\n"));
    }
    Ok(())
}
