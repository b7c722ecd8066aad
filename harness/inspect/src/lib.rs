//! Checks, digests, compares and exports the checkpoints that users bring.
//!
//! Internal to `reshardcheck`: this crate's items may change in any release.

pub mod checking;
pub mod describing;
mod lora;
pub mod weights;
mod wording;
