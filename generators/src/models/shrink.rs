//! Makes a real model tiny, keeping which of its sizes are equal and which the ranks divide.

use reshardcheck_models::Size::{self, *};
use reshardcheck_models::{Arrangement, Convention, ModelError, Module, Sizes, vocabulary_step};

use super::conversion::ModelConversion;

/// Each is chosen in turn, as small as those before it allow.
const ORDER: [Size; 15] = [
    KvHeads,
    Heads,
    HeadDim,
    Hidden,
    RopeDim,
    ValueDim,
    Experts,
    ExpertWidth,
    Intermediate,
    SharedExperts,
    QueryRank,
    KvRank,
    Vocabulary,
    Positions,
    Layers,
];

/// The lengths that a converter could take for one another, each as a product of sizes.
const LENGTHS: &[&[Size]] = &[
    &[KvHeads],
    &[Heads],
    &[HeadDim],
    &[Heads, HeadDim],
    &[KvHeads, HeadDim],
    &[Hidden],
    &[RopeDim],
    &[ValueDim],
    &[Intermediate],
    &[Experts],
    &[ExpertWidth],
    &[QueryRank],
    &[KvRank],
    &[Vocabulary],
    &[Positions],
];

/// What Megatron pads a tiny vocabulary to, so that its real rows reach every rank.
const TINY_MULTIPLE: u64 = 2;

/// transformers multiplies experts with a kernel that wants rows of a multiple of 16 bytes.
const EXPERT_ROW_MULTIPLE: u64 = 8;

/// The search gives up after so many sizes tried. A real config takes a few hundred.
const ATTEMPTS: u64 = 200_000;

/// A test's own model may leave the search no room, and at this size is taken as it is.
const SMALL_ELEMENTS: u64 = 1 << 20;

/// The most elements that a model which is only listed may have.
const LARGEST_LISTING: u64 = 1 << 26;

/// A number of ranks, or a multiple to pad to, that may or may not divide a size.
struct Divisor {
    size: Size,
    real: u64,
    tiny: u64,
}

struct Search {
    real: Sizes,
    least: Sizes,
    divisors: Vec<Divisor>,
    attempts: u64,
}

impl ModelConversion {
    /// The same conversion of a model that is as small as its ranks allow.
    pub fn shrunk(&self) -> Result<Self, ModelError> {
        // A listing fits only its own config, which transformers shrinks before it is listed.
        if self.config.listing().is_some() {
            return match self.config.elements() {
                0..=LARGEST_LISTING => Ok(self.clone()),
                _ => Err(ModelError::CannotShrink),
            };
        }
        let real = *self.config.sizes();
        let source = tiny_side(&self.source);
        let target = tiny_side(&self.target);
        let mut search = Search {
            real,
            least: self.least_sizes(),
            divisors: divisors(&self.source, &source),
            attempts: ATTEMPTS,
        };
        search.divisors.extend(divisors(&self.target, &target));
        if real[Experts] > 0 {
            search
                .divisors
                .extend([Hidden, ExpertWidth].map(|size| Divisor {
                    size,
                    real: EXPERT_ROW_MULTIPLE,
                    tiny: EXPERT_ROW_MULTIPLE,
                }));
        }
        let start = Sizes::default().with(DenseLayers, real[DenseLayers].min(1));
        let is_listed = self.config.size(Layers) == 0;
        let ranks = (1..)
            .map(|times| times * source.tp)
            .find(|it| it.is_multiple_of(target.tp));
        let resized = |sizes: &Sizes| self.config.resized(sizes, ranks.unwrap_or(1));
        let tiny = match search.choose(start, 0).filter(|_| !is_listed) {
            Some(tiny) => Self::new(resized(&tiny)?, source, target)?,
            None if self.config.elements() > SMALL_ELEMENTS => {
                return Err(ModelError::CannotShrink);
            }
            None if self.config.prediction_layers() == 0 => self.clone(),
            None => Self::new(resized(&real)?, self.source.clone(), self.target.clone())?,
        };
        tiny.config.check_named([&tiny.source, &tiny.target])?;
        Ok(tiny)
    }

    fn least_sizes(&self) -> Sizes {
        let real = self.config.sizes();
        let sides = [&self.source, &self.target];
        let has = |convention| sides.iter().any(|side| side.convention == convention);
        // In a head of under 6 rows, the rotary order is its own inverse.
        let is_rotary = has(Convention::Meta) || has(Convention::Torchtitan);
        // A quarter of a head must still be a pair of rows, and so must each section of a position in an image.
        let standard = self.config.standard();
        let rotary = standard.text_fields().get("rope_parameters");
        let fraction = rotary.and_then(|it| it["partial_rotary_factor"].as_f64());
        let rotates_a_part =
            fraction.is_some_and(|it| it < 1.0) || self.config.dimension("merge") > 0;
        let first_sparse = (0..real[Layers]).find(|&layer| self.config.is_sparse(layer));
        let layers = match first_sparse {
            _ if sides.iter().any(|side| !side.layers.is_empty()) => real[Layers],
            // Four layers are enough to have one of each kind of a hybrid's.
            _ if self.config.has_module(Module::with_role("mamba.z")) => 4,
            Some(layer) if real[DenseLayers] == 0 => layer + 2,
            _ => 2,
        };
        let stages = sides.iter().map(|side| side.pp * side.vpp);
        let mut least = Sizes::default();
        for size in ORDER {
            least[size] = match size {
                Layers => stages.clone().fold(layers, u64::max),
                HeadDim if rotates_a_part => 8,
                HeadDim if is_rotary => 6,
                Vocabulary if has(Convention::Vllm) => 56,
                Vocabulary => 16,
                Hidden | Intermediate | ExpertWidth | Positions => 4,
                _ => 2,
            }
            .min(real[size]);
        }
        least
    }
}

fn tiny_side(side: &Arrangement) -> Arrangement {
    let mut tiny = side.clone();
    if side.convention == Convention::Megatron {
        tiny.vocab_multiple = Some(
            side.vocab_multiple
                .map_or(TINY_MULTIPLE, |own| own.min(TINY_MULTIPLE)),
        );
    }
    tiny
}

fn divisors(real: &Arrangement, tiny: &Arrangement) -> Vec<Divisor> {
    let widths = [
        KvHeads,
        Heads,
        Hidden,
        Intermediate,
        ExpertWidth,
        Vocabulary,
    ];
    let mut divisors = Vec::new();
    for (count, sizes) in [
        (real.tp, &widths[..]),
        (real.tp, &[QueryRank, KvRank, RopeDim]),
        (real.dp, &widths[2..]),
        (real.etp, &[ExpertWidth]),
        (real.ep, &[Experts]),
        (real.pp, &[Layers]),
        (real.pp * real.vpp, &[Layers]),
        (2, &[HeadDim, RopeDim, KvRank]),
    ] {
        divisors.extend(sizes.iter().map(|&size| Divisor {
            size,
            real: count,
            tiny: count,
        }));
    }
    divisors.push(Divisor {
        size: Vocabulary,
        real: vocabulary_step(real),
        tiny: vocabulary_step(tiny),
    });
    divisors
}

impl Search {
    /// Chooses the sizes from `ORDER[position]` on. Until then they are 0.
    fn choose(&mut self, tiny: Sizes, position: usize) -> Option<Sizes> {
        let Some(&size) = ORDER.get(position) else {
            return Some(tiny);
        };
        for value in self.least[size]..=self.real[size] {
            self.attempts = self.attempts.checked_sub(1)?;
            let tried = tiny.with(size, value);
            if self.keeps_equals(&tried)
                && ORDER.iter().all(|&size| self.keeps_divisors(&tried, size))
                && let Some(all) = self.choose(tried, position + 1)
            {
                return Some(all);
            }
        }
        None
    }

    fn keeps_equals(&self, tiny: &Sizes) -> bool {
        let chosen = || LENGTHS.iter().filter(|factors| length(tiny, factors) > 0);
        let is_kept = |one: &[Size], other: &[Size]| {
            let are_equal = |sizes: &Sizes| length(sizes, one) == length(sizes, other);
            // The rows of k may come to the number of heads: nothing takes one for the other.
            let is_harmless = [one, other].contains(&&[Heads][..]) && one.len() != other.len();
            are_equal(tiny) == are_equal(&self.real) || is_harmless
        };
        chosen().all(|one| chosen().all(|other| is_kept(one, other)))
    }

    /// What a size is, or will have to be because it equals a length that is chosen.
    fn settled(&self, tiny: &Sizes, size: Size) -> Option<u64> {
        let is_length = LENGTHS.contains(&&[size][..]);
        let equals = LENGTHS
            .iter()
            .filter(|factors| is_length && length(&self.real, factors) == self.real[size]);
        let lengths = equals.map(|factors| length(tiny, factors));
        lengths.chain([tiny[size]]).find(|&length| length > 0)
    }

    fn keeps_divisors(&self, tiny: &Sizes, size: Size) -> bool {
        let Some(value) = self.settled(tiny, size) else {
            return true;
        };
        // Heads that divide every hidden size that experts allow would leave that size no choice.
        let is_uneven =
            self.real[Experts] > 0 && !self.real[Hidden].is_multiple_of(self.real[Heads]);
        if size == Heads && is_uneven && EXPERT_ROW_MULTIPLE.is_multiple_of(value) {
            return false;
        }
        let inner = match size {
            Heads => Some(KvHeads),
            Hidden => Some(Heads),
            _ => None,
        };
        let own = inner.filter(|&inner| tiny[inner] > 0).map(|inner| Divisor {
            size,
            real: self.real[inner],
            tiny: tiny[inner],
        });
        let mut divisors = own
            .iter()
            .chain(&self.divisors)
            .filter(|divisor| divisor.size == size);
        value >= self.least[size] && divisors.all(|divisor| divisor.is_kept(self.real[size], value))
    }
}

impl Divisor {
    fn is_kept(&self, real: u64, tiny: u64) -> bool {
        // Whether there are fewer, as many or more heads, experts or layers than ranks matters too.
        let is_count = matches!(self.size, KvHeads | Heads | Experts | Layers);
        let keeps_multiple = self.tiny.is_multiple_of(tiny) == self.real.is_multiple_of(real);
        tiny.is_multiple_of(self.tiny) == real.is_multiple_of(self.real)
            && (keeps_multiple || !is_count)
    }
}

fn length(sizes: &Sizes, factors: &[Size]) -> u64 {
    factors.iter().map(|&size| sizes[size]).product()
}

#[cfg(test)]
mod tests {
    use reshardcheck_models::{Description, ModelConfig, model_types};
    use serde_json::{Value, json};

    use super::*;

    fn shrunk(config: Value, source: &str, target: &str, most_elements: u64) -> Sizes {
        let config = ModelConfig::parse(config.as_object().unwrap()).unwrap();
        let conversion =
            ModelConversion::new(config, source.parse().unwrap(), target.parse().unwrap());
        let tiny = conversion.unwrap().shrunk().unwrap();
        assert!(tiny.recipe("tiny", "").elements() < most_elements);
        *tiny.config.sizes()
    }

    #[test]
    fn a_llama_keeps_its_groups_and_its_padding() {
        let config = json!({
            "model_type": "llama", "num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 14336,
            "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256,
        });
        let tiny = shrunk(config, "megatron:tp=4,pp=2", "hf", 200_000);
        assert_eq!([tiny[KvHeads], tiny[Heads], tiny[Layers]], [8, 16, 4]);
        assert_eq!(tiny[Hidden], tiny[Heads] * tiny[HeadDim]);
        assert_eq!(tiny[Vocabulary] % (4 * TINY_MULTIPLE), 4);
    }

    #[test]
    fn more_ranks_than_kv_heads_and_a_head_dim_of_its_own_stay_so() {
        let config = json!({
            "model_type": "qwen3_moe", "num_hidden_layers": 48, "hidden_size": 2048, "intermediate_size": 6144,
            "num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128, "vocab_size": 151936,
            "num_experts": 128, "moe_intermediate_size": 768,
        });
        let tiny = shrunk(config, "hf:dp=3", "vllm:tp=8,ep=8", 400_000);
        assert_eq!([tiny[KvHeads], tiny[Heads]], [2, 16]);
        assert_ne!(tiny[Hidden], tiny[Heads] * tiny[HeadDim]);
        assert_eq!(tiny[Experts], tiny[HeadDim]);
    }

    #[test]
    fn every_family_shrinks_from_its_default_size() {
        for model_type in model_types() {
            let mut config = Description::built_in(model_type)
                .unwrap()
                .defaults()
                .clone();
            config.insert("model_type".to_owned(), model_type.into());
            if model_type == "glm4_moe" {
                // The released models have this field. Their heads do not divide their hidden size.
                config.insert("head_dim".to_owned(), 128.into());
            }
            if model_type == "deepseek_v2" {
                // The class's own default is odd, and so does not run.
                config.insert("moe_intermediate_size".to_owned(), 1408.into());
            }
            let tiny = shrunk(config.into(), "hf:dp=3", "hf", 400_000);
            if tiny[Experts] > 0 {
                assert_eq!(
                    [tiny[Hidden] % 8, tiny[ExpertWidth] % 8],
                    [0, 0],
                    "{model_type}"
                );
            }
        }
    }
}
