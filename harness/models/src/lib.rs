//! Architectures, and how each framework stores them.
//!
//! A model is made of *modules*, such as the query projection or an expert's gate, each known by its *role*.
//! A *rule* says which modules one stored tensor holds, and how. An architecture's *description* gives the
//! shapes of its modules and the rules by which transformers saves them. A *convention* is another table of
//! rules over the same roles. Joining the two gives *blocks*: where each region of a Hugging Face tensor lies
//! in the convention's. Descriptions and conventions are TOML files, and the built-in ones are in `data/`.
//!
//! Internal to `reshardcheck`: this crate's items may change in any release.

mod arrangement;
mod block_scales;
pub mod configs;
mod description;
mod error;
mod layout;
pub mod listing;
mod model;
pub mod name_guesses;
mod naming;
pub mod settings;

pub use arrangement::{Arrangement, ArrangementError, Convention, Variant};
pub use block_scales::BLOCK_SCALE_SUFFIX;
pub use description::{Description, model_types};
pub use error::ModelError;
pub use layout::block::{Along, Block};
pub use layout::cut::{AxisCut, Share, Slice, Slices};
pub use layout::fit::{
    check_convention, check_fit, padded_vocabulary, spread_layers, stage_layers, vocabulary_step,
};
pub use layout::pieces::pieces;
pub use layout::rank_file::{RankFile, RankPlace, RankTensor, world_size};
pub use layout::ranks::arrange;
pub use layout::whole::{WholeTensor, tensor_parallel_cut};
pub use model::config::ModelConfig;
pub use model::module::{Module, Parameter};
pub use model::parameters::NamedParameter;
pub use model::size::{Size, Sizes};
pub use model::weights::Weight;
pub use naming::key_pattern::KeyAddress;
pub use naming::key_rules::KeyRules;
pub use naming::rule::KeyRule;
