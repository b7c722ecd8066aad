//! Reads and compares `config.json` files as JSON, whatever their architecture.

mod attention_layers;
mod comparison;
mod file;
mod relevance;
mod rotary;
mod standard;
#[cfg(test)]
mod tests;
mod values;

pub use comparison::{ConfigComparison, ConfigDifference, FieldValue, compare_configs};
pub use file::{parse_python_json, read_config, read_config_text};
pub(crate) use rotary::{ROTARY, is_scaling_field};
pub use standard::StandardConfig;
pub(crate) use standard::TEXT_CONFIG;
pub(crate) use values::{Object, is_same, is_unset, object};
