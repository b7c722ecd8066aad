//! `generate --config` makes a case of the user's own architecture.

use std::path::Path;

use anyhow::{Context, Result};
use reshardcheck_generators::Recipe;
use reshardcheck_generators::models::ModelConversion;
use reshardcheck_inspect::describing::{ConfigToDescribe, Describer};
use reshardcheck_models::Arrangement;
use reshardcheck_models::configs::read_config;

/// Returns the recipe of the case. A source or target that is not given is `hf` on one rank.
pub(crate) fn recipe(
    config: &Path,
    describer: &Describer,
    source: Option<&str>,
    target: Option<&str>,
    id: &str,
    keeps_sizes: bool,
) -> Result<Recipe> {
    let source: Arrangement = source.unwrap_or("hf").parse().context("--source")?;
    let target: Arrangement = target.unwrap_or("hf").parse().context("--target")?;
    let mut file = config.to_owned();
    if file.is_dir() {
        file.push("config.json");
    }
    let given = ConfigToDescribe {
        json: &read_config(&file)?,
        file: Some(&file),
    };
    let config = if keeps_sizes {
        describer.describe(given)?
    } else {
        describer.describe_for_case(given)?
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
