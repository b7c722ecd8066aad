//! What Megatron's `args` and Meta's `params.json` say of the model.

use reshardcheck_models::settings::{MetaTensorSizes, Settings};
use reshardcheck_models::{ModelConfig, Module, Size};
use serde_json::Value;

use super::findings::ViewError;
use crate::opened::Opened;

impl Opened {
    /// The part's own settings, if it has any that describe the model.
    pub fn settings(&self) -> Option<Settings> {
        let rows = |name: &str| {
            let mut tensors = self.checkpoint.tensors.iter();
            tensors
                .find(|tensor| tensor.name == name)?
                .shape
                .first()
                .copied()
        };
        Settings::of_megatron(&self.args).or_else(|| {
            self.args.get("dim")?;
            let sizes = MetaTensorSizes {
                vocabulary: rows("tok_embeddings.weight"),
                mlp_width: rows("layers.0.feed_forward.w1.weight"),
            };
            Settings::of_meta(&self.args, sizes)
        })
    }
}

/// A config that has the tensors which the part's settings imply. It may lack fields that bear on no tensor.
/// `None` if the part has no settings, if they lack a size, or if no family that they describe has such tensors.
pub fn implied_config(opened: &Opened) -> Option<ModelConfig> {
    let settled = opened.settings()?.as_config();
    if settled
        .inexpressible
        .iter()
        .any(|setting| setting.changes_tensors)
    {
        return None;
    }
    ModelConfig::parse(&settled.json).ok()
}

/// Fails on the flags under which Megatron's numbers are not Hugging Face's.
pub(super) fn megatron_pairs_rotary_rows(
    opened: &Opened,
    config: &ModelConfig,
) -> Result<bool, ViewError> {
    let is_set = |flag: &str| opened.args.get(flag) == Some(&Value::Bool(true));
    // Nothing in a save says whether the gate's rows are interleaved with the others' under these.
    let is_given = |flag: &str| opened.args.get(flag).is_some_and(|value| !value.is_null());
    for (flag, is_in_use) in [
        ("moe_mlp_glu_interleave_size", is_given("num_experts")),
        (
            "moe_shared_expert_glu_interleave_size",
            is_set("use_grouped_gemm_for_shared_expert"),
        ),
    ] {
        if is_in_use && is_given(flag) {
            return Err(ViewError::OtherMeaning { flag });
        }
    }
    let flag = "rotary_interleaved";
    let rotated = opened
        .args
        .get("rotary_percent")
        .and_then(Value::as_f64)
        .unwrap_or(1.0);
    let rotates_whole_heads = rotated >= 1.0
        && config.has_module(Module::KEY)
        && config.size(Size::HeadDim).is_multiple_of(2);
    if is_set(flag) && !rotates_whole_heads {
        return Err(ViewError::OtherMeaning { flag });
    }
    Ok(is_set(flag))
}

/// Whether Megatron's norms multiply by one plus their weight. A save without `args` follows the architecture.
pub(super) fn megatron_centers_norms(opened: &Opened, config: &ModelConfig) -> bool {
    let flags = ["apply_layernorm_1p", "layernorm_zero_centered_gamma"];
    let stated = flags
        .iter()
        .filter_map(|&it| opened.args.get(it)?.as_bool());
    stated.max().unwrap_or(config.has_zero_centered_norms())
}
