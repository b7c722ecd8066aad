//! Finds each parameter's moments in the flat buffers of Megatron's distributed optimizer.
//!
//! Neither `dp_reshardable` nor `distrib_optim.pt` records where a parameter lies. But each buffer of moments has a
//! buffer of master weights with the same layout, and those round to the model's weights. So the layout is read off
//! the values, whatever the parallel sizes and the layers were. A buffer lists its parameters from the last to the
//! first, which decides between weights that are equal.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use reshardcheck_core::{Checkpoint, Dtype, element_count};
use reshardcheck_support::text::quoted;

use super::entry_names::{EntryName, MOMENTS};
use super::error::OptimizerError;
use super::flat_vector::{FlatVector, NamedMoments};
use super::megatron_order::ModelPart;
use super::weight_samples::WeightSamples;
use crate::error::OpenError;

/// A parameter starts at a multiple of this many elements, counted from the start of its bucket.
const ALIGNMENT: u64 = 64;
const MASTER_SUFFIX: &str = ".param";
const BUCKET_MARK: &str = ".bucket_idx_";

/// Returns what the names of a buffer's vectors start with, if `name` is that of its master weights.
fn buffer_named(name: &str) -> Option<&str> {
    // Both formats key a buffer by the dtypes of its parameters and its gradients.
    name.strip_suffix(MASTER_SUFFIX)
        .filter(|stem| stem.contains("torch."))
}

pub(super) fn has_megatron_buffers(source: &Checkpoint) -> bool {
    source
        .tensors
        .iter()
        .any(|it| buffer_named(&it.name).is_some())
}

/// Returns `source` with the moments under the names of `model`'s weights, in place of its buffers of moments.
pub(super) fn name_megatron_buffers(
    source: &Checkpoint,
    model: &Checkpoint,
) -> Result<Checkpoint, OptimizerError> {
    let vectors = FlatVector::all_in(source);
    let mut buckets_by_buffer: BTreeMap<&str, BTreeMap<Option<u64>, &str>> = BTreeMap::new();
    for stem in vectors.keys().filter_map(|name| buffer_named(name)) {
        let (buffer, bucket) = stem.split_once(BUCKET_MARK).unwrap_or((stem, ""));
        buckets_by_buffer
            .entry(buffer)
            .or_default()
            .insert(bucket.parse().ok(), stem);
    }
    let is_flat_moment = |name: &str| name.contains("torch.") && EntryName::parse(name).is_some();
    let mut search = Search {
        source,
        model,
        vectors: &vectors,
        samples: WeightSamples::of(model).map_err(OpenError::from)?,
        named: NamedMoments::beside(source, |name| !is_flat_moment(name)),
        placed: HashSet::new(),
        expected: BTreeSet::new(),
    };
    for buckets in buckets_by_buffer.values() {
        let mut walk = BufferWalk::default();
        for stem in buckets.values() {
            search.walk_through(stem, &mut walk)?;
        }
    }
    search.finish()
}

struct Search<'a> {
    source: &'a Checkpoint,
    model: &'a Checkpoint,
    vectors: &'a HashMap<&'a str, FlatVector>,
    samples: WeightSamples<'a>,
    named: NamedMoments,
    /// The pieces that have their moments. A piece that several ranks hold takes the first rank's, as it does when
    /// Megatron saves its moments by name.
    placed: HashSet<usize>,
    /// The pieces that equal one which was found. Unless they are found too, the choice between them is in doubt.
    expected: BTreeSet<usize>,
}

/// What has been found in one buffer so far.
#[derive(Default)]
struct BufferWalk {
    last: Option<usize>,
    found: HashSet<usize>,
}

fn unknown<T>(why: String) -> Result<T, OptimizerError> {
    Err(OptimizerError::FlatBuffers(why))
}

impl Search<'_> {
    fn name_of(&self, piece: usize) -> &str {
        &self.model.tensors[self.samples.pieces[piece].chunk.tensor].name
    }

    fn part_of(&self, piece: usize) -> Option<ModelPart> {
        ModelPart::of(
            self.name_of(piece),
            &self.samples.pieces[piece].chunk.region,
        )
    }

    /// Places all that one bucket holds, or all the buckets of a buffer if they were saved joined.
    fn walk_through(&mut self, stem: &str, walk: &mut BufferWalk) -> Result<(), OptimizerError> {
        let masters = &self.vectors[&*format!("{stem}{MASTER_SUFFIX}")];
        if masters.dtype != Dtype::Float32 {
            return unknown(format!(
                "Megatron's master weights would show it, but they are {}",
                masters.dtype
            ));
        }
        let mut end = 0;
        while end < masters.len {
            let Some((first, piece)) =
                self.next_piece(masters, end, stem.contains(BUCKET_MARK), walk)?
            else {
                if masters.len - end < ALIGNMENT && masters.len.is_multiple_of(ALIGNMENT) {
                    break;
                }
                return unknown(format!(
                    "Megatron's master weights would show it, but from element {end} on, {} rounds to none of the \
                     model's weights",
                    quoted(&format!("{stem}{MASTER_SUFFIX}"))
                ));
            };
            walk.last = Some(piece);
            walk.found.insert(piece);
            self.place(piece, stem, first);
            end = first + self.samples.pieces[piece].chunk.region.elements();
        }
        Ok(())
    }

    /// Returns the piece that follows the one which ends at `end`, and where it starts.
    fn next_piece(
        &mut self,
        masters: &FlatVector,
        end: u64,
        is_one_bucket: bool,
        walk: &BufferWalk,
    ) -> Result<Option<(u64, usize)>, OptimizerError> {
        let found_at = |first: u64| {
            let found = self.samples.found_at(masters, &self.source.files, first);
            let mut found = found.map_err(OpenError::from)?;
            found.retain(|piece| !walk.found.contains(piece));
            Ok::<_, OptimizerError>(found)
        };
        // Gate and up are two pieces of one parameter, with no padding between them.
        let is_continued = |&piece: &usize| {
            walk.last
                .is_some_and(|last| self.name_of(last) == self.name_of(piece))
        };
        let starts = match is_one_bucket {
            // Joined buckets start anywhere, and their padding is zeros.
            false => (end..end + ALIGNMENT).collect(),
            true if found_at(end)?.iter().any(is_continued) => vec![end],
            // The padding in a bucket is uninitialised memory, which may look like a weight.
            true => vec![end.next_multiple_of(ALIGNMENT), end],
        };
        for first in starts {
            let found = found_at(first)?;
            if !found.is_empty() {
                return Ok(Some((first, self.choose(found, walk)?)));
            }
        }
        Ok(None)
    }

    /// Of equal pieces, returns the one that the model has last before the piece that was found last.
    fn choose(&mut self, equal: Vec<usize>, walk: &BufferWalk) -> Result<usize, OptimizerError> {
        if let [only] = equal[..] {
            return Ok(only);
        }
        let place_of = |&piece: &usize| {
            let part = self.part_of(piece)?;
            Some(((part, part.position_of(self.name_of(piece))?), piece))
        };
        let places: Option<BTreeMap<_, _>> = equal.iter().map(place_of).collect();
        let bound = match walk.last.and_then(|last| self.part_of(last)) {
            // Nothing comes before the embedding, so that piece was the last stage's copy of it.
            None | Some(ModelPart::Embedding) => ModelPart::Head,
            Some(part) => part,
        };
        let latest = places
            .filter(|places| places.len() == equal.len())
            .and_then(|places| Some(*places.range(..=(bound, usize::MAX)).next_back()?.1));
        let Some(latest) = latest else {
            return self.in_doubt(equal[0]);
        };
        self.expected.extend(equal);
        Ok(latest)
    }

    fn in_doubt<T>(&self, piece: usize) -> Result<T, OptimizerError> {
        unknown(format!(
            "Megatron's master weights would show it, but a part of {} equals another weight",
            quoted(self.name_of(piece))
        ))
    }

    fn place(&mut self, piece: usize, stem: &str, first: u64) {
        if !self.placed.insert(piece) {
            return;
        }
        let chunk = self.samples.pieces[piece].chunk;
        let weight = &self.model.tensors[chunk.tensor];
        for state in MOMENTS {
            if let Some(vector) = self.vectors.get(&*format!("{stem}.{state}")) {
                let name = format!("optimizer.state.{}.{state}", weight.name);
                self.named
                    .fill(name, &weight.shape, &chunk.region, vector, first);
            }
        }
    }

    /// A weight that is in no buffer is frozen. One that is there only in part cannot be given.
    fn finish(self) -> Result<Checkpoint, OptimizerError> {
        if let Some(&lost) = self.expected.iter().find(|it| !self.placed.contains(it)) {
            return self.in_doubt(lost);
        }
        let mut elements: BTreeMap<usize, u64> = BTreeMap::new();
        for chunk in self.placed.iter().map(|&it| self.samples.pieces[it].chunk) {
            *elements.entry(chunk.tensor).or_default() += chunk.region.elements();
        }
        for (tensor, found) in elements {
            let weight = &self.model.tensors[tensor];
            if Some(found) < element_count(&weight.shape) {
                return unknown(format!(
                    "Megatron's buffers hold only a part of {}",
                    quoted(&weight.name)
                ));
            }
        }
        Ok(self.named.into_checkpoint())
    }
}
