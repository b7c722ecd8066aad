//! The modules that models are made of, whatever a framework calls them and however it fuses them.

use std::collections::HashSet;
use std::fmt;
use std::sync::{LazyLock, Mutex};

use serde::Deserialize;

/// A module, known by its role, such as `attention.query`. A description may use any text as a role.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Module(&'static str);

/// The standard modules that code asks about by name. `data/modules.toml` defines them.
impl Module {
    pub const EMBEDDING: Self = Self("embedding");
    pub const POSITIONS: Self = Self("positions");
    pub const FINAL_NORM: Self = Self("final_norm");
    pub const HEAD: Self = Self("head");
    pub const ATTENTION_NORM: Self = Self("attention.norm");
    pub const QUERY: Self = Self("attention.query");
    pub const KEY: Self = Self("attention.key");
    pub const VALUE: Self = Self("attention.value");
    pub const OUTPUT: Self = Self("attention.output");
    pub const QUERY_NORM: Self = Self("attention.query_norm");
    pub const KEY_NORM: Self = Self("attention.key_norm");
    pub const DIRECT_QUERY: Self = Self("attention.direct_query");
    pub const QUERY_DOWN: Self = Self("attention.query_down");
    pub const QUERY_DOWN_NORM: Self = Self("attention.query_down_norm");
    pub const QUERY_UP: Self = Self("attention.query_up");
    pub const KV_DOWN: Self = Self("attention.kv_down");
    pub const KV_DOWN_NORM: Self = Self("attention.kv_down_norm");
    pub const KV_UP: Self = Self("attention.kv_up");
    pub const MLP_NORM: Self = Self("mlp.norm");
    pub const GATE: Self = Self("mlp.gate");
    pub const UP: Self = Self("mlp.up");
    pub const DOWN: Self = Self("mlp.down");
    pub const ROUTER: Self = Self("router");
    pub const ROUTER_BIAS: Self = Self("router.score_bias");
    pub const EXPERT_GATE: Self = Self("expert.gate");
    pub const EXPERT_UP: Self = Self("expert.up");
    pub const EXPERT_DOWN: Self = Self("expert.down");
    pub const SHARED_GATE: Self = Self("shared_expert.gate");
    pub const SHARED_UP: Self = Self("shared_expert.up");
    pub const SHARED_DOWN: Self = Self("shared_expert.down");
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
        self == Self::EMBEDDING || self == Self::HEAD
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
