//! Checks a case's fragments against its oracles.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::OnceLock;

use reshardcheck_case::Oracle;
use reshardcheck_core::tensor_file::{Entry, Header};
use reshardcheck_core::{Detail, Digest, Dtype, Error, Hasher, LogicalTensor, Refusal, unravel};
use reshardcheck_support::text::quoted;

use crate::assembly::{GroupedCheckpoint, about_tensor};
use crate::storage::FilePool;
use crate::sweep::{WindowConsumer, WindowSink};
use crate::ties::TensorDigests;

#[derive(Debug)]
pub(crate) struct OracleList {
    pub(crate) path: PathBuf,
    pub(crate) oracles: Vec<Oracle>,
}

/// Compares each tensor with its oracle during a sweep. Faults of the oracles have the lowest
/// precedence, so they are kept until [`OracleCheck::conclude`].
pub(crate) struct OracleCheck<'a> {
    grouped: &'a GroupedCheckpoint<'a>,
    file: FilePool<'a>,
    /// The oracle of each tensor, or the error from looking for them.
    stored: Result<Vec<StoredOracle<'a>>, Error>,
}

struct StoredOracle<'a> {
    oracle: &'a Oracle,
    entry: Entry,
    first_difference: OnceLock<Refusal>,
}

impl<'a> OracleCheck<'a> {
    pub(crate) fn new(list: &'a OracleList, grouped: &'a GroupedCheckpoint<'a>) -> Self {
        Self {
            grouped,
            file: FilePool::for_reading(std::slice::from_ref(&list.path)),
            stored: locate(list, grouped),
        }
    }

    pub(crate) fn conclude(self, digests: &TensorDigests) -> Result<(), Error> {
        let stored = self.stored?;
        for (position, stored) in stored.iter().enumerate() {
            // Equal bytes have equal digests, so the oracle is hashed only when it differs.
            let found = match stored.first_difference.get() {
                None => digests[&position],
                Some(_) => digest_of(&self.file, &stored.entry)?,
            };
            let oracle = stored.oracle;
            if found.to_string() != oracle.sha256 {
                let fault = Detail::OracleDigestMismatch.because(format!(
                    "its oracle declares {}, but the oracle's bytes give {found}",
                    quoted(&oracle.sha256)
                ));
                return Err(about_tensor(fault, &oracle.logical_tensor_id).into());
            }
        }
        let mut stored = stored.into_iter();
        let difference = stored.find_map(|stored| stored.first_difference.into_inner());
        difference.map_or(Ok(()), |fault| Err(fault.into()))
    }
}

impl WindowSink for OracleCheck<'_> {
    fn consumer(&self, position: usize) -> WindowConsumer<'_> {
        let Ok(stored) = &self.stored else {
            return Box::new(|_, _, _| Ok(()));
        };
        let stored = &stored[position];
        let tensor = self.grouped.assemblies[position].tensor;
        let mut done = 0;
        Box::new(move |_, mut window, _| {
            if stored.first_difference.get().is_some() {
                return Ok(());
            }
            let start = stored.entry.start + done;
            self.file
                .read_range(0, start, window.len() as u64, |theirs| {
                    let (ours, rest) = window.split_at(theirs.len());
                    if ours != theirs {
                        let describe = || difference(tensor, done, ours, theirs);
                        stored.first_difference.get_or_init(describe);
                    }
                    window = rest;
                    done += theirs.len() as u64;
                })
        })
    }
}

fn digest_of(file: &FilePool, entry: &Entry) -> Result<Digest, Error> {
    let mut hasher = Hasher::default();
    file.read_range(0, entry.start, entry.len, |bytes| hasher.update(bytes))?;
    Ok(hasher.finish())
}

/// Describes the first difference between `ours` and `theirs`, which begin `done` bytes into the
/// tensor.
fn difference(tensor: &LogicalTensor, done: u64, ours: &[u8], theirs: &[u8]) -> Refusal {
    let width = tensor.dtype.width();
    let equal_bytes = ours.iter().zip(theirs).take_while(|(a, b)| a == b).count();
    let element = equal_bytes / width;
    let [ours, theirs] = [ours, theirs]
        .map(|bytes| Dtype::bits(&bytes[element * width..][..width]))
        .map(|bits| tensor.dtype.show(bits));
    let index = unravel(done / width as u64 + element as u64, &tensor.shape);
    let why = format!("at {index:?} the fragments hold {ours}, but the oracle has {theirs}");
    mismatch(&tensor.name, why)
}

fn mismatch(name: &str, why: impl Into<String>) -> Refusal {
    about_tensor(Detail::OracleContentMismatch.because(why), name)
}

fn locate<'a>(
    list: &'a OracleList,
    grouped: &GroupedCheckpoint,
) -> Result<Vec<StoredOracle<'a>>, Error> {
    let file = quoted(&list.path.file_name().unwrap_or_default().to_string_lossy());
    if !list.path.exists() {
        let why = format!("the oracle file {file} is not in the folder");
        return Err(Detail::OracleMissing.because(why).into());
    }
    let header = Header::read(&list.path)?;
    let by_name: HashMap<&str, &Oracle> = (list.oracles.iter())
        .map(|oracle| (&*oracle.logical_tensor_id, oracle))
        .collect();
    let mut located = Vec::new();
    for assembly in &grouped.assemblies {
        let name = &assembly.tensor.name;
        let missing = |why: String| about_tensor(Detail::OracleMissing.because(why), name);
        let Some(&oracle) = by_name.get(&**name) else {
            return Err(missing("the case lists no oracle for it".into()).into());
        };
        let Some(entry) = header.entries.get(&oracle.payload_key) else {
            let key = quoted(&oracle.payload_key);
            return Err(missing(format!("its oracle's key {key} is not in {file}")).into());
        };
        located.push(StoredOracle {
            oracle,
            entry: entry.clone(),
            first_difference: OnceLock::new(),
        });
    }
    for (assembly, stored) in grouped.assemblies.iter().zip(&located) {
        check_kind(assembly.tensor, stored)?;
    }
    for oracle in &list.oracles {
        let name = &oracle.logical_tensor_id;
        if grouped.position(name).is_none() {
            return Err(mismatch(name, "it has an oracle but no fragment").into());
        }
        if !std::ptr::eq(by_name[&**name], oracle) {
            return Err(mismatch(name, "it has two oracles").into());
        }
    }
    Ok(located)
}

fn check_kind(tensor: &LogicalTensor, stored: &StoredOracle) -> Result<(), Refusal> {
    let StoredOracle { oracle, entry, .. } = stored;
    let is_listed_right = oracle.dtype == tensor.dtype && oracle.shape == tensor.shape;
    let is_stored_right = entry.dtype() == Some(tensor.dtype) && entry.shape == tensor.shape;
    if is_listed_right && is_stored_right {
        return Ok(());
    }
    let why = format!(
        "it is {} {:?}, but its oracle is listed as {} {:?} and stored as {} {:?}",
        tensor.dtype,
        tensor.shape,
        oracle.dtype,
        oracle.shape,
        entry.dtype_name(),
        entry.shape
    );
    Err(mismatch(&tensor.name, why))
}
