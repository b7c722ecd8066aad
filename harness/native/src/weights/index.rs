//! The Hugging Face index: a JSON file whose `weight_map` names each tensor's file.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;

use reshardcheck_format::{Detail, Error, Limits, Refusal};
use reshardcheck_support::text::{decode, quoted, shortened};
use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, Visitor};

use super::file::{Contents, Kind};
use crate::folder::{Folder, Shard};

/// `weight_map` follows only a short `metadata` object.
const SNIFFED_BYTES: u64 = 1 << 16;

pub(super) struct Index {
    source: Shard,
    pub(super) files: Vec<Shard>,
    /// Each tensor's position in `files`.
    homes: BTreeMap<String, usize>,
}

#[derive(Deserialize)]
struct Document {
    #[serde(deserialize_with = "without_repeats")]
    weight_map: BTreeMap<String, String>,
}

/// The name of the weights that an index is for: `model.safetensors` for `model.safetensors.index.json`.
pub(super) fn indexed_name(name: &str) -> Option<&str> {
    // A variant, such as fp16, goes between "index" and "json".
    let (weights, rest) = name.rsplit_once(".index.")?;
    (rest.ends_with("json") && Kind::by_extension(weights).is_some()).then_some(weights)
}

pub(crate) fn is_index(file: &Shard) -> Result<bool, Error> {
    let head = file.head(SNIFFED_BYTES)?;
    let json = head
        .strip_prefix(b"\xef\xbb\xbf")
        .unwrap_or(&head)
        .trim_ascii_start();
    let has_map =
        json.starts_with(b"{") && json.windows(12).any(|bytes| bytes == b"\"weight_map\"");
    Ok(indexed_name(&file.name).is_some() || has_map && !json.contains(&0))
}

impl Index {
    pub(super) fn read(folder: &Folder, name: &str, limits: Limits) -> Result<Self, Error> {
        let source = folder.shard(name);
        let malformed = |why: String| {
            Detail::ManifestMalformed
                .because(shortened(&why, 300))
                .within(&source)
        };
        let text = decode(source.contents(limits.manifest_bytes)?).map_err(malformed)?;
        let document: Document =
            serde_json::from_str(&text).map_err(|error| malformed(error.to_string()))?;
        let names: BTreeSet<&String> = document.weight_map.values().collect();
        let files = names.iter().map(|name| {
            folder
                .named_shard(name)
                .map_err(|fault| fault.within(&source))
        });
        let files = files.collect::<Result<_, _>>()?;
        let positions: BTreeMap<&String, usize> = names.into_iter().zip(0..).collect();
        let homes = document
            .weight_map
            .iter()
            .map(|(tensor, file)| (tensor.clone(), positions[file]))
            .collect();
        Ok(Self {
            source,
            files,
            homes,
        })
    }

    /// Holds the index to what its files hold, in both directions.
    pub(super) fn check(&self, contents: &[Contents]) -> Result<(), Refusal> {
        let mut present = HashSet::new();
        for (file, found) in contents.iter().enumerate() {
            for (name, _) in &found.tensors {
                let fault = match self.homes.get(name) {
                    Some(&home) if home == file => continue,
                    Some(&home) => format!("puts in {}", self.files[home]),
                    None => "does not list".to_owned(),
                };
                let why = format!(
                    "{} holds {}, which {self} {fault}",
                    self.files[file],
                    quoted(name)
                );
                return Err(Detail::ExtraShard.because(why));
            }
            present.extend(
                found
                    .tensors
                    .iter()
                    .map(|(name, _)| name)
                    .chain(&found.skipped),
            );
        }
        match self.homes.iter().find(|(name, _)| !present.contains(name)) {
            Some((name, &home)) => {
                let why = format!(
                    "{} lacks {}, which {self} puts there",
                    self.files[home],
                    quoted(name)
                );
                Err(Detail::PayloadKeyMissing.because(why))
            }
            None => Ok(()),
        }
    }
}

impl fmt::Display for Index {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(formatter)
    }
}

/// serde would let the last of two equal keys win.
fn without_repeats<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    struct Entries;

    impl<'de> Visitor<'de> for Entries {
        type Value = BTreeMap<String, String>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("a map from tensor names to file names")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
            let mut map = BTreeMap::new();
            while let Some((tensor, file)) = entries.next_entry::<String, String>()? {
                if map.contains_key(&tensor) {
                    return Err(de::Error::custom(format!(
                        "{} is listed twice",
                        quoted(&tensor)
                    )));
                }
                map.insert(tensor, file);
            }
            Ok(map)
        }
    }

    deserializer.deserialize_map(Entries)
}
