//! Finds every tensor of the model in the ranks' files.

use std::collections::{BTreeMap, HashMap, HashSet};

use reshardcheck_format::{Detail, Dtype, Refusal, Role, element_count};
use reshardcheck_support::text::{counted, quoted};

use super::layout::{Group, Stage, boxes_of};
use super::ranks::{Held, Ranks};
use crate::builder::Builder;
use crate::folder::Shard;
use crate::stored::Stored;

pub(super) type Weights<'a> = BTreeMap<&'a str, Weight<'a>>;

pub(super) struct Weight<'a> {
    pub(super) shape: &'a [u64],
    pub(super) dtype: Dtype,
    pub(super) role: Role,
    pub(super) parts: Vec<Part>,
}

pub(super) struct Part {
    pub(super) offset: Vec<u64>,
    pub(super) file: usize,
    pub(super) stored: Stored,
}

/// One rank's flat buffer.
struct Buffer<'a> {
    shard: &'a Shard,
    file: usize,
    stored: &'a Stored,
}

struct Gatherer<'a, 'b> {
    ranks: &'a Ranks,
    builder: &'b Builder,
    weights: Weights<'a>,
    part_count: usize,
}

/// Everything but the aliases.
pub(super) fn gather<'a>(ranks: &'a Ranks, builder: &Builder) -> Result<Weights<'a>, Refusal> {
    let mut gatherer = Gatherer {
        ranks,
        builder,
        weights: Weights::new(),
        part_count: 0,
    };
    gatherer.add_trained()?;
    gatherer.add_frozen()?;
    gatherer.add_rest_of_module()?;
    Ok(gatherer.weights)
}

impl<'a> Buffer<'a> {
    fn of<T>(held: &'a Held<T>, stored: &'a Stored) -> Self {
        Self {
            shard: &held.shard,
            file: held.file,
            stored,
        }
    }
}

impl<'a> Gatherer<'a, '_> {
    fn fault(&self, detail: Detail, why: String) -> Refusal {
        detail.because(why).within(&self.ranks.model.shard)
    }

    fn insert(&mut self, name: &'a str, weight: Weight<'a>) -> Result<(), Refusal> {
        match self.weights.insert(name, weight) {
            Some(_) => Err(self.fault(
                Detail::ShardMalformed,
                format!("it lists {} twice", quoted(name)),
            )),
            None => Ok(()),
        }
    }

    fn add_whole(&mut self, name: &'a str, stored: &'a Stored, role: Role) -> Result<(), Refusal> {
        let part = Part {
            offset: vec![0; stored.shape.len()],
            file: self.ranks.model.file,
            stored: stored.clone(),
        };
        self.insert(
            name,
            Weight {
                shape: &stored.shape,
                dtype: stored.dtype,
                role,
                parts: vec![part],
            },
        )
    }

    fn add_trained(&mut self) -> Result<(), Refusal> {
        let ranks = self.ranks;
        let groups = &ranks.model.part.groups;
        if let Some(odd) = ranks
            .buffers
            .iter()
            .find(|held| held.part.len() != groups.len())
        {
            let (found, wanted) = (
                counted(odd.part.len(), "flat buffer"),
                counted(groups.len(), "group"),
            );
            let why = format!(
                "{} has {found}, but {} lists {wanted}",
                odd.shard, ranks.model.shard
            );
            return Err(Detail::PayloadKeyMissing.because(why));
        }
        for (index, shapes) in groups.iter().enumerate() {
            let none = vec![0; shapes.len()];
            let paddings = ranks
                .paddings
                .as_ref()
                .map_or(Some(&none), |paddings| paddings.get(index));
            let Some(paddings) = paddings.filter(|paddings| paddings.len() == shapes.len()) else {
                let why = format!(
                    "its param_alignment_paddings do not fit group {index} of {}",
                    ranks.model.shard
                );
                return Err(Detail::ShardMalformed
                    .because(why)
                    .within(&ranks.buffers[0].shard));
            };
            let buffers: Vec<_> = ranks
                .buffers
                .iter()
                .map(|held| Buffer::of(held, &held.part[index]))
                .collect();
            self.add_partitioned(&format!("group {index}"), shapes, paddings, &buffers)?;
        }
        Ok(())
    }

    /// ZeRO-3 partitions each as a group of its own. ZeRO-2 stores them whole.
    fn add_frozen(&mut self) -> Result<(), Refusal> {
        for entry @ (name, shape) in self.ranks.model.part.frozen.iter().flatten() {
            let buffers = self.ranks.frozen.iter().map(|held| {
                let why = || format!("{} lacks the frozen parameter {}", held.shard, quoted(name));
                let stored = held
                    .part
                    .get(name)
                    .ok_or_else(|| Detail::PayloadKeyMissing.because(why()))?;
                Ok(Buffer::of(held, stored))
            });
            let buffers = buffers.collect::<Result<Vec<_>, Refusal>>()?;
            let first = buffers[0].stored;
            if self.ranks.stage == Stage::Three {
                self.add_partitioned(&quoted(name), std::slice::from_ref(entry), &[0], &buffers)?;
            } else if first.shape == *shape {
                self.add_whole(name, first, Role::Parameter)?;
            } else {
                let why = format!(
                    "{} has shape {:?}, not {shape:?}",
                    quoted(name),
                    first.shape
                );
                return Err(self.fault(Detail::PayloadShapeMismatch, why));
            }
        }
        Ok(())
    }

    fn add_partitioned(
        &mut self,
        what: &str,
        shapes: &'a [(String, Vec<u64>)],
        paddings: &[u64],
        buffers: &[Buffer],
    ) -> Result<(), Refusal> {
        let sizes = shapes
            .iter()
            .map(|(_, shape)| element_count(shape).unwrap_or(u64::MAX));
        let group = Group::new(
            self.ranks.stage,
            buffers.len() as u64,
            sizes.zip(paddings.iter().copied()),
        );
        let group = group
            .ok_or_else(|| self.fault(Detail::IntegerOverflow, format!("{what} is too large")))?;
        let mut parts: Vec<Vec<Part>> = shapes.iter().map(|_| Vec::new()).collect();
        for (buffer, rank) in buffers.iter().zip(0..) {
            check_buffer(what, &group, rank, buffer, &buffers[0])?;
            for run in group.runs(rank) {
                for (start, offset, extent) in
                    boxes_of(&shapes[run.parameter].1, run.elements.clone())
                {
                    let stored = buffer
                        .stored
                        .reshaped_run(run.stored_at + start - run.elements.start, extent);
                    parts[run.parameter].push(Part {
                        offset,
                        file: buffer.file,
                        stored,
                    });
                    self.part_count += 1;
                    self.builder.make_room(self.part_count)?;
                }
            }
        }
        let dtype = buffers[0].stored.dtype;
        (shapes.iter().zip(parts)).try_for_each(|((name, shape), parts)| {
            self.insert(
                name,
                Weight {
                    shape,
                    dtype,
                    role: Role::Parameter,
                    parts,
                },
            )
        })
    }

    /// The buffers, and the parameters that nothing else lists: under ZeRO-1, the frozen ones.
    fn add_rest_of_module(&mut self) -> Result<(), Refusal> {
        let model = &self.ranks.model.part;
        let buffer_names: HashSet<&String> = model.buffer_names.iter().collect();
        let aliases: HashMap<_, _> = model
            .aliases
            .iter()
            .map(|(alias, source)| (alias, source))
            .collect();
        let shapes: HashMap<_, _> = model
            .module
            .tensors
            .iter()
            .map(|(name, it)| (name, &it.shape))
            .collect();
        for (name, stored) in &model.module.tensors {
            let is_placeholder = self.ranks.stage == Stage::Three && stored.shape == [0];
            // Tied by address, an empty parameter and its neighbour are aliases in name only.
            let stands_for = |source| is_placeholder || shapes.get(source) == Some(&&stored.shape);
            if aliases.get(name).is_some_and(stands_for) || self.weights.contains_key(name.as_str())
            {
                continue;
            }
            if buffer_names.contains(name) {
                self.add_whole(name, stored, Role::PersistentBuffer)?;
            } else if is_placeholder {
                let why = format!(
                    "{} is in the module, but no rank saved its values",
                    quoted(name)
                );
                return Err(self.fault(Detail::CoverageGap, why));
            } else {
                self.add_whole(name, stored, Role::Parameter)?;
            }
        }
        match model
            .buffer_names
            .iter()
            .find(|name| !self.weights.contains_key(name.as_str()))
        {
            Some(name) => Err(self.fault(
                Detail::PayloadKeyMissing,
                format!("it lacks the buffer {}", quoted(name)),
            )),
            None => Ok(()),
        }
    }
}

fn check_buffer(
    what: &str,
    group: &Group,
    rank: u64,
    buffer: &Buffer,
    first: &Buffer,
) -> Result<(), Refusal> {
    let (stored, lengths) = (buffer.stored, group.stored_lengths(rank));
    if !matches!(stored.shape[..], [len] if lengths.contains(&len)) {
        let why = format!(
            "{what} has shape {:?}, but this rank's part is [{}]",
            stored.shape,
            lengths.start()
        );
        return Err(Detail::PayloadShapeMismatch
            .because(why)
            .within(buffer.shard));
    }
    if stored.dtype != first.stored.dtype {
        let why = format!(
            "{what} is {}, but {} in {}",
            stored.dtype, first.stored.dtype, first.shard
        );
        return Err(Detail::PayloadDtypeMismatch
            .because(why)
            .within(buffer.shard));
    }
    Ok(())
}
