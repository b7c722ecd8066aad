//! A `config.json` as JSON, whatever its architecture.

mod file;

pub use file::read_config;
