//! Holds a case's fragments to its oracles.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use reshardcheck_format::tensor_file::Header;
use reshardcheck_format::{Detail, Digest, Dtype, Error, Hasher, Oracle, Refusal, unravel};
use reshardcheck_support::text::quoted;

use crate::storage::Files;
use crate::sweep::{Consumer, Progress};
use crate::tensor::{self, Tensor};
use crate::verify::Verifier;

/// Sweeps the tensors, comparing each with its oracle on the way. The outer error is a fault of the
/// fragments; the inner one, which comes later in the order, is a fault of the oracles.
pub(crate) fn sweep_against_oracles(
    verifier: &Verifier,
    oracle_path: &Path,
    oracles: &[Oracle],
    progress: Progress,
) -> Result<Result<Vec<Option<Digest>>, Error>, Error> {
    let tensors = &verifier.tensors;
    let located = locate(tensors, oracle_path, oracles);
    let paths = [PathBuf::from(oracle_path)];
    let files = Files::new(&paths, false);
    let differences: Vec<OnceLock<String>> = tensors.iter().map(|_| OnceLock::new()).collect();
    let digests = verifier.check_content(true, progress, &|position| {
        let (tensor, difference, files) = (&tensors[position], &differences[position], &files);
        let (start, mut done) = (located.as_ref().ok().map(|located| located[position].1), 0);
        let compare: Consumer = Box::new(move |_, mut ours, _| {
            let Some(start) = start.filter(|_| difference.get().is_none()) else {
                return Ok(());
            };
            files.read_range(0, start + done, ours.len() as u64, |theirs| {
                let (part, rest) = ours.split_at(theirs.len());
                if part != theirs {
                    difference.get_or_init(|| describe_difference(tensor, done, part, theirs));
                }
                (ours, done) = (rest, done + theirs.len() as u64);
            })
        });
        (compare, &[])
    })?;
    let judge = || {
        for (position, (oracle, start)) in located?.into_iter().enumerate() {
            // Equal bytes have equal digests, so the oracle is hashed only when it differs.
            let mut hasher = Hasher::default();
            let stored = match (differences[position].get(), digests[position]) {
                (None, Some(digest)) => digest,
                _ => files
                    .read_range(0, start, tensors[position].bytes(), |bytes| {
                        hasher.update(bytes)
                    })
                    .map(|()| hasher.finish())?,
            };
            if stored.to_string() != oracle.sha256 {
                let why = format!(
                    "its oracle declares {}, but the oracle's bytes give {stored}",
                    quoted(&oracle.sha256)
                );
                return Err(of_tensor(
                    Detail::OracleDigestMismatch,
                    &oracle.logical_tensor_id,
                    why,
                )
                .into());
            }
        }
        match tensors
            .iter()
            .zip(&differences)
            .find_map(|(tensor, found)| Some((tensor, found.get()?)))
        {
            Some((tensor, why)) => {
                Err(of_tensor(Detail::OracleContentMismatch, tensor.name(), why.clone()).into())
            }
            None => Ok(digests),
        }
    };
    Ok(judge())
}

fn of_tensor(detail: Detail, name: &str, why: String) -> Refusal {
    detail.because(format!("tensor {}: {why}", quoted(name)))
}

fn describe_difference(tensor: &Tensor, done: u64, ours: &[u8], theirs: &[u8]) -> String {
    let (dtype, width) = (tensor.first.piece.dtype, tensor.width());
    let element = ours
        .iter()
        .zip(theirs)
        .take_while(|(ours, theirs)| ours == theirs)
        .count()
        / width;
    let [ours, theirs] =
        [ours, theirs].map(|bytes| dtype.show(Dtype::bits(&bytes[element * width..][..width])));
    let index = unravel(done / width as u64 + element as u64, tensor.shape());
    format!("at {index:?} the fragments hold {ours}, but the oracle has {theirs}")
}

/// Each tensor's oracle, and where its bytes start.
fn locate<'a>(
    tensors: &[Tensor],
    path: &Path,
    oracles: &'a [Oracle],
) -> Result<Vec<(&'a Oracle, u64)>, Error> {
    let by_name: HashMap<&str, &Oracle> = oracles
        .iter()
        .map(|oracle| (&*oracle.logical_tensor_id, oracle))
        .collect();
    let file = quoted(&path.file_name().unwrap_or_default().to_string_lossy());
    if !path.exists() {
        return Err(Detail::OracleMissing
            .because(format!("the oracle file {file} is not in the folder"))
            .into());
    }
    let header = Header::read(path)?;
    let mut located = Vec::new();
    for tensor in tensors {
        let missing = |why: String| of_tensor(Detail::OracleMissing, tensor.name(), why);
        let &oracle = by_name
            .get(tensor.name())
            .ok_or_else(|| missing("the case lists no oracle for it".into()))?;
        let entry = (header.entries.get(&oracle.payload_key)).ok_or_else(|| {
            missing(format!(
                "its oracle's key {} is not in {file}",
                quoted(&oracle.payload_key)
            ))
        })?;
        located.push((oracle, entry));
    }
    let mismatch =
        |name: &str, why: String| Err(of_tensor(Detail::OracleContentMismatch, name, why).into());
    for (tensor, (oracle, entry)) in tensors.iter().zip(&located) {
        let (dtype, shape) = (tensor.first.piece.dtype, tensor.shape());
        if (oracle.dtype, &*oracle.shape) != (dtype, shape)
            || (entry.dtype(), &*entry.shape) != (Some(dtype), shape)
        {
            let (listed, stored) = (
                format!("{} {:?}", oracle.dtype, oracle.shape),
                format!("{} {:?}", entry.dtype_name(), entry.shape),
            );
            return mismatch(
                tensor.name(),
                format!(
                    "it is {dtype} {shape:?}, but its oracle is listed as {listed} and stored as {stored}"
                ),
            );
        }
    }
    for oracle in oracles {
        let name = &oracle.logical_tensor_id;
        if tensor::find(tensors, name).is_none() {
            return mismatch(name, "it has an oracle but no fragment".into());
        }
        if !std::ptr::eq(by_name[&**name], oracle) {
            return mismatch(name, "it has two oracles".into());
        }
    }
    Ok(located
        .into_iter()
        .map(|(oracle, entry)| (oracle, entry.start))
        .collect())
}
