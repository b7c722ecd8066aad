//! From a convention's whole tensors to those that transformers saves.

use reshardcheck_core::{Checkpoint, Chunk, LogicalTensor};
use reshardcheck_models::name_guesses::unwrapped;
use reshardcheck_models::{
    Arrangement, Convention, KeyRules, ModelConfig, Module, Size, WholeTensor, check_convention,
    vocabulary_step,
};

use super::findings::{Misshapen, Unaccounted, UnaccountedReason, ViewError};
use super::followers::{StandInPlace, place_followers, with_stand_ins};
use super::implied::{megatron_centers_norms, megatron_pairs_rotary_rows};
use super::listed::view_by_listing;
use super::names::{Naming, is_no_weight, rules_for};
use super::quantised::{is_activation_scale, quantisation_config, stored_weights};
use super::tied_head::add_tied_head;
use super::unused_bias::is_unused_router_bias;
use super::viewed::{ModelView, keep_names_apart};
use crate::builder::mark_replicas;
use crate::opened::Opened;

impl ModelView {
    /// The convention is `given`, or that of the files, or else the one that accounts for most names.
    pub fn of(
        opened: &Opened,
        config: &ModelConfig,
        given: Option<Convention>,
    ) -> Result<Self, ViewError> {
        let quantised = stored_weights(opened, config);
        let plain = with_stand_ins(&opened.checkpoint, &quantised);
        let mut view = Self::of_plain(opened, &plain, config, given)?;
        if !quantised.is_empty() {
            view.quantised = place_followers(
                &mut view.checkpoint,
                &opened.checkpoint,
                &quantised,
                &view.stand_in_places,
            )?;
            mark_replicas(&mut view.checkpoint.chunks);
        }
        Ok(view)
    }

    /// Makes the view of `stored`, which is the checkpoint of `opened` with no weight quantised.
    fn of_plain(
        opened: &Opened,
        stored: &Checkpoint,
        config: &ModelConfig,
        given: Option<Convention>,
    ) -> Result<Self, ViewError> {
        let names: Vec<String> = stored
            .tensors
            .iter()
            .map(|tensor| unwrapped(&tensor.name))
            .collect();
        let mut weight_names = names.clone();
        weight_names.retain(|name| !is_no_weight(name));
        let known = given.or(opened.convention);
        // The config of a GGUF file comes from its metadata, so the format has the architecture.
        if let Some(convention) =
            known.filter(|&it| it != Convention::Gguf || opened.gguf.is_none())
        {
            check_convention(config, convention)?;
        }
        if let Some(listing) = config.listing() {
            return Ok(view_by_listing(stored, &names, listing));
        }
        let conventions = if known.is_some() {
            known.as_slice()
        } else {
            config.conventions()
        };
        let naming = Naming::guess(config, &weight_names, conventions);

        let mut viewer = Viewer::new(opened, config, naming, &weight_names)?;
        for ((tensor, name), chunks) in stored
            .tensors
            .iter()
            .zip(&names)
            .zip(stored.chunks_by_tensor())
        {
            let chunks: Vec<&Chunk> = chunks
                .into_iter()
                .map(|chunk| &stored.chunks[chunk])
                .collect();
            viewer.add(tensor, name, &chunks);
        }
        Ok(viewer.finish())
    }
}

struct Viewer<'a> {
    config: &'a ModelConfig,
    rules: KeyRules,
    naming: Naming,
    /// The number of tensor-parallel ranks, if the tensors were joined from the files of ranks.
    rank_count: Option<u64>,
    /// Whether Megatron's norms multiply by one plus their weight.
    centers_norms: bool,
    view: ModelView,
    /// For each weight of the config, its index in the view once a tensor holds it.
    tensor_of: Vec<Option<usize>>,
    /// The chunks of a tied head, until it is known how the embedding is cut.
    head_chunks: Vec<Chunk>,
}

impl<'a> Viewer<'a> {
    fn new(
        opened: &Opened,
        config: &'a ModelConfig,
        naming: Naming,
        names: &[String],
    ) -> Result<Self, ViewError> {
        let mut rules = rules_for(config, naming.convention, names);
        if naming.convention == Convention::Megatron {
            rules.pairs_rotary_rows = megatron_pairs_rotary_rows(opened, config)?;
        }
        let view =
            ModelView::without_tensors(&opened.checkpoint, naming.convention, &naming.prefix);
        let tensor_of = vec![None; config.weights().len()];
        Ok(Self {
            config,
            rules,
            naming,
            centers_norms: megatron_centers_norms(opened, config),
            rank_count: opened.sizes.as_ref().map(|sizes| sizes.tp),
            view,
            tensor_of,
            head_chunks: Vec::new(),
        })
    }

    fn add(&mut self, tensor: &LogicalTensor, unwrapped: &str, chunks: &[&Chunk]) {
        if is_no_weight(unwrapped) {
            self.view.left_out.push(tensor.name.clone());
            return;
        }
        match self.place(tensor, unwrapped, chunks) {
            Ok(()) if unwrapped == tensor.name && self.naming.prefix.is_empty() => {}
            Ok(()) => self.view.wrapped = Some(tensor.name.clone()),
            Err(UnaccountedReason::NotInConfig)
                if is_unused_router_bias(&self.view.checkpoint, tensor, chunks) =>
            {
                self.view.left_out.push(tensor.name.clone());
            }
            Err(reason) => {
                let mut keys = self.naming.keys(unwrapped).into_iter();
                if let Some(key) = keys.find(|key| self.is_extra(key)) {
                    self.view.pass_through(&key, tensor, chunks);
                    self.view.extras.push(key);
                    return;
                }
                let name = tensor.name.clone();
                self.view.pass_through(&name, tensor, chunks);
                self.view.unaccounted.push(Unaccounted { name, reason });
            }
        }
    }

    fn is_extra(&self, key: &str) -> bool {
        self.config.is_extra(key)
            || is_activation_scale(key) && quantisation_config(self.config).is_some()
    }

    fn place(
        &mut self,
        tensor: &LogicalTensor,
        unwrapped: &str,
        chunks: &[&Chunk],
    ) -> Result<(), UnaccountedReason> {
        let whole = self.whole_tensor(unwrapped, &tensor.shape)?;
        if whole.shape != tensor.shape {
            return self.place_misshapen(&whole, tensor, chunks);
        }
        let weights = self.config.weights();
        self.check_against_earlier(&whole, tensor)?;
        let tensors = &mut self.view.checkpoint.tensors;
        for block in &whole.blocks {
            self.tensor_of[block.weight].get_or_insert_with(|| {
                let weight = &weights[block.weight];
                tensors.push(LogicalTensor::new(
                    &weight.name,
                    tensor.dtype,
                    &weight.shape,
                ));
                tensors.len() - 1
            });
        }
        if chunks.is_empty() {
            let places = whole.blocks.iter().filter_map(|block| {
                Some(StandInPlace {
                    name: tensor.name.clone(),
                    tensor: self.tensor_of[block.weight]?,
                    block: Some(block.clone()),
                })
            });
            self.view.stand_in_places.extend(places);
        }
        let is_tied_head = self.config.is_tied() && whole.modules == [Module::HEAD];
        let placed = if is_tied_head {
            &mut self.head_chunks
        } else {
            &mut self.view.checkpoint.chunks
        };
        let shift = whole.value_shift(self.centers_norms);
        for &chunk in chunks {
            let mut pending = chunk.lazy;
            pending.shift = shift;
            for block in whole.blocks_within(&chunk.region) {
                placed.extend(self.tensor_of[block.weight].map(|index| Chunk {
                    tensor: index,
                    start: chunk.start + block.start(&chunk.strides) * tensor.dtype.width() as u64,
                    strides: block.strides(&chunk.strides),
                    region: block.region,
                    lazy: pending,
                    ..chunk.clone()
                }));
            }
        }
        Ok(())
    }

    /// A tied head, or a second half, must be of the same kind as what already holds its weight.
    fn check_against_earlier(
        &self,
        whole: &WholeTensor,
        tensor: &LogicalTensor,
    ) -> Result<(), UnaccountedReason> {
        for block in &whole.blocks {
            let Some(index) = self.tensor_of[block.weight] else {
                continue;
            };
            let earlier = &self.view.checkpoint.tensors[index];
            if earlier.dtype != tensor.dtype {
                return Err(UnaccountedReason::OtherDtype(earlier.dtype));
            }
            if earlier.shape != self.config.weights()[block.weight].shape {
                return Err(other_shape(&tensor.shape, &earlier.shape));
            }
        }
        Ok(())
    }

    /// The tensor that a name stands for. Of several rules with that name, one that gives the shape wins.
    fn whole_tensor(
        &self,
        unwrapped: &str,
        shape: &[u64],
    ) -> Result<WholeTensor, UnaccountedReason> {
        let mut found = Err(UnaccountedReason::NoRule(self.naming.convention));
        let is_paired = self.rules.pairs_rotary_rows;
        for key in self.naming.keys(unwrapped) {
            for (rule, address) in self.rules.matching(&key) {
                let Some(mut whole) = WholeTensor::new(self.config, rule, address, is_paired)
                else {
                    found = found.or(Err(UnaccountedReason::NotInConfig));
                    continue;
                };
                if whole.modules[0].is_vocabulary() {
                    whole.shape[0] = self.stored_vocabulary(shape);
                }
                if whole.shape == shape {
                    return Ok(whole);
                }
                found = found.or(Ok(whole));
            }
        }
        found
    }

    /// The rows that an embedding must have. vLLM's ranks always pad alike; Megatron pads as it is told.
    fn stored_vocabulary(&self, shape: &[u64]) -> u64 {
        let real = self.config.size(Size::Vocabulary);
        match (self.naming.convention, self.rank_count) {
            (Convention::Vllm, Some(ranks)) => {
                let step = vocabulary_step(&Arrangement::whole(Convention::Vllm));
                let padded = real.next_multiple_of(step);
                // SGLang pads further where the ranks cannot share the rows, and vLLM does not run.
                if padded.is_multiple_of(ranks) {
                    padded
                } else {
                    real.next_multiple_of(step * ranks)
                }
            }
            (Convention::Vllm | Convention::Megatron, _) => {
                shape.first().map_or(real, |&rows| rows.max(real))
            }
            _ => real,
        }
    }

    /// A tensor that is one weight as it stands keeps that weight's name, so that shapes can be compared.
    fn place_misshapen(
        &mut self,
        whole: &WholeTensor,
        tensor: &LogicalTensor,
        chunks: &[&Chunk],
    ) -> Result<(), UnaccountedReason> {
        let index = whole.blocks[0].weight;
        let weight = &self.config.weights()[index];
        if whole.blocks.len() > 1 || whole.shape != weight.shape || self.tensor_of[index].is_some()
        {
            return Err(other_shape(&tensor.shape, &whole.shape));
        }
        self.tensor_of[index] = Some(self.view.checkpoint.tensors.len());
        self.view.pass_through(&weight.name, tensor, chunks);
        self.view.misshapen.push(Misshapen {
            name: weight.name.clone(),
            shape: tensor.shape.clone(),
            expected: weight.shape.clone(),
        });
        Ok(())
    }

    fn finish(mut self) -> ModelView {
        let weights = self.config.weights().iter().zip(&self.tensor_of);
        let predicts =
            (weights.clone()).any(|(weight, tensor)| weight.is_prediction && tensor.is_some());
        let absent = weights
            .filter(|(weight, tensor)| tensor.is_none() && (predicts || !weight.is_prediction));
        self.view.missing = absent.map(|(weight, _)| weight.name.clone()).collect();
        add_tied_head(&mut self.view.checkpoint, self.head_chunks);
        keep_names_apart(&mut self.view.checkpoint.tensors, &self.tensor_of);
        mark_replicas(&mut self.view.checkpoint.chunks);
        self.view
    }
}

fn other_shape(shape: &[u64], expected: &[u64]) -> UnaccountedReason {
    UnaccountedReason::OtherShape {
        shape: shape.to_vec(),
        expected: expected.to_vec(),
    }
}
