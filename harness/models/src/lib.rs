//! Architectures, and how each framework stores them.
//!
//! A model is made of *modules* (the query projection, an expert's gate). A *rule* says which modules one
//! stored tensor holds, and how. An architecture is the table of rules by which transformers saves it, and
//! a convention is another table over the same modules. Joining the two gives *blocks*: where each region
//! of a Hugging Face tensor lies in the convention's.
//!
//! Internal to `reshardcheck`: this crate's items may change in any release.

mod architecture;
mod architectures;
mod arrangement;
mod block;
mod config;
pub mod configs;
mod conventions;
mod cut;
mod error;
mod fields;
mod fit;
mod module;
pub mod name_guesses;
mod packing;
mod pieces;
mod rank_file;
mod ranks;
mod rule;
pub mod settings;
mod size;
mod template;
mod whole;

pub use arrangement::{Arrangement, ArrangementError, Convention, Variant};
pub use block::{Along, Block};
pub use config::{ModelConfig, Weight};
pub use conventions::KeyRules;
pub use cut::{AxisCut, Share, Slice, Slices};
pub use error::ModelError;
pub use fields::model_types;
pub use fit::{
    check_convention, check_fit, padded_vocabulary, spread_layers, stage_layers, vocabulary_step,
};
pub use module::{Module, Parameter};
pub use pieces::pieces;
pub use rank_file::{RankFile, RankPlace, RankTensor, world_size};
pub use ranks::arrange;
pub use rule::{KeyAddress, KeyRule};
pub use size::{Size, Sizes};
pub use whole::{WholeTensor, tensor_parallel_cut};
