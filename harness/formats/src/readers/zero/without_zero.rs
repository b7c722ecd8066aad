//! A DeepSpeed step that was saved without ZeRO. Its weights are under `module` in the model states,
//! of which AutoTP writes one for each tensor-parallel rank.

use std::collections::{BTreeMap, HashMap, HashSet};

use reshardcheck_core::{Detail, Refusal};
use reshardcheck_support::text::counted;

use super::autotp::{AffineMaps, RankShard};
use super::files::{is_named_like_states, ranks_in, unsupported};
use super::model_state::{TENSOR_PARALLELISM, lacks, variant_of};
use crate::builder::Builder;
use crate::error::{Faults, OpenError};
use crate::folder::{Folder, NamedFile, absent};
use crate::opened::{Opened, ReadOptions};
use crate::pickle::Pickled;
use crate::torch::{Archive, EntryContent, Flattener, StateEntry, load_file};

/// What one rank's model states hold.
struct RankModule {
    ranks: u64,
    step: Option<i64>,
    /// The parameters that AutoTP's map places, by name.
    shards: Vec<(String, RankShard)>,
    /// The entries of the module that every rank has whole.
    whole: Vec<StateEntry>,
    /// The entries beside the module.
    others: Vec<StateEntry>,
}

/// Reads the step, or gives `None` if it was saved with ZeRO.
pub(super) fn read(step: &Folder, options: &ReadOptions) -> Result<Option<Opened>, OpenError> {
    let Some(files) = model_files(step) else {
        return Ok(None);
    };
    let ranked: Vec<(u64, &NamedFile)> = files.iter().map(|(&rank, file)| (rank, file)).collect();
    let mut faults = Faults::default();
    let loaded = faults.read_each(&ranked, |&(rank, file)| {
        load_file(file, options.limits, |root, archive| {
            RankModule::read(root, archive, rank)
        })
    })?;
    if loaded.iter().flatten().any(|file| file.found.is_none()) {
        return Ok(None);
    }
    let modules = ranked.iter().zip(&loaded);
    let modules =
        modules.filter_map(|(&(rank, file), it)| Some((rank, file, it.as_ref()?.found.as_ref()?)));
    faults.extend(set_faults(step, &files, &modules.collect::<Vec<_>>()));
    faults.into_result()?;

    let mut builder = Builder::new(options.limits);
    for ((rank, file), loaded) in ranked.into_iter().zip(loaded.into_iter().flatten()) {
        let file = builder.add_file(file);
        builder.add_checksums(file, loaded.checksums);
        let Some(module) = loaded.found else { continue };
        for (name, shard) in &module.shards {
            for piece in &shard.pieces {
                builder.add_region(name, &shard.whole_shape, &piece.offset, file, &piece.stored)?;
            }
        }
        let others = module.others.into_iter().filter(|_| rank == 0);
        for entry in module.whole.into_iter().chain(others) {
            entry.add_to(&mut builder, file)?;
        }
    }
    let caveat = "Only the module is read: the optimizer's state beside it is left out.";
    builder.caveats.push(caveat.to_owned());
    builder.finish("DeepSpeed without ZeRO").map(Some)
}

/// The files `mp_rank_TT_model_states.pt` by rank, or `None` if the step has any other state file.
fn model_files(step: &Folder) -> Option<BTreeMap<u64, NamedFile>> {
    let mut files = BTreeMap::new();
    for name in step.names().filter(|name| is_named_like_states(name)) {
        let ranks = ranks_in(name).filter(|ranks| ranks.data.is_none())?;
        if !name.ends_with("_model_states.pt") {
            return None;
        }
        files.insert(ranks.model, step.file(name));
    }
    Some(files)
}

/// Finds the ranks that are missing, and the files that are from another save than the first.
fn set_faults(
    step: &Folder,
    files: &BTreeMap<u64, NamedFile>,
    modules: &[(u64, &NamedFile, &RankModule)],
) -> Vec<Refusal> {
    let Some(&(_, first_file, first)) = modules.first() else {
        return Vec::new();
    };
    let mut faults = Vec::new();
    for rank in absent(0..first.ranks, |rank| files.contains_key(rank)) {
        let file = step.file(&format!("mp_rank_{rank:02}_model_states.pt"));
        let why = format!(
            "is missing; the save is of {}",
            counted(first.ranks, "rank")
        );
        faults.push(file.fault(Detail::MissingShard, why));
    }
    for &(rank, file, module) in modules {
        if rank >= first.ranks || (module.ranks, module.step) != (first.ranks, first.step) {
            faults.push(file.fault(
                Detail::ExtraShard,
                format!("and {first_file} are from different saves"),
            ));
        }
    }
    faults
}

impl RankModule {
    /// Gives `None` for a file that lists ZeRO's parameters.
    fn read(root: Pickled, archive: &Archive, rank: u64) -> Result<Option<Self>, Refusal> {
        if root.get("param_shapes").is_some() {
            return Ok(None);
        }
        let maps = AffineMaps::of(root);
        match variant_of(root) {
            None => {}
            Some(TENSOR_PARALLELISM) if maps.is_some() => {}
            Some(variant) => return Err(unsupported(variant)),
        }
        let mut flattener = Flattener::new(root, archive);
        let entries = flattener.flatten(root.get("module").ok_or_else(|| lacks("module"))?, "")?;
        let mut module = Self {
            ranks: root
                .get("mp_world_size")
                .and_then(Pickled::count)
                .unwrap_or(1),
            step: root.get("global_steps").and_then(Pickled::int),
            shards: Vec::new(),
            whole: Vec::new(),
            others: flattener.other_items(root, |key| key == "module")?,
        };
        match maps {
            Some(maps) if module.ranks > 1 => module.place(entries, &maps, root, rank)?,
            _ => module.whole = entries,
        }
        Ok(Some(module))
    }

    fn place(
        &mut self,
        entries: Vec<StateEntry>,
        maps: &AffineMaps,
        root: Pickled,
        rank: u64,
    ) -> Result<(), Refusal> {
        let buffers = root.get("buffer_names").and_then(Pickled::items);
        let buffers: HashSet<&str> = buffers
            .into_iter()
            .flatten()
            .filter_map(Pickled::text)
            .collect();
        // The map lists a tied parameter under one of its names.
        let mapped = entries.iter().filter(|entry| maps.has(&entry.name));
        let mapped_at: HashMap<u64, String> = mapped
            .filter_map(|entry| Some((entry.dense()?.start, entry.name.clone())))
            .collect();
        for mut entry in entries {
            let Some(stored) = entry
                .dense()
                .filter(|_| !buffers.contains(entry.name.as_str()))
            else {
                self.whole.push(entry);
                continue;
            };
            let placed = match mapped_at.get(&stored.start) {
                _ if maps.has(&entry.name) => maps.place(&entry.name, rank, stored),
                Some(tied) => maps.place(tied, rank, stored),
                None => Err(unsupported("a parameter that AutoTP's map does not place")),
            };
            match placed {
                Ok(shard) => self.shards.push((entry.name, shard)),
                Err(why) if why.detail == Detail::FormatUnsupported => {
                    entry.content = EntryContent::Unreadable(why.into());
                    self.whole.push(entry);
                }
                Err(fault) => return Err(fault.within(&entry.name).of_tensor(&entry.name)),
            }
        }
        Ok(())
    }
}
