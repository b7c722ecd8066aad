//! Recipes for every way to move bytes, each at sizes from past 16 KiB to past 16 MiB.
//!
//! Fast code works in tiles, chunks, windows and buckets, and tends to go wrong in the second or
//! the last of them. It also picks its path by size, so a fault may show only between two
//! thresholds. At each size one fragment is larger than that size and away from the origin. Its
//! sides are prime, so they leave a remainder in any tile.

use reshardcheck_core::Dtype;

use crate::layout::Placement::Replicate;
use crate::layout::{Layout, Mesh, Scheme, TensorRule, chunk, flat, mesh_1d, rule, single, sizes};
use crate::recipe::{Recipe, SizeClass, case};
use crate::tensor::{Tensor, tensor};
use crate::values::Values;
use crate::{variations, views};

/// One of the sizes at which every way to move bytes is tried.
#[derive(Clone, Copy)]
struct SizeStep {
    /// The size as it is written in case ids.
    name: &'static str,
    /// The size as it is written in descriptions. The large fragment exceeds it.
    past: &'static str,
    rows: u64,
    columns: u64,
}

const SIZE_STEPS: [SizeStep; 4] = [
    SizeStep {
        name: "16-kib",
        past: "16 KiB",
        rows: 67,
        columns: 73,
    },
    SizeStep {
        name: "256-kib",
        past: "256 KiB",
        rows: 263,
        columns: 293,
    },
    SizeStep {
        name: "2-mib",
        past: "2 MiB",
        rows: 1031,
        columns: 523,
    },
    SizeStep {
        name: "16-mib",
        past: "16 MiB",
        rows: 2053,
        columns: 2069,
    },
];

pub(super) fn recipes() -> Vec<Recipe> {
    let mut recipes = Vec::new();
    for size in SIZE_STEPS {
        recipes.extend([
            size.row_shards(),
            size.column_shards(),
            size.transposed_source(),
            size.transposed_target(),
            size.long_rows(),
            size.flat_buffers(),
            size.wide_padding(),
            size.buckets(),
            size.replicas(),
            size.ties(),
        ]);
    }
    // These recipes take a step for every few elements, or write several copies, so they skip the
    // largest size.
    for size in &SIZE_STEPS[..3] {
        recipes.extend([size.short_rows(), size.stepped(), size.copied_target()]);
    }
    recipes
}

/// Returns a rule for three shards, of `before`, `len` and `12 - before` elements along `dim`.
fn around(dim: usize, before: u64, len: u64) -> TensorRule {
    rule([sizes(dim, [before, len, 12 - before])])
}

impl SizeStep {
    fn elements(self) -> u64 {
        self.rows * self.columns
    }

    fn case(
        self,
        stem: &str,
        what: &str,
        tensors: impl Into<Vec<Tensor>>,
        source: impl Into<Layout>,
    ) -> Recipe {
        let id = format!("{stem}-past-{}", self.name);
        let recipe = case(id, format!("{what} over {}.", self.past), tensors, source);
        if self.elements() > 1 << 16 {
            recipe.with_size_class(SizeClass::Heavy)
        } else {
            recipe
        }
    }

    fn row_shards(self) -> Recipe {
        let tensors = [tensor("w", [self.rows + 12, self.columns])];
        let source = mesh_1d(3, around(0, 5, self.rows));
        let recipe = self.case("rows", "Reshards rows, in one run of", tensors, source);
        recipe.to(mesh_1d(3, around(0, 3, self.rows)))
    }

    fn column_shards(self) -> Recipe {
        let tensors = [tensor("w", [self.rows, self.columns + 12])];
        let source = mesh_1d(3, around(1, 5, self.columns).pad([1, 2], [0, 1]));
        let recipe = self.case(
            "columns",
            "Reshards padded columns, with a shard of",
            tensors,
            source,
        );
        recipe.to(mesh_1d(3, around(1, 3, self.columns).pad([0, 1], [2, 2])))
    }

    fn transposed(self) -> Mesh {
        mesh_1d(3, around(0, 5, self.rows).permute([1, 0]))
    }

    fn transposed_source(self) -> Recipe {
        let tensors = [tensor("w", [self.rows + 12, self.columns])];
        self.case(
            "transposed-source",
            "Merges a transposed shard of",
            tensors,
            self.transposed(),
        )
    }

    fn transposed_target(self) -> Recipe {
        let tensors = [tensor("w", [self.rows + 12, self.columns])];
        let recipe = self.case(
            "transposed-target",
            "Writes a transposed shard of",
            tensors,
            single(),
        );
        recipe.to(self.transposed())
    }

    fn long_rows(self) -> Recipe {
        let tensors = [tensor("w", [2, self.elements() + 12])];
        let source = mesh_1d(3, around(1, 5, self.elements()));
        let recipe = self.case(
            "long-rows",
            "Reshards columns, where one row and its stride are",
            tensors,
            source,
        );
        recipe.to(mesh_1d(3, around(1, 3, self.elements())))
    }

    fn short_rows(self) -> Recipe {
        let tensors = [tensor("w", [self.elements(), 3])];
        let source = mesh_1d(2, sizes(1, [1, 2]));
        let recipe = self.case(
            "short-rows",
            "Reshards rows of one and two elements, in shards of",
            tensors,
            source,
        );
        recipe.to(mesh_1d(2, sizes(1, [2, 1])))
    }

    fn stepped(self) -> Recipe {
        let tensors = [tensor("w", [self.elements() + 12])];
        let source = mesh_1d(3, around(0, 5, self.elements()));
        self.case(
            "stepped",
            "Reads and writes every other stored element of a vector of",
            tensors,
            source,
        )
        .to(mesh_1d(2, sizes(0, [self.elements() + 3, 9])))
        .with(|draft| variations::view_source(draft, views::stepped_view))
        .with(|draft| variations::view_target(draft, views::stepped_view))
    }

    /// Returns a recipe in which the tensor after the large one has a large offset in the buffer.
    fn flat_buffers(self) -> Recipe {
        let tensors = [
            tensor("a", [3, 3]),
            tensor("b", [self.rows, self.columns]),
            tensor("c", [7, 5]),
        ];
        let source = flat(Scheme::Zero2, 1).aligned(8);
        let recipe = self.case(
            "flat-buffer",
            "Moves between flat buffers, with offsets of",
            tensors,
            source,
        );
        recipe.to(flat(Scheme::Fsdp1, 1).aligned(3))
    }

    fn wide_padding(self) -> Recipe {
        let padding = self.elements();
        let source = mesh_1d(1, rule([Replicate]).pad([padding], [1]));
        let recipe = self.case(
            "padding",
            "Has padding, in the source and in the target, of",
            [tensor("w", [9])],
            source,
        );
        recipe.to(mesh_1d(1, rule([Replicate]).pad([2], [padding])))
    }

    /// Returns a recipe with tensors of many sizes, which together fill more than one bucket of
    /// this size.
    fn buckets(self) -> Recipe {
        let dtypes = [
            Dtype::Float32,
            Dtype::Bfloat16,
            Dtype::Float32,
            Dtype::Int64,
        ];
        let mut tensors = Vec::new();
        for (number, dtype) in (0..23).zip(dtypes.into_iter().cycle()) {
            let rows = self.rows * (2 + number * 7 % 11) / 100 + 2;
            let weight = tensor(format!("layers.{number}.weight"), [rows, self.columns]);
            tensors.push(weight.of(dtype).holding(Values::Weights));
        }
        self.case(
            "buckets",
            "Merges 23 tensors of many sizes, which together are",
            tensors,
            mesh_1d(2, chunk(0)),
        )
    }

    fn copied_target(self) -> Recipe {
        let tensors = [tensor("w", [self.rows, self.columns])];
        let recipe = self.case(
            "target-replicas",
            "Writes three copies of a tensor of",
            tensors,
            mesh_1d(2, chunk(0)),
        );
        recipe.to(mesh_1d(3, Replicate))
    }

    /// Returns a vector of bytes whose length is seven more than a multiple of eight.
    fn odd_bytes(self, name: &str) -> Tensor {
        let len = (4 * self.elements()) | 7;
        tensor(name, [len]).of(Dtype::Uint8).holding(Values::Noise)
    }

    fn replicas(self) -> Recipe {
        let tensors = [self.odd_bytes("w")];
        let recipe = self.case(
            "replicas",
            "Has two replicas without digests, each an odd number of bytes",
            tensors,
            mesh_1d(2, Replicate),
        );
        recipe.with(variations::no_digests)
    }

    /// Returns a recipe with two tied tensors. At the largest size, `embed` is cut at an odd number
    /// past 2^24, which float32 cannot hold.
    fn ties(self) -> Recipe {
        let embed = self.odd_bytes("embed");
        let len = embed.elements();
        let head = self.odd_bytes("head").tied_to("embed");
        let source = mesh_1d(2, sizes(0, [len - 10, 10])).place("head", sizes(0, [8, len - 8]));
        self.case(
            "tied",
            "Ties two tensors that are cut differently, each an odd number of bytes",
            [embed, head],
            source,
        )
    }
}
