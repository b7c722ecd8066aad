//! The sharded state of vLLM and SGLang: safetensors files for each tensor-parallel rank and pipeline stage.

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_core::{Detail, Refusal};
use reshardcheck_models::{Arrangement, Convention};
use reshardcheck_support::text::counted;

use super::joined::open_joined;
use crate::builder::Builder;
use crate::error::{Faults, OpenError, some_of};
use crate::folder::{Folder, NamedFile, absent, number};
use crate::format::{Detected, FileRole, Format, PartInput, Unclaimed};
use crate::opened::{Opened, ReadOptions};
use crate::ranks::{RankSet, RankState};
use crate::weights::read_safetensors;

#[derive(Debug)]
pub(super) struct ShardedState;

impl Format for ShardedState {
    fn name(&self) -> &'static str {
        "vLLM sharded state"
    }

    fn detect(unclaimed: &mut Unclaimed) -> Vec<Detected> {
        let files = unclaimed.take_files(|name| VllmName::parse(name).is_some());
        if files.is_empty() {
            return Vec::new();
        }
        vec![Detected::model("model-rank", files, Self)]
    }

    fn role_of(file: &NamedFile) -> Option<FileRole> {
        VllmName::parse(&file.name).map(|_| FileRole::OneOfSet)
    }

    fn open(&self, part: &PartInput, options: &ReadOptions) -> Result<Opened, OpenError> {
        open_joined(self.name(), part, options, |builder| read(part, builder))
    }
}

/// The parts of a file's name: `model-rank-R-part-P.safetensors`, or with stages `model-pp-S-tp-R-part-P.safetensors`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct VllmName {
    pp: Option<u64>,
    tp: u64,
    part: u64,
}

impl VllmName {
    fn parse(name: &str) -> Option<Self> {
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

/// Reads every rank's files. The files go to the builder, and the tensors are returned to be
/// joined.
fn read(part: &PartInput, builder: &mut Builder) -> Result<RankSet, OpenError> {
    let folder = part.folder;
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
    let mut ranks: Vec<RankState> = ranks.into_values().collect();
    let mut faults = Faults::default();
    let mut first_of_stage = 0;
    let stage_sizes = stage_sizes(&ranks, last_stage.is_some());
    for &size in &stage_sizes {
        faults.extend(lost_parts(&ranks[first_of_stage..][..size], &names, folder));
        first_of_stage += size;
    }
    let (tp, pp) = (stage_sizes[0] as u64, stage_sizes.len() as u64);
    if last_stage.is_none() {
        faults.extend(uneven_stages(&stage_sizes, folder));
        for rank in &mut ranks {
            (rank.pp, rank.tp) = (rank.tp / tp, rank.tp % tp);
        }
    }
    faults.into_result()?;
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
        is_sglangs: part.convention.is_none() && !ranks.iter().any(has_cache_scales),
        ranks,
    })
}

/// Whether a rank has the scales of the KV cache, which vLLM always saves and SGLang does not.
fn has_cache_scales(rank: &RankState) -> bool {
    rank.tensors.keys().any(|key| key.ends_with("._k_scale"))
}

/// Counts the ranks of each pipeline stage. SGLang numbers its files through all stages, so there a
/// stage ends where the next rank has other layers.
fn stage_sizes(ranks: &[RankState], names_have_stages: bool) -> Vec<usize> {
    let layers_of = |rank: &RankState| -> BTreeSet<u64> {
        let layer_of = |key: &String| number(key.split_once("layers.")?.1.split('.').next()?);
        rank.tensors.keys().filter_map(layer_of).collect()
    };
    let is_same_stage = |a: &RankState, b: &RankState| {
        if names_have_stages {
            return a.pp == b.pp;
        }
        // A rank that has lost a file may lack layers, but it has none that its neighbours lack.
        let (a, b) = (layers_of(a), layers_of(b));
        a.is_subset(&b) || !a.is_disjoint(&b) || b.is_empty()
    };
    ranks.chunk_by(is_same_stage).map(<[_]>::len).collect()
}

/// Reports stages that have another number of ranks than the first. If only the last has fewer, its
/// files are lost.
fn uneven_stages(sizes: &[usize], folder: &Folder) -> Vec<Refusal> {
    let file_of = |rank: usize| {
        let name = VllmName {
            pp: None,
            tp: rank as u64,
            part: 0,
        };
        name.file(folder)
    };
    let tp = sizes[0];
    let Some(stage) = sizes.iter().position(|&size| size != tp) else {
        return Vec::new();
    };
    let claim = format!("the first pipeline stage has {}", counted(tp, "rank"));
    if stage + 1 < sizes.len() || sizes[stage] > tp {
        let why = format!(
            "starts a stage of {}, but {claim}",
            counted(sizes[stage], "rank")
        );
        return vec![file_of(stage * tp).fault(Detail::ExtraShard, why)];
    }
    let lost = stage * tp + sizes[stage]..(stage + 1) * tp;
    lost.map(|rank| file_of(rank).fault(Detail::MissingShard, format!("is missing; {claim}")))
        .collect()
}

/// Reports the ranks that have lost their last file. All ranks of a stage have the same tensors, so
/// such a rank has fewer.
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
