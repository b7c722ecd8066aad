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
    id: &str,
    keeps_sizes: bool,
) -> Result<Recipe> {
    let source: Arrangement = source.unwrap_or("hf").parse().context("--source")?;
    let target: Arrangement = target.unwrap_or("hf").parse().context("--target")?;
    let config = if config.is_dir() {
        ModelConfig::read(&config.join("config.json"))?
    } else {
        ModelConfig::read(config)?
    };
    if keeps_sizes {
        config.check_writable([&source, &target])?;
    }
    let real = ModelConversion::new(config, source, target)?;
    if keeps_sizes {
        let description = format!("{}, at the sizes of a given config.", real.summary());
        return Ok(real.recipe(id, &description));
    }
    let description = format!("{}, shrunk from a real config.", real.summary());
    Ok(real.shrunk()?.recipe(id, &description))
}
