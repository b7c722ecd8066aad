//! Completes a `case.json` that was written by hand.
//!
//! The author gives the shards, the oracles, and the region that each payload holds. Everything
//! that follows from those is filled in. An oracle is never made from the fragments.

mod digests;
mod records;

use std::collections::BTreeSet;
use std::path::Path;

use reshardcheck_core::json_structure::check_structure;
use reshardcheck_core::{Detail, Error, Limits, Refusal};
use serde_json::{Map, Value, json};

use self::digests::{oracle_digest, region_digest};
use self::records::{CaseFolder, default_to, fill_fragment, fill_target_fragment};
use crate::{
    CASE_FILE, Case, CaseFile, SCHEMA_VERSION, Schema, features, manifest_digest, read_manifest,
    to_canonical_json,
};

type JsonObject = Map<String, Value>;

const ORACLE_FILE: &str = "oracles.safetensors";

/// Returns the completed text of the folder's `case.json`. Fields that the author stated are kept.
/// Digests are recomputed, except in a damaged case, where a wrong digest may be the damage.
pub fn fill_case(folder: &Path, default_id: &str, limits: Limits) -> Result<Vec<u8>, Error> {
    let text = read_manifest(&folder.join(CASE_FILE), limits)?;
    let mut document = parse_object(&text).map_err(|fault| fault.within(CASE_FILE))?;
    let stated = document.clone();
    let mut files = CaseFolder::new(folder);
    fill_records(&mut document, &mut files)?;
    default_to(&mut document, "schema_id", Schema::Extended);
    default_to(&mut document, "schema_version", SCHEMA_VERSION);
    default_to(&mut document, "case_id", default_id);
    // These fields are computed from the parsed case, but the parser requires them, so they get
    // placeholders.
    default_to(&mut document, "world_size", 1);
    default_to(&mut document, "features", json!([]));
    default_to(&mut document, "components", json!([]));
    default_to(
        &mut document,
        "topology",
        json!({"source": {}, "target": {}}),
    );
    default_to(&mut document, "expected_manifest_digest", "");

    let file = CaseFile::parse(&json!(document).to_string(), limits)?;
    if let Some(fault) = file.fault {
        return Err(fault.into());
    }
    let mut case = file.case;
    let stated = Value::Object(stated);
    let mut document = Value::Object(document);
    fill_digests(&mut case, &mut document, &stated, &mut files, limits)?;
    describe(&mut case, &mut document, &stated);
    Ok(to_canonical_json(&document))
}

fn parse_object(text: &str) -> Result<JsonObject, Refusal> {
    // A `Value` would silently keep the last of two equal keys.
    check_structure(text)?;
    serde_json::from_str(text)
        .map_err(|error| Detail::ManifestMalformed.because(format!("not a JSON object: {error}")))
}

/// Returns the objects in a list. Any other item is left for the parser to refuse.
fn objects(list: Option<&mut Value>) -> impl Iterator<Item = &mut JsonObject> {
    let items = list.and_then(Value::as_array_mut).into_iter().flatten();
    items.filter_map(Value::as_object_mut)
}

fn fill_records(document: &mut JsonObject, files: &mut CaseFolder) -> Result<(), Error> {
    default_to(document, "oracle_file", ORACLE_FILE);
    let oracle_file = document["oracle_file"]
        .as_str()
        .unwrap_or(ORACLE_FILE)
        .to_owned();
    let stored = files.header(&oracle_file)?.clone();
    let names = stored
        .entries
        .keys()
        .map(|name| json!({"logical_tensor_id": name}));
    default_to(document, "oracles", Value::from_iter(names));
    let mut oracles = JsonObject::new();
    for oracle in objects(document.get_mut("oracles")) {
        records::fill_oracle(oracle, &stored);
        if let Some(Value::String(name)) = oracle.get("logical_tensor_id") {
            oracles.insert(name.clone(), json!(oracle));
        }
    }

    let shards: BTreeSet<String> = objects(document.get_mut("fragments"))
        .filter_map(|record| Some(record.get("payload_file")?.as_str()?.to_owned()))
        .collect();
    let shards = Vec::from_iter(shards);
    for (position, record) in objects(document.get_mut("fragments")).enumerate() {
        fill_fragment(record, position, &shards, &oracles, files)
            .map_err(|error| error.within(format_args!("{CASE_FILE}: fragment {position}")))?;
    }
    if let Some(Value::Object(target)) = document.get_mut("target") {
        let mut ranks = BTreeSet::new();
        for record in objects(target.get_mut("fragments")) {
            default_to(record, "payload_file", crate::MERGED_FILE);
            ranks.extend(record["payload_file"].as_str().map(str::to_owned));
        }
        let ranks = Vec::from_iter(ranks);
        for (position, record) in objects(target.get_mut("fragments")).enumerate() {
            fill_target_fragment(record, &ranks, &oracles).map_err(|fault| {
                fault.within(format_args!("{CASE_FILE}: target fragment {position}"))
            })?;
        }
        default_to(target, "world_size", ranks.len());
    }
    Ok(())
}

fn fill_digests(
    case: &mut Case,
    document: &mut Value,
    stated: &Value,
    files: &mut CaseFolder,
    limits: Limits,
) -> Result<(), Error> {
    let is_damaged = case.expect.is_some();
    // A digest of `null` asks for no check, so it is kept.
    let stays = |stated: Option<&Value>| stated.is_some_and(|value| is_damaged || value.is_null());
    for (position, fragment) in case.fragments.iter_mut().enumerate() {
        if stays(stated["fragments"][position].get("fragment_digest")) {
            continue;
        }
        fragment.fragment_digest = region_digest(&fragment.piece, files, limits)?;
        document["fragments"][position]["fragment_digest"] = json!(fragment.fragment_digest);
    }
    for (position, oracle) in case.oracles.iter().enumerate() {
        if !stays(stated["oracles"][position].get("sha256"))
            && let Some(digest) = oracle_digest(&case.oracle_file, &oracle.payload_key, files)?
        {
            document["oracles"][position]["sha256"] = json!(digest);
        }
    }
    if !stays(stated.get("expected_manifest_digest")) {
        document["expected_manifest_digest"] = json!(manifest_digest(&case.fragments));
    }
    Ok(())
}

fn describe(case: &mut Case, document: &mut Value, stated: &Value) {
    let mut describe = |name: &str, value: Value| {
        if stated.get(name).is_none() {
            document[name] = value;
        }
    };
    if stated.get("world_size").is_none() {
        let ranks = case
            .fragments
            .iter()
            .filter_map(|fragment| fragment.piece.rank());
        case.world_size = ranks
            .max()
            .unwrap_or(0)
            .saturating_add(1)
            .min(i64::MAX as u64);
    }
    let target_size = case.target.as_ref().map_or(1, |target| target.world_size);
    let components = case.fragments.iter().map(|fragment| &fragment.component_id);
    describe("world_size", json!(case.world_size));
    describe("features", json!(features(case)));
    describe("components", json!(BTreeSet::from_iter(components)));
    describe(
        "topology",
        json!({"source": {"world_size": case.world_size}, "target": {"world_size": target_size}}),
    );
}
