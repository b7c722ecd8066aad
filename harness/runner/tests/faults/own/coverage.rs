//! Faults in which a check of coverage looks sufficient and is not.

use std::collections::BTreeSet;

use reshardcheck_core::{Piece, Region};

use crate::fault::{Fault, is_tiled};
use crate::loaded_job::{count, holder_counts};
use crate::resharder::SOUND;
use crate::steps::dedup_by;

pub(super) const FAULTS: &[Fault] = &[
    is_tiled("coverage-by-count", adds_up),
    is_tiled("coverage-by-count-of-distinct-boxes", |pieces| {
        adds_up(pieces) && start_apart(pieces)
    }),
    is_tiled("overlaps-allowed", |pieces| {
        !holder_counts(pieces).contains(&0)
    }),
    is_tiled("gaps-allowed", is_disjoint),
    is_tiled("gaps-seen-only-at-the-ends", |pieces| {
        is_disjoint(pieces) && holds_both_ends(pieces)
    }),
    is_tiled("leading-gap-allowed", follow_each_other),
    is_tiled("coverage-by-axis-projections", |pieces| {
        is_disjoint(pieces) && covers_each_axis(pieces)
    }),
    is_tiled("equal-boxes-taken-as-replicas", distinct_ones_tile),
    is_tiled("gaps-found-by-nan-fill", nan_fill_shows_no_gap),
    is_tiled("overlaps-sought-among-neighbours", |pieces| {
        adds_up(pieces) && neighbours_are_disjoint(pieces)
    }),
    is_tiled("coverage-on-the-first-two-axes", tile_the_first_two_axes),
    is_tiled("padding-counted-as-cover", |pieces| {
        is_disjoint(pieces) && cover_with_their_padding(pieces)
    }),
    is_tiled("coverage-bitmap-tail-unchecked", whole_words_are_covered)
        .caught_by("bad-gap-tail-rows-past-16-kib"),
    is_tiled("gaps-sought-by-sample", sample_is_covered)
        .caught_by("bad-gap-middle-one-element-inside-large"),
];

fn adds_up(pieces: &[&Piece]) -> bool {
    let held: u64 = pieces.iter().map(|piece| piece.elements()).sum();
    held == count(&pieces[0].global_shape) as u64
}

fn is_disjoint(pieces: &[&Piece]) -> bool {
    holder_counts(pieces).iter().all(|&count| count < 2)
}

fn sorted_regions(pieces: &[&Piece]) -> Vec<Region> {
    let mut regions: Vec<Region> = pieces.iter().map(|piece| piece.region()).collect();
    regions.retain(|region| !region.is_empty());
    regions.sort();
    regions
}

fn start_apart(pieces: &[&Piece]) -> bool {
    sorted_regions(pieces)
        .windows(2)
        .all(|pair| pair[0].offset != pair[1].offset)
}

fn holds_both_ends(pieces: &[&Piece]) -> bool {
    let held = holder_counts(pieces);
    held.first() != Some(&0) && held.last() != Some(&0)
}

/// Checks that each piece starts where the one before ends and that the last ends with the tensor,
/// but not where the first starts.
fn follow_each_other(pieces: &[&Piece]) -> bool {
    let held = holder_counts(pieces);
    let mut from_the_first = held.iter().skip_while(|&&count| count == 0);
    held.last() != Some(&0) && from_the_first.all(|&count| count == 1)
}

fn covers_each_axis(pieces: &[&Piece]) -> bool {
    pieces[0]
        .global_shape
        .iter()
        .enumerate()
        .all(|(axis, &len)| {
            let indices = pieces
                .iter()
                .flat_map(|piece| piece.element_offset[axis]..piece.region().end(axis));
            indices.collect::<BTreeSet<_>>().len() as u64 == len
        })
}

fn distinct_ones_tile(pieces: &[&Piece]) -> bool {
    let mut pieces = pieces.to_vec();
    dedup_by(&mut pieces, |piece| piece.region());
    (SOUND.is_tiled)(&pieces)
}

/// Looks for gaps as leftover NaNs, which an integer tensor can never have.
fn nan_fill_shows_no_gap(pieces: &[&Piece]) -> bool {
    is_disjoint(pieces) && (!pieces[0].dtype.is_float() || !holder_counts(pieces).contains(&0))
}

/// Checks only neighbours in sorted order for overlaps, which is enough only for a cut along one
/// axis.
fn neighbours_are_disjoint(pieces: &[&Piece]) -> bool {
    sorted_regions(pieces).windows(2).all(|pair| {
        let [a, b] = [&pair[0], &pair[1]];
        (0..a.axes()).any(|axis| a.end(axis) <= b.offset[axis] || b.end(axis) <= a.offset[axis])
    })
}

/// Checks coverage on the first two axes only, and takes equal rectangles for one.
fn tile_the_first_two_axes(pieces: &[&Piece]) -> bool {
    let mut rectangles: Vec<Piece> = pieces.iter().map(|&piece| piece.clone()).collect();
    for piece in &mut rectangles {
        piece.global_shape.truncate(2);
        piece.element_offset.truncate(2);
        piece.element_extent.truncate(2);
    }
    if pieces[0].global_shape.len() > 2 {
        dedup_by(&mut rectangles, Piece::region);
    }
    (SOUND.is_tiled)(&Vec::from_iter(&rectangles))
}

/// Checks coverage with the stored shape in place of the region's size.
fn cover_with_their_padding(pieces: &[&Piece]) -> bool {
    let mut padded: Vec<Piece> = pieces.iter().map(|&piece| piece.clone()).collect();
    for piece in &mut padded {
        for axis in 0..piece.global_shape.len() {
            let room = piece.global_shape[axis] - piece.element_offset[axis];
            piece.element_extent[axis] = piece.local_shape[axis].min(room);
        }
    }
    !holder_counts(&Vec::from_iter(&padded)).contains(&0)
}

/// Keeps a bit for each row, and looks for a gap only in whole 64-bit words.
fn whole_words_are_covered(pieces: &[&Piece]) -> bool {
    let held = holder_counts(pieces);
    let checked = match pieces[0].global_shape[..] {
        [rows, ref inner @ ..] if rows >= 64 => rows as usize / 64 * 64 * count(inner),
        _ => held.len(),
    };
    is_disjoint(pieces) && !held[..checked].contains(&0)
}

fn sample_is_covered(pieces: &[&Piece]) -> bool {
    let held = holder_counts(pieces);
    let mut sample = held.iter().step_by(held.len() / 4096 + 1);
    is_disjoint(pieces) && sample.all(|&count| count == 1)
}
