//! Recipes whose safetensors files are valid, but differ from what the library writes.

use reshardcheck_core::Dtype;

use crate::layout::{chunk, mesh_1d, rule};
use crate::recipe::{Recipe, SizeClass, case};
use crate::shard::FileStyle::{Annotated, Shifted};
use crate::tensor::tensor;
use crate::variations::Variation;

pub(super) fn recipes() -> Vec<Recipe> {
    let plain = |id: &str, description: &str, dtype, style: Variation| {
        let tensors = [tensor("a", [4, 3]).of(dtype), tensor("b", [4, 3]).of(dtype)];
        case(id, description, tensors, mesh_1d(2, chunk(0))).with(style)
    };
    let widths = [
        tensor("a", [6]).of(Dtype::Uint8),
        tensor("b", [6]).of(Dtype::Bfloat16),
        tensor("c", [6]),
        tensor("d", [6]).of(Dtype::Int64),
    ];
    vec![
        plain(
            "unaligned-by-one",
            "Has float32 payloads that start at an odd byte, after a header that is not padded.",
            Dtype::Float32,
            |draft| draft.file_style = Shifted(1),
        ),
        plain(
            "unaligned-by-two",
            "Has float32 payloads that start two bytes past a multiple of four.",
            Dtype::Float32,
            |draft| draft.file_style = Shifted(2),
        ),
        plain(
            "unaligned-by-four",
            "Has float64 payloads that start four bytes past a multiple of eight.",
            Dtype::Float64,
            |draft| draft.file_style = Shifted(4),
        ),
        case(
            "unaligned-after-bytes",
            "Has payloads of every width that start at odd bytes, \
             because three single bytes come first.",
            widths,
            mesh_1d(2, chunk(0)),
        )
        .with(|draft| draft.file_style = Shifted(0)),
        case(
            "unaligned-transposed-reshard",
            "Reshards transposed payloads of 300 KB that start at an odd byte.",
            [tensor("w", [541, 277])],
            mesh_1d(2, rule([chunk(0)]).permute([1, 0])),
        )
        .to(mesh_1d(3, chunk(1)))
        .with(|draft| draft.file_style = Shifted(3))
        .with_size_class(SizeClass::Heavy),
        case(
            "unaligned-long-rows",
            "Merges row shards of 1.2 MB that start at an odd byte.",
            [tensor("w", [6, 100_003])],
            mesh_1d(2, chunk(0)),
        )
        .with(|draft| draft.file_style = Shifted(7))
        .with_size_class(SizeClass::Heavy),
        plain(
            "header-order-not-data-order",
            "Has headers with metadata, which list the payloads in the opposite order to the data.",
            Dtype::Float32,
            |draft| draft.file_style = Annotated(3),
        ),
        plain(
            "header-past-1-mib",
            "Has headers of over 1 MiB.",
            Dtype::Float32,
            |draft| draft.file_style = Annotated(1_100_000),
        )
        .with_size_class(SizeClass::Heavy),
    ]
}
