//! One `torch.save` file for each rank, as verl, accelerate and torchtitan write sharded state.

mod files;
mod reader;
mod torchtitan;

use std::collections::BTreeMap;

use reshardcheck_core::Error;

pub(crate) use self::files::PerRankFiles;
use self::files::{NAME, RankPattern};
pub(crate) use self::reader::is_own_to_a_rank;
use self::torchtitan::{METADATA_FILE, SaveMetadata, key_and_rank};
use crate::error::OpenError;
use crate::folder::NamedFile;
use crate::format::{Detected, FileRole, Format, PartInput, Precedence, Unclaimed};
use crate::opened::{Opened, ReadOptions};
use crate::part_kind::{PartKind, kind_of_file};

/// The files that are present, by their pattern and then by their rank.
type Sets = BTreeMap<RankPattern, BTreeMap<u64, NamedFile>>;

impl Format for PerRankFiles {
    fn name(&self) -> &'static str {
        NAME
    }

    fn detect(unclaimed: &mut Unclaimed) -> Vec<Detected> {
        let mut sets = Sets::new();
        for name in unclaimed.take_files(|name| RankPattern::parse(name).is_some()) {
            if let Some((pattern, rank)) = RankPattern::parse(&name) {
                sets.entry(pattern)
                    .or_default()
                    .insert(rank, unclaimed.folder.file(&name));
            }
        }
        let mut parts = parts_of(sets, unclaimed.default_kind);
        let metadata = match torchtitan::read_metadata(unclaimed.folder, unclaimed.limits) {
            Ok(metadata) => metadata,
            Err(Error::Refused(fault)) => {
                unclaimed.faults.push(fault);
                Some(SaveMetadata::default())
            }
            Err(Error::System(_)) => Some(SaveMetadata::default()),
        };
        if let Some(metadata) = metadata {
            parts.extend(parts_of(
                torchtitan_sets(&metadata, unclaimed),
                PartKind::TrainerState,
            ));
        }
        parts
    }

    fn role_of(file: &NamedFile) -> Option<FileRole> {
        let is_torchtitans =
            key_and_rank(&file.name).is_some() && file.path.with_file_name(METADATA_FILE).exists();
        (is_torchtitans || RankPattern::parse(&file.name).is_some()).then_some(FileRole::OneOfSet)
    }

    fn open(&self, part: &PartInput, options: &ReadOptions) -> Result<Opened, OpenError> {
        reader::read(
            part.folder,
            self,
            part.kind == PartKind::Model,
            options.limits,
        )
    }
}

/// A key that the metadata lists makes a set even if all its files are lost.
fn torchtitan_sets(metadata: &SaveMetadata, unclaimed: &mut Unclaimed) -> Sets {
    let pattern_of = |key: &str| RankPattern::of_key(key, metadata.world_size);
    let mut sets: Sets = metadata
        .keys
        .iter()
        .map(|key| (pattern_of(key), BTreeMap::new()))
        .collect();
    for name in unclaimed.take_files(|name| key_and_rank(name).is_some()) {
        if let Some((key, rank)) = key_and_rank(&name) {
            sets.entry(pattern_of(key))
                .or_default()
                .insert(rank, unclaimed.folder.file(&name));
        }
    }
    sets
}

fn parts_of(sets: Sets, default_kind: PartKind) -> Vec<Detected> {
    let mut parts = Vec::new();
    for (pattern, files) in sets {
        let name = pattern.stem().to_owned();
        let named_kind = kind_of_file(&name);
        let names = files.values().map(|file| file.name.clone()).collect();
        let pattern = Some(pattern);
        parts.push(Detected {
            kind: named_kind.unwrap_or(default_kind),
            precedence: named_kind.map(|_| Precedence::Training),
            ..Detected::model(&name, names, PerRankFiles { files, pattern })
        });
    }
    parts
}
