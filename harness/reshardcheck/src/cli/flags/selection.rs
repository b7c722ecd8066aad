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
    /// A case folder, or a tree of them, in place of the built-in corpus. May be repeated
    #[arg(long, value_name = "PATH")]
    cases: Vec<PathBuf>,
    /// Only cases whose id matches. May be repeated
    #[arg(long, value_name = "GLOB", value_parser = glob)]
    filter: Vec<Glob>,
    /// Leave out cases whose id matches. May be repeated
    #[arg(long, value_name = "GLOB", value_parser = glob)]
    exclude: Vec<Glob>,
    /// Only a few dozen cases, selected_case to catch the most kinds of bug
    #[arg(long)]
    quick: bool,
    /// Only part I of N, counting from 1. `report` merges the parts
    #[arg(long, value_name = "I/N")]
    partition: Option<RunPart>,
    #[command(flatten)]
    kinds: KindFlags,
    #[command(flatten)]
    limits: LimitFlags,
}

/// Those that `fuzz` has too.
#[derive(Args)]
pub(crate) struct KindFlags {
    /// Suites, separated by commas [default: exact,refuse]
    #[arg(long, value_name = "LIST", value_delimiter = ',', ignore_case = true)]
    suite: Vec<SuiteName>,
    /// Only cases that have all these features, as `list` shows them
    #[arg(long, value_name = "FEATURES", value_delimiter = ',', value_parser = feature)]
    with: Vec<String>,
    /// Leave out cases that have any of these features
    #[arg(long, value_name = "FEATURES", value_delimiter = ',', value_parser = feature)]
    without: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum SuiteName {
    /// Valid input; the output must match bit for bit
    Exact,
    /// Data that is missing or contradicts itself
    Refuse,
    /// The format's other refusals, for backends that parse it themselves
    Manifest,
    /// Past 2^31 elements and 4 GiB, made at run time
    Large,
    /// Real architectures, in the conventions of their frameworks
    Models,
    /// exact, refuse, manifest and models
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

/// Broken cases are left out so that the others still run; this says so at the end.
pub(crate) fn fail_if_any(broken: &[BrokenCase]) -> Result<()> {
    let messages: Vec<&str> = broken.iter().map(|case| &*case.message).collect();
    if !messages.is_empty() {
        bail!("{}", messages.join("\n"));
    }
    Ok(())
}
