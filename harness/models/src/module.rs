//! The modules that models are made of, whatever a framework calls them and however it fuses them.

use crate::size::{Size, Sizes};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Module {
    Embedding,
    Positions,
    FinalNorm,
    Head,
    AttentionNorm,
    Query,
    Key,
    Value,
    Output,
    QueryNorm,
    KeyNorm,
    /// Latent attention's query, where it has no low-rank pair.
    DirectQuery,
    QueryDown,
    QueryDownNorm,
    QueryUp,
    KvDown,
    KvDownNorm,
    KvUp,
    MlpNorm,
    Gate,
    Up,
    Down,
    Router,
    RouterBias,
    ExpertGate,
    ExpertUp,
    ExpertDown,
    SharedGate,
    SharedUp,
    SharedDown,
}

pub(crate) const EXPERT_GATE_UP: &[Module] = &[Module::ExpertGate, Module::ExpertUp];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Parameter {
    Weight,
    Bias,
}

/// Where in a model a module is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    BeforeLayers,
    EveryLayer,
    DenseLayer,
    SparseLayer,
    Expert,
    AfterLayers,
}

/// How tensor parallelism divides a weight that is [out, in].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Division {
    Copied,
    Rows,
    Columns,
}

impl Parameter {
    pub(crate) const BOTH: [Self; 2] = [Self::Weight, Self::Bias];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Weight => "weight",
            Self::Bias => "bias",
        }
    }
}

impl Module {
    pub(crate) fn scope(self) -> Scope {
        use Module::*;
        match self {
            Embedding | Positions => Scope::BeforeLayers,
            FinalNorm | Head => Scope::AfterLayers,
            Gate | Up | Down => Scope::DenseLayer,
            Router | RouterBias | SharedGate | SharedUp | SharedDown => Scope::SparseLayer,
            ExpertGate | ExpertUp | ExpertDown => Scope::Expert,
            _ => Scope::EveryLayer,
        }
    }

    pub(crate) const fn division(self) -> Division {
        use Module::*;
        match self {
            Embedding | Head | Query | Key | Value | DirectQuery | QueryUp | KvUp => Division::Rows,
            Gate | Up | ExpertGate | ExpertUp | SharedGate | SharedUp => Division::Rows,
            Output | Down | ExpertDown | SharedDown => Division::Columns,
            _ => Division::Copied,
        }
    }

    /// The rows of its weight, which is also the length of its bias.
    pub(crate) fn rows(self, sizes: &Sizes) -> u64 {
        use Module::*;
        let heads = sizes[Size::Heads];
        let head_dim = sizes[Size::HeadDim];
        match self {
            Embedding | Head => sizes[Size::Vocabulary],
            Positions => sizes[Size::Positions],
            FinalNorm | AttentionNorm | MlpNorm => sizes[Size::Hidden],
            Output | Down | ExpertDown | SharedDown => sizes[Size::Hidden],
            Query => heads * head_dim,
            Key | Value => sizes[Size::KvHeads] * head_dim,
            QueryNorm | KeyNorm => head_dim,
            DirectQuery | QueryUp => heads * (head_dim + sizes[Size::RopeDim]),
            QueryDown | QueryDownNorm => sizes[Size::QueryRank],
            KvDown => sizes[Size::KvRank] + sizes[Size::RopeDim],
            KvDownNorm => sizes[Size::KvRank],
            KvUp => heads * (head_dim + sizes[Size::ValueDim]),
            Gate | Up => sizes[Size::Intermediate],
            Router | RouterBias => sizes[Size::Experts],
            ExpertGate | ExpertUp => sizes[Size::ExpertWidth],
            SharedGate | SharedUp => sizes[Size::ExpertWidth] * sizes[Size::SharedExperts],
        }
    }

    /// The columns of its weight, unless that is a vector.
    pub(crate) fn columns(self, sizes: &Sizes) -> Option<u64> {
        use Module::*;
        Some(match self {
            FinalNorm | AttentionNorm | MlpNorm | RouterBias => return None,
            QueryNorm | KeyNorm | QueryDownNorm | KvDownNorm => return None,
            Output if sizes[Size::ValueDim] > 0 => sizes[Size::Heads] * sizes[Size::ValueDim],
            Output => Query.rows(sizes),
            QueryUp => sizes[Size::QueryRank],
            KvUp => sizes[Size::KvRank],
            Down => Up.rows(sizes),
            ExpertDown => ExpertUp.rows(sizes),
            SharedDown => SharedUp.rows(sizes),
            _ => sizes[Size::Hidden],
        })
    }

    /// Whether a model of these sizes has it, given that its architecture can.
    pub(crate) fn occurs(self, sizes: &Sizes) -> bool {
        match self {
            Self::DirectQuery => sizes[Size::QueryRank] == 0,
            _ => self.rows(sizes) > 0 && self.columns(sizes) != Some(0),
        }
    }

    /// Whether it has a row for each token.
    pub fn is_vocabulary(self) -> bool {
        matches!(self, Self::Embedding | Self::Head)
    }

    pub fn is_expert(self) -> bool {
        self.scope() == Scope::Expert
    }

    pub(crate) fn is_in_layer(self) -> bool {
        !matches!(self.scope(), Scope::BeforeLayers | Scope::AfterLayers)
    }
}
