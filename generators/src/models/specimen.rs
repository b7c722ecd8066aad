//! A tiny model that is there for one reason, and the conversions that it goes through.

use std::sync::Arc;

use reshardcheck_case::Surroundings;
use reshardcheck_models::{Arrangement, Convention, ModelConfig, Size, Sizes, Weight};
use serde_json::{Map, Value};

use super::conversion::ModelConversion;
use super::settings::unusual_settings;
use crate::recipe::Recipe;
use crate::values::Values;

/// Megatron's `make_vocab_size_divisible_by`. It is small, so that the real rows of a tiny vocabulary reach every rank.
const VOCABULARY_MULTIPLE: u64 = 4;

pub(super) struct Specimen {
    model_type: &'static str,
    /// The specimen's word in ids. The plain model of an architecture has none.
    tag: &'static str,
    purpose: &'static str,
    sizes: Sizes,
    flags: Map<String, Value>,
    values: fn(&Weight, u64) -> Values,
    surroundings: Option<Surroundings>,
    routes: Vec<Route>,
}

struct Route {
    source: &'static str,
    target: &'static str,
}

/// Returns a plain specimen. No two of its sizes are equal unless they must be, so that a mix-up shows.
pub(super) fn specimen(model_type: &'static str, tag: &'static str) -> Specimen {
    use Size::*;
    let plain = Specimen {
        model_type,
        tag,
        purpose: "",
        sizes: Sizes::default(),
        flags: Map::new(),
        values: |_, _| Values::Weights,
        surroundings: None,
        routes: Vec::new(),
    };
    plain
        .sized(&[
            (Layers, 2),
            (Hidden, 32),
            (Intermediate, 24),
            (Vocabulary, 50),
        ])
        .sized(&[(Heads, 4), (KvHeads, 2), (HeadDim, 8), (Positions, 14)])
        .sized(&[
            (Experts, 4),
            (ExpertWidth, 12),
            (SharedExperts, 1),
            (DenseLayers, 1),
        ])
        .sized(&[(QueryRank, 20), (KvRank, 10), (RopeDim, 4), (ValueDim, 6)])
        .of("float32")
}

impl Specimen {
    /// Says what a converter can get wrong about this model.
    pub(super) fn because(self, purpose: &'static str) -> Self {
        Self { purpose, ..self }
    }

    pub(super) fn sized(mut self, sizes: &[(Size, u64)]) -> Self {
        for &(size, value) in sizes {
            self.sizes[size] = value;
        }
        self
    }

    /// Makes the model as narrow as it can be, for one that has many of something.
    pub(super) fn narrow(self) -> Self {
        use Size::*;
        self.sized(&[(Hidden, 12), (Heads, 2), (KvHeads, 2), (HeadDim, 6)])
            .sized(&[(Intermediate, 8), (ExpertWidth, 4), (Vocabulary, 22)])
    }

    /// Gives the heads a width of 32, the least that vLLM's attention takes.
    pub(super) fn wide_heads(self) -> Self {
        self.sized(&[(Size::HeadDim, 32), (Size::Hidden, 16)])
    }

    pub(super) fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.flags.insert(field.to_owned(), value.into());
        self
    }

    pub(super) fn tied(self) -> Self {
        self.with("tie_word_embeddings", true)
    }

    /// Sets the dtype under the names that transformers 5 and transformers 4 read.
    pub(super) fn of(self, dtype: &str) -> Self {
        self.with("dtype", dtype).with("torch_dtype", dtype)
    }

    pub(super) fn holding(self, values: fn(&Weight, u64) -> Values) -> Self {
        Self { values, ..self }
    }

    pub(super) fn surrounded_by(mut self, surroundings: Surroundings) -> Self {
        self.surroundings = Some(surroundings);
        self
    }

    pub(super) fn route(mut self, source: &'static str, target: &'static str) -> Self {
        self.routes.push(Route { source, target });
        self
    }

    /// Adds a conversion from each of these to `hf`.
    pub(super) fn exported(self, sources: &[&'static str]) -> Self {
        sources
            .iter()
            .fold(self, |specimen, source| specimen.route(source, "hf"))
    }

    /// Adds a conversion from `hf` to each of these.
    pub(super) fn loaded(self, targets: &[&'static str]) -> Self {
        targets
            .iter()
            .fold(self, |specimen, target| specimen.route("hf", target))
    }

    pub(super) fn both_ways(self, others: &[&'static str]) -> Self {
        self.exported(others).loaded(others)
    }

    /// Whether a row of an expert is no multiple of 16 bytes, which transformers' default kernel needs. The
    /// config then asks for the plain loop. New specimens should have aligned rows instead.
    fn has_unaligned_experts(&self) -> bool {
        let width = match self.model_type {
            "mixtral" => self.sizes[Size::Intermediate],
            "qwen3_moe" | "deepseek_v3" => self.sizes[Size::ExpertWidth],
            _ => return false,
        };
        let element = if self.flags["dtype"] == "float32" {
            4
        } else {
            2
        };
        [width, self.sizes[Size::Hidden]]
            .iter()
            .any(|len| !(len * element).is_multiple_of(16))
    }

    /// Goes to Megatron's layers and back, and the same with vLLM, on two ranks.
    pub(super) fn trained_and_served(self) -> Self {
        self.both_ways(&["megatron:tp=2,te", "vllm:tp=2"])
    }

    pub(super) fn recipes(&self) -> Vec<Recipe> {
        let mut flags = unusual_settings(self.model_type, &self.sizes, self.tag.len());
        flags.extend(self.flags.clone());
        if self.has_unaligned_experts() {
            flags.insert("experts_implementation".to_owned(), "eager".into());
        }
        let config = ModelConfig::new(self.model_type, &self.sizes, &flags);
        let config = Arc::new(
            config
                .expect("a specimen's config is sound")
                .with_block_scales(),
        );
        let recipe = |route: &Route| {
            let mut conversion = ModelConversion::unchecked(
                Arc::clone(&config),
                side(route.source),
                side(route.target),
            );
            conversion.surroundings = self.surroundings;
            let description = format!("{}: {}.", conversion.summary(), self.purpose);
            let id = conversion.tagged_id(self.tag);
            (conversion.recipe_holding(&id, &description, self.values))
                .in_family(family(&conversion))
        };
        self.routes.iter().map(recipe).collect()
    }
}

fn side(text: &str) -> Arrangement {
    let mut side: Arrangement = text.parse().expect("a specimen's arrangement is sound");
    if side.convention == Convention::Megatron {
        side.vocab_multiple.get_or_insert(VOCABULARY_MULTIPLE);
    }
    side
}

/// Returns the folder of a case, which is named for the side that is not `hf`, or else for the source.
fn family(conversion: &ModelConversion) -> &'static str {
    let convention = match conversion.source.convention {
        Convention::Hf => conversion.target.convention,
        other => other,
    };
    match convention {
        Convention::Megatron => "models-megatron",
        Convention::Vllm => "models-vllm",
        Convention::Torchtitan => "models-torchtitan",
        Convention::Meta => "models-meta",
        _ => "models-hf",
    }
}
