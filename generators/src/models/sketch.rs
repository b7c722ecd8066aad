//! Random model cases, and how a failing one is shrunk.
//!
//! A sketch is plain numbers of which 0 is the simplest. Sizes are rounded up until the ranks divide them,
//! so nearly every sketch is a case.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use reshardcheck_format::{Arrangement, Convention, Digest, Variant};
use reshardcheck_models::{ModelConfig, Size, Sizes, model_types};
use serde::{Deserialize, Serialize};
use serde_json::Map;

use super::conversion::ModelConversion;
use super::damage::KINDS;
use crate::recipe::Recipe;
use crate::sketch::simpler_values;

const CONVENTIONS: [Convention; 5] = [
    Convention::Hf,
    Convention::Megatron,
    Convention::Vllm,
    Convention::Torchtitan,
    Convention::Meta,
];

/// Draws that may come to nothing in a row before the conventions count as having no model in common.
const BLANKS: usize = 1000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModelSketch {
    architecture: usize,
    source: SideSketch,
    target: SideSketch,
    /// KV heads, queries to a KV head, head width, hidden size, MLP width, vocabulary, layers, experts, their width.
    sizes: [u64; 9],
    /// A tied head, biases, bfloat16: each on if not 0.
    options: [u64; 3],
    damage: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct SideSketch {
    /// Its name, which shrinking leaves alone.
    convention: Convention,
    /// Each less one: tp (or dp), pp, vpp, ep, and the vocabulary's multiple.
    ranks: [u64; 5],
    /// The convention's variant, experts that no rank cuts, a longer first stage: each on if not 0.
    options: [u64; 3],
}

pub struct ModelDraws {
    strategy: BoxedStrategy<ModelSketch>,
    runner: TestRunner,
}

pub struct ModelDraw(ModelSketch);

fn sides(convention: Option<Convention>) -> impl Strategy<Value = SideSketch> {
    let conventions = match convention {
        Some(convention) => vec![convention],
        None => [&CONVENTIONS[..], &CONVENTIONS[..2]].concat(),
    };
    let ranks = [0..4u64, 0..3, 0..2, 0..3, 0..8];
    (
        proptest::sample::select(conventions),
        ranks,
        [0..2u64, 0..2, 0..2],
    )
        .prop_map(|(convention, ranks, options)| SideSketch {
            convention,
            ranks,
            options,
        })
}

impl ModelDraws {
    /// `damaged` is the share of sketches, from 0 to 1, that get damage. A given `hf` target is whole.
    pub fn new(
        seed: u64,
        damaged: f64,
        source: Option<Convention>,
        target: Option<Convention>,
    ) -> Self {
        let count = || prop_oneof![9 => 0..4u64, 1 => 10..13u64].boxed();
        let up_to = |limit: u64| (0..limit).boxed();
        let sizes = [
            up_to(4),
            up_to(3),
            up_to(4),
            up_to(8),
            up_to(24),
            up_to(70),
            count(),
            count(),
            up_to(12),
        ];
        let damage = (0.0..1.0, 0..KINDS.len())
            .prop_map(move |(chance, kind): (f64, _)| (chance < damaged).then_some(kind));
        let parts = (
            0..model_types().len(),
            sides(source),
            sides(target),
            sizes,
            [0..2u64, 0..2, 0..2],
            damage,
        );
        let strategy =
            parts.prop_map(
                |(architecture, source, target, sizes, options, damage)| ModelSketch {
                    architecture,
                    source,
                    target,
                    sizes,
                    options,
                    damage,
                },
            );
        let seed = Digest::of(&seed.to_le_bytes());
        let random = TestRng::from_seed(RngAlgorithm::ChaCha, seed.bytes());
        Self {
            strategy: strategy.boxed(),
            runner: TestRunner::new_with_rng(Config::default(), random),
        }
    }
}

impl Iterator for ModelDraws {
    type Item = ModelDraw;

    fn next(&mut self) -> Option<ModelDraw> {
        let draws = (0..BLANKS).filter_map(|_| self.strategy.new_tree(&mut self.runner).ok());
        let mut sketches = draws.map(|tree| tree.current());
        sketches
            .find(|sketch| sketch.conversion().is_some())
            .map(ModelDraw)
    }
}

impl ModelDraw {
    pub fn sketch(&self) -> ModelSketch {
        self.0.clone()
    }

    /// The simplest sketch that still fails, within so many attempts.
    pub fn shrink(self, attempts: usize, fails: impl Fn(&ModelSketch) -> bool) -> ModelSketch {
        let mut smallest = self.0;
        let mut left = attempts;
        loop {
            let simpler = smallest.simpler().take(left);
            match simpler.inspect(|_| left -= 1).find(&fails) {
                Some(simpler) => smallest = simpler,
                None => return smallest,
            }
        }
    }
}

impl ModelSketch {
    /// The case, and after it its control if it is damaged. The values do not depend on `id`.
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

    fn simpler(&self) -> impl Iterator<Item = Self> + use<> {
        let values = simpler_values(&serde_json::json!(self)).into_iter();
        let sketches = values.filter_map(|value| serde_json::from_value::<Self>(value).ok());
        sketches.filter(|sketch| sketch.conversion().is_some())
    }

    /// `None` if a convention lacks the architecture, or cannot hold these sizes.
    fn conversion(&self) -> Option<ModelConversion> {
        let model_type = model_types()[self.architecture];
        let mut source = self.source.arrangement(true);
        let mut target = self.target.arrangement(false);
        let sizes = self.sizes([&source, &target]);
        let mut config = ModelConfig::new(model_type, &sizes, &Map::new()).ok()?;
        config = ModelConfig::new(model_type, &sizes, &self.flags(&config)).ok()?;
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
    /// A target has only the sizes that a command is told: tp, pp and ep.
    fn arrangement(&self, is_source: bool) -> Arrangement {
        let [tp, pp, vpp, ep, multiple] = self.ranks.map(|count| count + 1);
        let [is_variant, has_whole_experts, _] = self.options.map(|option| option > 0);
        let mut side = Arrangement::whole(self.convention);
        let mut variant = None;
        match self.convention {
            Convention::Hf if !is_source => {}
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_shrinks_to_what_it_needs() {
        let has_kv_copies = |sketch: &ModelSketch| {
            let conversion = sketch.conversion().unwrap();
            conversion.source.tp > conversion.config.size(Size::KvHeads) && conversion.source.pp > 1
        };
        let mut draws = ModelDraws::new(1, 0.0, Some(Convention::Megatron), Some(Convention::Hf));
        let draw = draws.find(|draw| has_kv_copies(&draw.0)).unwrap();
        let smallest = draw.shrink(1000, has_kv_copies).conversion().unwrap();
        assert_eq!(smallest.id(), "llama-megatron-tp2-pp2-to-hf");
        assert_eq!(smallest.config.size(Size::Layers), 2);
        assert_eq!(smallest.config.size(Size::Heads), 2);
    }
}
