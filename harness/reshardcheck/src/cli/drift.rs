//! `generate --check`: says which case and field differ from the generator.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::Result;
use reshardcheck_format::tensor_file::Header;
use reshardcheck_format::{Error, to_canonical_json};
use reshardcheck_support::files::shards_in;
use reshardcheck_support::text::{counted, decode, one_line, quoted, shortened};
use serde_json::Value;

use super::Status;
use super::console::{BAD, GOOD};
use super::generate::Generated;
use crate::index::{INDEX_FILE, Index};

/// Cases of the user's own beside the generated ones are no drift.
pub(super) fn check(root: &Path, generated: &Generated) -> Result<Status> {
    root.read_dir().map_err(Error::io("read", root))?;
    let mut drift = Vec::new();
    for (case, files) in generated.index.cases.iter().zip(&generated.files) {
        let folder = root.join(&case.path);
        let Ok(shards) = shards_in(&folder) else {
            drift.push(format!("{}: the case is missing", case.id));
            continue;
        };
        drift.extend(files.iter().filter_map(|(name, bytes)| {
            Some(format!(
                "{}: {name}: {}",
                case.id,
                file_drift(&folder.join(name), bytes)?
            ))
        }));
        let extra: BTreeSet<String> = shards.filter(|name| !files.contains_key(name)).collect();
        drift.extend(
            extra
                .iter()
                .map(|name| format!("{}: {name}: the generator writes no such shard", case.id)),
        );
    }
    let retired = Index::read(root)
        .ok()
        .flatten()
        .into_iter()
        .flat_map(|index| index.cases);
    let retired = retired.filter(|old| generated.index.cases.iter().all(|case| case.id != old.id));
    drift.extend(retired.map(|old| format!("{}: the generator no longer makes this case", old.id)));
    drift.extend(
        file_drift(&root.join(INDEX_FILE), &to_canonical_json(&generated.index))
            .map(|how| format!("{INDEX_FILE}: {how}")),
    );

    drift
        .iter()
        .for_each(|line| say!("{BAD}drift{BAD:#} {}", one_line(line)));
    match drift.len() {
        0 => say!(
            "{GOOD}{} as generated{GOOD:#}",
            counted(generated.files.len(), "case")
        ),
        count => say!(
            "{BAD}{} from the generator{BAD:#}",
            counted(count, "difference")
        ),
    }
    Ok(Status::finding_if(!drift.is_empty()))
}

fn file_drift(path: &Path, wanted: &[u8]) -> Option<String> {
    let found = match path.symlink_metadata() {
        Err(_) => return Some("it is missing".to_owned()),
        Ok(entry) if !entry.is_file() => return Some("it is not a regular file".to_owned()),
        Ok(entry) if entry.len() > 64 << 20 => {
            return Some(format!(
                "it has {} bytes, not {}",
                entry.len(),
                wanted.len()
            ));
        }
        Ok(_) => fs::read(path).unwrap_or_default(),
    };
    if found == wanted {
        return None;
    }
    if let Ok(wanted) = serde_json::from_slice::<Value>(wanted) {
        return Some(
            match decode(found)
                .and_then(|text| serde_json::from_str(&text).map_err(|error| error.to_string()))
            {
                Ok(found) => first_field("", Some(&found), Some(&wanted))
                    .unwrap_or_else(|| "only its formatting or line endings differ".to_owned()),
                Err(why) => format!("it is not JSON: {why}"),
            },
        );
    }
    let at = found
        .iter()
        .zip(wanted)
        .take_while(|(found, wanted)| found == wanted)
        .count() as u64;
    let entries = Header::parse(wanted)
        .map(|header| header.entries)
        .unwrap_or_default();
    let holder = entries
        .iter()
        .find(|(_, entry)| (entry.start..entry.start + entry.len).contains(&at));
    let place = holder.map(|(key, entry)| {
        format!(
            ", in element {} of key {}",
            (at - entry.start) / (entry.stored_dtype.bitsize() as u64 / 8),
            quoted(key)
        )
    });
    let sizes = (found.len() != wanted.len())
        .then(|| format!("; it has {} bytes, not {}", found.len(), wanted.len()));
    Some(format!(
        "it differs from byte {at}{}{}",
        place.unwrap_or_default(),
        sizes.unwrap_or_default()
    ))
}

fn first_field(path: &str, found: Option<&Value>, wanted: Option<&Value>) -> Option<String> {
    match (found, wanted) {
        _ if found == wanted => None,
        (Some(Value::Object(found)), Some(Value::Object(wanted))) => {
            // A digest differs because some other field does, so that one is named first.
            let keys: BTreeSet<_> = found
                .keys()
                .chain(wanted.keys())
                .map(|key| (key.ends_with("digest"), key))
                .collect();
            keys.into_iter().find_map(|(_, key)| {
                first_field(&format!("{path}.{key}"), found.get(key), wanted.get(key))
            })
        }
        (Some(Value::Array(found)), Some(Value::Array(wanted))) => {
            (0..found.len().max(wanted.len()))
                .find_map(|at| first_field(&format!("{path}[{at}]"), found.get(at), wanted.get(at)))
        }
        _ => {
            let [found, wanted] = [found, wanted].map(|value| {
                value.map_or("absent".to_owned(), |value| {
                    shortened(&value.to_string(), 100)
                })
            });
            Some(format!(
                "{} is {found}, but the generator has {wanted}",
                path.trim_start_matches('.')
            ))
        }
    }
}
