//! A naive, element-by-element resharder in stages. A faulty backend is this with one stage replaced.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use reshardcheck_core::Piece;
use reshardcheck_runner::driver::Answer;

use crate::work::{
    Array, Arrays, Output, Portion, Work, global_positions, holders, stored_positions, write_output,
};

#[derive(Clone, Copy)]
pub(crate) struct Stages {
    /// Whether it gives up on this job.
    pub(crate) raises: fn(&Work) -> bool,
    /// What it makes of the job before any check.
    pub(crate) on_load: fn(&mut Work),
    pub(crate) payload_is_sound: fn(&Piece, Option<&Array>) -> bool,
    pub(crate) replicas_agree: fn(&[&Portion]) -> bool,
    /// Given one piece of each replica group of a tensor.
    pub(crate) is_tiled: fn(&[&Piece]) -> bool,
    pub(crate) ties_agree: fn(&[&Array]) -> bool,
    /// What it makes of the job after the checks, to read and write by.
    pub(crate) on_plan: fn(&mut Work),
    /// What it does to each tensor's parts, in record order, before it places them.
    pub(crate) on_parts: fn(&mut Vec<Portion>),
    pub(crate) on_tensors: fn(&Work, &mut Arrays),
    pub(crate) on_output: fn(&Work, &mut Output),
}

pub(crate) const SOUND: Stages = Stages {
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
    is_tiled: |pieces| holders(pieces).iter().all(|&count| count == 1),
    ties_agree: |members| members.iter().all(|member| *member == members[0]),
    on_plan: |_| (),
    on_parts: |_| (),
    on_tensors: |_, _| (),
    on_output: |_, _| (),
};

/// A later part overwrites an earlier one.
fn assemble(parts: &[Portion]) -> Option<Array> {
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

/// A fragment in no group is a group of its own.
fn replica_groups(parts: &[Portion]) -> Vec<Vec<&Portion>> {
    let mut groups: BTreeMap<_, Vec<&Portion>> = BTreeMap::new();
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

impl Stages {
    fn accepts(&self, work: &Work) -> bool {
        let pieces = || work.source.iter().map(|fragment| &fragment.piece);
        let named: BTreeSet<&String> = pieces().map(|piece| &piece.payload_file).collect();
        if work.files.keys().any(|name| !named.contains(name))
            || !pieces().all(|piece| (self.payload_is_sound)(piece, work.payload(piece)))
        {
            return false;
        }
        let mut ties: BTreeMap<String, Vec<Array>> = BTreeMap::new();
        for parts in work.parts().values() {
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

    /// `None` is a rejection.
    pub(crate) fn reshard(&self, mut work: Work) -> Option<Output> {
        (self.on_load)(&mut work);
        if (self.raises)(&work) || !self.accepts(&work) {
            return None;
        }
        (self.on_plan)(&mut work);
        let mut tensors = Arrays::new();
        for (name, mut parts) in work.parts() {
            (self.on_parts)(&mut parts);
            tensors.extend(assemble(&parts).map(|whole| (name, whole)));
        }
        (self.on_tensors)(&work, &mut tensors);
        let mut output = cut(&work.target, &tensors);
        (self.on_output)(&work, &mut output);
        Some(output)
    }

    pub(crate) fn answer(&self, source: &Path, folder: &Path) -> Answer {
        answer_with(self.reshard(Work::load(source)), folder)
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
