//! Writes a valid case straight to a folder, a little at a time: for cases too large for memory.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::Path;

use rayon::prelude::*;
use reshardcheck_format::tensor_file::Header;
use reshardcheck_format::{
    CASE_FILE, Case, Digest, Dtype, Error, Hasher, Piece, Row, to_canonical_json,
};
use reshardcheck_support::files::{create_zeroed, read_at, require_space, write_at};

use crate::joined_writes::JoinedWrites;
use crate::records::seal;
use crate::scene::Scene;
use crate::values::POISON;

const STEP_BYTES: u64 = 1 << 20;

/// Writes a named tensor, whole and row-major, at a position in the oracle file.
pub(crate) type Supply<'a> = &'a (dyn Fn(&str, &File, u64) -> io::Result<()> + Sync);

/// A case's records, and the header of each of its files.
pub(crate) struct Blueprint {
    case: Case,
    headers: BTreeMap<String, (Header, Vec<u8>)>,
}

impl Blueprint {
    pub(crate) fn new(case: Case) -> Result<Self, Error> {
        let mut files: BTreeMap<&str, BTreeMap<&str, (Dtype, &[u64])>> = BTreeMap::new();
        for piece in case.fragments.iter().map(|fragment| &fragment.piece) {
            files
                .entry(&piece.payload_file)
                .or_default()
                .insert(&piece.payload_key, (piece.dtype, piece.payload_shape()));
        }
        let oracles = case
            .oracles
            .iter()
            .map(|oracle| (&*oracle.payload_key, (oracle.dtype, &*oracle.shape)));
        files.insert(&case.oracle_file, oracles.collect());
        let header = |(name, tensors): (&str, BTreeMap<_, _>)| {
            Some((
                name.to_owned(),
                Header::plan(
                    tensors
                        .into_iter()
                        .map(|(key, (dtype, shape))| (key, dtype, shape)),
                )?,
            ))
        };
        let headers = files.into_iter().map(header).collect::<Option<_>>();
        Ok(Self {
            headers: headers
                .ok_or_else(|| Error::Failed("the case is too large to store".into()))?,
            case,
        })
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.headers
            .values()
            .map(|(header, _)| header.file_len)
            .sum()
    }

    /// Writes the case into an empty folder, with the values of its scene.
    pub(crate) fn write_generated(self, folder: &Path, scene: &Scene) -> Result<(), Error> {
        let sequences: BTreeMap<_, _> = scene
            .sequences()
            .map(|(tensor, values)| (&*tensor.name, (tensor.elements(), values)))
            .collect();
        self.write_supplied(folder, &|name, file, start| {
            let (elements, sequence) = &sequences[name];
            let width = sequence.dtype.width() as u64;
            (0..(elements * width).div_ceil(STEP_BYTES))
                .into_par_iter()
                .try_for_each(|step| {
                    let mut bytes =
                        vec![0; STEP_BYTES.min(elements * width - step * STEP_BYTES) as usize];
                    sequence.fill(step * STEP_BYTES / width, &mut bytes);
                    write_at(file, &bytes, start + step * STEP_BYTES)
                })
        })
    }

    pub(crate) fn write_supplied(self, folder: &Path, supply: Supply) -> Result<(), Error> {
        require_space(folder, self.bytes())?;
        let mut case =
            write_tensors(self, folder, supply).map_err(Error::io("write a case in", folder))?;
        seal(&mut case, None, false);
        let path = folder.join(CASE_FILE);
        fs::write(&path, to_canonical_json(&case)).map_err(Error::io("write", &path))
    }
}

fn write_tensors(
    Blueprint { mut case, headers }: Blueprint,
    folder: &Path,
    supply: Supply,
) -> io::Result<Case> {
    let open = |name: &str| {
        OpenOptions::new()
            .read(true)
            .write(true)
            .open(folder.join(name))
    };
    headers.par_iter().try_for_each(|(name, (header, bytes))| {
        let mut file = create_zeroed(&folder.join(name), header.file_len)?;
        file.write_all(bytes)?;
        let mut payloads = header
            .entries
            .values()
            .filter(|_| *name != case.oracle_file);
        payloads.try_for_each(|entry| {
            let poison = if entry.dtype() == Some(Dtype::Bool) {
                1
            } else {
                POISON
            };
            let poison = vec![poison; entry.len.min(STEP_BYTES) as usize];
            steps(entry.len)
                .try_for_each(|(done, len)| write_at(&file, &poison[..len], entry.start + done))
        })
    })?;

    let (whole, whole_header) = (open(&case.oracle_file)?, &headers[&case.oracle_file].0);
    let starts: BTreeMap<String, u64> = (case.oracles.iter())
        .map(|oracle| {
            (
                oracle.logical_tensor_id.clone(),
                whole_header.entries[&oracle.payload_key].start,
            )
        })
        .collect();
    starts
        .par_iter()
        .try_for_each(|(name, &start)| supply(name, &whole, start))?;
    let digest_oracles = || {
        case.oracles.par_iter_mut().try_for_each(|oracle| {
            let flat = Piece::whole(
                "",
                Dtype::Uint8,
                &[whole_header.entries[&oracle.payload_key].len],
                "",
            );
            oracle.sha256 =
                cut(&flat, &whole, starts[&oracle.logical_tensor_id], None)?.to_string();
            io::Result::Ok(())
        })
    };
    let cut_fragments = || {
        case.fragments.par_iter_mut().try_for_each(|fragment| {
            let piece = &fragment.piece;
            let payload = (
                &open(&piece.payload_file)?,
                headers[&piece.payload_file].0.entries[&piece.payload_key].start,
            );
            fragment.fragment_digest = Some(cut(
                piece,
                &whole,
                starts[&piece.logical_tensor_id],
                Some(payload),
            )?);
            io::Result::Ok(())
        })
    };
    let (oracles, fragments) = rayon::join(digest_oracles, cut_fragments);
    oracles.and(fragments).map(|()| case)
}

/// `(done, len)` for each step through `total` bytes.
pub(crate) fn steps(total: u64) -> impl Iterator<Item = (u64, usize)> {
    (0..total)
        .step_by(STEP_BYTES as usize)
        .map(move |done| (done, STEP_BYTES.min(total - done) as usize))
}

/// Copies a box, row by row, from its whole tensor to its payload. Returns its digest.
fn cut(
    piece: &Piece,
    whole: &File,
    whole_start: u64,
    payload: Option<(&File, u64)>,
) -> io::Result<Digest> {
    let (width, mut hasher, mut bytes) =
        (piece.dtype.width() as u64, Hasher::default(), Vec::new());
    let mut payload = payload.map(|(file, start)| (JoinedWrites::to(file), start));
    for Row {
        global,
        stored,
        step,
        len,
    } in piece.rows()
    {
        for (done, len) in steps(len * width) {
            bytes.resize(len, 0);
            read_at(whole, &mut bytes, whole_start + global * width + done)?;
            hasher.update(&bytes);
            let Some((writes, start)) = &mut payload else {
                continue;
            };
            let run = if step == 1 { len } else { width as usize };
            for (number, part) in (0..).zip(bytes.chunks(run)) {
                writes.write(
                    part,
                    *start + stored * width + (done + number * width) * step,
                )?;
            }
        }
    }
    payload.map_or(Ok(()), |(writes, _)| writes.finish())?;
    Ok(hasher.finish())
}
