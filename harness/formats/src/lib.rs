//! Real checkpoint formats: finding the parts of a folder, reading them, and staging cases as them.
//!
//! A new format goes into `readers`, where it implements the trait in `format`.
//!
//! Internal to `reshardcheck`: this crate's items may change in any release.

mod bounds;
mod builder;
mod error;
mod excess;
mod folder;
mod format;
pub mod model_view;
mod opened;
mod part;
mod part_kind;
mod pickle;
mod ranks;
mod readers;
pub mod stage;
mod stored;
mod survey;
mod torch;
mod window;

pub use error::OpenError;
pub use opened::{Flaw, FlawKind, GgufContents, Opened, ReadOptions, Unreadable};
pub use part::Part;
pub use part_kind::PartKind;
use readers::{dcp, megatron, per_rank, weights, zero};
pub use survey::{Survey, survey};
