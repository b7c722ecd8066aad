//! Copies a region between two strided arrays in memory, in the longest runs that both allow.

/// One axis of a copy, with its strides in elements.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct CopyAxis {
    pub(crate) len: u64,
    pub(crate) to: u64,
    pub(crate) from: u64,
}

/// Returns the simplified axes of a copy between arrays with the strides `to` and `from`.
pub(crate) fn plan(shape: &[u64], to: &[u64], from: &[u64]) -> Vec<CopyAxis> {
    let axes: Vec<CopyAxis> = (0..shape.len())
        .map(|axis| CopyAxis {
            len: shape[axis],
            to: to[axis],
            from: from[axis],
        })
        .collect();
    simplify(&axes)
}

/// Drops axes of length 1, sorts the rest by `to` with the outermost first, and merges neighbours
/// that are contiguous.
pub(crate) fn simplify(axes: &[CopyAxis]) -> Vec<CopyAxis> {
    let mut axes: Vec<CopyAxis> = axes.iter().copied().filter(|axis| axis.len > 1).collect();
    axes.sort_by_key(|axis| std::cmp::Reverse(axis.to));
    axes.dedup_by(|inner, outer| {
        let runs_on = outer.to == inner.to * inner.len && outer.from == inner.from * inner.len;
        if runs_on {
            *outer = CopyAxis {
                len: outer.len * inner.len,
                ..*inner
            };
        }
        runs_on
    });
    axes
}

/// Returns whether simplified `axes` describe one contiguous run on both sides.
pub(crate) fn is_one_run(axes: &[CopyAxis]) -> bool {
    matches!(axes, [] | [CopyAxis { to: 1, from: 1, .. }])
}

pub(crate) fn copy(to: &mut [u8], from: &[u8], axes: &[CopyAxis], width: usize) {
    let mut axes = simplify(axes);
    let run = axes
        .pop_if(|axis| axis.to == 1 && axis.from == 1)
        .map_or(1, |axis| axis.len as usize)
        * width;
    let mut steps: Vec<ByteAxis> = (axes.iter())
        .map(|axis| ByteAxis {
            len: axis.len as usize,
            to: axis.to as usize * width,
            from: axis.from as usize * width,
        })
        .collect();
    // The inner plane pairs the axis that is quickest on each side, so that a transpose can be tiled.
    let columns = steps.pop().unwrap_or(ByteAxis::ONCE);
    let quickest = (0..steps.len()).min_by_key(|&axis| steps[axis].from);
    let rows = quickest.map_or(ByteAxis::ONCE, |axis| steps.remove(axis));
    copy_planes(to, from, &steps, [rows, columns], run);
}

/// One axis of a copy, with its strides in bytes.
#[derive(Clone, Copy)]
struct ByteAxis {
    len: usize,
    to: usize,
    from: usize,
}

impl ByteAxis {
    const ONCE: Self = Self {
        len: 1,
        to: 0,
        from: 0,
    };

    fn first(self, len: usize) -> Self {
        Self { len, ..self }
    }
}

fn copy_planes(to: &mut [u8], from: &[u8], outer: &[ByteAxis], plane: [ByteAxis; 2], run: usize) {
    if let Some((axis, inner)) = outer.split_first() {
        for index in 0..axis.len {
            copy_planes(
                &mut to[index * axis.to..],
                &from[index * axis.from..],
                inner,
                plane,
                run,
            );
        }
        return;
    }
    // With a constant length, a short run compiles to one move and not a call. Each tile's side is
    // at least a cache line.
    match run {
        1 => copy_short_runs::<1, 64>(to, from, plane),
        2 => copy_short_runs::<2, 32>(to, from, plane),
        4 => copy_short_runs::<4, 16>(to, from, plane),
        8 => copy_short_runs::<8, 8>(to, from, plane),
        16 => copy_short_runs::<16, 8>(to, from, plane),
        _ => copy_plane(to, from, plane, run),
    }
}

fn copy_short_runs<const RUN: usize, const SIDE: usize>(
    to: &mut [u8],
    from: &[u8],
    [rows, columns]: [ByteAxis; 2],
) {
    if rows.from != RUN || columns.to != RUN {
        return copy_plane(to, from, [rows, columns], RUN);
    }
    for row in (0..rows.len).step_by(SIDE) {
        for column in (0..columns.len).step_by(SIDE) {
            let to = &mut to[row * rows.to + column * RUN..];
            let from = &from[row * RUN + column * columns.from..];
            if row + SIDE <= rows.len && column + SIDE <= columns.len {
                transpose_tile::<RUN, SIDE>(to, rows.to, from, columns.from);
            } else {
                let edge = [
                    rows.first(SIDE.min(rows.len - row)),
                    columns.first(SIDE.min(columns.len - column)),
                ];
                copy_plane(to, from, edge, RUN);
            }
        }
    }
}

/// Transposes one tile through a buffer, because rows that are a power of two apart evict each
/// other from the cache.
fn transpose_tile<const RUN: usize, const SIDE: usize>(
    to: &mut [u8],
    to_pitch: usize,
    from: &[u8],
    from_pitch: usize,
) {
    let mut tile = [[[0; RUN]; SIDE]; SIDE];
    for (index, line) in tile.iter_mut().enumerate() {
        line.as_flattened_mut()
            .copy_from_slice(&from[index * from_pitch..][..RUN * SIDE]);
    }
    for row in 0..SIDE {
        let (runs, _) = to[row * to_pitch..][..RUN * SIDE].as_chunks_mut::<RUN>();
        for (run, line) in runs.iter_mut().zip(&tile) {
            *run = line[row];
        }
    }
}

#[inline(always)]
fn copy_plane(to: &mut [u8], from: &[u8], [rows, columns]: [ByteAxis; 2], run: usize) {
    let is_transpose = rows.len > 1 && rows.from < columns.from;
    let tile_rows = if is_transpose { 32 } else { 1 };
    let tile_columns = if is_transpose { 8 } else { columns.len };
    for first_row in (0..rows.len).step_by(tile_rows) {
        for first_column in (0..columns.len).step_by(tile_columns) {
            for row in first_row..rows.len.min(first_row + tile_rows) {
                for column in first_column..columns.len.min(first_column + tile_columns) {
                    let at = row * rows.to + column * columns.to;
                    let source = row * rows.from + column * columns.from;
                    to[at..at + run].copy_from_slice(&from[source..source + run]);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transpose_is_right_in_whole_tiles_and_at_their_edges() {
        const ROWS: usize = 131;
        const COLUMNS: usize = 70;
        for width in [1, 2, 4, 8, 16, 24] {
            let from: Vec<u8> = (0..ROWS * COLUMNS * width)
                .map(|at| (at % 251) as u8)
                .collect();
            let mut to = vec![0; from.len()];
            let axes = plan(
                &[ROWS as u64, COLUMNS as u64],
                &[COLUMNS as u64, 1],
                &[1, ROWS as u64],
            );
            copy(&mut to, &from, &axes, width);
            for (at, element) in to.chunks(width).enumerate() {
                let source = at % COLUMNS * ROWS + at / COLUMNS;
                assert_eq!(element, &from[source * width..][..width], "{width} {at}");
            }
        }
    }
}
