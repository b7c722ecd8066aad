//! Copies a region between two strided arrays in memory, in the longest runs that both allow.

/// One axis of a copy. Strides are in elements.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CopyAxis {
    pub(crate) len: u64,
    pub(crate) to: u64,
    pub(crate) from: u64,
}

/// The simplified axes of a copy between arrays with these strides.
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

/// Drops axes of length 1, orders the rest by `to`, outermost first, and joins those that run on.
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

/// Whether simplified axes are one run on both sides.
pub(crate) fn is_one_run(axes: &[CopyAxis]) -> bool {
    matches!(axes, [] | [CopyAxis { to: 1, from: 1, .. }])
}

pub(crate) fn copy(to: &mut [u8], from: &[u8], axes: &[CopyAxis], width: usize) {
    let mut axes = simplify(axes);
    let run = axes
        .pop_if(|axis| axis.to == 1 && axis.from == 1)
        .map_or(1, |axis| axis.len as usize)
        * width;
    let mut steps: Vec<Step> = (axes.iter())
        .map(|axis| Step {
            len: axis.len as usize,
            to: axis.to as usize * width,
            from: axis.from as usize * width,
        })
        .collect();
    // The inner plane pairs the axis that is quickest on each side, so that a transpose can be tiled.
    let columns = steps.pop().unwrap_or(Step::ONCE);
    let quickest = (0..steps.len()).min_by_key(|&axis| steps[axis].from);
    let rows = quickest.map_or(Step::ONCE, |axis| steps.remove(axis));
    copy_planes(to, from, &steps, [rows, columns], run);
}

/// An axis with strides in bytes.
#[derive(Clone, Copy)]
struct Step {
    len: usize,
    to: usize,
    from: usize,
}

impl Step {
    const ONCE: Self = Self {
        len: 1,
        to: 0,
        from: 0,
    };
}

fn copy_planes(to: &mut [u8], from: &[u8], outer: &[Step], plane: [Step; 2], run: usize) {
    match (outer.split_first(), run) {
        (Some((step, rest)), _) => (0..step.len).for_each(|index| {
            copy_planes(
                &mut to[index * step.to..],
                &from[index * step.from..],
                rest,
                plane,
                run,
            )
        }),
        // With a constant length a short run is one move, not a call.
        (None, 1) => copy_plane(to, from, plane, 1),
        (None, 2) => copy_plane(to, from, plane, 2),
        (None, 4) => copy_plane(to, from, plane, 4),
        (None, 8) => copy_plane(to, from, plane, 8),
        (None, 16) => copy_plane(to, from, plane, 16),
        (None, _) => copy_plane(to, from, plane, run),
    }
}

#[inline(always)]
fn copy_plane(to: &mut [u8], from: &[u8], [rows, columns]: [Step; 2], run: usize) {
    let is_transpose = rows.len > 1 && rows.from < columns.from;
    let (tile_rows, tile_columns) = if is_transpose {
        (32, 8)
    } else {
        (1, columns.len)
    };
    for first_row in (0..rows.len).step_by(tile_rows) {
        for first_column in (0..columns.len).step_by(tile_columns) {
            for row in first_row..rows.len.min(first_row + tile_rows) {
                for column in first_column..columns.len.min(first_column + tile_columns) {
                    let (at, source) = (
                        row * rows.to + column * columns.to,
                        row * rows.from + column * columns.from,
                    );
                    to[at..at + run].copy_from_slice(&from[source..source + run]);
                }
            }
        }
    }
}
