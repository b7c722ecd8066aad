//! The `flat` layout hint, held to the fragments: a wrong hint must not get a right converter blamed.

use std::collections::{BTreeMap, HashMap};

use reshardcheck_format::{Dtype, Piece, Row, element_count};
use reshardcheck_support::text::quoted;
use serde::Deserialize;

use super::source::Source;
use super::{Stop, unsupported};
use crate::zero::{Group, Stage};

#[derive(Deserialize)]
struct Hint {
    kind: String,
    scheme: String,
    world_size: u64,
    groups: Vec<Vec<Member>>,
    #[serde(default)]
    aliases: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Member {
    tensor: String,
    padding: u64,
}

pub(super) struct FlatLayout<'a> {
    pub(super) stage: Stage,
    pub(super) ranks: u64,
    pub(super) groups: Vec<FlatGroup<'a>>,
    pub(super) aliases: BTreeMap<String, String>,
}

pub(super) struct FlatGroup<'a> {
    pub(super) layout: Group,
    /// Any piece of each parameter, for its name and shape, and the padding after it.
    pub(super) parameters: Vec<(&'a Piece, u64)>,
    /// For each rank, any piece in its buffer.
    pub(super) buffers: Vec<&'a Piece>,
}

fn misfit() -> Stop {
    unsupported("the fragments are not where the flat layout hint puts them")
}

impl<'a> FlatLayout<'a> {
    pub(super) fn of(source: &'a Source) -> Result<Self, Stop> {
        let not_zero = || unsupported("the source is not a ZeRO layout");
        let hint = source
            .job
            .layout
            .as_ref()
            .and_then(|hint| Hint::deserialize(hint).ok());
        let hint = hint
            .filter(|hint| hint.kind == "flat" && !hint.groups.is_empty())
            .ok_or_else(not_zero)?;
        let stage = match hint.scheme.as_str() {
            "zero1" => Stage::One,
            "zero2" => Stage::Two,
            "zero3" => Stage::Three,
            _ => return Err(not_zero()),
        };
        if !(1..=source.job.fragments.len() as u64).contains(&hint.world_size) {
            return Err(misfit());
        }
        let mut layout = Self {
            stage,
            ranks: hint.world_size,
            groups: Vec::new(),
            aliases: hint.aliases,
        };
        for (index, members) in hint.groups.iter().enumerate() {
            layout
                .groups
                .push(layout.group(source, &format!("flat.{index}"), members)?);
        }
        Ok(layout)
    }

    fn group(
        &self,
        source: &'a Source,
        key: &str,
        members: &[Member],
    ) -> Result<FlatGroup<'a>, Stop> {
        let by_name: HashMap<&str, &Piece> = source
            .pieces()
            .map(|piece| (&*piece.logical_tensor_id, piece))
            .collect();
        let parameters = members
            .iter()
            .map(|member| Some((*by_name.get(&*member.tensor)?, member.padding)));
        let parameters: Vec<_> = parameters.collect::<Option<_>>().ok_or_else(misfit)?;
        if let Some((piece, _)) = parameters
            .iter()
            .find(|(piece, _)| piece.dtype != Dtype::Float32)
        {
            let name = quoted(&piece.logical_tensor_id);
            return Err(unsupported(format!(
                "ZeRO partitions float32 weights, and {name} is {}",
                piece.dtype
            )));
        }
        let sizes = parameters.iter().map(|&(piece, padding)| {
            (
                element_count(&piece.global_shape).unwrap_or(u64::MAX),
                padding,
            )
        });
        let layout = Group::new(self.stage, self.ranks, sizes).ok_or_else(misfit)?;
        let mut held = vec![Vec::new(); self.ranks as usize];
        for piece in source.pieces().filter(|piece| piece.payload_key == key) {
            piece
                .rank()
                .and_then(|rank| held.get_mut(rank as usize))
                .ok_or_else(misfit)?
                .push(piece);
        }
        let mut group = FlatGroup {
            layout,
            parameters,
            buffers: Vec::new(),
        };
        for (pieces, rank) in held.iter().zip(0..) {
            let buffer = pieces
                .first()
                .filter(|_| self.fits(&group, rank, pieces))
                .ok_or_else(misfit)?;
            group.buffers.push(buffer);
        }
        Ok(group)
    }

    /// Whether the pieces in one rank's buffer are all where ZeRO would look for them.
    fn fits(&self, group: &FlatGroup, rank: u64, pieces: &[&Piece]) -> bool {
        let name_of = |parameter: usize| &group.parameters[parameter].0.logical_tensor_id;
        let runs: HashMap<_, _> = group
            .layout
            .runs(rank)
            .map(|run| (name_of(run.parameter), run))
            .collect();
        pieces.iter().all(|piece| {
            let name = &piece.logical_tensor_id;
            let run = runs.get(self.aliases.get(name).unwrap_or(name));
            let is_in_place = |row: Row| {
                run.is_some_and(|run| {
                    let is_inside =
                        run.elements.start <= row.global && row.global + row.len <= run.elements.end;
                    is_inside
                        && (row.step == 1 || row.len == 1)
                        && row.stored == run.stored_at + row.global - run.elements.start
                })
            };
            piece.payload_file == pieces[0].payload_file
                && matches!(piece.payload_shape(), [len] if group.layout.stored_lengths(rank).contains(len))
                && piece.rows().all(is_in_place)
        })
    }
}
