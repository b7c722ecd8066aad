//! What Megatron, Meta and GGUF keep in place of a config: `args`, `params.json` and metadata.
//!
//! `table` pairs the arguments with the fields of a config, for reading and for writing. Where the two do not
//! pair one to one, a module such as `rotary` has both directions side by side.

mod activation;
mod arguments;
mod experts;
mod family;
mod gguf;
mod meta;
mod overlay;
mod reading;
mod rotary;
mod staged;
mod table;
#[cfg(test)]
mod tests;
mod window;

pub use arguments::Settings;
pub(crate) use gguf::gguf_pairs_rotary_rows;
pub use gguf::{GgufError, GgufSettings};
pub use meta::{MetaTensorSizes, meta_params};
pub use overlay::{ConfigOrigin, Inexpressible};
pub use reading::{Contradiction, SettledConfig};
pub use staged::megatron_args;
