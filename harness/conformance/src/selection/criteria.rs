//! Describes which cases a user has asked for.

use std::path::PathBuf;
use std::str::FromStr;

use globset::GlobMatcher;
use reshardcheck_case::{Case, Suite};
use reshardcheck_core::Limits;
use reshardcheck_formats::stage::{SourceFormat, Staging};
use reshardcheck_generators::QUICK;
use reshardcheck_models::Convention;
use reshardcheck_report::Flag;

use super::features::FeatureFilter;
use super::selected_case::SelectedCase;

#[derive(Clone, Default)]
pub struct Criteria {
    /// The folders to take cases from. If the list is empty, the corpus is the built-in one.
    pub paths: Vec<PathBuf>,
    /// The suites that were asked for. If the list is empty, the default suites are used.
    pub suites: Vec<Suite>,
    /// If this list is not empty, a case's id must match one of its patterns.
    pub filters: Vec<GlobMatcher>,
    pub exclusions: Vec<GlobMatcher>,
    pub features: FeatureFilter,
    pub quick: bool,
    pub part: Option<RunPart>,
    pub staging: Option<Staging>,
    pub target_convention: Option<Convention>,
    pub limits: Limits,
}

/// One part of a split run. It has every `count`-th case, starting at the `index`-th and counting from 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RunPart {
    pub(super) index: u64,
    pub(super) count: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("write I/N, with I from 1 to N")]
pub struct BadRunPart;

impl FromStr for RunPart {
    type Err = BadRunPart;

    fn from_str(text: &str) -> Result<Self, BadRunPart> {
        let (index, count) = text.split_once('/').ok_or(BadRunPart)?;
        let index = index.trim().parse().map_err(|_| BadRunPart)?;
        let count = count.trim().parse().map_err(|_| BadRunPart)?;
        if !(1..=count).contains(&index) {
            return Err(BadRunPart);
        }
        Ok(Self { index, count })
    }
}

impl RunPart {
    pub(super) fn has(self, position: usize) -> bool {
        position as u64 % self.count == self.index - 1
    }
}

impl Criteria {
    /// Returns the suites that were asked for, or else the default ones.
    pub fn effective_suites(&self) -> &[Suite] {
        match &self.suites[..] {
            [] => self.default_suites(),
            asked => asked,
        }
    }

    fn default_suites(&self) -> &'static [Suite] {
        let format = self.staging.as_ref().map(Staging::format);
        let holds_only_models = format.is_some_and(SourceFormat::needs_model);
        if holds_only_models || self.target_convention.is_some() {
            &[Suite::Models]
        } else if self.paths.is_empty() {
            &[Suite::Exact, Suite::Refuse]
        } else {
            &[Suite::Exact, Suite::Refuse, Suite::Models]
        }
    }

    pub(super) fn admits_id(&self, id: &str) -> bool {
        let matches = |globs: &[GlobMatcher]| globs.iter().any(|glob| glob.is_match(id));
        (self.filters.is_empty() || matches(&self.filters)) && !matches(&self.exclusions)
    }

    /// Tells whether `--quick` may pick a case. It keeps to a fixed list, except for models and for real formats.
    pub(super) fn may_be_quick(&self, id: &str, suite: Suite) -> bool {
        !self.quick || QUICK.contains(&id) || self.staging.is_some() || suite == Suite::Models
    }

    /// Returns the convention that model cases must end in. A converter of real formats is expected to write `hf` by
    /// default.
    pub fn convention(&self) -> Option<Convention> {
        let implied = self.staging.as_ref().map(|_| Convention::Hf);
        self.target_convention.or(implied)
    }

    pub fn admits_target(&self, case: &Case) -> bool {
        match &case.model {
            Some(model) => self
                .convention()
                .is_none_or(|wanted| model.target.convention == wanted),
            None => self.target_convention.is_none(),
        }
    }

    /// Tells whether the source format, if there is one, can hold the case.
    pub fn can_stage(&self, case: &Case) -> bool {
        self.staging
            .as_ref()
            .is_none_or(|staging| staging.admits(case).is_ok())
    }

    /// Does the same for a selected case, whose whole record is made only if there is a source format.
    pub fn can_stage_selected(&self, case: &SelectedCase) -> bool {
        self.staging.is_none() || self.can_stage(&case.record_with_pieces())
    }

    /// Returns the flags that select one of the cases again. They do not include the converter's options.
    pub fn flags_for(&self, id: &str, suite: Suite) -> Vec<Flag> {
        let cases = self
            .paths
            .iter()
            .map(|path| Flag::new("--cases", path.display()));
        let mut flags: Vec<Flag> = cases.collect();
        if !self.default_suites().contains(&suite) {
            flags.push(Flag::new("--suite", suite));
        }
        flags.push(Flag::new(
            "--filter",
            globset::escape(id).replace('\\', "\\\\"),
        ));
        flags.extend(self.limit_flags());
        flags
    }

    /// Returns the flags of the limits that are not at their defaults.
    pub(super) fn limit_flags(&self) -> Vec<Flag> {
        let mut flags = Vec::new();
        if self.limits.manifest_bytes != Limits::default().manifest_bytes {
            flags.push(Flag::new(
                "--max-manifest-bytes",
                self.limits.manifest_bytes,
            ));
        }
        if self.limits.fragments != Limits::default().fragments {
            flags.push(Flag::new("--max-fragments", self.limits.fragments));
        }
        flags
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_count_from_one_and_divide_the_cases() {
        for wrong in ["0/3", "4/3", "1/0", "1", "a/b", "-1/2"] {
            assert!(wrong.parse::<RunPart>().is_err(), "{wrong}");
        }
        let part: RunPart = "2/3".parse().unwrap();
        let positions: Vec<usize> = (0..8).filter(|&position| part.has(position)).collect();
        assert_eq!(positions, [1, 4, 7]);
    }

    #[test]
    fn a_target_convention_makes_models_the_default() {
        let mut criteria = Criteria::default();
        assert_eq!(criteria.effective_suites(), [Suite::Exact, Suite::Refuse]);
        criteria.target_convention = Some(Convention::Vllm);
        assert_eq!(criteria.effective_suites(), [Suite::Models]);
    }
}
