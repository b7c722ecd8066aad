//! The flags that choose cases, shared by `run` and `list`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use globset::{Glob, GlobBuilder};
use rayon::prelude::*;
use reshardcheck_format::{Digest, Hasher, Suite, features, to_compact_json};
use reshardcheck_generators::{QUICK, Recipe};
use reshardcheck_runner::TestCase;
use reshardcheck_runner::report::Partition;
use reshardcheck_support::text::counted;

use super::LimitFlags;
use super::backend::flag_words;
use crate::corpus::{Corpus, Entry};

#[derive(Args)]
#[command(next_help_heading = "Cases")]
pub(super) struct SelectionFlags {
    /// A case folder, or a tree of them, in place of the built-in corpus. May be repeated
    #[arg(long, value_name = "PATH")]
    cases: Vec<PathBuf>,
    /// Suites, separated by commas
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "exact,refuse"
    )]
    suite: Vec<SuiteName>,
    /// Only cases whose id matches. May be repeated
    #[arg(long, value_name = "GLOB", value_parser = glob)]
    filter: Vec<Glob>,
    /// Only a few dozen cases, chosen to catch the most kinds of bug
    #[arg(long)]
    quick: bool,
    /// Only part I of N, counting from 1. `report` merges the parts
    #[arg(long, value_name = "I/N", value_parser = partition)]
    partition: Option<(u64, u64)>,
    #[command(flatten)]
    limits: LimitFlags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum SuiteName {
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
    pub(super) fn includes(self, suite: Suite) -> bool {
        match suite {
            Suite::Exact => matches!(self, Self::Exact | Self::All),
            Suite::Refuse => matches!(self, Self::Refuse | Self::All),
            Suite::Manifest => matches!(self, Self::Manifest | Self::All),
            Suite::Models => matches!(self, Self::Models | Self::All),
            Suite::Large => self == Self::Large,
        }
    }
}

pub(super) fn glob(text: &str) -> Result<Glob, globset::Error> {
    GlobBuilder::new(text).backslash_escape(true).build()
}

fn partition(text: &str) -> Result<(u64, u64), &'static str> {
    let numbers = text
        .split_once('/')
        .and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
    numbers
        .filter(|&(index, count)| (1..=count).contains(&index))
        .ok_or("write I/N, with I from 1 to N")
}

pub(super) enum Chosen {
    Ready(Box<TestCase>),
    /// Made on disk when its turn comes.
    Large(&'static Recipe),
}

impl Chosen {
    /// Its id, suite, features and description.
    pub(super) fn summary(&self) -> (&str, Suite, Vec<String>, Option<&str>) {
        match self {
            Self::Ready(case) => (
                case.id(),
                case.suite,
                case.features(),
                case.description.as_deref(),
            ),
            Self::Large(recipe) => (
                &recipe.id,
                Suite::Large,
                features(&recipe.outline()),
                Some(&recipe.description),
            ),
        }
    }

    fn digest(&self) -> Digest {
        match self {
            Self::Ready(case) => case.digest(),
            Self::Large(recipe) => Digest::of(&to_compact_json(&recipe.outline())),
        }
    }
}

pub(super) struct Selection {
    pub(super) corpus: Corpus,
    /// Those of this part, sorted by id.
    pub(super) cases: Vec<Chosen>,
    /// Of the cases of all parts.
    pub(super) digest: Digest,
    pub(super) partition: Option<Partition>,
    broken: Vec<String>,
}

impl Selection {
    /// Broken cases are left out so that the others still run; this says so at the end.
    pub(super) fn fail_if_broken(&self) -> Result<()> {
        if self.broken.is_empty() {
            Ok(())
        } else {
            bail!("{}", self.broken.join("\n"))
        }
    }
}

impl SelectionFlags {
    pub(super) fn select(&self) -> Result<Selection> {
        let corpus = Corpus::open(&self.cases, self.limits.limits())?;
        for folder in &corpus.unrunnable {
            warn!(
                "{} is left out: no job can carry the refusal that it expects",
                folder.display()
            );
        }
        let filters: Vec<_> = self.filter.iter().map(Glob::compile_matcher).collect();
        let is_named = |entry: &&Entry| {
            (filters.is_empty() || filters.iter().any(|filter| filter.is_match(&entry.id)))
                && (!self.quick || QUICK.contains(&&*entry.id))
        };
        let is_in_suites = |entry: &&Entry| {
            entry
                .suite
                .is_none_or(|suite| self.suite.iter().any(|name| name.includes(suite)))
        };
        let entries: Vec<&Entry> = corpus
            .entries
            .iter()
            .filter(is_named)
            .filter(is_in_suites)
            .collect();
        match corpus
            .entries
            .iter()
            .filter(is_named)
            .find_map(|entry| entry.suite)
        {
            _ if !entries.is_empty() => {}
            Some(suite) => bail!("no case is selected; some would be with --suite {suite}"),
            None => bail!(
                "no case is selected of {}; a filter must match a whole id, so try '*TEXT*'",
                counted(corpus.entries.len(), "case")
            ),
        }
        let load = |entry: &&Entry| {
            let chosen = match entry.large_recipe() {
                Some(recipe) => Chosen::Large(recipe),
                None => corpus.load(entry).map(|(case, warnings)| {
                    warnings
                        .iter()
                        .for_each(|warning| warn!("{}: {warning}", case.id()));
                    Chosen::Ready(Box::new(case))
                })?,
            };
            Ok((chosen.digest(), chosen))
        };
        let (mut cases, mut broken, mut hasher, mut total_cases) =
            (Vec::new(), Vec::new(), Hasher::default(), 0);
        for loaded in entries
            .par_iter()
            .map(load)
            .collect::<Vec<Result<_, String>>>()
        {
            match loaded {
                Ok((digest, case)) => {
                    hasher.update(digest.bytes());
                    cases.extend(
                        self.partition
                            .is_none_or(|(index, count)| total_cases % count == index - 1)
                            .then_some(case),
                    );
                    total_cases += 1;
                }
                Err(why) => broken.push(why),
            }
        }
        let partition = self.partition.map(|(index, count)| Partition {
            index,
            count,
            total_cases,
        });
        let selection = Selection {
            corpus,
            cases,
            digest: hasher.finish(),
            partition,
            broken,
        };
        if total_cases == 0 {
            selection.fail_if_broken()?;
        }
        Ok(selection)
    }

    /// The words that select one case again.
    pub(super) fn only(&self, id: &str, suite: Suite) -> Vec<String> {
        let paths = self
            .cases
            .iter()
            .flat_map(|path| flag_words("--cases", path.to_string_lossy().into_owned()));
        let suite = (!matches!(suite, Suite::Exact | Suite::Refuse))
            .then(|| flag_words("--suite", suite.to_string()));
        let literal = globset::escape(id).replace('\\', "\\\\");
        paths
            .chain(suite.into_iter().flatten())
            .chain(flag_words("--filter", literal))
            .collect()
    }
}
