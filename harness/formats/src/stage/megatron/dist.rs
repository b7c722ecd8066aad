//! Stages Megatron's `torch_dist`, a DCP in which layers and experts are leading axes of their tensors.

use std::collections::BTreeSet;
use std::path::Path;

use reshardcheck_case::Fragment;
use reshardcheck_core::{Piece, View, element_count, row_major_strides};
use reshardcheck_models::{ModelConfig, Module, RankTensor, Size, Variant, Weight};
use reshardcheck_support::SystemError;
use serde_json::json;

use super::common::{EXTRA_STATE, common_entries, key_in_stage, linear_of, start_iteration};
use crate::pickle::Literal;
use crate::stage::arranged::{ArrangedCase, RestatedFragments};
use crate::stage::dcp::DcpPlan;
use crate::stage::error::Unfit;
use crate::stage::output::{StagingPlan, write_file, write_json};
use crate::stage::shards::{FileState, JobShards};
use crate::torch::Saver;

const LAYERS: &str = "decoder.layers.";

/// Local layers save their norms under the names that Transformer Engine has for them.
const NORM_NAMES: [[&str; 2]; 2] = [
    ["input_layernorm.", "self_attention.linear_qkv.layer_norm_"],
    ["pre_mlp_layernorm.", "mlp.linear_fc1.layer_norm_"],
];

pub(crate) struct MegatronDistPlan<'a> {
    case: &'a ArrangedCase<'a>,
    dcp: DcpPlan<'a>,
    lacks_tensor: bool,
    step: u64,
}

/// A rank tensor's index on an axis that it does not have itself.
#[derive(Clone, Copy)]
struct LeadingAxis {
    index: u64,
    size: u64,
}

pub(in crate::stage) fn dist_fragments(case: &ArrangedCase) -> Result<RestatedFragments, Unfit> {
    let adjust = |tensor: &RankTensor, piece: &mut Piece| {
        let is_legacy = is_legacy_experts(case, tensor);
        if is_legacy {
            swap_last_axes(piece, tensor);
        }
        let mut axes = leading_axes(&case.config, tensor);
        if is_legacy {
            // It has its axis of experts already.
            axes.pop();
        }
        for axis in axes.into_iter().rev() {
            prepend(piece, axis);
        }
    };
    case.restate(|tensor| dist_key(case, tensor), adjust)
}

impl<'a> MegatronDistPlan<'a> {
    pub(in crate::stage) fn new(
        case: &'a ArrangedCase,
        fragments: &'a [Fragment],
        lacks_tensor: bool,
        shards: &'a JobShards,
        step: u64,
    ) -> Result<Self, Unfit> {
        let mut dcp = DcpPlan::new(fragments, shards)?;
        dcp.is_flattened = false;
        // Megatron saves a list of the objects that a key has.
        let nothing = |key| (key, Literal::List(vec![Literal::None]));
        dcp.objects = extra_state_keys(case).into_iter().map(nothing).collect();
        Ok(Self {
            case,
            dcp,
            lacks_tensor,
            step,
        })
    }
}

impl StagingPlan for MegatronDistPlan<'_> {
    fn shows_damage(&self) -> bool {
        self.lacks_tensor || self.dcp.shows_damage()
    }

    fn write(&self, folder: &Path) -> Result<(), SystemError> {
        let iteration = start_iteration(folder, self.step)?;
        self.dcp.write(&iteration)?;
        let mut common = common_entries(self.case, "torch_dist", self.step);
        let content = Literal::record([
            ("singleton_local_shards", Literal::Bool(false)),
            ("chained_optim_avoid_prefix", Literal::Bool(true)),
        ]);
        common.push((Literal::text("content_metadata"), content));
        write_file(&iteration.join("common.pt"), FileState::Whole, |out| {
            Saver::default().finish(&Literal::Dict(common), out)
        })?;
        let backends = json!({
            "sharded_backend": "torch_dist",
            "sharded_backend_version": 1,
            "common_backend": "torch",
            "common_backend_version": 1,
        });
        write_json(&iteration.join("metadata.json"), &backends)
    }
}

fn weight_of<'c>(config: &'c ModelConfig, tensor: &RankTensor) -> &'c Weight {
    &config.weights()[tensor.weight]
}

fn is_legacy_experts(case: &ArrangedCase, tensor: &RankTensor) -> bool {
    case.model.source.has(Variant::LegacyGrouped)
        && weight_of(&case.config, tensor).expert.is_some()
}

/// Whether the model has layers of two kinds. Those cannot share tensors, so their number stays in the key.
fn has_mixed_layers(config: &ModelConfig) -> bool {
    let mut layers = 0..config.size(Size::Layers);
    config.size(Size::Experts) > 0 && layers.any(|layer| !config.is_sparse(layer))
}

fn dist_key(case: &ArrangedCase, tensor: &RankTensor) -> String {
    let config = &case.config;
    let weight = weight_of(config, tensor);
    let key = key_in_stage(tensor);
    let in_layer = key.strip_prefix(LAYERS).and_then(|it| it.split_once('.'));
    let (Some(layer), Some((_, name))) = (weight.layer, in_layer) else {
        let is_tied_head = config.is_tied() && key == "output_layer.weight";
        let key = if is_tied_head {
            "embedding.word_embeddings.weight"
        } else {
            key
        };
        return key.to_owned();
    };
    let mut name = name.to_owned();
    if weight.expert.is_some() {
        let number = if weight.modules == [Module::ExpertDown] {
            2
        } else {
            1
        };
        name = format!("mlp.experts.experts.linear_fc{number}.weight");
    }
    // The layer for latent attention has no such map.
    if !case.model.source.has(Variant::Te) && !config.has_module(Module::KvUp) {
        for [local, saved] in NORM_NAMES {
            name = name.replace(local, saved);
        }
    }
    match has_mixed_layers(config) {
        true => format!("{LAYERS}{layer}.{name}"),
        false => format!("{LAYERS}{name}"),
    }
}

/// Returns the axes that `torch_dist` puts in front of a tensor: first the layers, then the experts.
fn leading_axes(config: &ModelConfig, tensor: &RankTensor) -> Vec<LeadingAxis> {
    let weight = weight_of(config, tensor);
    let axis = |index, size| LeadingAxis {
        index,
        size: config.size(size),
    };
    let layer = weight.layer.filter(|_| !has_mixed_layers(config));
    let layer = layer.map(|index| axis(index, Size::Layers));
    let expert = weight.expert.map(|index| axis(index, Size::Experts));
    layer.into_iter().chain(expert).collect()
}

/// Lists the keys of the `_extra_state` entries. Each linear has an entry for each of its layers and experts,
/// named by its place among them.
fn extra_state_keys(case: &ArrangedCase) -> BTreeSet<String> {
    let mut keys = BTreeSet::new();
    for tensor in case.tensors().map(|it| &it.expected) {
        let key = dist_key(case, tensor);
        let Some(module) = linear_of(&key).filter(|_| key.ends_with(".weight")) else {
            continue;
        };
        let mut axes = leading_axes(&case.config, tensor);
        if axes.is_empty() {
            axes.push(LeadingAxis { index: 0, size: 1 });
        }
        let experts = if is_legacy_experts(case, tensor) {
            tensor.whole_shape[0]
        } else {
            1
        };
        for expert in 0..experts {
            if let [.., last] = &mut axes[..]
                && experts > 1
            {
                last.index = expert;
            }
            let indices = dotted(axes.iter().map(|axis| axis.index));
            let sizes = dotted(axes.iter().map(|axis| axis.size));
            keys.insert(format!("{module}.{EXTRA_STATE}/shard_{indices}_{sizes}"));
        }
    }
    keys
}

fn dotted(numbers: impl Iterator<Item = u64>) -> String {
    let numbers: Vec<String> = numbers.map(|number| number.to_string()).collect();
    numbers.join(".")
}

/// Returns the piece's view, and gives it a plain one if it has none.
fn view_of(piece: &mut Piece) -> &mut View {
    piece.view.get_or_insert_with(|| View {
        offset: 0,
        payload_shape: piece.local_shape.clone(),
        strides: row_major_strides(&piece.local_shape),
    })
}

/// Transposes a piece, because legacy grouped experts hold each matrix as [in, out].
fn swap_last_axes(piece: &mut Piece, tensor: &RankTensor) {
    let last = tensor.whole_shape.len() - 1;
    view_of(piece).strides.swap(last - 1, last);
    piece.global_shape.swap(last - 1, last);
    piece.local_shape.swap(last - 1, last);
    piece.element_offset.swap(last - 1, last);
    piece.element_extent.swap(last - 1, last);
}

fn prepend(piece: &mut Piece, axis: LeadingAxis) {
    let elements = element_count(&piece.element_extent).unwrap_or(1);
    view_of(piece).strides.insert(0, elements);
    piece.global_shape.insert(0, axis.size);
    piece.local_shape.insert(0, 1);
    piece.element_offset.insert(0, axis.index);
    piece.element_extent.insert(0, 1);
    piece.padding.before.push(0);
    piece.padding.after.push(0);
}
