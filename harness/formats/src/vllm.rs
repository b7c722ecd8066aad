//! vLLM's sharded state: safetensors files for each tensor-parallel rank and pipeline stage.

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_core::{Detail, Refusal};
use reshardcheck_models::{Arrangement, Convention};

use crate::builder::Builder;
use crate::error::{Faults, OpenError, some_of};
use crate::folder::{Folder, NamedFile, absent, number};
use crate::ranks::{RankSet, RankState};
use crate::weights::read_safetensors;

/// `model-rank-R-part-P.safetensors`, or with stages `model-pp-S-tp-R-part-P.safetensors`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct VllmName {
    pp: Option<u64>,
    tp: u64,
    part: u64,
}

impl VllmName {
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let words: Vec<&str> = name
            .strip_prefix("model-")?
            .strip_suffix(".safetensors")?
            .split('-')
            .collect();
        let (pp, tp, part) = match words[..] {
            ["rank", tp, "part", part] => (None, tp, part),
            ["pp", pp, "tp", tp, "part", part] => (Some(number(pp)?), tp, part),
            _ => return None,
        };
        Some(Self {
            pp,
            tp: number(tp)?,
            part: number(part)?,
        })
    }

    fn file(self, folder: &Folder) -> NamedFile {
        let Self { pp, tp, part } = self;
        folder.file(&match pp {
            Some(pp) => format!("model-pp-{pp}-tp-{tp}-part-{part}.safetensors"),
            None => format!("model-rank-{tp}-part-{part}.safetensors"),
        })
    }
}

/// The files go to the builder; the tensors are left to join.
pub(crate) fn read(folder: &Folder, builder: &mut Builder) -> Result<RankSet, OpenError> {
    let names: BTreeSet<VllmName> = folder.names().filter_map(VllmName::parse).collect();
    let last_stage = names.iter().filter_map(|name| name.pp).max();
    let tp = names.iter().map(|name| name.tp + 1).max().unwrap_or(1);
    let pp = last_stage.map_or(1, |last| last + 1);
    let mut faults = Faults::default();
    let firsts = (0..pp).flat_map(|pp| {
        (0..tp).map(move |tp| VllmName {
            pp: last_stage.map(|_| pp),
            tp,
            part: 0,
        })
    });
    let earlier = names.iter().filter(|name| name.part > 1);
    let expected = firsts.chain(earlier.map(|&name| VllmName {
        part: name.part - 1,
        ..name
    }));
    for name in absent(expected, |name| names.contains(name)) {
        faults.add(name.file(folder).fault(Detail::MissingShard, "is missing"));
    }
    for name in names
        .iter()
        .filter(|name| name.pp.is_some() != last_stage.is_some())
    {
        faults.add(
            name.file(folder)
                .fault(Detail::ExtraShard, "is left by a save without stages"),
        );
    }
    let files: Vec<NamedFile> = names.iter().map(|name| name.file(folder)).collect();
    let contents = faults.read_all(&files, read_safetensors)?;

    let mut ranks: BTreeMap<(u64, u64), RankState> = BTreeMap::new();
    for ((name, file), entries) in names.iter().zip(&files).zip(contents) {
        let empty = RankState {
            pp: name.pp.unwrap_or(0),
            tp: name.tp,
            ..RankState::default()
        };
        let state = ranks.entry((empty.pp, empty.tp)).or_insert(empty);
        state.take(entries, builder.add_file(file), builder)?;
    }
    let ranks: Vec<RankState> = ranks.into_values().collect();
    let mut faults = Faults::default();
    for stage in ranks.chunk_by(|a, b| a.pp == b.pp) {
        faults.extend(lost_parts(stage, &names, folder));
    }
    faults.settle()?;
    let sizes = Arrangement {
        tp,
        pp,
        ..Arrangement::whole(Convention::Vllm)
    };
    Ok(RankSet {
        convention: Convention::Vllm,
        sizes,
        args: Default::default(),
        config: None,
        ranks,
    })
}

/// All ranks of a stage have the same names, so one that has fewer has lost its last file.
fn lost_parts(stage: &[RankState], names: &BTreeSet<VllmName>, folder: &Folder) -> Vec<Refusal> {
    let all: BTreeSet<&String> = stage.iter().flat_map(|rank| rank.tensors.keys()).collect();
    let mut faults = Vec::new();
    for rank in stage {
        let lacking: Vec<_> = all
            .iter()
            .filter(|&&name| !rank.tensors.contains_key(name))
            .collect();
        let last = names
            .iter()
            .rfind(|name| name.pp.unwrap_or(0) == rank.pp && name.tp == rank.tp);
        if let Some(last) = last.filter(|_| !lacking.is_empty()) {
            let why = format!(
                "is the last file of a rank that lacks {}",
                some_of(&lacking)
            );
            faults.push(last.file(folder).fault(Detail::MissingShard, why));
        }
    }
    faults
}
