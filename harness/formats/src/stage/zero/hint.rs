//! Reads the `flat` layout hint and checks it against the fragments, so that a wrong hint cannot
//! get a right converter blamed.

use std::collections::{BTreeMap, HashMap};

use reshardcheck_case::Case;
use reshardcheck_case::layout_hint::{FlatMember, FlatScheme, LayoutHint};
use reshardcheck_core::{Dtype, Piece, element_count};

use crate::stage::error::Unfit;
use crate::zero::{Group, Stage};

/// The DeepSpeed release whose files are imitated.
pub(super) const DEEPSPEED_VERSION: &str = "0.20.3";

pub(super) struct ZeroLayout<'a> {
    pub(super) stage: Stage,
    pub(super) ranks: u64,
    pub(super) groups: Vec<StagedGroup<'a>>,
    pub(super) aliases: BTreeMap<String, String>,
}

pub(super) struct StagedGroup<'a> {
    pub(super) layout: Group,
    pub(super) parameters: Vec<GroupMember<'a>>,
    /// One piece from the buffer of each rank.
    pub(super) buffers: Vec<&'a Piece>,
}

pub(super) struct GroupMember<'a> {
    pub(super) name: &'a str,
    pub(super) shape: &'a [u64],
    pub(super) padding_after: u64,
}

impl<'a> ZeroLayout<'a> {
    pub(super) fn of(case: &'a Case) -> Result<Self, Unfit> {
        let hint = match case.layout.as_ref().and_then(LayoutHint::from_json) {
            Some(LayoutHint::Flat(hint)) if !hint.groups.is_empty() => hint,
            _ => return Err(Unfit::NotZero),
        };
        let stage = match hint.scheme {
            FlatScheme::Zero1 => Stage::One,
            FlatScheme::Zero2 => Stage::Two,
            FlatScheme::Zero3 => Stage::Three,
            FlatScheme::Fsdp1 => return Err(Unfit::NotZero),
        };
        if !(1..=case.fragments.len() as u64).contains(&hint.world_size) {
            return Err(Unfit::HintMisfit);
        }
        let mut layout = Self {
            stage,
            ranks: hint.world_size,
            groups: Vec::new(),
            aliases: hint.aliases,
        };
        let pieces = case.fragments.iter().map(|fragment| &fragment.piece);
        let by_name = pieces
            .clone()
            .map(|it| (&*it.logical_tensor_id, it))
            .collect();
        for (index, members) in hint.groups.iter().enumerate() {
            let key = format!("flat.{index}");
            let parameters = members.iter().map(|it| member(it, &by_name));
            let parameters = parameters.collect::<Result<_, _>>()?;
            let held = pieces.clone().filter(|piece| piece.payload_key == key);
            let group = layout.group(parameters, held).ok_or(Unfit::HintMisfit)?;
            layout.groups.push(group);
        }
        Ok(layout)
    }

    /// Lays out a group. Returns `None` unless its pieces are where ZeRO would look for them.
    fn group(
        &self,
        parameters: Vec<GroupMember<'a>>,
        pieces: impl Iterator<Item = &'a Piece>,
    ) -> Option<StagedGroup<'a>> {
        let sizes = parameters.iter().map(|it| {
            (
                element_count(it.shape).unwrap_or(u64::MAX),
                it.padding_after,
            )
        });
        let mut group = StagedGroup {
            layout: Group::new(self.stage, self.ranks, sizes)?,
            parameters,
            buffers: Vec::new(),
        };
        let mut by_rank = vec![Vec::new(); self.ranks as usize];
        for piece in pieces {
            by_rank.get_mut(piece.rank()? as usize)?.push(piece);
        }
        for (pieces, rank) in by_rank.iter().zip(0..) {
            let buffer = pieces.first().filter(|_| self.fits(&group, rank, pieces))?;
            group.buffers.push(buffer);
        }
        Some(group)
    }

    fn fits(&self, group: &StagedGroup, rank: u64, pieces: &[&Piece]) -> bool {
        let runs = group.layout.runs(rank);
        let runs: HashMap<_, _> = runs
            .map(|it| (group.parameters[it.parameter].name, it))
            .collect();
        let lengths = group.layout.stored_lengths(rank);
        for piece in pieces {
            let is_buffer = matches!(piece.payload_shape(), [len] if lengths.contains(len));
            if !is_buffer || piece.payload_file != pieces[0].payload_file {
                return false;
            }
            let name = &piece.logical_tensor_id;
            let run = runs.get(self.aliases.get(name).unwrap_or(name).as_str());
            for row in piece.rows() {
                let Some(run) = run else {
                    return false;
                };
                let is_in_place = run.elements.start <= row.global
                    && row.global + row.len <= run.elements.end
                    && (row.step == 1 || row.len == 1)
                    && row.stored == run.stored_at + row.global - run.elements.start;
                if !is_in_place {
                    return false;
                }
            }
        }
        true
    }
}

fn member<'a>(
    hinted: &FlatMember,
    by_name: &HashMap<&str, &'a Piece>,
) -> Result<GroupMember<'a>, Unfit> {
    let piece = by_name.get(&*hinted.tensor).ok_or(Unfit::HintMisfit)?;
    if piece.dtype != Dtype::Float32 {
        return Err(Unfit::NotFloat32 {
            tensor: hinted.tensor.clone(),
            dtype: piece.dtype,
        });
    }
    Ok(GroupMember {
        name: &piece.logical_tensor_id,
        shape: &piece.global_shape,
        padding_after: hinted.padding,
    })
}
