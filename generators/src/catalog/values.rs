//! Recipes for every dtype, and for values that look like something else.

use reshardcheck_core::Dtype;

use crate::layout::Placement::Replicate;
use crate::layout::{chunk, mesh, mesh_1d, padded, rule};
use crate::recipe::{Recipe, case};
use crate::tensor::tensor;
use crate::values::Values::{Except, Repeat, Special};

const ONE: u64 = 0x3f80_0000;

pub(super) fn dtypes() -> Vec<Recipe> {
    let mut recipes = Vec::new();
    for &dtype in Dtype::ALL {
        let id = dtype.name().replace('_', "-");
        let (shape, what) = match dtype.width() == 1 && dtype != Dtype::Bool {
            true => ([16, 16], "all 256 bit patterns"),
            false => ([4, 6], "its extremes and special bit patterns"),
        };
        recipes.push(case(
            format!("dtype-{id}-special"),
            format!("Merges {dtype} with {what}, which any arithmetic would change."),
            [tensor("w", shape).of(dtype).holding(Special)],
            mesh_1d(2, chunk(0)),
        ));
        recipes.push(
            case(
                format!("dtype-{id}-reshard"),
                format!("Moves {dtype} from columns to rows, where a wrong element size shows."),
                [tensor("w", [6, 4]).of(dtype)],
                mesh_1d(2, chunk(1)),
            )
            .to(mesh_1d(2, chunk(0))),
        );
    }
    let one_of_each = |dtypes: &[Dtype], shape: &[u64]| {
        dtypes
            .iter()
            .map(|&dtype| tensor(format!("as_{dtype}"), shape).of(dtype))
            .collect::<Vec<_>>()
    };
    let widths = [
        Dtype::Bool,
        Dtype::Int8,
        Dtype::Bfloat16,
        Dtype::Float32,
        Dtype::Int64,
    ];
    recipes.extend([
        case(
            "dtypes-mixed-floats",
            "Has tensors of one shape in four float types.",
            one_of_each(
                &[
                    Dtype::Bfloat16,
                    Dtype::Float16,
                    Dtype::Float32,
                    Dtype::Float64,
                ],
                &[4],
            ),
            mesh_1d(2, chunk(0)),
        ),
        case(
            "dtypes-mixed-widths",
            "Has odd-sized tensors of every width, which are not \
             stored in the order of their names.",
            one_of_each(&widths, &[5]),
            mesh_1d(2, chunk(0)),
        )
        .to(mesh_1d(2, crate::layout::sizes(0, [2, 3]))),
        case(
            "dtypes-padded",
            "Pads every width on both sides; the zero bytes are no zero in float8_e8m0fnu.",
            one_of_each(
                &[
                    Dtype::Bool,
                    Dtype::Float8E8m0fnu,
                    Dtype::Float16,
                    Dtype::Complex64,
                ],
                &[3],
            ),
            mesh_1d(2, rule([padded(0)]).pad([1], [0])),
        )
        .to(mesh_1d(2, rule([chunk(0)]).pad([2], [1]))),
        case(
            "dtypes-scalars",
            "Has a scalar of every width.",
            one_of_each(
                &[Dtype::Uint8, Dtype::Float16, Dtype::Int64, Dtype::Complex64],
                &[],
            ),
            mesh_1d(1, Replicate),
        ),
        case(
            "special-values-resharded",
            "Reshards and pads special float32 values, which \
             adding into zeros would change.",
            [tensor("w", [4, 5]).holding(Special)],
            mesh_1d(2, padded(1)),
        )
        .to(mesh_1d(3, padded(0))),
    ]);
    recipes
}

pub(super) fn coincidences() -> Vec<Recipe> {
    let w = |shape: &[u64], values| [tensor("w", shape).holding(values)];
    let square = [("dp", 2), ("tp", 2)];
    vec![
        case(
            "constant-rows",
            "Merges byte-equal row shards that are not replicas.",
            w(&[4, 2], Repeat(vec![ONE])),
            mesh_1d(2, chunk(0)),
        ),
        case(
            "constant-grid-reshard",
            "Reshards a constant grid, whose shards all look like copies.",
            w(&[4, 4], Repeat(vec![ONE])),
            mesh(square, [chunk(0), chunk(1)]),
        )
        .to(mesh_1d(2, chunk(1))),
        case(
            "two-equal-shards",
            "Has two byte-equal shards beside a different one.",
            w(&[6], Except(0..4, ONE)),
            mesh_1d(3, chunk(0)),
        ),
        case(
            "all-zeros",
            "Merges a tensor of zeros, which is not missing data.",
            [
                tensor("w", [4, 2]).holding(Repeat(vec![0])),
                tensor("b", [2]),
            ],
            mesh_1d(2, chunk(0)),
        ),
        case(
            "one-shard-of-zeros",
            "Has a shard of zeros between real ones, which is not a gap.",
            w(&[6, 2], Except(4..8, 0)),
            mesh_1d(3, chunk(0)),
        ),
        case(
            "zeros-before-padding",
            "Ends in zeros right before padding, so padding cannot be told by its value.",
            w(&[5], Except(3..5, 0)),
            mesh_1d(2, padded(0)),
        ),
        case(
            "data-equal-to-padding",
            "Holds the padding's own bytes as data.",
            w(&[5], Except(3..5, 0xa5a5_a5a5)),
            mesh_1d(2, padded(0)),
        ),
        case(
            "all-nan",
            "Merges a tensor of NaN, which is not a mark for unwritten.",
            w(&[4], Repeat(vec![0x7fc0_0000])),
            mesh_1d(2, chunk(0)),
        ),
        case(
            "all-negative-zero",
            "Merges a tensor of -0, which equals a fresh buffer as numbers.",
            w(&[4], Repeat(vec![1 << 31])),
            mesh_1d(2, chunk(0)),
        ),
        case(
            "all-minus-one",
            "Merges integers that are all -1, a common mark for unwritten.",
            [tensor("w", [4])
                .of(Dtype::Int32)
                .holding(Repeat(vec![0xffff_ffff]))],
            mesh_1d(2, chunk(0)),
        ),
    ]
}
