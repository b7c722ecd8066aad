//! Implements a naive, element-by-element resharder in stages. A faulty backend replaces one of
//! them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use reshardcheck_core::Piece;
use reshardcheck_runner::driver::Answer;

use crate::loaded_job::{
    Array, Arrays, FragmentValues, LoadedJob, Output, global_positions, holder_counts,
    stored_positions, write_output,
};

/// The stages of a naive resharder, as functions that a fault can replace.
#[derive(Clone, Copy)]
pub(crate) struct Resharder {
    /// Returns whether the backend gives up on the job.
    pub(crate) raises: fn(&LoadedJob) -> bool,
    /// Changes the job before any check.
    pub(crate) on_load: fn(&mut LoadedJob),
    pub(crate) payload_is_sound: fn(&Piece, Option<&Array>) -> bool,
    pub(crate) replicas_agree: fn(&[&FragmentValues]) -> bool,
    /// Returns whether the pieces tile their tensor. It is given one piece of each replica group.
    pub(crate) is_tiled: fn(&[&Piece]) -> bool,
    pub(crate) ties_agree: fn(&[&Array]) -> bool,
    /// Changes the job after the checks, and before it is read and written.
    pub(crate) on_plan: fn(&mut LoadedJob),
    /// Changes each tensor's parts, which are in record order, before they are placed.
    pub(crate) on_parts: fn(&mut Vec<FragmentValues>),
    pub(crate) on_tensors: fn(&LoadedJob, &mut Arrays),
    pub(crate) on_output: fn(&LoadedJob, &mut Output),
}

/// The resharder with no fault.
pub(crate) const SOUND: Resharder = Resharder {
    raises: |_| false,
    on_load: |_| (),
    payload_is_sound: |piece, array| {
        array.is_some_and(|array| array.is_whole() && array.matches(piece))
    },
    replicas_agree: |members| {
        members
            .iter()
            .all(|member| member.values == members[0].values)
    },
    is_tiled: |pieces| holder_counts(pieces).iter().all(|&count| count == 1),
    ties_agree: |members| members.iter().all(|member| *member == members[0]),
    on_plan: |_| (),
    on_parts: |_| (),
    on_tensors: |_, _| (),
    on_output: |_, _| (),
};

/// Builds a whole tensor from its parts. A later part overwrites an earlier one.
fn assemble(parts: &[FragmentValues]) -> Option<Array> {
    let mut whole = Array::zeros(parts.first()?.dtype, &parts[0].global_shape);
    for part in parts {
        for (position, &bits) in global_positions(part).into_iter().zip(&part.values) {
            whole.set(position, bits);
        }
    }
    Some(whole)
}

fn cut(target: &[Piece], tensors: &Arrays) -> Output {
    let mut output = Output::new();
    for piece in target {
        let file = output.entry(piece.payload_file.clone()).or_default();
        let Some(whole) = tensors.get(&piece.logical_tensor_id) else {
            continue;
        };
        if whole.shape != piece.global_shape && piece.local_shape == piece.global_shape {
            file.insert(piece.payload_key.clone(), whole.clone());
            continue;
        }
        let stored = file
            .entry(piece.payload_key.clone())
            .or_insert_with(|| Array::zeros(whole.dtype, piece.payload_shape()));
        for (from, to) in global_positions(piece)
            .into_iter()
            .zip(stored_positions(piece))
        {
            stored.set(to, whole.values.get(from).copied().unwrap_or(0));
        }
    }
    output
}

/// Groups `parts` into replicas. A fragment in no group is a group of its own.
fn replica_groups(parts: &[FragmentValues]) -> Vec<Vec<&FragmentValues>> {
    let mut groups: BTreeMap<_, Vec<&FragmentValues>> = BTreeMap::new();
    for part in parts {
        let group = part
            .fragment
            .replica
            .group_id
            .as_ref()
            .ok_or(&part.fragment.fragment_id);
        groups.entry((part.region(), group)).or_default().push(part);
    }
    groups.into_values().collect()
}

impl Resharder {
    fn accepts(&self, job: &LoadedJob) -> bool {
        let pieces = || job.source.iter().map(|fragment| &fragment.piece);
        let named: BTreeSet<&String> = pieces().map(|piece| &piece.payload_file).collect();
        if job.files.keys().any(|name| !named.contains(name))
            || !pieces().all(|piece| (self.payload_is_sound)(piece, job.payload(piece)))
        {
            return false;
        }
        let mut ties: BTreeMap<String, Vec<Array>> = BTreeMap::new();
        for parts in job.parts().values() {
            let groups = replica_groups(parts);
            let distinct: Vec<&Piece> = groups.iter().map(|members| &**members[0]).collect();
            if !groups.iter().all(|members| (self.replicas_agree)(members))
                || !(self.is_tiled)(&distinct)
            {
                return false;
            }
            if let Some(tie) = &parts[0].fragment.tie_group_id {
                ties.entry(tie.clone()).or_default().extend(assemble(parts));
            }
        }
        ties.values()
            .all(|members| (self.ties_agree)(&Vec::from_iter(members)))
    }

    /// Returns the output for a job, or `None` if the job is rejected.
    pub(crate) fn reshard(&self, mut job: LoadedJob) -> Option<Output> {
        (self.on_load)(&mut job);
        if (self.raises)(&job) || !self.accepts(&job) {
            return None;
        }
        (self.on_plan)(&mut job);
        let mut tensors = Arrays::new();
        for (name, mut parts) in job.parts() {
            (self.on_parts)(&mut parts);
            tensors.extend(assemble(&parts).map(|whole| (name, whole)));
        }
        (self.on_tensors)(&job, &mut tensors);
        let mut output = cut(&job.target, &tensors);
        (self.on_output)(&job, &mut output);
        Some(output)
    }

    pub(crate) fn answer(&self, source: &Path, folder: &Path) -> Answer {
        answer_with(self.reshard(LoadedJob::load(source)), folder)
    }
}

pub(crate) fn answer_with(output: Option<Output>, folder: &Path) -> Answer {
    let Some(output) = output else {
        return Answer::Rejected {
            message: "the model refuses".to_owned(),
            code: None,
        };
    };
    write_output(&output, folder);
    Answer::Done
}
