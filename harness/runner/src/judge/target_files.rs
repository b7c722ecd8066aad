//! Judges an output that should be exactly the files and keys of the case's target.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;
use reshardcheck_compare::{CheckpointReader, TensorValues};
use reshardcheck_core::tensor_file::Entry;
use reshardcheck_core::{Checkpoint, Chunk, Dtype, Error, LogicalTensor, PendingOperations, Piece};

use super::dirty_padding;
use super::finding::{Finding, Signature, Whereabouts};
use super::findings::Observations;
use super::oracles::{OracleReader, Oracles, digest_of};
use super::payload_file::PayloadFile;
use super::values::{Pairing, ValueCheck, explain_misshapen, items_per_thread};

/// The extensions of the files that loaders would take for weights.
pub const WEIGHT_EXTENSIONS: [&str; 6] = ["safetensors", "bin", "pt", "pth", "ckpt", "distcp"];

/// The target's pieces, as chunks of the files that the backend wrote.
#[derive(Default)]
struct Located<'a> {
    checkpoint: Checkpoint,
    pairings: Vec<Pairing>,
    /// A written tensor's index, by its oracle and dtype.
    tensors: HashMap<(usize, Dtype), usize>,
    /// Where each chunk is stored.
    places: Vec<Whereabouts>,
    payloads: Vec<WrittenPayload<'a>>,
    findings: Vec<Finding>,
}

/// A key that the target has, and the output too.
struct WrittenPayload<'a> {
    file: usize,
    place: Whereabouts,
    key: String,
    pieces: &'a [&'a Piece],
    /// Whether its dtype and shape are the target's.
    fits: bool,
}

pub(super) fn observe(oracles: &Oracles, output: &Path) -> Result<Observations, Error> {
    let target = oracles.case.record().full_target();
    let wanted = target.by_payload();
    let oracles = &oracles.reader();
    let mut located = Located::default();
    let mut files = Vec::new();
    for (&name, payloads) in &wanted {
        match open(output, name) {
            Ok(file) => {
                located.add_file(oracles, name, &file, payloads)?;
                files.push(file);
            }
            Err(finding) => located.findings.push(*finding),
        }
    }
    let stray = weight_files(output).filter(|name| !wanted.contains_key(name.as_str()));
    located.findings.extend(stray.min().map(Finding::StrayFile));

    let written = CheckpointReader::new(&located.checkpoint);
    let values = ValueCheck::run(oracles, &written, &located.pairings)?;
    let of_values = values.finding(&target.fragments, |chunk| located.places[chunk].clone())?;
    let mut observations = Observations::default();
    observations.findings.extend(of_values);
    observations.findings.extend(located.findings);

    let by_file: Vec<_> = located.payloads.chunk_by(|a, b| a.file == b.file).collect();
    let is_all_right = values.is_all_right();
    let inspected = by_file
        .into_par_iter()
        .with_min_len(items_per_thread(oracles))
        .map(|payloads| inspect(oracles, &files[payloads[0].file], payloads, is_all_right));
    for of_file in inspected.collect::<Result<Vec<_>, _>>()? {
        observations.outputs.extend(of_file.outputs);
        observations.findings.extend(of_file.findings);
    }
    Ok(observations)
}

fn open(output: &Path, name: &str) -> Result<PayloadFile<'static>, Box<Finding>> {
    let file = name.to_owned();
    let path = output.join(name);
    match fs::symlink_metadata(&path) {
        Err(_) => Err(Finding::NotWritten(file).into()),
        Ok(found) if !found.is_file() || output.is_symlink() => {
            Err(Finding::NotRegular(file).into())
        }
        Ok(_) => PayloadFile::on_disk(&path).map_err(|cause| {
            Finding::UnreadableFile {
                file,
                cause: Arc::new(cause),
            }
            .into()
        }),
    }
}

fn weight_files(output: &Path) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(output).into_iter().flatten().flatten();
    let names = entries.map(|entry| entry.file_name().to_string_lossy().into_owned());
    names.filter(|name| {
        name.rsplit_once('.')
            .is_some_and(|(_, end)| WEIGHT_EXTENSIONS.contains(&end))
    })
}

impl<'a> Located<'a> {
    fn add_file(
        &mut self,
        oracles: &OracleReader,
        name: &str,
        file: &PayloadFile,
        payloads: &'a BTreeMap<&str, Vec<&'a Piece>>,
    ) -> Result<(), Error> {
        self.checkpoint.files.push(file.path().to_owned());
        let mut strays: BTreeSet<&String> = file.header.entries.keys().collect();
        for (key, pieces) in payloads {
            let key = oracles.oracles.conversion.name_of(key);
            strays.remove(&key);
            let Some(entry) = file.header.entries.get(&key) else {
                let tensor = pieces[0].logical_tensor_id.clone();
                self.findings.push(Finding::MissingKey {
                    tensor,
                    key,
                    file: name.to_owned(),
                });
                continue;
            };
            let place = Whereabouts {
                file: name.to_owned(),
                key: Some(key.clone()),
            };
            let dtype = entry.dtype().filter(|&dtype| {
                oracles
                    .oracles
                    .allows_dtype(&pieces[0].logical_tensor_id, pieces[0].dtype, dtype)
            });
            let dtype = dtype.filter(|_| entry.shape == pieces[0].payload_shape());
            match dtype {
                Some(dtype) => {
                    for piece in pieces {
                        self.add_chunk(oracles.oracles, piece, dtype, entry.start)?;
                        self.places.push(place.clone());
                    }
                }
                None => {
                    let reader = file.reader();
                    // Only the first finding is explained.
                    let position = file.position(&key).filter(|_| self.findings.is_empty());
                    let values = position.map(|position| reader.values(position));
                    self.findings
                        .push(misshapen(oracles, pieces, place.clone(), entry, values)?);
                }
            }
            let file = self.checkpoint.files.len() - 1;
            self.payloads.push(WrittenPayload {
                file,
                place,
                key,
                pieces,
                fits: dtype.is_some(),
            });
        }
        let stray = |key: &String| Finding::StrayKey {
            key: key.clone(),
            file: name.to_owned(),
        };
        self.findings.extend(strays.into_iter().map(stray));
        Ok(())
    }

    /// Adds a piece as a chunk. `start` is the offset of the piece's payload in the file that was added last.
    fn add_chunk(
        &mut self,
        oracles: &Oracles,
        piece: &Piece,
        dtype: Dtype,
        start: u64,
    ) -> Result<(), Error> {
        let oracle = oracles.index_of(&piece.logical_tensor_id)?;
        let tensors = &mut self.checkpoint.tensors;
        let tensor = *self.tensors.entry((oracle, dtype)).or_insert(tensors.len());
        if tensor == tensors.len() {
            tensors.push(LogicalTensor::new(
                &piece.logical_tensor_id,
                dtype,
                &piece.global_shape,
            ));
            self.pairings.push(Pairing {
                written: tensor,
                oracle,
            });
        }
        let (first, strides) = piece.stored_at();
        self.checkpoint.chunks.push(Chunk {
            tensor,
            file: self.checkpoint.files.len() - 1,
            region: piece.region(),
            start: start.saturating_add(first.saturating_mul(dtype.width() as u64)),
            strides: strides.into(),
            lazy: PendingOperations::default(),
            replica_group: Some(0),
        });
        Ok(())
    }
}

fn misshapen<'a>(
    oracles: &'a OracleReader<'a>,
    pieces: &[&Piece],
    place: Whereabouts,
    entry: &Entry,
    values: Option<TensorValues<'a>>,
) -> Result<Finding, Error> {
    let piece = pieces[0];
    let oracle = oracles.oracles.index_of(&piece.logical_tensor_id)?;
    // The elements of a piece say nothing about a payload that should also hold padding or other pieces.
    let is_bare = piece.payload_shape().iter().product::<u64>() == piece.elements();
    let causes = match values.filter(|_| is_bare) {
        Some(values) => explain_misshapen(oracles, oracle, &piece.region(), values)?,
        None => Vec::new(),
    };
    Ok(Finding::Misshapen {
        tensor: piece.logical_tensor_id.clone(),
        place,
        got: Signature {
            dtype: entry.dtype(),
            shape: entry.shape.clone(),
        },
        expected: Signature {
            dtype: Some(
                oracles
                    .oracles
                    .conversion
                    .dtype_of(&piece.logical_tensor_id, piece.dtype),
            ),
            shape: piece.payload_shape().to_vec(),
        },
        causes,
    })
}

/// Returns the digests of one file's payloads, and what is wrong with their padding.
fn inspect(
    oracles: &OracleReader,
    file: &PayloadFile,
    payloads: &[WrittenPayload],
    is_all_right: bool,
) -> Result<Observations, Error> {
    let reader = file.reader();
    let mut observations = Observations::default();
    for payload in payloads {
        let values = file
            .position(&payload.key)
            .map(|position| reader.values(position));
        let Some(values) = values
            .filter(|values| payload.fits || oracles.oracles.is_worth_reading(values.bytes()))
        else {
            continue;
        };
        let piece = payload.pieces[0];
        let is_oracle = is_all_right
            && payload.fits
            && piece.view.is_none()
            && piece.element_extent == piece.global_shape;
        let oracle = oracles.oracles.index_of(&piece.logical_tensor_id)?;
        let equal_to = is_oracle.then(|| &oracles.oracles.records()[oracle]);
        observations.record(
            &payload.place.file,
            &payload.key,
            digest_of(&values, equal_to)?,
        );
        if payload.fits && observations.findings.is_empty() {
            observations.findings.extend(dirty_padding::find(
                oracles,
                &values,
                payload.pieces,
                &payload.place,
            )?);
        }
    }
    Ok(observations)
}
