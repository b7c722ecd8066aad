//! What file names tell about a set: which files are missing, and which are left from another save.

use std::collections::{BTreeSet, HashSet};

use reshardcheck_format::{Detail, Refusal};
use reshardcheck_support::text::quoted;

use super::file::Kind;
use crate::folder::{Folder, number, some_of};

/// `[shard-RANK-]STEM-NUMBER-of-COUNT.EXTENSION`
#[derive(Clone, Copy)]
pub(super) struct Numbered<'a> {
    pub(super) rank: Option<u64>,
    stem: &'a str,
    number: u64,
    pub(super) count: u64,
    digits: (usize, usize),
    extension: &'a str,
}

impl<'a> Numbered<'a> {
    pub(super) fn parse(name: &'a str) -> Option<Self> {
        let (rest, extension) = name.rsplit_once('.')?;
        let (rest, count) = rest.rsplit_once("-of-")?;
        let (stem, position) = rest.rsplit_once('-')?;
        let ranked = stem
            .strip_prefix("shard-")
            .and_then(|rest| rest.split_once('-'));
        let ranked = ranked.and_then(|(rank, stem)| Some((Some(number(rank)?), stem)));
        let (rank, stem) = ranked.unwrap_or((None, stem));
        let digits = (position.len(), count.len());
        Some(Self {
            rank,
            stem,
            number: number(position)?,
            count: number(count)?,
            digits,
            extension,
        })
    }

    fn sibling(self, number: u64) -> String {
        let Self {
            stem,
            count,
            digits: (width, count_width),
            extension,
            ..
        } = self;
        let prefix = if self.rank.is_some() { "shard-*-" } else { "" };
        format!("{prefix}{stem}-{number:0width$}-of-{count:0count_width$}.{extension}")
    }
}

/// The stem and extension that all saves of one model share, however they are split.
pub(super) fn family(name: &str) -> (&str, &str) {
    match Numbered::parse(name) {
        Some(numbered) => (numbered.stem, numbered.extension),
        None => name.rsplit_once('.').unwrap_or((name, "")),
    }
}

/// Checks that the files of one family, which no index lists, are one whole save.
pub(super) fn check_series(names: &[&str]) -> Result<(), Refusal> {
    let series = |name| Numbered::parse(name).map(|it| (it.count, it.rank.is_some()));
    if let Some(odd) = names.iter().find(|name| series(name) != series(names[0])) {
        let why = format!(
            "{} and {} are from different saves",
            quoted(names[0]),
            quoted(odd)
        );
        return Err(Detail::ExtraShard.because(why));
    }
    let Some(first) = Numbered::parse(names[0]) else {
        return Ok(());
    };
    let numbers: BTreeSet<u64> = names
        .iter()
        .filter_map(|name| Some(Numbered::parse(name)?.number))
        .collect();
    // A few writers count from 0.
    let mut expected = if numbers.contains(&0) {
        0..first.count
    } else {
        1..first.count + 1
    };
    if let Some(absent) = expected.find(|number| !numbers.contains(number)) {
        return Err(
            Detail::MissingShard.because(format!("{} is missing", quoted(&first.sibling(absent))))
        );
    }
    match names
        .iter()
        .find(|name| Numbered::parse(name).is_some_and(|it| it.number > it.count))
    {
        Some(name) => {
            Err(Detail::ExtraShard.because(format!("{} is past the end of its set", quoted(name))))
        }
        None => Ok(()),
    }
}

/// Refuses files of the same family as those read, and mentions other weights of the same kind.
pub(super) fn check_others(
    folder: &Folder,
    read: &[&str],
    complaint: &str,
    caveats: &mut Vec<String>,
) -> Result<(), Refusal> {
    let families: HashSet<_> = read.iter().map(|name| family(name)).collect();
    let extensions: HashSet<_> = families.iter().map(|&(_, extension)| extension).collect();
    let read: HashSet<_> = read.iter().collect();
    let (stale, others): (Vec<&str>, Vec<&str>) = (folder.names())
        .filter(|name| !read.contains(name) && extensions.contains(family(name).1))
        .filter(|name| Kind::by_extension(name).is_some() && !is_trainer_state(name))
        .partition(|name| families.contains(&family(name)));
    if !stale.is_empty() {
        return Err(Detail::ExtraShard.because(format!(
            "{complaint} {}; left by an earlier save?",
            some_of(&stale)
        )));
    }
    if !others.is_empty() {
        caveats.push(format!(
            "Other weights in the folder were not read: {}.",
            some_of(&others)
        ));
    }
    Ok(())
}

/// What the Hugging Face trainer saves beside the weights.
pub(super) fn is_trainer_state(name: &str) -> bool {
    matches!(
        name,
        "training_args.bin"
            | "optimizer.bin"
            | "optimizer.pt"
            | "scheduler.bin"
            | "scheduler.pt"
            | "scaler.pt"
    ) || name.starts_with("rng_state")
}
