//! A model, a source and a target, and the recipe that they make.

use std::sync::Arc;

use reshardcheck_case::{Model, Surroundings};
use reshardcheck_core::Dtype;
use reshardcheck_models::{
    Arrangement, Convention, ModelConfig, ModelError, Variant, Weight, arrange, check_fit, pieces,
    world_size,
};

use crate::layout::{Layout, Scheme, chunk, explicit, flat, mesh_1d};
use crate::recipe::{Recipe, case};
use crate::tensor::{Tensor, tensor};
use crate::values::{Values, mix};

#[derive(Clone, Debug)]
pub struct ModelConversion {
    pub(super) config: Arc<ModelConfig>,
    pub(super) source: Arrangement,
    pub(super) target: Arrangement,
    pub(super) surroundings: Option<Surroundings>,
}

impl ModelConversion {
    /// Fails if either side cannot hold the model.
    pub fn new(
        config: ModelConfig,
        source: Arrangement,
        target: Arrangement,
    ) -> Result<Self, ModelError> {
        let conversion = Self::unchecked(Arc::new(config), source, target);
        for side in [&conversion.source, &conversion.target] {
            check_fit(&conversion.config, side)?;
        }
        Ok(conversion)
    }

    pub(super) fn unchecked(
        config: Arc<ModelConfig>,
        source: Arrangement,
        target: Arrangement,
    ) -> Self {
        Self {
            config,
            source,
            target,
            surroundings: None,
        }
    }

    /// Such as `llama-megatron-tp2-pp2-to-hf`.
    pub fn id(&self) -> String {
        self.tagged_id("")
    }

    /// With a word for what is special about the model.
    pub(super) fn tagged_id(&self, tag: &str) -> String {
        let words = [
            self.config.model_type(),
            &slug(&self.source),
            tag,
            "to",
            &slug(&self.target),
        ];
        let words: Vec<&str> = words.into_iter().filter(|word| !word.is_empty()).collect();
        words.join("-")
    }

    pub fn summary(&self) -> String {
        let model_type = self.config.model_type();
        format!(
            "Converts {model_type} from {} to {}",
            self.source, self.target
        )
    }

    pub fn recipe(&self, id: &str, description: &str) -> Recipe {
        self.recipe_holding(id, description, |_, _| Values::Weights)
    }

    /// `values` gets each weight and its index.
    pub(super) fn recipe_holding(
        &self,
        id: &str,
        description: &str,
        values: fn(&Weight, u64) -> Values,
    ) -> Recipe {
        let weights = self.config.weights().iter().zip(0..);
        let tensors: Vec<Tensor> = weights
            .map(|(weight, index)| {
                let values = self
                    .shiftable_values(weight, index)
                    .unwrap_or_else(|| values(weight, index));
                self.tensor(weight).holding(values)
            })
            .collect();
        let mut recipe = case(id, description, tensors, self.layout(&self.source));
        if self.target != Arrangement::whole(Convention::Hf) {
            recipe = recipe.to(self.layout(&self.target));
        }
        recipe.of_model(Model {
            config: self.config.json().clone(),
            description: self.config.description().text().map(str::to_owned),
            source: self.source.clone(),
            target: self.target.clone(),
            surroundings: self.surroundings,
        })
    }

    /// Returns values for a norm that a framework may store plus or minus one. They lie between 0 and 1 and
    /// have so few bits that both sums are exact, so that a right converter gives the same bits.
    fn shiftable_values(&self, weight: &Weight, index: u64) -> Option<Values> {
        let may_shift = self.config.has_zero_centered_norms()
            || self.surroundings == Some(Surroundings::ZeroCenteredNorms);
        if !may_shift
            || !weight
                .modules
                .iter()
                .any(|module| module.role().ends_with("norm"))
        {
            return None;
        }
        let dtype = dtype_of(&self.config, weight);
        let value = |position: u64| {
            let noise = mix(index << 32 | position);
            let fraction = |bits: u32| ((noise >> (64 - bits)) | 1) as f32 / (1 << bits) as f32;
            match dtype {
                Dtype::Float32 => u64::from(fraction(22).to_bits()),
                Dtype::Bfloat16 => u64::from(fraction(7).to_bits() >> 16),
                // These are the floats from 0.5 to 1 whose lowest bit is clear.
                _ => 0x3800 | noise & 0x03fe,
            }
        };
        Some(Values::Repeat((0..weight.shape[0]).map(value).collect()))
    }

    fn tensor(&self, weight: &Weight) -> Tensor {
        let plain = tensor(&weight.name, &*weight.shape).of(dtype_of(&self.config, weight));
        if weight.is_buffer() {
            plain.buffer()
        } else {
            plain
        }
    }

    /// Plain FSDP and ZeRO know nothing of models. Their own layouts give adapters a hint to follow.
    fn layout(&self, side: &Arrangement) -> Layout {
        if side.has(Variant::Zero2) {
            return flat(Scheme::Zero2, side.dp).into();
        }
        if side.has(Variant::Zero3) {
            return flat(Scheme::Zero3, side.dp).into();
        }
        let is_plain =
            side.convention == Convention::Hf && side.tp == 1 && side.variants.is_empty();
        let has_copies =
            self.config.is_tied() || self.config.weights().iter().any(Weight::is_buffer);
        if is_plain && (side.dp == 1 || !has_copies) {
            return mesh_1d(side.dp, chunk(0)).into();
        }
        let config = Arc::clone(&self.config);
        let arrangement = side.clone();
        let lay_out = move || {
            let files = arrange(&config, &arrangement).expect("the model fits its arrangement");
            pieces(&config, &arrangement, &files, |weight| {
                dtype_of(&config, weight)
            })
        };
        explicit(world_size(&self.config, side), &side.sizes(), lay_out).into()
    }
}

/// Buffers stay float32, as the frameworks keep them.
fn dtype_of(config: &ModelConfig, weight: &Weight) -> Dtype {
    let declared = ["dtype", "torch_dtype"]
        .iter()
        .find_map(|field| config.json().get(*field)?.as_str());
    match declared {
        _ if config.is_block_fp8(weight) => Dtype::Float8E4m3fn,
        _ if weight.is_block_scale() => Dtype::Float32,
        Some("bfloat16") if !weight.is_buffer() => Dtype::Bfloat16,
        Some("float16") if !weight.is_buffer() => Dtype::Float16,
        _ => Dtype::Float32,
    }
}

/// An arrangement as part of an id. The vocabulary's multiple is left out.
fn slug(arrangement: &Arrangement) -> String {
    let plain = Arrangement {
        vocab_multiple: None,
        ..arrangement.clone()
    };
    let text = plain.to_string().replace('=', "");
    text.replace([':', ',', '+', '_'], "-")
}
