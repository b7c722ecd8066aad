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
mod block;
mod block_scales;
mod config;
pub mod configs;
mod cut;
mod description;
mod dimensions;
mod error;
mod fit;
mod key_pattern;
mod key_rules;
mod limits;
pub mod listing;
mod module;
pub mod name_guesses;
mod packing;
mod pieces;
mod rank_file;
mod ranks;
mod rule;
pub mod settings;
mod size;
mod spelling;
mod tiny_config;
mod weights;
mod whole;

pub use arrangement::{Arrangement, ArrangementError, Convention, Variant};
pub use block::{Along, Block};
pub use block_scales::BLOCK_SCALE_SUFFIX;
pub use config::ModelConfig;
pub use cut::{AxisCut, Share, Slice, Slices};
pub use description::{Description, model_types};
pub use error::ModelError;
pub use fit::{
    check_convention, check_fit, padded_vocabulary, spread_layers, stage_layers, vocabulary_step,
};
pub use key_pattern::KeyAddress;
pub use key_rules::KeyRules;
pub use module::{Module, Parameter};
pub use pieces::pieces;
pub use rank_file::{RankFile, RankPlace, RankTensor, world_size};
pub use ranks::arrange;
pub use rule::KeyRule;
pub use size::{Size, Sizes};
pub use weights::Weight;
pub use whole::{WholeTensor, tensor_parallel_cut};
