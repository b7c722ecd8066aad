//! Reads a job's layout hints for the faulty backends that follow them.

use reshardcheck_core::Piece;
use serde_json::Value;

/// Returns a tensor's placements on a mesh. Other kinds of hint give none.
pub(crate) fn placements<'a>(hint: &'a Value, piece: &Piece) -> &'a [Value] {
    let listed = hint["tensors"][&piece.logical_tensor_id]["placements"].as_array();
    listed.map_or(&[], Vec::as_slice)
}

pub(crate) fn placement<'a>(hint: &'a Value, piece: &Piece, kind: &str) -> Option<&'a Value> {
    placements(hint, piece)
        .iter()
        .find(|placement| placement["type"] == kind)
}

pub(crate) fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

pub(crate) fn dim(placement: &Value) -> usize {
    number(&placement["dim"]) as usize
}

pub(crate) fn axis_size(hint: &Value, axis: usize) -> u64 {
    number(&hint["axes"][axis]["size"])
}

/// Returns the piece's index on an axis of the mesh.
pub(crate) fn coordinate(hint: &Value, piece: &Piece, axis: usize) -> u64 {
    let mut coordinates = piece.topology_coordinates.iter();
    let found = coordinates.find(|(name, _)| hint["axes"][axis]["name"] == name.as_str());
    found.map_or(0, |&(_, index)| index)
}
