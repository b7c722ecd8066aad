//! The folders `mp_rank_TT[_PPP][_EEE]`, and which of them a save must have.

use std::collections::BTreeSet;

use reshardcheck_models::{Arrangement, Convention};
use serde_json::{Map, Value};

use crate::folder::{Folder, NamedFile, number};

const MODEL_FILE: &str = "model_optim_rng.pt";
/// The name of the model's file in the releases that kept the optimizer in a file of its own.
const OLDER_MODEL_FILE: &str = "model_rng.pt";
/// A bound that no real parallel size comes near.
const LARGEST_SIZE: u64 = 1 << 16;

/// The place of one rank's folder.
#[derive(Clone, Copy)]
pub(super) struct RankFolder {
    pub(super) tp: u64,
    pub(super) pp: u64,
    pub(super) ep: u64,
}

fn numbers_in(name: &str) -> Option<Vec<u64>> {
    let numbers: Vec<u64> = name
        .strip_prefix("mp_rank_")?
        .split('_')
        .map(number)
        .collect::<Option<_>>()?;
    (numbers.len() <= 3 && numbers.iter().all(|&it| it < LARGEST_SIZE)).then_some(numbers)
}

pub(crate) fn is_rank_folder(name: &str) -> bool {
    numbers_in(name).is_some()
}

pub(super) fn model_file_in(step: &Folder, rank_folder: &str) -> NamedFile {
    let older = step.file(&format!("{rank_folder}/{OLDER_MODEL_FILE}"));
    if older.path.exists() {
        older
    } else {
        step.file(&format!("{rank_folder}/{MODEL_FILE}"))
    }
}

/// Lists the names of the other `torch.save` files in the ranks' folders, such as
/// `distrib_optim.pt`.
pub(super) fn other_files_in(step: &Folder, rank_folders: &[String]) -> BTreeSet<String> {
    let folders = rank_folders
        .iter()
        .filter_map(|name| Folder::list(&step.path.join(name)).ok());
    let names = folders.flat_map(|folder| folder.files);
    names
        .filter(|name| name.ends_with(".pt") && name != MODEL_FILE && name != OLDER_MODEL_FILE)
        .collect()
}

/// Takes the parallel sizes from `args`, and from the folders' names where `args` is silent. A lone
/// second number in a name is taken for PP.
pub(super) fn sizes_of(args: &Map<String, Value>, names: &[String]) -> Arrangement {
    let size = |name: &str| {
        args.get(name)?
            .as_u64()
            .filter(|size| (1..=LARGEST_SIZE).contains(size))
    };
    let places: Vec<Vec<u64>> = names.iter().filter_map(|name| numbers_in(name)).collect();
    let seen = |axis: usize| {
        places
            .iter()
            .filter_map(|numbers| numbers.get(axis))
            .max()
            .map(|it| it + 1)
    };
    // A number is in a name only if its size is above 1.
    let seen_beyond_tp = |axis: usize| seen(axis).map_or(1, |size| size.max(2));
    let tp = size("tensor_model_parallel_size").or(seen(0)).unwrap_or(1);
    let ep = size("expert_model_parallel_size");
    let pp = match size("pipeline_model_parallel_size") {
        None if ep > Some(1) && seen(2).is_none() => 1,
        pp => pp.unwrap_or(seen_beyond_tp(1)),
    };
    Arrangement {
        tp,
        pp,
        ep: ep.unwrap_or(seen_beyond_tp(if pp > 1 { 2 } else { 1 })),
        etp: size("expert_tensor_parallel_size").unwrap_or(tp),
        vpp: size("virtual_pipeline_model_parallel_size").unwrap_or(1),
        ..Arrangement::whole(Convention::Megatron)
    }
}

impl RankFolder {
    pub(super) fn parse(name: &str, sizes: &Arrangement) -> Option<Self> {
        let mut numbers = numbers_in(name)?.into_iter();
        let place = Self {
            tp: numbers.next()?,
            pp: if sizes.pp > 1 { numbers.next()? } else { 0 },
            ep: if sizes.ep > 1 { numbers.next()? } else { 0 },
        };
        let fits = place.tp < sizes.tp && place.pp < sizes.pp && place.ep < sizes.ep;
        (fits && numbers.next().is_none()).then_some(place)
    }

    fn name(self, sizes: &Arrangement) -> String {
        let pp = if sizes.pp > 1 {
            format!("_{:03}", self.pp)
        } else {
            String::new()
        };
        let ep = if sizes.ep > 1 {
            format!("_{:03}", self.ep)
        } else {
            String::new()
        };
        format!("mp_rank_{:02}{pp}{ep}", self.tp)
    }
}

/// Lists the folders that a save must have. In each stage, ranks count through the TP positions,
/// and also through the ETP and then the EP positions. The ranks up to the end of both counts save,
/// which is no grid if ETP is below TP.
pub(super) fn expected_folders(sizes: &Arrangement) -> impl Iterator<Item = String> {
    let savers = sizes.tp.max(sizes.etp * sizes.ep);
    let mut seen = BTreeSet::new();
    let places = (0..sizes.pp * savers).map(move |index| RankFolder {
        tp: index % savers % sizes.tp,
        pp: index / savers,
        ep: index % savers / sizes.etp % sizes.ep,
    });
    let names = places.take(1 << 20).map(|place| place.name(sizes));
    names.filter(move |name| seen.insert(name.clone()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn expected(args: Value, names: &[&str]) -> Vec<String> {
        let names: Vec<String> = names.iter().map(|name| format!("mp_rank_{name}")).collect();
        let sizes = sizes_of(args.as_object().unwrap(), &names);
        expected_folders(&sizes)
            .map(|name| name.replace("mp_rank_", ""))
            .collect()
    }

    #[test]
    fn whole_experts_under_tensor_parallelism_are_no_grid() {
        let args = json!({
            "tensor_model_parallel_size": 2,
            "expert_model_parallel_size": 4,
            "expert_tensor_parallel_size": 1,
        });
        assert_eq!(
            expected(args, &["00_000"]),
            ["00_000", "01_001", "00_002", "01_003"]
        );
    }

    #[test]
    fn without_args_the_names_show_the_least_that_there_was() {
        assert_eq!(expected(json!({}), &["01"]), ["00", "01"]);
        assert_eq!(expected(json!({}), &["00_000"]), ["00_000", "00_001"]);
    }
}
