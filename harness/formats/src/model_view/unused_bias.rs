//! Finds the router bias that torchtitan gives every mixture, also one whose architecture has none.

use reshardcheck_core::{Checkpoint, Chunk, LogicalTensor};
use reshardcheck_support::files::{open_regular, read_at};

/// No router has more experts than this many bytes hold.
const MOST_BYTES: u64 = 1 << 20;

/// Whether a tensor is such a bias and is all zeros. With other values it steers the router, and an export
/// without it is another model.
pub(super) fn is_unused_router_bias(
    checkpoint: &Checkpoint,
    tensor: &LogicalTensor,
    chunks: &[&Chunk],
) -> bool {
    let is_zero = |chunk: &&Chunk| {
        let length = chunk.span() * tensor.dtype.width() as u64;
        let mut bytes = vec![0; length.min(MOST_BYTES) as usize];
        let file = open_regular(&checkpoint.files[chunk.file]);
        let is_read = file.is_ok_and(|file| read_at(&file, &mut bytes, chunk.start).is_ok());
        length <= MOST_BYTES && is_read && bytes.iter().all(|&byte| byte == 0)
    };
    let name = tensor.name.strip_suffix("_E").unwrap_or(&tensor.name);
    name.ends_with(".expert_bias") && chunks.iter().all(is_zero)
}
