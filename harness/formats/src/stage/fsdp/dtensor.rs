//! Pickles a `DTensor` and its mesh as PyTorch 2.16 does.

use std::io::Write;
use std::rc::Rc;

use reshardcheck_core::{Dtype, Piece, row_major_strides};

use super::layout::{FsdpMesh, FsdpPlacement};
use crate::pickle::Literal;
use crate::torch::{Saver, size_literal};

const SPEC: &str = "torch.distributed.tensor._dtensor_spec";
const PLACEMENTS: &str = "torch.distributed.tensor.placement_types";
const LAYOUT: &str = "torch.distributed._mesh_layout";

/// One axis of the mesh, as one rank sees it.
struct PickledAxis {
    name: &'static str,
    size: u64,
    stride: u64,
    /// The number of the rank's process group along this axis.
    group: u64,
}

fn axes(mesh: FsdpMesh, rank: u64) -> Vec<PickledAxis> {
    let mut fsdp = PickledAxis {
        name: "fsdp",
        size: mesh.shards,
        stride: 1,
        group: 0,
    };
    if !mesh.is_replicated() {
        return vec![fsdp];
    }
    // After the default group, torch numbers the groups axis by axis.
    fsdp.group = 1 + mesh.shards + rank / mesh.shards;
    let ddp = PickledAxis {
        name: "ddp",
        size: mesh.ranks / mesh.shards,
        stride: mesh.shards,
        group: 1 + rank % mesh.shards,
    };
    vec![ddp, fsdp]
}

/// The `DeviceMesh` that all the tensors of a rank's file share.
pub(super) fn device_mesh(mesh: FsdpMesh, rank: u64, saver: &mut Saver) -> Literal {
    let axes = axes(mesh, rank);
    let all_ranks = Vec::from_iter(0..mesh.ranks);
    let rank_map = saver.tensor(
        Dtype::Int32,
        &[mesh.ranks],
        &[1],
        move |out: &mut dyn Write| {
            (0..mesh.ranks as u32).try_for_each(|rank| out.write_all(&rank.to_le_bytes()))
        },
    );
    let layout = [(
        "axes",
        Literal::Tuple(axes.iter().map(flat_layout).collect()),
    )];
    let names = axes.iter().map(|axis| Literal::text(axis.name));
    let groups = axes.iter().map(|it| Literal::Text(it.group.to_string()));
    let coordinate = axes
        .iter()
        .map(|it| Literal::Int(rank / it.stride % it.size));
    let attributes = [
        ("_device_type", Literal::text("cpu")),
        ("_layout", Literal::object(LAYOUT, "_MeshLayout", layout)),
        ("_rank_map", rank_map),
        ("_mesh_dim_names", Literal::Tuple(names.collect())),
        ("_root_mesh", Literal::None),
        ("_preserve_rank_order", Literal::Bool(false)),
        ("_flatten_rank_map", Literal::counts(&all_ranks)),
        ("_thread_id", Literal::None),
        ("_flatten_mapping", Literal::Dict(Vec::new())),
        ("_dim_group_names", Literal::List(groups.collect())),
        ("_rank", Literal::Int(rank)),
        ("_coordinate_on_dim", Literal::Tuple(coordinate.collect())),
    ];
    let mesh = Literal::object("torch.distributed.device_mesh", "DeviceMesh", attributes);
    Literal::Shared(0, Rc::new(mesh))
}

/// Returns the layout of a mesh axis. torch spells an axis of one rank with no sizes at all, and compares
/// meshes by their spelling.
fn flat_layout(axis: &PickledAxis) -> Literal {
    let len = usize::from(axis.size > 1);
    let attributes = [
        ("shape", Literal::counts(&[axis.size][..len])),
        ("stride", Literal::counts(&[axis.stride][..len])),
    ];
    Literal::object(LAYOUT, "_FlatLayout", attributes)
}

/// The `DTensorSpec` of the tensor that `piece` is part of.
pub(super) fn spec(
    piece: &Piece,
    placement: FsdpPlacement,
    mesh: FsdpMesh,
    device_mesh: &Literal,
) -> Literal {
    let replicate = || Literal::object(PLACEMENTS, "Replicate", []);
    let mut placements = Vec::new();
    let mut shard_order = Vec::new();
    if mesh.is_replicated() {
        placements.push(replicate());
    }
    if let FsdpPlacement::Shard(axis) = placement {
        let axis = Literal::Int(axis as u64);
        let entry = vec![axis.clone(), Literal::counts(&[placements.len() as u64])];
        shard_order.push(Literal::NamedTuple(SPEC, "ShardOrderEntry", entry));
        placements.push(Literal::object(PLACEMENTS, "Shard", [("dim", axis)]));
    } else {
        placements.push(replicate());
    }
    let meta = vec![
        size_literal(&piece.global_shape),
        Literal::counts(&row_major_strides(&piece.global_shape)),
        Literal::Global("torch", piece.dtype.name()),
    ];
    let attributes = [
        ("mesh", device_mesh.clone()),
        ("placements", Literal::Tuple(placements)),
        ("tensor_meta", Literal::NamedTuple(SPEC, "TensorMeta", meta)),
        ("shard_order", Literal::Tuple(shard_order)),
        ("use_strided_shard_as_shard_order", Literal::Bool(false)),
        ("_hash", Literal::None),
    ];
    Literal::object(SPEC, "DTensorSpec", attributes)
}

pub(super) fn dtensor(piece: &Piece, local: Literal, spec: Literal) -> Literal {
    let class = Literal::Global("torch.distributed.tensor", "DTensor");
    // Class, dtype, shape, strides, storage offset, layout, device and `requires_grad`.
    let wrapper = Literal::Tuple(vec![
        class.clone(),
        Literal::Global("torch", piece.dtype.name()),
        Literal::counts(&piece.global_shape),
        Literal::counts(&row_major_strides(&piece.global_shape)),
        Literal::Int(0),
        Literal::strided_layout(),
        Literal::Call("torch", "device", vec![Literal::text("cpu")]),
        Literal::Bool(false),
    ]);
    let slots = Literal::record([("_local_tensor", local), ("_spec", spec)]);
    let arguments = vec![
        Literal::Global("torch._utils", "_rebuild_wrapper_subclass"),
        class,
        wrapper,
        Literal::Tuple(vec![Literal::None, slots]),
    ];
    Literal::Call("torch._tensor", "_rebuild_from_type_v2", arguments)
}
