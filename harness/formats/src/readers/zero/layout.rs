//! Where ZeRO puts the parameters of one group: the arithmetic that reading and staging share.

use std::ops::{Range, RangeInclusive};

use reshardcheck_core::{Region, row_major_strides, unravel};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    One = 1,
    Two = 2,
    Three = 3,
}

/// The parameters that share one flat buffer on each rank.
pub(crate) struct Group {
    stage: Stage,
    ranks: u64,
    /// Where each parameter is in the joined group. Under ZeRO-3 only the start is in a rank's buffer.
    places: Vec<Range<u64>>,
    /// Where a further parameter would start.
    end: u64,
}

/// A stretch of one flattened parameter that one rank holds.
pub(crate) struct ParameterRun {
    pub(crate) parameter: usize,
    pub(crate) elements: Range<u64>,
    /// Where it starts in the rank's buffer.
    pub(crate) stored_at: u64,
}

impl Group {
    /// Lays out a group from each parameter's number of elements and the padding after it. Gives
    /// `None` if the sizes overflow.
    pub(crate) fn new(
        stage: Stage,
        ranks: u64,
        sizes: impl IntoIterator<Item = (u64, u64)>,
    ) -> Option<Self> {
        let mut group = Self {
            stage,
            ranks,
            places: Vec::new(),
            end: 0,
        };
        for (elements, padding) in sizes {
            let room = if stage == Stage::Three {
                elements.div_ceil(ranks)
            } else {
                elements.checked_add(padding)?
            };
            group
                .places
                .push(group.end..group.end.checked_add(elements)?);
            group.end = group.end.checked_add(room).filter(|&end| end < 1 << 60)?;
        }
        Some(group)
    }

    /// Returns the length of a rank's buffer with all its padding.
    pub(crate) fn partition(&self) -> u64 {
        if self.stage == Stage::Three {
            self.end
        } else {
            2 * self.end.div_ceil(2 * self.ranks)
        }
    }

    /// Returns the lengths that a rank's buffer may have. ZeRO-1 and 2 strip the padding at the end
    /// on saving, but the bf16 optimizer does not.
    pub(crate) fn stored_lengths(&self, rank: u64) -> RangeInclusive<u64> {
        let full = self.partition();
        if self.stage == Stage::Three {
            full..=full
        } else {
            self.end.saturating_sub(rank * full).min(full)..=full
        }
    }

    /// Lists the runs that `rank` holds, without the empty ones.
    pub(crate) fn runs(&self, rank: u64) -> impl Iterator<Item = ParameterRun> {
        let runs = (0..self.places.len()).map(move |parameter| self.run(parameter, rank));
        runs.filter(|run| !run.elements.is_empty())
    }

    fn run(&self, parameter: usize, rank: u64) -> ParameterRun {
        let Range { start, end } = self.places[parameter];
        if self.stage == Stage::Three {
            let piece = (end - start).div_ceil(self.ranks);
            return ParameterRun {
                parameter,
                elements: rank * piece..(end - start).min((rank + 1) * piece),
                stored_at: start,
            };
        }
        let from = rank * self.partition();
        let to = from + self.partition();
        ParameterRun {
            parameter,
            elements: from.saturating_sub(start)..to.min(end).saturating_sub(start),
            stored_at: start.saturating_sub(from),
        }
    }
}

/// Splits a flat range of a row-major tensor into at most `2 * dims - 1` regions, in order. Each is
/// itself a flat range.
pub(crate) fn regions_of(shape: &[u64], range: Range<u64>) -> Vec<Region> {
    let strides = row_major_strides(shape);
    let mut regions = Vec::new();
    let mut at = range.start;
    while at < range.end {
        let offset = unravel(at, shape);
        let mut extent = vec![1; shape.len()];
        // The outermost axis on which a whole step starts here and still fits. The last always qualifies.
        let fits = |&stride: &u64| at.is_multiple_of(stride) && stride <= range.end - at;
        if let Some(axis) = strides.iter().position(fits) {
            extent[axis] = ((range.end - at) / strides[axis]).min(shape[axis] - offset[axis]);
            extent[axis + 1..].copy_from_slice(&shape[axis + 1..]);
        }
        at += extent.iter().product::<u64>();
        regions.push(Region::new(&offset, &extent));
    }
    regions
}

#[cfg(test)]
mod tests {
    use reshardcheck_core::{Dtype, Piece};

    use super::*;

    #[test]
    fn every_flat_range_is_few_regions_in_order() {
        for shape in [&[][..], &[5], &[3, 4], &[2, 1, 3], &[3, 2, 2, 3]] {
            let count: u64 = shape.iter().product();
            for (from, to) in (0..=count).flat_map(|from| (from..=count).map(move |to| (from, to)))
            {
                let regions = regions_of(shape, from..to);
                assert!(
                    regions.len() < (2 * shape.len()).max(2),
                    "{shape:?} {from}..{to}"
                );
                let mut covered = Vec::new();
                for Region { offset, extent } in regions {
                    let piece =
                        Piece::whole("w", Dtype::Uint8, shape, "f").with_region(&offset, &extent);
                    covered.extend(
                        piece
                            .rows()
                            .flat_map(|row| row.global..row.global + row.len),
                    );
                }
                assert_eq!(covered, (from..to).collect::<Vec<_>>());
            }
        }
    }

    #[test]
    fn zero2_strips_only_the_padding_at_the_end() {
        let group = Group::new(Stage::Two, 3, [(55, 0), (35, 0), (35, 0)]).unwrap();
        assert_eq!(
            [0, 1, 2].map(|rank| group.stored_lengths(rank)),
            [42..=42, 42..=42, 41..=42]
        );
        let runs: Vec<_> = group
            .runs(1)
            .map(|run| (run.parameter, run.elements, run.stored_at))
            .collect();
        assert_eq!(runs, [(0, 42..55, 0), (1, 0..29, 13)]);
    }
}
