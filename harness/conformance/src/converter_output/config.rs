//! Checks that the configs and settings that a converter wrote describe the case's model.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use reshardcheck_case::Model;
use reshardcheck_formats::{Opened, Part};
use reshardcheck_models::configs::{compare_configs, read_config};
use reshardcheck_models::settings::{
    ConfigOrigin, MetaTensorSizes, Settings, megatron_args, meta_params,
};
use reshardcheck_models::{Arrangement, Convention, ModelConfig, Size};
use reshardcheck_runner::OutputFault;
use reshardcheck_support::files::folder_of;
use serde_json::{Map, Value};
use walkdir::WalkDir;

use super::pretrained::{check_dtype, check_loadable};

/// Returns what is wrong with each `config.json` in the output, and with the settings that the weights carry.
/// `part` holds the weights that a loader would choose, and `opened` is what it reads as.
pub(super) fn config_faults(
    model: &Model,
    output: &Path,
    part: &Part,
    opened: &Opened,
) -> Result<Vec<OutputFault>, OutputFault> {
    let expected = model.described().map_err(OutputFault::unreadable)?;
    let mut faults = settings_faults(&expected, opened);
    // Files of ranks are no folder for transformers, and neither are those of another framework.
    let is_for_transformers = model.target.convention == Convention::Hf
        && (part.is_weight_files() || model.target.tp * model.target.dp == 1);
    for (position, path) in config_files(output).iter().enumerate() {
        let file = path
            .strip_prefix(output)
            .unwrap_or(path)
            .display()
            .to_string();
        let written = match read_config(path) {
            Ok(written) => written,
            Err(cause) => {
                faults.push(OutputFault::UnusableConfig {
                    file,
                    cause: Arc::new(cause),
                });
                continue;
            }
        };
        faults.extend(differences(model, &expected, &written, opened, &file));
        if is_for_transformers && position == 0 {
            let loaded = check_loadable(folder_of(path), &written, opened)
                .and_then(|()| check_dtype(&written, &model.config, opened));
            faults.extend(
                loaded
                    .err()
                    .map(|why| OutputFault::NotLoaded(Arc::new(why))),
            );
        }
    }
    Ok(faults)
}

/// Lists every `config.json` in the output. The first is the outermost, whose folder a user would load.
fn config_files(output: &Path) -> Vec<PathBuf> {
    let entries = WalkDir::new(output)
        .sort_by_file_name()
        .into_iter()
        .flatten();
    let mut configs: Vec<_> = entries
        .filter(|entry| entry.file_name() == "config.json")
        .collect();
    configs.sort_by_key(|entry| entry.depth());
    configs.into_iter().map(|entry| entry.into_path()).collect()
}

fn differences(
    model: &Model,
    expected: &ModelConfig,
    written: &Map<String, Value>,
    opened: &Opened,
    file: &str,
) -> Vec<OutputFault> {
    let mut passed_over = fields_that_the_source_lacks(expected, &model.source);
    // Meta's files hold a tied head as a copy. An untied model is then right, if it has that copy.
    let head = expected.head_name();
    if !expected.is_tied()
        || !opened
            .checkpoint
            .tensors
            .iter()
            .any(|tensor| tensor.name == head)
    {
        passed_over.retain(|field| field != "tie_word_embeddings");
    }
    let standard = expected.standard();
    let comparison = compare_configs(&standard, &standard.with_json(written), &passed_over);
    let mut faults = Vec::new();
    for difference in comparison.different {
        faults.push(OutputFault::OtherConfig {
            file: file.to_owned(),
            difference: Box::new(difference),
        });
    }
    // A size such as 32.0 compares equal to 32, but no loader takes it.
    if faults.is_empty()
        && let Err(cause) = ModelConfig::described(written, expected.description().clone())
    {
        faults.push(OutputFault::UnusableConfig {
            file: file.to_owned(),
            cause: Arc::new(cause),
        });
    }
    faults
}

/// Returns the fields that Megatron's `args` or Meta's `params.json` cannot hold. Any other source has the config itself.
fn fields_that_the_source_lacks(config: &ModelConfig, source: &Arrangement) -> Vec<String> {
    let settings = match source.convention {
        Convention::Megatron => Settings::of_megatron(&megatron_args(config, source)),
        Convention::Meta => {
            let sizes = MetaTensorSizes {
                vocabulary: Some(config.size(Size::Vocabulary)),
                mlp_width: Some(config.size(Size::Intermediate)),
            };
            Settings::of_meta(&meta_params(config, source), sizes)
        }
        _ => None,
    };
    match settings {
        Some(settings) => {
            settings
                .laid_over(&config.standard(), ConfigOrigin::Borrowed)
                .unstated
        }
        None => Vec::new(),
    }
}

/// Compares the `args` or the `params.json` of the output with the config. Fields that they lack are no fault.
fn settings_faults(expected: &ModelConfig, opened: &Opened) -> Vec<OutputFault> {
    let Some(settings) = opened.settings() else {
        return Vec::new();
    };
    let settled = settings.laid_over(&expected.standard(), ConfigOrigin::Own);
    let contradictions = settled.contradictions.iter().map(ToString::to_string);
    let inexpressible = settled.inexpressible.iter().map(ToString::to_string);
    let name = settings.name();
    let complaints = contradictions.chain(inexpressible);
    complaints
        .map(|what| OutputFault::OtherModel(format!("by {name}, {what}")))
        .collect()
}
