//! A random model case.
//!
//! A sketch is plain numbers of which 0 is the simplest. Sizes are rounded up until the ranks divide them,
//! so nearly every sketch is a case.

use reshardcheck_models::{
    Arrangement, Convention, ModelConfig, Size, Sizes, Variant, model_types,
};
use serde::{Deserialize, Serialize};
use serde_json::Map;

use crate::models::conversion::ModelConversion;
use crate::models::damage::KINDS;
use crate::models::settings::unusual_settings;
use crate::recipe::Recipe;
use crate::sketch::simpler_values;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModelSketch {
    pub(super) architecture: usize,
    pub(super) source: SideSketch,
    pub(super) target: SideSketch,
    /// The model's sizes: KV heads, queries to a KV head, head width, hidden size, MLP width, vocabulary,
    /// layers, experts, their width.
    pub(super) sizes: [u64; 9],
    /// Whether the model has a tied head, biases and bfloat16 weights. Each is on if it is not 0.
    pub(super) options: [u64; 3],
    pub(super) damage: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct SideSketch {
    /// The side's convention, which shrinking leaves alone.
    pub(super) convention: Convention,
    /// The side's sizes, each less one: tp (or dp), pp, vpp, ep, and the vocabulary's multiple.
    pub(super) ranks: [u64; 5],
    /// Whether the side has the convention's variant, experts that no rank cuts and a longer first stage. Each
    /// is on if it is not 0.
    pub(super) options: [u64; 3],
    /// The ZeRO stage of an `hf` source, which replaces its variant: 1 is ZeRO 2, and 2 is ZeRO 3.
    pub(super) zero: u64,
}

impl ModelSketch {
    /// Returns the case, and after it its control if it is damaged. The values do not depend on `id`.
    pub fn recipes(&self, id: &str, description: &str) -> Vec<Recipe> {
        let Some(conversion) = self.conversion() else {
            return Vec::new();
        };
        let description = format!("{description} {}.", conversion.summary());
        let Some(kind) = self.damage else {
            return vec![conversion.recipe(id, &description).unsalted()];
        };
        let control = conversion
            .recipe(&format!("{id}-control"), &description)
            .unsalted();
        vec![control.damaged(id.to_owned(), KINDS[kind]), control]
    }

    #[must_use]
    pub fn undamaged(&self) -> Self {
        Self {
            damage: None,
            ..self.clone()
        }
    }

    pub(super) fn simpler(&self) -> impl Iterator<Item = Self> + use<> {
        let values = simpler_values(&serde_json::json!(self)).into_iter();
        let sketches = values.filter_map(|value| serde_json::from_value::<Self>(value).ok());
        sketches.filter(|sketch| sketch.conversion().is_some())
    }

    /// Returns the conversion, or `None` if a convention lacks the architecture or cannot hold these sizes.
    pub(super) fn conversion(&self) -> Option<ModelConversion> {
        let mut model_types = model_types();
        // A failure shrinks towards the first architecture, which should be the plainest.
        model_types.sort_by_key(|&name| name != "llama");
        let model_type = model_types[self.architecture];
        let mut source = self.source.arrangement(true);
        let mut target = self.target.arrangement(false);
        let sizes = self.sizes([&source, &target]);
        let mut config = ModelConfig::new(model_type, &sizes, &Map::new()).ok()?;
        let mut flags = unusual_settings(model_type, &sizes, 0);
        flags.extend(self.flags(&config));
        config = ModelConfig::new(model_type, &sizes, &flags).ok()?;
        if config.size(Size::Experts) == 0 {
            for side in [&mut source, &mut target] {
                side.ep = 1;
                side.etp = side.usual_etp();
                side.variants.remove(&Variant::Stacked);
            }
        }
        self.source
            .lengthen_first_stage(&mut source, sizes[Size::Layers]);
        ModelConversion::new(config, source, target).ok()
    }

    fn flags(&self, plain: &ModelConfig) -> Map<String, serde_json::Value> {
        let [is_tied, has_biases, is_narrow] = self.options.map(|option| option > 0);
        let mut flags = Map::new();
        if is_tied {
            flags.insert("tie_word_embeddings".to_owned(), true.into());
        }
        // Only llama can have a bias on every linear, which is all that Megatron offers.
        if has_biases && plain.json().contains_key("mlp_bias") && !self.is_from_meta() {
            flags.insert("attention_bias".to_owned(), true.into());
            flags.insert("mlp_bias".to_owned(), true.into());
        }
        for field in ["dtype", "torch_dtype"] {
            flags.insert(
                field.to_owned(),
                if is_narrow { "bfloat16" } else { "float32" }.into(),
            );
        }
        flags
    }

    fn has(&self, convention: Convention) -> bool {
        self.source.convention == convention || self.target.convention == convention
    }

    fn is_from_meta(&self) -> bool {
        self.has(Convention::Meta) || self.has(Convention::Torchtitan)
    }

    fn sizes(&self, sides: [&Arrangement; 2]) -> Sizes {
        let common =
            |count: fn(&Arrangement) -> u64| least_multiple(count(sides[0]), sides.map(count));
        let tp = common(|side| side.tp);
        let [
            kv_heads,
            group,
            head,
            hidden,
            width,
            vocabulary,
            layers,
            experts,
            expert_width,
        ] = self.sizes.map(|size| size + 1);
        let fits = |count: &u64| {
            sides
                .iter()
                .all(|side| count.is_multiple_of(side.tp) || side.tp.is_multiple_of(*count))
        };
        let kv_heads = (kv_heads..).find(fits).unwrap_or(tp);
        let heads = least_multiple(kv_heads * group, [kv_heads, tp]);
        let head_dim = if self.has(Convention::Vllm) {
            32
        } else {
            2 * head
        };
        let is_square = hidden > 3 || self.has(Convention::Meta);
        let hidden = heads
            * if is_square && head_dim < 32 {
                head_dim
            } else {
                hidden
            };
        let vocabulary_multiple = if self.has(Convention::Meta) { tp } else { 1 };
        let mut sizes = Sizes::default();
        for (size, value) in [
            (Size::KvHeads, kv_heads),
            (Size::Heads, heads),
            (Size::HeadDim, head_dim),
            (Size::Hidden, hidden),
            (Size::Intermediate, width.next_multiple_of(tp)),
            (
                Size::Vocabulary,
                (vocabulary + 15).next_multiple_of(vocabulary_multiple),
            ),
            (
                Size::Layers,
                layers.next_multiple_of(common(|side| side.pp * side.vpp)),
            ),
            (
                Size::Experts,
                (experts + 1).next_multiple_of(common(|side| side.ep)),
            ),
            (Size::ExpertWidth, expert_width.next_multiple_of(tp)),
            (Size::Positions, 8),
            (Size::SharedExperts, group),
            (Size::DenseLayers, layers % 2),
            (Size::QueryRank, 3 * tp),
            (Size::KvRank, tp),
            (Size::RopeDim, 2 * tp),
            (Size::ValueDim, head_dim + 2),
        ] {
            sizes[size] = value;
        }
        sizes
    }
}

fn least_multiple(from: u64, divisors: [u64; 2]) -> u64 {
    let is_multiple = |number: &u64| {
        divisors
            .iter()
            .all(|&divisor| number.is_multiple_of(divisor))
    };
    (from..).find(is_multiple).unwrap_or(from)
}

impl SideSketch {
    /// Returns the side's arrangement. A target varies only in tp, pp and ep.
    fn arrangement(&self, is_source: bool) -> Arrangement {
        let [tp, pp, vpp, ep, multiple] = self.ranks.map(|count| count + 1);
        let [is_variant, has_whole_experts, _] = self.options.map(|option| option > 0);
        let mut side = Arrangement::whole(self.convention);
        let mut variant = None;
        match self.convention {
            Convention::Hf if !is_source => {}
            Convention::Hf if self.zero > 0 => {
                side.dp = tp;
                let stage = match self.zero {
                    1 => Variant::Zero2,
                    _ => Variant::Zero3,
                };
                side.variants.insert(stage);
            }
            Convention::Hf => {
                side.dp = tp;
                variant = Some(Variant::Stacked);
            }
            Convention::Megatron => {
                side = Arrangement {
                    tp,
                    pp,
                    ep,
                    vocab_multiple: Some(multiple),
                    ..side
                };
                side.vpp = if pp > 1 && is_source { vpp } else { 1 };
                side.etp = if has_whole_experts && is_source {
                    1
                } else {
                    tp
                };
                variant = Some(Variant::Te);
            }
            Convention::Vllm => {
                side = Arrangement { tp, pp, ..side };
                side.ep = if has_whole_experts { tp } else { 1 };
                side.etp = side.usual_etp();
            }
            Convention::Torchtitan => side.dp = tp,
            Convention::Gguf => {}
            Convention::Meta => {
                side.tp = tp;
                variant = Some(Variant::Llama2).filter(|_| is_source);
            }
        }
        side.variants.extend(variant.filter(|_| is_variant));
        side
    }

    /// Moves layers from Megatron's last stage to its first, where the last can spare them.
    fn lengthen_first_stage(&self, side: &mut Arrangement, layers: u64) {
        let each = layers / side.pp;
        if self.options[2] > 0
            && side.convention == Convention::Megatron
            && side.pp > 1
            && each > side.vpp
        {
            side.layers = vec![each; side.pp as usize];
            side.layers[0] += side.vpp;
            side.layers[side.pp as usize - 1] -= side.vpp;
        }
    }
}
