//! Real checkpoint formats: finding the parts of a folder, reading them, and staging cases as them.
//!
//! Internal to `reshardcheck`: this crate's items may change in any release.

mod bounds;
mod builder;
mod dcp;
mod error;
mod excess;
mod folder;
mod megatron;
mod meta;
pub mod model_view;
mod opened;
mod part;
mod per_rank;
mod pickle;
mod ranks;
pub mod stage;
mod stored;
mod survey;
mod torch;
mod vllm;
mod weights;
mod window;
mod zero;

pub use error::OpenError;
pub use opened::{Flaw, FlawKind, Opened, ReadOptions, Unreadable};
pub use part::{Part, PartKind, StoredFormat};
pub use survey::{Survey, survey};
