//! Faults from the shortcuts of fast code: tiles, windows, buckets, narrow integers, small tables
//! and aligned reads.

use std::collections::BTreeMap;

use reshardcheck_core::{Piece, View, unravel};

use crate::fault::{Fault, on_output, on_parts, on_plan, on_tensors, raises};
use crate::loaded_job::{Arrays, FragmentValues, LoadedJob, Output};
use crate::steps::*;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

pub(super) const FAULTS: &[Fault] = &[
    on_parts("tile-of-32-tail-dropped", read_whole_tiles::<32>).caught_by("tile-33-merge"),
    on_parts("tile-of-256-tail-dropped", read_whole_tiles::<256>)
        .caught_by("transposed-source-past-256-kib"),
    on_plan("target-tile-of-64-tail-dropped", |job| {
        targets(job, write_whole_tiles::<64>)
    })
    .caught_by("transposed-target-past-16-kib"),
    on_parts("copy-stops-at-64-kib", copy_one_window::<{ 64 * KIB }>)
        .caught_by("payload-past-64-kib"),
    on_parts("copy-stops-at-1-mib", copy_one_window::<MIB>).caught_by("payload-past-1-mib"),
    on_parts(
        "window-of-16-mib-tail-dropped",
        copy_whole_windows::<{ 16 * MIB }>,
    )
    .caught_by("rows-past-16-mib"),
    on_parts("later-windows-reread-the-first", reread_the_first_window)
        .caught_by("long-rows-past-2-mib"),
    on_parts(
        "last-window-sized-by-remainder",
        size_the_last_window_by_remainder,
    )
    .caught_by("round-2-mib"),
    on_tensors("last-bucket-not-flushed", lose_the_last_bucket).caught_by("buckets-past-2-mib"),
    on_output("padding-zeroed-for-1-mib", |job, output| {
        fill_padding(job, output, |array, at| {
            u64::from(at * array.dtype.width() >= MIB)
        })
    })
    .caught_by("padding-past-2-mib"),
    on_output(
        "trailing-zero-pages-not-written",
        leave_out_trailing_zero_pages,
    )
    .caught_by("large-ends-in-zeros"),
    on_plan("offsets-in-8-bits", |job| {
        sources(job, |piece| narrow::<8>(&mut piece.element_offset))
    }),
    on_plan("offsets-in-16-bits", |job| {
        sources(job, |piece| narrow::<16>(&mut piece.element_offset))
    })
    .caught_by("offsets-past-65535"),
    on_plan("row-count-in-16-bits", |job| {
        targets(job, count_rows_in_16_bits)
    })
    .caught_by("transposed-tall-split"),
    on_plan("strides-in-16-bits", |job| {
        source_views(job, |view| narrow::<16>(&mut view.strides))
    })
    .caught_by("transposed-tall-merge"),
    on_plan("view-offset-in-16-bits", |job| {
        source_views(job, |view| view.offset &= 0xffff)
    })
    .caught_by("flat-buffer-past-256-kib"),
    on_parts("at-most-64-fragments", |parts| parts.truncate(64)),
    on_plan("file-numbers-in-8-bits", number_files_modulo::<256>).caught_by("ranks-260-to-257"),
    on_plan("table-of-1024-open-files", number_files_modulo::<1024>).caught_by("ranks-1030-merge"),
    on_tensors("first-batch-of-1000-tensors", |_, all| {
        *all = std::mem::take(all).into_iter().take(1000).collect()
    })
    .caught_by("tensors-1100"),
    raises("header-read-in-one-1-mib-buffer", |job| {
        job.starts.values().min() > Some(&MIB)
    })
    .caught_by("header-past-1-mib"),
    on_plan("payload-start-rounded-down", round_starts_down),
];

fn is_transposed(piece: &Piece) -> bool {
    matches!(&piece.view, Some(View { strides, .. }) if strides.len() == 2 && strides[0] < strides[1])
}

/// Rounds `len` down to whole tiles. A side that is shorter than a tile takes the plain loop, and
/// is kept.
fn in_whole_tiles(len: u64, tile: u64) -> u64 {
    if len < tile { len } else { len / tile * tile }
}

fn read_whole_tiles<const TILE: u64>(parts: &mut Vec<FragmentValues>) {
    for FragmentValues { fragment, values } in parts.iter_mut().filter(|part| is_transposed(part)) {
        let extent = &fragment.piece.element_extent;
        for (number, bits) in (0..).zip(values) {
            let index = unravel(number, extent);
            if index
                .iter()
                .zip(extent)
                .any(|(&at, &len)| at >= in_whole_tiles(len, TILE))
            {
                *bits = 0;
            }
        }
    }
}

fn write_whole_tiles<const TILE: u64>(piece: &mut Piece) {
    if is_transposed(piece) {
        for len in &mut piece.element_extent {
            *len = in_whole_tiles(*len, TILE);
        }
    }
}

fn copy_one_window<const BYTES: usize>(parts: &mut Vec<FragmentValues>) {
    for part in parts {
        part.values.truncate(BYTES / part.dtype.width());
    }
}

fn copy_whole_windows<const BYTES: usize>(parts: &mut Vec<FragmentValues>) {
    for part in parts {
        let window = (BYTES / part.dtype.width()) as u64;
        let copied = in_whole_tiles(part.values.len() as u64, window);
        part.values.truncate(copied as usize);
    }
}

fn reread_the_first_window(parts: &mut Vec<FragmentValues>) {
    for part in parts {
        let window = MIB / part.dtype.width();
        for at in window..part.values.len() {
            part.values[at] = part.values[at % window];
        }
    }
}

/// Takes the remainder for the size of the last window, which is wrong when the remainder is 0.
fn size_the_last_window_by_remainder(parts: &mut Vec<FragmentValues>) {
    for part in parts {
        let window = MIB / part.dtype.width();
        let full_windows = part.values.len().div_ceil(window).saturating_sub(1);
        part.values
            .truncate(full_windows * window + part.values.len() % window);
    }
}

/// Writes tensors a bucket at a time, and writes the last, partly filled bucket only if it is also
/// the first.
fn lose_the_last_bucket(_: &LoadedJob, tensors: &mut Arrays) {
    let mut bucket = Arrays::new();
    let mut bytes = 0;
    for (name, array) in std::mem::take(tensors) {
        bytes += array.values.len() * array.dtype.width();
        bucket.insert(name, array);
        if bytes >= MIB {
            tensors.append(&mut bucket);
            bytes = 0;
        }
    }
    if tensors.is_empty() {
        *tensors = bucket;
    }
}

/// Seeks over pages of zeros when writing, and does not set the file's length at the end.
fn leave_out_trailing_zero_pages(_: &LoadedJob, output: &mut Output) {
    for array in arrays_in(output).filter(|array| array.shape.len() == 1) {
        let page = 4 * KIB / array.dtype.width();
        let last_written = array
            .values
            .iter()
            .rposition(|&bits| bits != 0)
            .unwrap_or(0);
        array
            .values
            .truncate((last_written + 1).next_multiple_of(page));
        array.shape = vec![array.values.len() as u64];
    }
}

fn narrow<const BITS: u32>(numbers: &mut [u64]) {
    for number in numbers {
        *number %= 1 << BITS;
    }
}

fn count_rows_in_16_bits(piece: &mut Piece) {
    if let [rows, _, ..] = &mut piece.element_extent[..] {
        *rows &= 0xffff;
    }
}

/// Keeps files in a table of `SLOTS` slots, in which the first file to use a slot keeps it.
fn number_files_modulo<const SLOTS: usize>(job: &mut LoadedJob) {
    let names: Vec<String> = job.files.keys().cloned().collect();
    let numbers: BTreeMap<&String, usize> = names.iter().zip(0..).collect();
    sources(job, |piece| {
        piece.payload_file = names[numbers[&piece.payload_file] % SLOTS].clone()
    });
}

/// Indexes the file as an array of the dtype, so an unaligned payload is read from a few bytes before its start.
fn round_starts_down(job: &mut LoadedJob) {
    for ([file, key], start) in &job.starts {
        let array = job.files.get_mut(file).unwrap().get_mut(key).unwrap();
        let width = array.dtype.width();
        let early = start % width;
        if early > 0 {
            let mut before = 0;
            for bits in &mut array.values {
                let shifted = *bits << (8 * early) | before >> (8 * (width - early));
                before = std::mem::replace(bits, shifted & u64::MAX >> (64 - 8 * width));
            }
        }
    }
}
