//! Sees a checkpoint as the tensors of a listing, whether it has the saved names or those in memory.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use reshardcheck_core::{Checkpoint, Chunk, LogicalTensor, element_count};
use reshardcheck_models::listing::{Listing, Meanings};
use reshardcheck_models::name_guesses::is_training_state;
use reshardcheck_models::{Block, Convention};

use super::findings::{Misshapen, Unaccounted, UnaccountedReason};
use super::names::{DEEPEST_PREFIX, SAMPLE, is_no_weight};
use super::tied_head::add_tied_head;
use super::viewed::{ModelView, keep_names_apart};
use crate::builder::mark_replicas;

/// What the stored tensors have given so far to one tensor of the listing.
#[derive(Clone, Default)]
struct Gathered {
    /// Its position in the view, once a stored tensor holds some of it.
    tensor: Option<usize>,
    elements: u64,
    chunks: Vec<Chunk>,
    /// The chunks of the tied tensors that hold it once more.
    copies: Vec<Chunk>,
}

struct ListedViewer<'a> {
    listing: &'a Listing,
    /// Whether a name that is both a saved one and one in memory has the layout in memory.
    is_in_memory: bool,
    /// Whether the names are those of a base model, which has no head.
    is_base_model: bool,
    view: ModelView,
    gathered: Vec<Gathered>,
}

/// `names` are those of the stored tensors, without the wrappers around single modules.
pub(super) fn view_by_listing(
    stored: &Checkpoint,
    names: &[String],
    listing: &Listing,
) -> ModelView {
    let prefix = best_prefix(listing, names);
    let meanings_of = |name: &String| listing.meanings_of(name.strip_prefix(prefix)?);
    let meanings: Vec<Option<Meanings>> = names.iter().map(meanings_of).collect();
    let known = || meanings.iter().flatten();
    let mut viewer = ListedViewer {
        listing,
        is_in_memory: has_layout_in_memory(stored, &meanings),
        is_base_model: known().next().is_some() && known().all(|it| it.lacks_base_prefix),
        view: ModelView::without_tensors(stored, Convention::Hf, prefix),
        gathered: vec![Gathered::default(); listing.tensors().len()],
    };
    for (position, chunks) in stored.chunks_by_tensor().into_iter().enumerate() {
        let chunks: Vec<&Chunk> = chunks.into_iter().map(|it| &stored.chunks[it]).collect();
        let tensor = &stored.tensors[position];
        viewer.add(tensor, &names[position], meanings[position], &chunks);
    }
    viewer.finish()
}

/// Returns the wrapper's prefix, such as `module.`, behind which the listing knows the most names.
fn best_prefix<'n>(listing: &Listing, names: &'n [String]) -> &'n str {
    let mut scores: BTreeMap<&str, usize> = BTreeMap::new();
    for name in names.iter().step_by(names.len() / SAMPLE + 1) {
        let ends = name.match_indices('.').map(|(dot, _)| dot + 1);
        for end in [0].into_iter().chain(ends).take(DEEPEST_PREFIX) {
            let (prefix, key) = name.split_at(end);
            if listing.meanings_of(key).is_some() && !is_training_state(prefix) {
                *scores.entry(prefix).or_default() += 1;
            }
        }
    }
    let best = scores.into_iter().min_by_key(|&(prefix, score)| {
        // Of two whole models, `model.` or `module.` is the one that is trained, and `ema.` is not.
        let is_other_model = !prefix.is_empty() && !prefix.starts_with("mod");
        (Reverse(score), is_other_model, prefix.len())
    });
    best.map_or("", |(prefix, _)| prefix)
}

/// The names that only one layout has decide. Where there are none, only `save_pretrained`'s files are as saved.
fn has_layout_in_memory(stored: &Checkpoint, meanings: &[Option<Meanings>]) -> bool {
    let known = || meanings.iter().flatten();
    let only_in_memory = known().filter(|it| it.saved.is_none()).count();
    let only_saved = known().filter(|it| it.in_memory.is_none()).count();
    if only_in_memory != only_saved {
        return only_in_memory > only_saved;
    }
    let mut extensions = stored.files.iter().filter_map(|file| file.extension());
    !extensions.any(|extension| extension == "safetensors" || extension == "bin")
}

impl ListedViewer<'_> {
    fn add(
        &mut self,
        tensor: &LogicalTensor,
        unwrapped: &str,
        meanings: Option<Meanings>,
        chunks: &[&Chunk],
    ) {
        let name = tensor.name.clone();
        let key = unwrapped
            .strip_prefix(&self.view.prefix)
            .unwrap_or(unwrapped);
        let placed = match meanings {
            Some(meanings) => self.place(tensor, meanings, chunks),
            None if is_no_weight(unwrapped) => {
                return self.view.left_out.push(name);
            }
            None if self.listing.is_ignored(key) => {
                self.view.pass_through(key, tensor, chunks);
                return self.view.extras.push(name);
            }
            None => Err(UnaccountedReason::NoRule(Convention::Hf)),
        };
        match placed {
            Ok(()) if key == name => {}
            Ok(()) => self.view.wrapped = Some(name),
            Err(reason) => {
                self.view.pass_through(&name, tensor, chunks);
                self.view.unaccounted.push(Unaccounted { name, reason });
            }
        }
    }

    fn place(
        &mut self,
        tensor: &LogicalTensor,
        meanings: Meanings,
        chunks: &[&Chunk],
    ) -> Result<(), UnaccountedReason> {
        let listed = self.listing.tensors();
        let as_saved = meanings
            .saved
            .filter(|&it| listed[it].shape == tensor.shape);
        let as_in_memory = meanings.in_memory.filter(|it| it.shape == tensor.shape);
        match (as_saved, as_in_memory) {
            (Some(_), Some(found)) if self.is_in_memory => {
                self.gather(tensor, &found.blocks, chunks)
            }
            (Some(weight), _) => {
                self.gather(tensor, &[Block::whole(weight, &tensor.shape)], chunks)
            }
            (None, Some(found)) => self.gather(tensor, &found.blocks, chunks),
            (None, None) => self.place_misshapen(tensor, meanings, chunks),
        }
    }

    fn gather(
        &mut self,
        tensor: &LogicalTensor,
        blocks: &[Block],
        chunks: &[&Chunk],
    ) -> Result<(), UnaccountedReason> {
        let tensors = &mut self.view.checkpoint.tensors;
        for block in blocks {
            let expected = &self.listing.tensors()[block.weight].shape;
            let Some(earlier) = self.gathered[block.weight].tensor.map(|it| &tensors[it]) else {
                continue;
            };
            if earlier.dtype != tensor.dtype {
                return Err(UnaccountedReason::OtherDtype(earlier.dtype));
            }
            if earlier.shape != *expected {
                return Err(UnaccountedReason::OtherShape {
                    shape: tensor.shape.clone(),
                    expected: earlier.shape.clone(),
                });
            }
        }
        for block in blocks {
            let listed = &self.listing.tensors()[block.weight];
            let gathered = &mut self.gathered[block.weight];
            gathered.tensor.get_or_insert_with(|| {
                tensors.push(LogicalTensor::new(
                    &listed.name,
                    tensor.dtype,
                    &listed.shape,
                ));
                tensors.len() - 1
            });
            let parts = chunks
                .iter()
                .filter_map(|chunk| part_in(chunk, block, tensor));
            if Some(gathered.elements) == element_count(&listed.shape) {
                gathered.copies.extend(parts);
            } else {
                gathered.chunks.reserve_exact(1);
                gathered.chunks.extend(parts);
                gathered.elements += element_count(&block.region.extent).unwrap_or(0);
            }
        }
        Ok(())
    }

    /// A tensor that is one saved tensor as it stands keeps that name, so that shapes can be compared.
    fn place_misshapen(
        &mut self,
        tensor: &LogicalTensor,
        meanings: Meanings,
        chunks: &[&Chunk],
    ) -> Result<(), UnaccountedReason> {
        let listed = self.listing.tensors();
        let free = meanings
            .saved
            .filter(|&it| self.gathered[it].tensor.is_none());
        let Some(weight) = free else {
            let in_memory = meanings.in_memory.map(|it| &it.shape);
            let expected = meanings.saved.map(|it| &listed[it].shape).or(in_memory);
            return Err(UnaccountedReason::OtherShape {
                shape: tensor.shape.clone(),
                expected: expected.cloned().unwrap_or_default(),
            });
        };
        let listed = &listed[weight];
        self.gathered[weight].tensor = Some(self.view.checkpoint.tensors.len());
        self.gathered[weight].elements = u64::MAX;
        self.view.pass_through(&listed.name, tensor, chunks);
        self.view.misshapen.push(Misshapen {
            name: listed.name.clone(),
            shape: tensor.shape.clone(),
            expected: listed.shape.clone(),
        });
        Ok(())
    }

    fn finish(mut self) -> ModelView {
        let positions: Vec<Option<usize>> = self.gathered.iter().map(|it| it.tensor).collect();
        for (listed, gathered) in self.listing.tensors().iter().zip(self.gathered) {
            let is_whole = Some(gathered.elements) >= element_count(&listed.shape);
            let is_head = !self.listing.is_in_base_model(&listed.name);
            let may_be_absent = listed.is_optional || self.is_base_model && is_head;
            let Some(tensor) = gathered.tensor else {
                if !may_be_absent {
                    self.view.missing.push(listed.name.clone());
                }
                continue;
            };
            if !is_whole {
                self.view.missing.push(listed.name.clone());
            }
            let checkpoint = &mut self.view.checkpoint;
            let mut own = Checkpoint {
                tensors: vec![checkpoint.tensors[tensor].clone()],
                chunks: gathered.chunks,
                ..Checkpoint::default()
            };
            add_tied_head(&mut own, gathered.copies);
            let renumbered = own.chunks.into_iter().map(|it| Chunk { tensor, ..it });
            checkpoint.chunks.extend(renumbered);
        }
        keep_names_apart(&mut self.view.checkpoint.tensors, &positions);
        mark_replicas(&mut self.view.checkpoint.chunks);
        self.view
    }
}

/// Returns what a chunk of a stored tensor holds of a block, as a chunk of tensor 0.
fn part_in(chunk: &Chunk, block: &Block, stored: &LogicalTensor) -> Option<Chunk> {
    let part = block.within(&chunk.region)?;
    Some(Chunk {
        tensor: 0,
        start: chunk.start + part.start(&chunk.strides) * stored.dtype.width() as u64,
        strides: part.strides(&chunk.strides),
        region: part.region,
        ..chunk.clone()
    })
}
