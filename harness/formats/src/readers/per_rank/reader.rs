//! Reads the ranks' files, and checks that they are all there and from one step.

use std::collections::{HashMap, HashSet};

use reshardcheck_core::{Detail, Error, Limits, Refusal};
use reshardcheck_support::text::{counted, quoted};

use super::files::{NAME, PerRankFiles, RankPattern};
use crate::builder::Builder;
use crate::error::{Faults, OpenError, some_of};
use crate::folder::{Folder, NamedFile, absent};
use crate::opened::{FlawKind, Opened};
use crate::torch::{self, EntryContent, StateEntry, Unpickled, read_counter};

/// The last words of the entries that count steps.
const COUNTERS: [&str; 4] = ["step", "global_step", "last_epoch", "_step_count"];
/// The last words of the buffers that each rank updates from its own batches.
const OWN_STATISTICS: [&str; 3] = ["running_mean", "running_var", "num_batches_tracked"];

type RankEntries = Unpickled<Vec<StateEntry>>;

/// Reads a set of files. If `is_model`, the tensors must join into whole ones; other state may stay
/// apart by rank.
pub(super) fn read(
    folder: &Folder,
    set: &PerRankFiles,
    is_model: bool,
    limits: Limits,
) -> Result<Opened, OpenError> {
    let mut faults = Faults::default();
    let files: Vec<&NamedFile> = set.files.values().collect();
    let states = faults.read_each(&files, |file| {
        torch::load_file(file, limits, torch::read_state)
    })?;
    if let Some(pattern) = &set.pattern {
        check_ranks(folder, set, pattern, &states, is_model, &mut faults);
    }
    faults.into_result()?;
    let states: Vec<RankEntries> = states.into_iter().flatten().collect();
    let mut builder = Builder::new(limits);
    check_steps(&files, &states, &mut builder)?;
    let is_distributed = states
        .iter()
        .any(|state| state.found.iter().any(|it| it.distributed().is_some()));
    let world_size = set.pattern.as_ref().and_then(|pattern| pattern.world_size);
    if is_model && !is_distributed {
        refuse_unmarked_slices(&files, &states, world_size.is_some(), limits)?;
    }
    if is_model && !is_distributed && world_size.is_none() {
        let caveat = "The files are named by rank but record no sharding, so each is taken for a \
                      copy of the whole, and a missing last rank would not show.";
        builder.caveats.push(caveat.to_owned());
    }
    let is_by_rank = !is_model && !is_distributed && files.len() > 1;
    if is_by_rank {
        let caveat = "The files hold each rank's own tensors, which are given as rankR.NAME.";
        builder.caveats.push(caveat.to_owned());
    }
    let mut statistics = HashSet::new();
    for ((rank, file), state) in set.files.iter().zip(states) {
        let index = builder.add_file(file);
        builder.add_checksums(index, state.checksums);
        for mut entry in state.found {
            let is_local = entry.distributed().is_none() && !entry.is_plain();
            if is_by_rank {
                entry.name = format!("rank{rank}.{}", entry.name);
            } else if is_local
                && is_own_to_a_rank(&entry.name)
                && !statistics.insert(entry.name.clone())
            {
                continue;
            }
            entry.add_to(&mut builder, index)?;
        }
    }
    if !statistics.is_empty() && files.len() > 1 {
        let caveat = "Running statistics and random states are the first rank's. Those of other \
                      ranks may rightly differ and are not compared.";
        builder.caveats.push(caveat.to_owned());
    }
    builder.finish(NAME)
}

fn last_word(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

/// Whether the name is of state that ranks rightly differ in.
pub(crate) fn is_own_to_a_rank(name: &str) -> bool {
    name.split(['.', '_']).any(|word| word == "rng") || OWN_STATISTICS.contains(&last_word(name))
}

/// Refuses plain tensors that are not copies of each other, since nothing records how they might be
/// cut. verl's are meant to be copies, so there other values are damage.
fn refuse_unmarked_slices(
    files: &[&NamedFile],
    states: &[RankEntries],
    are_verls: bool,
    limits: Limits,
) -> Result<(), OpenError> {
    fn layout(state: &RankEntries) -> impl Iterator<Item = (&String, &Vec<u64>)> {
        state
            .found
            .iter()
            .filter_map(|entry| Some((&entry.name, &entry.dense()?.shape)))
    }
    let mut are_copies = states
        .iter()
        .all(|state| layout(state).eq(layout(&states[0])));
    if are_copies && !are_verls {
        let read =
            |file: &&NamedFile| torch::load_file(file, limits, |_, zip| Ok(zip.storage_crcs()));
        let crcs = Faults::default().read_all(files, read)?;
        are_copies = crcs.iter().all(|of_rank| of_rank.found == crcs[0].found);
    }
    if are_copies {
        return Ok(());
    }
    let names = some_of(&files.iter().map(|file| &file.name).collect::<Vec<_>>());
    let why = format!("{names} hold different plain tensors, with no sign of how they are cut");
    Err(Detail::FormatUnsupported.because(why).into())
}

/// Reports missing and misplaced ranks. The names, the meshes and the highest rank each show how
/// many files there must be.
fn check_ranks(
    folder: &Folder,
    set: &PerRankFiles,
    pattern: &RankPattern,
    states: &[Option<RankEntries>],
    is_model: bool,
    faults: &mut Faults,
) {
    let last = set.files.keys().next_back().copied().unwrap_or(0);
    let mut ranks = if is_model { last + 1 } else { 0 };
    for ((&rank, file), state) in set.files.iter().zip(states) {
        let entries = state.iter().flat_map(|state| &state.found);
        let mut saved_by = None;
        for tensor in entries.filter_map(StateEntry::distributed) {
            ranks = ranks.max(tensor.ranks);
            saved_by = saved_by.or(tensor.rank);
        }
        faults.extend(misplacement(file, rank, saved_by, pattern.world_size));
    }
    let ranks = pattern.world_size.unwrap_or(ranks);
    for rank in absent(0..ranks, |rank| set.files.contains_key(rank)) {
        let why = format!("is missing; the save is of {}", counted(ranks, "rank"));
        faults.add(pattern.file(folder, rank).fault(Detail::MissingShard, why));
    }
}

fn misplacement(
    file: &NamedFile,
    rank: u64,
    saved_by: Option<u64>,
    world_size: Option<u64>,
) -> Option<Refusal> {
    let why = if world_size.is_some_and(|size| rank >= size) {
        "is of a rank past its world size".to_owned()
    } else {
        let other = saved_by.filter(|&other| other != rank)?;
        format!("was saved by rank {other}; were files renamed or swapped?")
    };
    Some(file.fault(Detail::ExtraShard, why))
}

/// Compares each rank's first step counter with the one of that name in other ranks.
fn check_steps(
    files: &[&NamedFile],
    states: &[RankEntries],
    builder: &mut Builder,
) -> Result<(), Error> {
    let mut firsts: HashMap<&str, (&NamedFile, String)> = HashMap::new();
    for (&file, state) in files.iter().zip(states) {
        let mut entries = state.found.iter();
        let Some(counter) = entries.find(|entry| COUNTERS.contains(&last_word(&entry.name))) else {
            continue;
        };
        let step = match &counter.content {
            EntryContent::Dense(stored) => read_counter(file, stored)?.map(|step| step.to_string()),
            EntryContent::Plain(text) => text.clone(),
            _ => None,
        };
        let Some(step) = step else { continue };
        let (first, first_step) = firsts.entry(&counter.name).or_insert((file, step.clone()));
        if step != *first_step {
            let name = quoted(&counter.name);
            let message = format!(
                "{first} and {file} are from different steps: {name} is {first_step} and {step}"
            );
            builder.add_flaw(FlawKind::MixedSteps, &[&first.name, &file.name], message);
        }
    }
    Ok(())
}
