//! Writes a target's files out of sight, and moves them into place only when all is well.

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use reshardcheck_format::tensor_file::Header;
use reshardcheck_format::{Detail, Error, Piece, Target, row_major_strides};
use reshardcheck_support::Scratch;
use reshardcheck_support::files::{TEMPORARY_PREFIX, create_zeroed, folder_of, require_space};

use crate::region::Frontier;
use crate::storage::{Files, Stored};
use crate::sweep::{Consumer, Progress};
use crate::verify::Verifier;

/// Sweeps the source into the target's files. Nothing appears in `folder` unless the source is sound.
pub(crate) fn write(
    verifier: &Verifier,
    target: &Target,
    folder: &Path,
    progress: Progress,
) -> Result<(), Error> {
    let payloads = target.by_payload();
    let mut headers = Vec::new();
    for (name, keys) in &payloads {
        let planned = Header::plan(
            keys.iter()
                .map(|(&key, pieces)| (key, pieces[0].dtype, pieces[0].payload_shape())),
        );
        headers.push(planned.ok_or_else(|| {
            Detail::IntegerOverflow.because(format!("the target's file {name:?} is too large"))
        })?);
    }
    let is_new = fs::symlink_metadata(folder).is_err();
    let parent = if is_new { folder_of(folder) } else { folder };
    fs::create_dir_all(parent).map_err(Error::io("make the folder", parent))?;
    require_space(
        parent,
        headers
            .iter()
            .fold(0, |sum, (header, _)| header.file_len.saturating_add(sum)),
    )?;
    let scratch = Scratch::new_in(parent, TEMPORARY_PREFIX)?;

    // After `kill -9` these stay behind, so their names must not pass for shards.
    let partial: Vec<PathBuf> = (0..headers.len())
        .map(|file| scratch.path().join(format!("{file}.partial")))
        .collect();
    let mut by_tensor: HashMap<&str, (Vec<&Piece>, Vec<Place>)> = HashMap::new();
    for (file, (keys, (header, bytes))) in payloads.values().zip(&headers).enumerate() {
        // Padding must be zero, so it needs no writing.
        let created =
            create_zeroed(&partial[file], header.file_len).and_then(|mut new| new.write_all(bytes));
        created.map_err(Error::io("write in", parent))?;
        for piece in keys.values().flatten() {
            let (pieces, places) = by_tensor.entry(&piece.logical_tensor_id).or_default();
            pieces.push(piece);
            places.push(Place {
                file,
                start: header.entries[&piece.payload_key].start,
            });
        }
    }
    let (files, unwanted) = (Files::new(&partial, true), (Vec::new(), Vec::new()));
    verifier.check_content(false, progress, &|position| {
        let tensor = &verifier.tensors[position];
        let (pieces, places) = by_tensor.get(tensor.name()).unwrap_or(&unwanted);
        (scatter(&files, tensor.shape(), pieces, places), pieces)
    })?;
    drop(files);

    scratch.publish(|staging| {
        let destination = if is_new { staging } else { folder };
        let finished: Vec<PathBuf> = payloads.keys().map(|name| destination.join(name)).collect();
        if let Some(taken) = finished.iter().find(|path| path.is_dir()) {
            return Err(Error::Failed(format!(
                "cannot write {}: a folder has that name",
                taken.display()
            )));
        }
        partial
            .iter()
            .zip(&finished)
            .try_for_each(|(from, to)| fs::rename(from, to).map_err(Error::io("write", to)))?;
        if is_new {
            fs::rename(staging, folder).map_err(Error::io("write", folder))
        } else {
            Ok(())
        }
    })
}

/// Where a target fragment's payload starts.
#[derive(Clone, Copy)]
struct Place {
    file: usize,
    start: u64,
}

fn scatter<'a>(
    files: &'a Files,
    shape: &[u64],
    pieces: &'a [&'a Piece],
    places: &[Place],
) -> Consumer<'a> {
    let mut frontier = Frontier::new(
        shape,
        pieces
            .iter()
            .zip(places)
            .map(|(&piece, &place)| (piece, (piece, place))),
    );
    Box::new(move |window, bytes, buffers| {
        let window_strides = row_major_strides(&window.shape);
        frontier
            .advance(window)
            .try_for_each(|&mut (piece, place)| {
                let Some(shared) = window.overlap(piece) else {
                    return Ok(());
                };
                let ((first, strides), width) = (piece.stored_at(), piece.dtype.width());
                let start = place.start
                    + (first + shared.distance_from(&piece.element_offset, &strides))
                        * width as u64;
                let from =
                    &bytes[shared.distance_from(&window.start, &window_strides) as usize * width..];
                let stored = Stored {
                    file: place.file,
                    start,
                    shape: &shared.shape,
                    strides: &strides,
                    width,
                };
                files.write_box(&stored, from, &window_strides, buffers)
            })
    })
}
