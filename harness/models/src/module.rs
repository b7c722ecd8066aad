//! The modules that models are made of, whatever a framework calls them and however it fuses them.

use std::collections::HashSet;
use std::fmt;
use std::sync::{LazyLock, Mutex};

use serde::Deserialize;

use crate::description::{Expression, ModuleEntry, Variables};
use crate::error::ModelError;

/// A module, known by its role, such as `attention.query`. A description may use any text as a role.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Module(&'static str);

/// The standard modules that code asks about by name. `data/modules.toml` defines them.
#[allow(non_upper_case_globals)]
impl Module {
    pub const Embedding: Self = Self("embedding");
    pub const Positions: Self = Self("positions");
    pub const FinalNorm: Self = Self("final_norm");
    pub const Head: Self = Self("head");
    pub const AttentionNorm: Self = Self("attention.norm");
    pub const Query: Self = Self("attention.query");
    pub const Key: Self = Self("attention.key");
    pub const Value: Self = Self("attention.value");
    pub const Output: Self = Self("attention.output");
    pub const QueryNorm: Self = Self("attention.query_norm");
    pub const KeyNorm: Self = Self("attention.key_norm");
    pub const DirectQuery: Self = Self("attention.direct_query");
    pub const QueryDown: Self = Self("attention.query_down");
    pub const QueryDownNorm: Self = Self("attention.query_down_norm");
    pub const QueryUp: Self = Self("attention.query_up");
    pub const KvDown: Self = Self("attention.kv_down");
    pub const KvDownNorm: Self = Self("attention.kv_down_norm");
    pub const KvUp: Self = Self("attention.kv_up");
    pub const MlpNorm: Self = Self("mlp.norm");
    pub const Gate: Self = Self("mlp.gate");
    pub const Up: Self = Self("mlp.up");
    pub const Down: Self = Self("mlp.down");
    pub const Router: Self = Self("router");
    pub const RouterBias: Self = Self("router.score_bias");
    pub const ExpertGate: Self = Self("expert.gate");
    pub const ExpertUp: Self = Self("expert.up");
    pub const ExpertDown: Self = Self("expert.down");
    pub const SharedGate: Self = Self("shared_expert.gate");
    pub const SharedUp: Self = Self("shared_expert.up");
    pub const SharedDown: Self = Self("shared_expert.down");
}

impl Module {
    pub fn with_role(role: &str) -> Self {
        Self(interned(role))
    }

    pub fn role(self) -> &'static str {
        self.0
    }

    /// Whether it has a row for each token.
    pub fn is_vocabulary(self) -> bool {
        self == Self::Embedding || self == Self::Head
    }
}

impl fmt::Display for Module {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.0)
    }
}

/// The one copy of a name that the process keeps, so that roles and model types are cheap to pass around.
pub(crate) fn interned(name: &str) -> &'static str {
    static NAMES: LazyLock<Mutex<HashSet<&'static str>>> = LazyLock::new(Mutex::default);
    let mut names = NAMES.lock().expect("no holder of the lock panics");
    if let Some(known) = names.get(name) {
        return known;
    }
    let new = name.to_owned().leak();
    names.insert(new);
    new
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Parameter {
    Weight,
    Bias,
}

impl Parameter {
    pub(crate) const BOTH: [Self; 2] = [Self::Weight, Self::Bias];
}

/// Where in a model a module is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Scope {
    /// Before the layers, and so on the first pipeline stage.
    Start,
    Layer,
    /// Once for each expert of a layer.
    Expert,
    /// Only in the layers of multi-token prediction, which are numbered after the others.
    PredictionLayer,
    /// After the layers, and so on the last pipeline stage.
    End,
}

impl Scope {
    /// Whether the keys of such a module follow the prefix of a layer.
    pub(crate) fn has_layer_prefix(self) -> bool {
        matches!(self, Self::Layer | Self::Expert)
    }
}

/// How tensor parallelism divides a weight that is [out, in].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Division {
    #[default]
    Copied,
    Rows,
    Columns,
}

/// A module at the sizes of one config.
#[derive(Clone, Debug)]
pub(crate) struct SizedModule {
    /// The shape of its weight. The first axis is its rows, which are also the length of its bias.
    pub(crate) shape: Vec<u64>,
    /// The kind of layer that has it. Without one, every layer does.
    pub(crate) layer_kind: Option<String>,
    /// How many there are, if it is in a numbered list other than the decoder's layers.
    pub(crate) count: Option<u64>,
    pub(crate) has_bias: bool,
    pub(crate) heads: Option<u64>,
    pub(crate) copies_heads: bool,
    pub(crate) is_gated: bool,
    pub(crate) is_buffer: bool,
    pub(crate) is_zero_centered: bool,
    pub(crate) is_for_prediction: bool,
}

impl SizedModule {
    /// Returns `None` if a model with these dimensions lacks the module.
    pub(crate) fn of(entry: &ModuleEntry, values: &Variables) -> Result<Option<Self>, ModelError> {
        let count = |formula: &Expression| formula.count(values);
        let optional = |formula: &Option<Expression>| formula.as_ref().map(count).transpose();
        if let Some(condition) = &entry.when
            && !condition.holds(values)?
        {
            return Ok(None);
        }
        let shape: Result<Vec<u64>, _> = entry.shape.iter().flatten().map(count).collect();
        let module = Self {
            shape: shape?,
            layer_kind: entry.on.clone(),
            count: optional(&entry.count)?,
            has_bias: optional(&entry.bias)?.is_some_and(|bias| bias > 0),
            heads: optional(&entry.heads)?,
            copies_heads: entry.copies_heads == Some(true),
            is_gated: entry.gated == Some(true),
            is_buffer: entry.buffer == Some(true),
            is_zero_centered: entry.zero_centered == Some(true),
            is_for_prediction: entry.prediction == Some(true),
        };
        // A config leaves a module out by giving it a size of 0, as with `q_lora_rank`.
        Ok((!module.shape.contains(&0)).then_some(module))
    }

    pub(crate) fn rows(&self) -> u64 {
        self.shape[0]
    }
}
