//! The names of the files that each rank saves, and the sets that they make.

use std::collections::BTreeMap;

use crate::folder::{Folder, NamedFile, number};

pub(super) const NAME: &str = "torch.save for each rank";

/// The files of one set, such as those of the model.
#[derive(Clone, Debug)]
pub(crate) struct PerRankFiles {
    /// The files that are present, by rank.
    pub(super) files: BTreeMap<u64, NamedFile>,
    /// This is `None` if the files are not told apart by a rank in their names.
    pub(super) pattern: Option<RankPattern>,
}

impl PerRankFiles {
    /// A set whose files are those of ranks 0, 1 and so on, whatever their names are.
    pub(crate) fn in_order(files: Vec<NamedFile>) -> Self {
        Self {
            files: (0..).zip(files).collect(),
            pattern: None,
        }
    }
}

/// What the names of a set's files share, around the rank's number.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RankPattern {
    before: String,
    after: String,
    /// The number of ranks that saved, where that is recorded.
    pub(super) world_size: Option<u64>,
}

impl RankPattern {
    /// Finds the pattern and the rank in a name such as `model_world_size_2_rank_0.pt`,
    /// `optimizer_0_rank1.bin` or `rng_state_3.pth`.
    pub(super) fn parse(name: &str) -> Option<(Self, u64)> {
        let (stem, extension) = name.rsplit_once('.')?;
        let before = stem.trim_end_matches(|c: char| c.is_ascii_digit());
        let word = before.trim_end_matches(['_', '-']);
        let has_rank = without_rank_word(word).is_some();
        let is_torchs = matches!(extension, "pt" | "pth" | "bin" | "pkl" | "ckpt");
        if !is_torchs || !has_rank && !matches!(word, "rng_state" | "random_states") {
            return None;
        }
        let mut pattern = Self {
            before: before.to_owned(),
            after: format!(".{extension}"),
            world_size: None,
        };
        if let Some((_, size)) = pattern.stem().rsplit_once("world_size_") {
            pattern.world_size = number(size);
        }
        Some((pattern, number(&stem[before.len()..])?))
    }

    /// The pattern `KEY_R.pt`, which torchtitan uses for each key of its state.
    pub(super) fn of_key(key: &str, world_size: Option<u64>) -> Self {
        Self {
            before: format!("{key}_"),
            after: ".pt".to_owned(),
            world_size,
        }
    }

    /// The name of the set, such as `model_world_size_2`.
    pub(super) fn stem(&self) -> &str {
        let word = self.before.trim_end_matches(['_', '-']);
        let stem = without_rank_word(word).unwrap_or(word);
        match stem.trim_end_matches(['_', '-', '.']) {
            "" => "ranks",
            stem => stem,
        }
    }

    pub(super) fn file(&self, folder: &Folder, rank: u64) -> NamedFile {
        folder.file(&format!("{}{rank}{}", self.before, self.after))
    }
}

/// Takes the word `rank`, or Megatron's `dprank` of a data loader, off the end of a name.
fn without_rank_word(name: &str) -> Option<&str> {
    let rest = name.strip_suffix("_dprank");
    rest.or(name
        .strip_suffix("rank")
        .filter(|rest| !rest.ends_with(char::is_alphabetic)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_give_the_stem_the_rank_and_the_world_size() {
        let (verl, rank) = RankPattern::parse("model_world_size_16_rank_12.pt").unwrap();
        assert_eq!(
            (verl.stem(), rank, verl.world_size),
            ("model_world_size_16", 12, Some(16))
        );
        let (accelerate, rank) = RankPattern::parse("optimizer_0_rank1.bin").unwrap();
        assert_eq!(
            (accelerate.stem(), rank, accelerate.world_size),
            ("optimizer_0", 1, None)
        );
        for name in [
            "frank1.pt",
            "rank-00000.safetensors",
            "model_rank.pt",
            "epoch_3.pt",
        ] {
            assert!(RankPattern::parse(name).is_none(), "{name}");
        }
    }
}
