//! `generate --config`: a case of the user's own architecture.

use std::path::Path;

use anyhow::{Context, Result};
use reshardcheck_generators::Recipe;
use reshardcheck_generators::models::ModelConversion;
use reshardcheck_models::{Arrangement, ModelConfig};

/// A side that is not given is `hf`, whole.
pub(crate) fn recipe(
    config: &Path,
    source: Option<&str>,
    target: Option<&str>,
    id: Option<&str>,
) -> Result<Recipe> {
    let source: Arrangement = source.unwrap_or("hf").parse().context("--source")?;
    let target: Arrangement = target.unwrap_or("hf").parse().context("--target")?;
    let config = if config.is_dir() {
        ModelConfig::read(&config.join("config.json"))?
    } else {
        ModelConfig::read(config)?
    };
    let real = ModelConversion::new(config, source, target)?;
    let description = format!("{}, shrunk from a real config.", real.summary());
    Ok(real
        .shrunk()?
        .recipe(id.unwrap_or(&real.id()), &description))
}
