//! Recipes with more elements or bytes than 32 bits can count.

use reshardcheck_core::Dtype;

use crate::layout::{mesh_1d, sizes};
use crate::recipe::{Recipe, case};
use crate::tensor::tensor;
use crate::values::Values::Noise;

pub(super) fn recipes() -> Vec<Recipe> {
    const ELEMENTS: u64 = (1 << 31) + 70_001;
    const ROWS: u64 = (1 << 14) + 5;
    let vector = [tensor("w", [ELEMENTS]).of(Dtype::Uint8).holding(Noise)];
    let matrix = [
        tensor("a", [ROWS, 1 << 16]).holding(Noise),
        tensor("b", [3, 5]),
    ];
    vec![
        case(
            "large-past-2g-elements",
            "Reshards a vector of more than 2^31 elements, with offsets on both sides of that.",
            vector,
            mesh_1d(2, sizes(0, [ELEMENTS - 1_000, 1_000])),
        )
        .to(mesh_1d(3, sizes(0, [77, ELEMENTS - 30_077, 30_000]))),
        case(
            "large-past-4-gib-file",
            "Merges a shard of over 4 GiB, with another tensor stored \
             behind it, into one such file.",
            matrix,
            mesh_1d(2, sizes(0, [ROWS - 2, 2])).place("b", sizes(0, [2, 1])),
        ),
    ]
}
