//! What file names tell about a set: which files belong to it, and which are missing.

use std::collections::BTreeSet;

use reshardcheck_core::{Detail, Refusal};

use super::file::is_empty_safetensors;
use crate::folder::{Folder, absent, number};

/// A file name of the form `[shard-RANK-]STEM-NUMBER-of-COUNT[.VARIANT].EXTENSION`.
#[derive(Clone, Copy)]
pub(super) struct NumberedName<'a> {
    pub(super) rank: Option<u64>,
    stem: &'a str,
    number: u64,
    pub(super) count: u64,
    digits: usize,
    /// The rest of the name, from the count on.
    ending: &'a str,
}

/// What all saves of one model share in their names, however they are split.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FileFamily {
    /// The name before the extension, with its variant, as in `model.fp16`.
    pub(crate) stem: String,
    pub(crate) extension: String,
}

impl<'a> NumberedName<'a> {
    pub(super) fn parse(name: &'a str) -> Option<Self> {
        let (rest, ending) = name.rsplit_once("-of-")?;
        let (stem, position) = rest.rsplit_once('-')?;
        let ranked = stem
            .strip_prefix("shard-")
            .and_then(|rest| rest.split_once('-'));
        let ranked = ranked.and_then(|(rank, stem)| Some((Some(number(rank)?), stem)));
        let (rank, stem) = ranked.unwrap_or((None, stem));
        Some(Self {
            rank,
            stem,
            number: number(position)?,
            count: number(ending.split_once('.')?.0)?,
            digits: position.len(),
            ending,
        })
    }

    /// Whether a file of this number is rightly absent. DCP writes no shard for a number without
    /// tensors, and consolidates it to an empty file one folder up.
    fn had_no_tensors(self, number: u64, folder: &Folder) -> bool {
        let consolidated = Self { rank: None, ..self }.sibling(number);
        self.rank.is_some() && is_empty_safetensors(&folder.file(&format!("../{consolidated}")))
    }

    fn sibling(self, number: u64) -> String {
        let Self {
            stem,
            digits,
            ending,
            ..
        } = self;
        let prefix = if self.rank.is_some() { "shard-*-" } else { "" };
        format!("{prefix}{stem}-{number:0digits$}-of-{ending}")
    }
}

/// Whether the name says that the file is one of several.
pub(crate) fn is_numbered(name: &str) -> bool {
    NumberedName::parse(name).is_some_and(|it| it.count > 1 || it.rank.is_some())
}

impl FileFamily {
    pub(super) fn of(name: &str) -> Self {
        let whole = match NumberedName::parse(name) {
            Some(it) => {
                it.stem.to_owned() + it.ending.trim_start_matches(|c: char| c.is_ascii_digit())
            }
            None => name.to_owned(),
        };
        let (stem, extension) = whole.rsplit_once('.').unwrap_or((&whole, ""));
        Self {
            stem: stem.to_owned(),
            extension: extension.to_owned(),
        }
    }

    /// Returns the family that an index is for. A variant goes after "index", or in older releases
    /// before.
    pub(super) fn of_index(name: &str) -> Option<Self> {
        let mut words: Vec<&str> = name.strip_suffix(".json")?.split('.').collect();
        words.remove(words.iter().rposition(|&word| word == "index")?);
        let is_extension =
            |word: &&str| matches!(*word, "safetensors" | "bin" | "ckpt" | "pt" | "pth");
        let extension = words.remove(words.iter().rposition(is_extension)?);
        Some(Self {
            stem: words.join("."),
            extension: extension.to_owned(),
        })
    }
}

/// Returns the faults that show in the names of numbered files, if they are meant to be one whole
/// save.
pub(super) fn series_faults(folder: &Folder, names: &[&str]) -> Vec<Refusal> {
    let numbered: Vec<_> = names
        .iter()
        .filter_map(|name| NumberedName::parse(name))
        .collect();
    let Some(first) = numbered.first().filter(|_| numbered.len() == names.len()) else {
        return Vec::new();
    };
    let is_odd =
        |it: &NumberedName| it.count != first.count || it.rank.is_some() != first.rank.is_some();
    if let Some(odd) = numbered.iter().position(is_odd) {
        let why = format!("and {} are from different saves", folder.file(names[odd]));
        return vec![folder.file(names[0]).fault(Detail::ExtraShard, why)];
    }
    let numbers: BTreeSet<u64> = numbered.iter().map(|it| it.number).collect();
    // A few writers count from 0.
    let from = u64::from(!numbers.contains(&0));
    let is_accounted_for =
        |number: &u64| numbers.contains(number) || first.had_no_tensors(*number, folder);
    let missing = absent(from..from + first.count, is_accounted_for);
    let missing = missing.map(|number| folder.file(&first.sibling(number)));
    let mut faults: Vec<_> = missing
        .map(|file| file.fault(Detail::MissingShard, "is missing"))
        .collect();
    for (name, it) in names.iter().zip(&numbered) {
        if it.number > it.count {
            faults.push(
                folder
                    .file(name)
                    .fault(Detail::ExtraShard, "is past the end of its set"),
            );
        }
    }
    faults
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_name_a_variant_gives_one_family() {
        let family = FileFamily::of("model.fp16.safetensors");
        assert_eq!(family.stem, "model.fp16");
        for name in [
            "model.fp16-00001-of-00002.safetensors",
            "model-00001-of-00002.fp16.safetensors",
        ] {
            assert_eq!(FileFamily::of(name), family);
        }
        for name in [
            "model.safetensors.index.fp16.json",
            "model.safetensors.fp16.index.json",
        ] {
            assert_eq!(FileFamily::of_index(name).as_ref(), Some(&family));
        }
        assert_eq!(FileFamily::of_index("model_index.json"), None);
    }
}
