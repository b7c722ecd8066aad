//! Every way to move bytes, at sizes from 32 elements to past 16 MiB.
//!
//! Fast code works in tiles, chunks, windows and buckets, and goes wrong in the second one or in the last. It also
//! picks its path by size, so a fault may show only between two thresholds. Each rung has one fragment past its
//! size, away from the origin, with sides that are prime and so leave a tail in any tile.

use reshardcheck_core::Dtype;

use crate::layout::Placement::Replicate;
use crate::layout::{Layout, Mesh, Rule, Scheme, chunk, flat, line, rule, single, sizes};
use crate::recipe::{Recipe, SizeClass, case};
use crate::tensor::{Tensor, tensor};
use crate::values::Values;
use crate::{quirks, views};

#[derive(Clone, Copy)]
struct Rung {
    /// In ids.
    name: &'static str,
    /// What the large fragment is larger than.
    past: &'static str,
    rows: u64,
    columns: u64,
}

const RUNGS: [Rung; 4] = [
    Rung {
        name: "16-kib",
        past: "16 KiB",
        rows: 67,
        columns: 73,
    },
    Rung {
        name: "256-kib",
        past: "256 KiB",
        rows: 263,
        columns: 293,
    },
    Rung {
        name: "2-mib",
        past: "2 MiB",
        rows: 1031,
        columns: 523,
    },
    Rung {
        name: "16-mib",
        past: "16 MiB",
        rows: 2053,
        columns: 2069,
    },
];

pub(super) fn recipes() -> Vec<Recipe> {
    let mut recipes = Vec::new();
    for rung in RUNGS {
        recipes.extend([
            rung.row_shards(),
            rung.column_shards(),
            rung.transposed_source(),
            rung.transposed_target(),
            rung.long_rows(),
            rung.flat_buffers(),
            rung.wide_padding(),
            rung.buckets(),
            rung.replicas(),
            rung.ties(),
        ]);
    }
    // These take a step for every few elements, or write several copies, so they stop a rung short.
    for rung in &RUNGS[..3] {
        recipes.extend([rung.short_rows(), rung.stepped(), rung.copied_target()]);
    }
    recipes
}

/// Three shards: `before`, then `len`, then what is left of `len + 12`.
fn around(dim: usize, before: u64, len: u64) -> Rule {
    rule([sizes(dim, [before, len, 12 - before])])
}

impl Rung {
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
        let source = line(3, around(0, 5, self.rows));
        let recipe = self.case("rows", "Reshards rows, in one run of", tensors, source);
        recipe.to(line(3, around(0, 3, self.rows)))
    }

    fn column_shards(self) -> Recipe {
        let tensors = [tensor("w", [self.rows, self.columns + 12])];
        let source = line(3, around(1, 5, self.columns).pad([1, 2], [0, 1]));
        let recipe = self.case(
            "columns",
            "Reshards padded columns, with a shard of",
            tensors,
            source,
        );
        recipe.to(line(3, around(1, 3, self.columns).pad([0, 1], [2, 2])))
    }

    fn transposed(self) -> Mesh {
        line(3, around(0, 5, self.rows).permute([1, 0]))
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
        let source = line(3, around(1, 5, self.elements()));
        let recipe = self.case(
            "long-rows",
            "Reshards columns, where one row and its stride are",
            tensors,
            source,
        );
        recipe.to(line(3, around(1, 3, self.elements())))
    }

    fn short_rows(self) -> Recipe {
        let tensors = [tensor("w", [self.elements(), 3])];
        let source = line(2, sizes(1, [1, 2]));
        let recipe = self.case(
            "short-rows",
            "Reshards rows of one and two elements, in shards of",
            tensors,
            source,
        );
        recipe.to(line(2, sizes(1, [2, 1])))
    }

    fn stepped(self) -> Recipe {
        let tensors = [tensor("w", [self.elements() + 12])];
        let source = line(3, around(0, 5, self.elements()));
        self.case(
            "stepped",
            "Reads and writes every other stored element of a vector of",
            tensors,
            source,
        )
        .to(line(2, sizes(0, [self.elements() + 3, 9])))
        .with(|draft| quirks::view_source(draft, views::stepped_view))
        .with(|draft| quirks::view_target(draft, views::stepped_view))
    }

    /// The tensors after the large one have large offsets in the buffer.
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
        let source = line(1, rule([Replicate]).pad([padding], [1]));
        let recipe = self.case(
            "padding",
            "Has padding, in the source and in the target, of",
            [tensor("w", [9])],
            source,
        );
        recipe.to(line(1, rule([Replicate]).pad([2], [padding])))
    }

    /// Tensors of many sizes, which together fill more than one bucket of the rung's size.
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
            line(2, chunk(0)),
        )
    }

    fn copied_target(self) -> Recipe {
        let tensors = [tensor("w", [self.rows, self.columns])];
        let recipe = self.case(
            "target-replicas",
            "Writes three copies of a tensor of",
            tensors,
            line(2, chunk(0)),
        );
        recipe.to(line(3, Replicate))
    }

    /// Bytes, seven more than a multiple of eight.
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
            line(2, Replicate),
        );
        recipe.with(quirks::no_digests)
    }

    /// At the top rung the cut of `embed` is an odd number past 2^24, which no float32 holds.
    fn ties(self) -> Recipe {
        let embed = self.odd_bytes("embed");
        let len = embed.elements();
        let head = self.odd_bytes("head").tied_to("embed");
        let source = line(2, sizes(0, [len - 10, 10])).place("head", sizes(0, [8, len - 8]));
        self.case(
            "tied",
            "Ties two tensors that are cut differently, each an odd number of bytes",
            [embed, head],
            source,
        )
    }
}
