//! Fills in the fields of fragment and oracle records that follow from the files.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use reshardcheck_core::tensor_file::Header;
use reshardcheck_core::{Detail, Error, PaddingSemantic, Refusal, Role};
use reshardcheck_support::files::is_plain_name;
use reshardcheck_support::text::quoted;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::Replica;

type Record = Map<String, Value>;

pub(super) struct CaseFolder<'a> {
    folder: &'a Path,
    headers: HashMap<String, Header>,
}

impl<'a> CaseFolder<'a> {
    pub(super) fn new(folder: &'a Path) -> Self {
        Self {
            folder,
            headers: HashMap::new(),
        }
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub(super) fn header(&mut self, name: &str) -> Result<&Header, Error> {
        if !self.headers.contains_key(name) {
            let refuse = |detail: Detail, why| detail.because(format!("{} {why}", quoted(name)));
            if !is_plain_name(name) {
                return Err(
                    refuse(Detail::PathTraversal, "is not the plain name of a file").into(),
                );
            }
            if !self.path(name).exists() {
                return Err(refuse(Detail::MissingShard, "is not in the folder").into());
            }
            self.headers
                .insert(name.to_owned(), Header::read(&self.path(name))?);
        }
        Ok(&self.headers[name])
    }
}

pub(super) fn default_to(record: &mut Record, field: &str, value: impl Serialize) {
    record.entry(field).or_insert_with(|| json!(value));
}

fn text(record: &Record, field: &str) -> Result<String, Refusal> {
    let why = || format!("{field} must be given, as a string");
    let value = record.get(field).and_then(Value::as_str);
    value
        .map(str::to_owned)
        .ok_or_else(|| Detail::ManifestMalformed.because(why()))
}

/// Returns a list of sizes, or `None` for any other value, which the parser refuses later.
fn sizes(value: Option<&Value>) -> Option<Vec<u64>> {
    value?.as_array()?.iter().map(Value::as_u64).collect()
}

/// Applies `operation` to `a[k]` and `b[k]` for each axis `k`.
fn per_axis(a: &[u64], b: &[u64], operation: fn(u64, u64) -> u64) -> Vec<u64> {
    a.iter().zip(b).map(|(&a, &b)| operation(a, b)).collect()
}

pub(super) fn fill_oracle(oracle: &mut Record, stored: &Header) {
    if let Some(name) = oracle.get("logical_tensor_id").cloned() {
        default_to(oracle, "payload_key", name);
    }
    let key = oracle.get("payload_key").and_then(Value::as_str);
    if let Some(entry) = key.and_then(|key| stored.entries.get(key)) {
        default_to(oracle, "dtype", entry.dtype_name());
        default_to(oracle, "shape", &entry.shape);
    }
    default_to(oracle, "sha256", "");
}

/// Fills the fields that source and target fragments share, except their sizes, and returns the
/// total padding on each axis. A file's rank is its position in `files`.
fn fill_piece(
    record: &mut Record,
    files: &[String],
    oracles: &Record,
) -> Result<Vec<u64>, Refusal> {
    let name = text(record, "logical_tensor_id")?;
    let Some(oracle) = oracles.get(&name) else {
        let why = format!("tensor {} has no oracle", quoted(&name));
        return Err(Detail::OracleMissing.because(why));
    };
    let rank = files
        .binary_search(&text(record, "payload_file")?)
        .unwrap_or(0);
    default_to(record, "payload_key", &name);
    default_to(record, "dtype", &oracle["dtype"]);
    default_to(record, "global_shape", &oracle["shape"]);
    default_to(record, "topology_coordinates", [("rank", rank)]);
    let zeros = vec![0; sizes(record.get("global_shape")).map_or(0, |shape| shape.len())];
    default_to(record, "element_offset", &zeros);
    default_to(record, "padding", json!({}));
    let Some(padding) = record["padding"].as_object_mut() else {
        return Ok(zeros);
    };
    default_to(padding, "before", &zeros);
    default_to(padding, "after", &zeros);
    let [before, after] =
        ["before", "after"].map(|side| sizes(padding.get(side)).unwrap_or_default());
    let amounts = per_axis(&before, &after, u64::saturating_add);
    let semantic = match amounts == zeros {
        true => PaddingSemantic::None,
        false => PaddingSemantic::ProducerDeclared,
    };
    default_to(padding, "semantic", semantic);
    Ok(amounts)
}

/// Fills in `local_shape` from `element_extent`, or the reverse.
fn fill_sizes(record: &mut Record, padding: &[u64]) {
    if let Some(extent) = sizes(record.get("element_extent")) {
        default_to(
            record,
            "local_shape",
            per_axis(&extent, padding, u64::saturating_add),
        );
    }
    if let Some(local) = sizes(record.get("local_shape")) {
        default_to(
            record,
            "element_extent",
            per_axis(&local, padding, u64::saturating_sub),
        );
    }
}

pub(super) fn fill_target_fragment(
    record: &mut Record,
    files: &[String],
    oracles: &Record,
) -> Result<(), Refusal> {
    let padding = fill_piece(record, files, oracles)?;
    fill_sizes(record, &padding);
    if let Some(shape) = sizes(record.get("global_shape"))
        && let Some(offset) = sizes(record.get("element_offset"))
    {
        default_to(
            record,
            "element_extent",
            per_axis(&shape, &offset, u64::saturating_sub),
        );
        fill_sizes(record, &padding);
    }
    Ok(())
}

pub(super) fn fill_fragment(
    record: &mut Record,
    position: usize,
    shards: &[String],
    oracles: &Record,
    files: &mut CaseFolder,
) -> Result<(), Error> {
    let padding = fill_piece(record, shards, oracles)?;
    let name = text(record, "logical_tensor_id")?;
    let file = text(record, "payload_file")?;
    fill_sizes(record, &padding);
    let has_view = record.get("view").is_some_and(|view| !view.is_null());
    if !has_view && !record.contains_key("local_shape") {
        let key = text(record, "payload_key")?;
        let Some(entry) = files.header(&file)?.entries.get(&key) else {
            let why = format!("key {} is not in {}", quoted(&key), quoted(&file));
            return Err(Detail::PayloadKeyMissing.because(why).into());
        };
        default_to(record, "local_shape", &entry.shape);
        fill_sizes(record, &padding);
    }
    let [shape, extent] = ["global_shape", "element_extent"]
        .map(|field| sizes(record.get(field)).unwrap_or_default());
    let cut_axes = (0..shape.len()).filter(|&axis| extent.get(axis) != shape.get(axis));
    default_to(record, "partition_axes", Vec::from_iter(cut_axes));
    default_to(record, "fragment_id", format!("{name}#{position}"));
    default_to(record, "fqn", name);
    default_to(record, "component_id", "model");
    default_to(record, "role", Role::Parameter);
    default_to(record, "replica", Replica::NONE);
    default_to(record, "shard_digest_ref", format!("source-digest:{file}"));
    default_to(record, "shard_file_id", file);
    default_to(record, "evidence_refs", json!([]));
    for field in ["tie_group_id", "shared_storage_id", "fragment_digest"] {
        default_to(record, field, Value::Null);
    }
    Ok(())
}
