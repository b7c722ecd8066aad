//! The model's settings in saves that have no `args`: `run_config.yaml`, and verl's
//! `transformer_config.json`.
//!
//! Both files hold the fields of Megatron's config classes. Each field keeps its name, and is also
//! given under the name that `args` has for it, so that the rest of the code knows one spelling.

use reshardcheck_core::{Detail, Error, Limits};
use reshardcheck_support::text::shortened;
use serde::Deserialize;
use serde_json::{Map, Value};
use serde_saphyr::NonFiniteFloatPolicy;

use crate::folder::{Folder, NamedFile};

/// The file in which Megatron Bridge, and Megatron from release 0.20, describe a run.
pub(super) const RUN_CONFIG_FILE: &str = "run_config.yaml";
/// The file in which verl describes the model, beside the folder `model`.
const VERL_CONFIG_FILE: &str = "transformer_config.json";
/// A real file has about 30 KiB.
const MOST_BYTES: u64 = 16 << 20;
/// The key under which the file names the Python class, function or constant of a value.
const TARGET: &str = "_target_";

/// The fields that `args` has under another name, each with that name.
const ARGS_NAMES: [(&str, &str); 6] = [
    ("num_moe_experts", "num_experts"),
    ("rope_scaling", "use_rope_scaling"),
    (
        "seq_len_interpolation_factor",
        "rotary_seq_len_interpolation_factor",
    ),
    (
        "num_layers_in_first_pipeline_stage",
        "decoder_first_pipeline_num_layers",
    ),
    (
        "num_layers_in_last_pipeline_stage",
        "decoder_last_pipeline_num_layers",
    ),
    ("layernorm_epsilon", "norm_epsilon"),
];

/// The sections of `run_config.yaml` that describe the model.
#[derive(Deserialize)]
struct RunConfig {
    #[serde(rename = "_target_", default)]
    class: String,
    model: Option<Map<String, Value>>,
    tokenizer: Option<Map<String, Value>>,
}

/// Whether the folder has a `run_config.yaml` that Megatron or Megatron Bridge wrote.
pub(super) fn has_run_config(folder: &Folder) -> bool {
    let text = folder.file(RUN_CONFIG_FILE).text(MOST_BYTES);
    text.is_ok_and(|text| text.contains("_target_: megatron."))
}

/// Reads the model's settings from the folder's `run_config.yaml`.
pub(super) fn read_run_config(folder: &Folder) -> Result<Map<String, Value>, Error> {
    let file = folder.file(RUN_CONFIG_FILE);
    let settings = parse_run_config(&file.text(MOST_BYTES)?);
    settings.map_err(|why| file.blame(Detail::ManifestMalformed.because(why)).into())
}

fn parse_run_config(text: &str) -> Result<Map<String, Value>, String> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        strict_booleans: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
    };
    let config: RunConfig = serde_saphyr::from_str_with_options(text, options)
        .map_err(|cause| shortened(&cause.to_string(), 300).to_string())?;
    let mut model = config.model.ok_or("it has no model section")?;
    if let Some(Value::Object(transformer)) = model.remove("transformer") {
        for (name, value) in transformer {
            model.entry(name).or_insert(value);
        }
    }
    let mut settings = with_args_names(model);
    if config.class.starts_with("megatron.bridge.") {
        // Bridge puts all gate rows before the up rows as it saves, whatever order it trains with.
        for name in [
            "moe_mlp_glu_interleave_size",
            "moe_shared_expert_glu_interleave_size",
        ] {
            if let Some(size) = settings.remove(name) {
                settings.insert(format!("runtime_{name}"), size);
            }
        }
    } else {
        restore_megatron_args(&mut settings, &config.tokenizer.unwrap_or_default());
    }
    Ok(settings)
}

/// Undoes what Megatron does when it makes its own model config from `args`.
fn restore_megatron_args(settings: &mut Map<String, Value>, tokenizer: &Map<String, Value>) {
    if let Some(positions) = settings.get("seq_length").cloned() {
        settings.insert("max_position_embeddings".to_owned(), positions);
    }
    if settings.get("should_pad_vocab") == Some(&Value::Bool(true)) {
        return;
    }
    if let Some(padded) = settings.remove("vocab_size") {
        settings.insert("padded_vocab_size".to_owned(), padded);
    }
    if let Some(unpadded) = tokenizer.get("vocab_size") {
        settings.insert("vocab_size".to_owned(), unpadded.clone());
    }
}

/// Reads the settings that verl keeps for a DCP in `model/dist_ckpt` or `optimizer/dist_ckpt`, or in `dist_ckpt` in its older
/// layout. They are empty for any other folder.
pub(super) fn read_verl_config(dcp: &Folder, limits: Limits) -> Result<Map<String, Value>, Error> {
    let path = dcp
        .path
        .canonicalize()
        .map_err(Error::io("read", &dcp.path))?;
    let levels_up = if path.ends_with("model/dist_ckpt") || path.ends_with("optimizer/dist_ckpt") {
        2
    } else if path.ends_with("dist_ckpt") {
        1
    } else {
        return Ok(Map::new());
    };
    let role_folder = path.ancestors().nth(levels_up).unwrap_or(&path);
    let file = NamedFile::at(&role_folder.join(VERL_CONFIG_FILE));
    if !file.path.is_file() {
        return Ok(Map::new());
    }
    Ok(with_args_names(file.json(limits)?))
}

/// Flattens the fields of a config class, and adds the names and flags that `args` has for them.
fn with_args_names(fields: Map<String, Value>) -> Map<String, Value> {
    let mut settings = Map::new();
    for (name, value) in fields {
        if let Some(value) = plain_value(value)
            && !name.starts_with('_')
        {
            settings.insert(name, value);
        }
    }
    for (field, arg) in ARGS_NAMES {
        if let Some(value) = settings.get(field).cloned() {
            settings.entry(arg).or_insert(value);
        }
    }
    let mut flags = Vec::new();
    if let Some(is_tied) = settings.get("share_embeddings_and_output_weights") {
        flags.push(("untie_embeddings_and_output_weights", is_tied != true));
    }
    if let Some(groups) = settings.get("num_query_groups") {
        flags.push(("group_query_attention", !groups.is_null()));
    }
    if let Some(path) = settings.get("activation_func").and_then(Value::as_str) {
        let function = path.rsplit('.').next().unwrap_or(path);
        let is_gated = settings.get("gated_linear_unit") == Some(&Value::Bool(true));
        flags.push(("swiglu", is_gated && function == "silu"));
        flags.push(("quick_geglu", is_gated && function == "quick_gelu"));
        flags.push(("squared_relu", function == "squared_relu"));
    }
    for (flag, is_set) in flags {
        settings.entry(flag).or_insert(is_set.into());
    }
    settings
}

/// Gives an enum's member by its name, and a function or a dtype by its path, as in `torch.float32`.
/// Any other object is `None`.
fn plain_value(value: Value) -> Option<Value> {
    let Value::Object(mut object) = value else {
        return Some(value);
    };
    if let Some(member) = object.remove("_name_") {
        return Some(member);
    }
    let target = object.remove(TARGET)?;
    object.remove("_call_");
    object.is_empty().then_some(target)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MODEL: &str = "
  activation_func: {_call_: false, _target_: torch.nn.functional.silu}
  attention_backend: {_args_: [5], _call_: true, _name_: auto, _target_: enums.AttnBackend}
  gated_linear_unit: true
  layernorm_epsilon: 1.0e-06
  moe_mlp_glu_interleave_size: 32
  num_moe_experts: 8
  qk_clip_threshold: .inf
";

    #[test]
    fn bridge_describes_the_model_in_one_section() {
        let text = format!(
            "_target_: megatron.bridge.training.config.ConfigContainer\nmodel:{MODEL}  \
             share_embeddings_and_output_weights: false\n  vocab_size: 40\ntokenizer: null\n"
        );
        let args = parse_run_config(&text).unwrap();
        assert_eq!(args["swiglu"], true);
        assert_eq!(args["attention_backend"], "auto");
        assert_eq!(args["num_experts"], 8);
        assert_eq!(args["norm_epsilon"], 1e-6);
        assert_eq!(args["untie_embeddings_and_output_weights"], true);
        assert_eq!(args["vocab_size"], 40);
        assert!(!args.contains_key("moe_mlp_glu_interleave_size"));
    }

    #[test]
    fn megatron_nests_the_sizes_and_pads_the_vocabulary() {
        let text = format!(
            "_target_: megatron.training.config.container.PretrainConfigContainer\n\
             model:\n  seq_length: 32\n  vocab_size: 48\n  transformer:{}\n\
             tokenizer: {{vocab_size: 40}}\n",
            MODEL.replace('\n', "\n  ")
        );
        let args = parse_run_config(&text.replace('\n', "\r\n")).unwrap();
        assert_eq!(args["num_experts"], 8);
        assert_eq!(args["max_position_embeddings"], 32);
        assert_eq!(args["padded_vocab_size"], 48);
        assert_eq!(args["vocab_size"], 40);
        assert_eq!(args["moe_mlp_glu_interleave_size"], 32);
    }

    #[test]
    fn a_file_that_was_cut_before_the_model_is_refused() {
        let fault = parse_run_config("_target_: megatron.x\ncheckpoint: {}\n").unwrap_err();
        assert_eq!(fault, "it has no model section");
    }
}
