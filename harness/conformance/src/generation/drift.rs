//! Says which case and field of a written corpus differ from the generator.

use std::collections::BTreeSet;
use std::fmt;
use std::fs;
use std::path::Path;

use reshardcheck_case::to_canonical_json;
use reshardcheck_core::Error;
use reshardcheck_core::tensor_file::Header;
use reshardcheck_support::files::shards_in;
use reshardcheck_support::text::{NotText, quoted, shortened, to_text};
use serde_json::Value;

use super::corpus::{GeneratedCorpus, LARGEST_FILE, files_of};
use crate::index::{INDEX_FILE, Index};

pub enum Drift {
    MissingCase {
        id: String,
    },
    RetiredCase {
        id: String,
    },
    File {
        id: String,
        name: String,
        how: FileDrift,
    },
    Index(FileDrift),
}

pub enum FileDrift {
    Missing,
    Extra,
    NotRegular,
    Size {
        found: u64,
        wanted: u64,
    },
    NotText(NotText),
    NotJson(serde_json::Error),
    Formatting,
    Field {
        path: String,
        found: Option<Value>,
        wanted: Option<Value>,
    },
    Header {
        byte: u64,
    },
    Element {
        key: String,
        number: u64,
    },
}

/// Lists how the folder differs from the generator. A user's own cases beside the generated ones are no difference.
pub fn drift(root: &Path, generated: &GeneratedCorpus) -> Result<Vec<Drift>, Error> {
    root.read_dir().map_err(Error::io("read", root))?;
    let mut drift = Vec::new();
    for (case, recipe) in generated.index.cases.iter().zip(&generated.recipes) {
        let folder = root.join(&case.path);
        let Ok(shards) = shards_in(&folder) else {
            drift.push(Drift::MissingCase {
                id: case.id.clone(),
            });
            continue;
        };
        let mut note = |name: String, how| {
            drift.push(Drift::File {
                id: case.id.clone(),
                name,
                how,
            })
        };
        for (name, bytes) in files_of(recipe) {
            if let Some(how) = file_drift(&folder.join(&name), &bytes) {
                note(name, how);
            }
        }
        let extra: BTreeSet<String> = shards
            .filter(|name| !case.files.contains_key(name))
            .collect();
        for name in extra {
            note(name, FileDrift::Extra);
        }
    }
    // An index that cannot be read is reported below, as one that differs.
    if let Ok(Some(written)) = Index::read(root) {
        let ids: BTreeSet<&String> = generated.index.cases.iter().map(|case| &case.id).collect();
        let retired = written
            .cases
            .into_iter()
            .filter(|case| !ids.contains(&case.id));
        drift.extend(retired.map(|case| Drift::RetiredCase { id: case.id }));
    }
    let index = to_canonical_json(&generated.index);
    drift.extend(file_drift(&root.join(INDEX_FILE), &index).map(Drift::Index));
    Ok(drift)
}

fn file_drift(path: &Path, wanted: &[u8]) -> Option<FileDrift> {
    let Ok(entry) = path.symlink_metadata() else {
        return Some(FileDrift::Missing);
    };
    if !entry.is_file() {
        return Some(FileDrift::NotRegular);
    }
    let size = FileDrift::Size {
        found: entry.len(),
        wanted: wanted.len() as u64,
    };
    if entry.len() > LARGEST_FILE {
        return Some(size);
    }
    let found = fs::read(path).unwrap_or_default();
    if found == wanted {
        return None;
    }
    Some(match serde_json::from_slice(wanted) {
        Ok(wanted) => json_drift(found, &wanted),
        Err(_) if found.len() != wanted.len() => size,
        Err(_) => shard_drift(&found, wanted),
    })
}

fn json_drift(found: Vec<u8>, wanted: &Value) -> FileDrift {
    let text = match to_text(found) {
        Ok(text) => text,
        Err(cause) => return FileDrift::NotText(cause),
    };
    match serde_json::from_str(&text) {
        Ok(found) => first_field("", Some(&found), Some(wanted)).unwrap_or(FileDrift::Formatting),
        Err(cause) => FileDrift::NotJson(cause),
    }
}

fn first_field(path: &str, found: Option<&Value>, wanted: Option<&Value>) -> Option<FileDrift> {
    match (found, wanted) {
        _ if found == wanted => None,
        (Some(Value::Object(found)), Some(Value::Object(wanted))) => {
            let mut keys: Vec<&String> = found.keys().chain(wanted.keys()).collect();
            // A digest differs because some other field does, so that one is named first.
            keys.sort_by_key(|&key| (key.ends_with("digest"), key));
            keys.into_iter().find_map(|key| {
                first_field(&format!("{path}.{key}"), found.get(key), wanted.get(key))
            })
        }
        (Some(Value::Array(found)), Some(Value::Array(wanted))) => {
            (0..found.len().max(wanted.len()))
                .find_map(|at| first_field(&format!("{path}[{at}]"), found.get(at), wanted.get(at)))
        }
        _ => Some(FileDrift::Field {
            path: path.trim_start_matches('.').to_owned(),
            found: found.cloned(),
            wanted: wanted.cloned(),
        }),
    }
}

fn shard_drift(found: &[u8], wanted: &[u8]) -> FileDrift {
    let equal = found.iter().zip(wanted).take_while(|(a, b)| a == b);
    let byte = equal.count() as u64;
    let entries = Header::parse(wanted)
        .map(|header| header.entries)
        .unwrap_or_default();
    for (key, entry) in entries {
        if (entry.start..entry.start + entry.len).contains(&byte) {
            let width = entry.dtype().map_or(1, |dtype| dtype.width() as u64);
            let number = (byte - entry.start) / width;
            return FileDrift::Element { key, number };
        }
    }
    FileDrift::Header { byte }
}

impl fmt::Display for Drift {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MissingCase { id } => write!(out, "{id}: the case is missing"),
            Self::RetiredCase { id } => write!(out, "{id}: the generator does not make this case"),
            Self::File { id, name, how } => write!(out, "{id}: {name}: {how}"),
            Self::Index(how) => write!(out, "{INDEX_FILE}: {how}"),
        }
    }
}

impl fmt::Display for FileDrift {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => write!(out, "it is missing"),
            Self::Extra => write!(out, "the generator writes no such shard"),
            Self::NotRegular => write!(out, "it is not a regular file"),
            Self::Size { found, wanted } => write!(out, "it has {found} bytes, not {wanted}"),
            Self::NotText(cause) => write!(out, "it is not JSON: {cause}"),
            Self::NotJson(cause) => write!(out, "it is not JSON: {cause}"),
            Self::Formatting => write!(out, "only its formatting or line endings differ"),
            Self::Field {
                path,
                found,
                wanted,
            } => {
                write!(
                    out,
                    "{path} is {}, but the generator has {}",
                    shown(found),
                    shown(wanted)
                )
            }
            Self::Header { byte } => write!(out, "its header differs from byte {byte}"),
            Self::Element { key, number } => write!(
                out,
                "it differs from element {number} of key {}",
                quoted(key)
            ),
        }
    }
}

fn shown(value: &Option<Value>) -> String {
    match value {
        Some(value) => shortened(&value.to_string(), 100),
        None => "absent".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_field_that_changed_is_named_before_the_digest_that_follows_from_it() {
        let wanted = json!({"a_digest": 1, "shape": [2, 3]});
        let found = br#"{"a_digest": 2, "shape": [2, 4]}"#.to_vec();
        assert_eq!(
            json_drift(found, &wanted).to_string(),
            "shape[1] is 4, but the generator has 3"
        );
    }

    #[test]
    fn a_byte_order_mark_and_line_endings_are_only_formatting() {
        let found = b"\xef\xbb\xbf{\r\n\"a\": 1}".to_vec();
        assert!(matches!(
            json_drift(found, &json!({"a": 1})),
            FileDrift::Formatting
        ));
    }
}
