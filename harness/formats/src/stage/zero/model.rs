//! Writes a rank's `model_states.pt`: the parameters' shapes, and the tensors that are in no group.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Write};

use reshardcheck_case::Fragment;
use reshardcheck_core::{Dtype, Role};

use super::hint::{DEEPSPEED_VERSION, StagedGroup, ZeroLayout};
use crate::pickle::Literal;
use crate::stage::error::Unfit;
use crate::stage::shards::{JobShards, is_plain};
use crate::stage::tensor::JobTensor;
use crate::torch::{Saver, size_literal};
use crate::zero::Stage;

/// A tensor that is in no optimizer group: a buffer, or a frozen parameter.
pub(super) struct UngroupedTensor<'a> {
    name: &'a str,
    role: Role,
    tensor: JobTensor<'a>,
}

/// Lists the tensors that are in no group. The format keeps one copy of each, so damage to one of several
/// leaves no trace.
pub(super) fn ungrouped_tensors<'a>(
    fragments: &'a [Fragment],
    layout: &ZeroLayout,
    shards: &'a JobShards,
) -> Result<Vec<UngroupedTensor<'a>>, Unfit> {
    let parameters = layout.groups.iter().flat_map(|group| &group.parameters);
    let grouped: HashSet<&str> = parameters.map(|member| member.name).collect();
    let mut found: BTreeMap<&str, Option<UngroupedTensor>> = BTreeMap::new();
    for Fragment { piece, role, .. } in fragments {
        let name = piece.logical_tensor_id.as_str();
        if grouped.contains(name) || layout.aliases.contains_key(name) {
            continue;
        }
        if piece.dtype.is_float() && piece.dtype != Dtype::Float32 {
            return Err(Unfit::NotFloat32 {
                tensor: name.to_owned(),
                dtype: piece.dtype,
            });
        }
        let copy = found.entry(name).or_default();
        let is_whole = is_plain(piece) && piece.element_extent == piece.global_shape;
        if copy.is_none() && is_whole && shards.fault(piece).is_none() {
            let role = *role;
            *copy = shards
                .payload(piece)
                .map(|tensor| UngroupedTensor { name, role, tensor });
        }
    }
    found
        .into_iter()
        .map(|(name, copy)| copy.ok_or_else(|| Unfit::Ungrouped(name.to_owned())))
        .collect()
}

/// Writes a rank's model states. The module leaves out the trained parameters: a whole copy would hand the
/// converter its answer.
pub(super) fn write_model_states(
    layout: &ZeroLayout,
    ungrouped: &[UngroupedTensor],
    rank: u64,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut saver = Saver::default();
    let mut module = Vec::new();
    let mut buffer_names = Vec::new();
    let mut frozen_shapes = Vec::new();
    let mut frozen_parts = Vec::new();
    for UngroupedTensor { name, role, tensor } in ungrouped {
        let name = Literal::text(name);
        let is_frozen = *role == Role::Parameter;
        let saved = if is_frozen && layout.stage == Stage::Three {
            let len = tensor.elements().div_ceil(layout.ranks);
            tensor.flat_part(rank * len, len).save(&mut saver)
        } else {
            let whole = tensor.clone().save(&mut saver);
            module.push((name.clone(), whole.clone()));
            whole
        };
        if is_frozen {
            frozen_shapes.push((name.clone(), size_literal(&tensor.shape)));
            frozen_parts.push((name, saved));
        } else {
            buffer_names.push(name);
        }
    }
    // Under ZeRO-1 DeepSpeed keeps frozen parameters in the module alone.
    let frozen = |entries| match layout.stage {
        Stage::One => Literal::None,
        _ => Literal::OrderedDict(entries),
    };
    let aliases = layout.aliases.iter().filter(|_| rank == 0);
    let shared = aliases.map(|(alias, source)| (alias.as_str(), Literal::text(source)));
    let shapes = layout.groups.iter().map(parameter_shapes);
    let degrees = ["pp_degree", "tp_degree"].map(|name| (name, Literal::Int(1)));
    let universal = [("universal_checkpoint_version", Literal::Float(0.4))];
    let root = Literal::record([
        ("module", Literal::OrderedDict(module)),
        ("buffer_names", Literal::List(buffer_names)),
        ("param_shapes", Literal::List(shapes.collect())),
        ("frozen_param_shapes", frozen(frozen_shapes)),
        ("frozen_param_fragments", frozen(frozen_parts)),
        ("shared_params", Literal::record(shared)),
        ("global_steps", Literal::Int(1)),
        ("dp_world_size", Literal::Int(layout.ranks)),
        ("mp_world_size", Literal::Int(1)),
        ("checkpoint_parallel_dimensions", Literal::record(degrees)),
        ("universal_checkpoint_info", Literal::record(universal)),
        ("ds_version", Literal::text(DEEPSPEED_VERSION)),
    ]);
    saver.finish(&root, out)
}

fn parameter_shapes(group: &StagedGroup) -> Literal {
    let members = group.parameters.iter();
    let shapes = members.map(|it| (Literal::text(it.name), size_literal(it.shape)));
    Literal::OrderedDict(shapes.collect())
}
