//! Stages Megatron's `torch_dist`, a DCP in which layers and experts are leading axes of their tensors.

use std::collections::BTreeSet;
use std::path::Path;

use reshardcheck_case::Fragment;
use reshardcheck_core::{Piece, View, element_count, row_major_strides};
use reshardcheck_models::{ModelConfig, Module, RankTensor};
use reshardcheck_support::SystemError;
use serde_json::json;

use super::common::{EXTRA_STATE, common_entries, linear_of, start_iteration};
use super::dist_keys::{LeadingAxis, dist_key, is_legacy_experts, leading_axes, parts_of};
use crate::pickle::Literal;
use crate::stage::arranged::{ArrangedCase, RestatedFragments};
use crate::stage::dcp::DcpPlan;
use crate::stage::error::Unfit;
use crate::stage::output::{StagingPlan, write_file, write_json};
use crate::stage::shards::{FileState, JobShards};
use crate::torch::Saver;

pub(crate) struct MegatronDistPlan<'a> {
    case: &'a ArrangedCase<'a>,
    dcp: DcpPlan<'a>,
    lacks_tensor: bool,
    step: u64,
}

pub(in crate::stage) fn dist_fragments(case: &ArrangedCase) -> Result<RestatedFragments, Unfit> {
    let adjust = |tensor: &RankTensor, piece: &mut Piece| {
        let is_legacy = is_legacy_experts(case, tensor);
        if is_legacy {
            swap_last_axes(piece, tensor);
        }
        let mut axes = leading_axes(case, tensor);
        if is_legacy {
            // It has its axis of experts already.
            axes.pop();
        }
        for axis in axes.into_iter().rev() {
            prepend(piece, axis);
        }
    };
    let mut restated = case.restate(|tensor| dist_key(case, tensor), adjust)?;
    let fused = std::mem::take(&mut restated.fragments);
    for fragment in fused {
        restated
            .fragments
            .extend(split_into_parts(&case.config, fragment));
    }
    Ok(restated)
}

/// Saves each part of a mixer's fused projection as a tensor of its own. Any other fragment stays as it is.
fn split_into_parts(config: &ModelConfig, mut fragment: Fragment) -> Vec<Fragment> {
    let parts = parts_of(&fragment.fqn);
    if parts.is_empty() {
        return vec![fragment];
    }
    // Such a tensor has a leading axis only in a model whose layers are all alike.
    let all_rows: u64 = parts
        .iter()
        .map(|[_, role]| config.rows(Module::with_role(role)))
        .sum();
    let axis = usize::from(fragment.piece.global_shape[0] != all_rows);
    let held = fragment.piece.element_offset[axis]..fragment.piece.region().end(axis);
    view_of(&mut fragment.piece);
    let mut fragments = Vec::new();
    let mut start = 0;
    for [suffix, role] in parts {
        let rows = config.rows(Module::with_role(role));
        let shared = held.start.max(start)..held.end.min(start + rows);
        if !shared.is_empty() {
            let mut piece = fragment.piece.clone();
            piece.logical_tensor_id += &format!(".{suffix}");
            let view = view_of(&mut piece);
            view.offset += (shared.start - held.start) * view.strides[axis];
            piece.global_shape[axis] = rows;
            piece.element_offset[axis] = shared.start - start;
            piece.element_extent[axis] = shared.end - shared.start;
            piece.local_shape[axis] = shared.end - shared.start;
            let mut part = Fragment::new(format!("{}.{suffix}", fragment.fragment_id), piece);
            part.replica.group_id = Some(part.fqn.clone());
            fragments.push(part);
        }
        start += rows;
    }
    fragments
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

/// Lists the keys of the `_extra_state` entries. Each linear has an entry for each of its layers and experts,
/// named by its place among them.
fn extra_state_keys(case: &ArrangedCase) -> BTreeSet<String> {
    let mut keys = BTreeSet::new();
    for tensor in case.tensors().map(|it| &it.expected) {
        let key = dist_key(case, tensor);
        let Some(module) = linear_of(&key).filter(|_| key.ends_with(".weight")) else {
            continue;
        };
        let mut axes = leading_axes(case, tensor);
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
