//! The Hugging Face index: a JSON file whose `weight_map` names each tensor's file.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;

use reshardcheck_core::{Detail, Error, Limits, Refusal};
use reshardcheck_support::text::quoted;
use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, Visitor};

use super::names::FileFamily;
use crate::error::some_of;
use crate::folder::{Folder, NamedFile};
use crate::torch::StateEntry;

pub(super) struct HubIndex {
    pub(super) source: NamedFile,
    pub(super) files: Vec<NamedFile>,
    /// For each file, the tensors that are said to be in it, in order.
    tensors: Vec<Vec<String>>,
}

#[derive(Deserialize)]
struct IndexDocument {
    #[serde(deserialize_with = "without_repeats")]
    weight_map: BTreeMap<String, String>,
}

/// Whether the file is an index, by its name or else because it reads as one.
pub(crate) fn is_index(folder: &Folder, name: &str, limits: Limits) -> bool {
    FileFamily::of_index(name).is_some()
        || name.ends_with(".json") && HubIndex::read(folder, name, limits).is_ok()
}

impl HubIndex {
    pub(super) fn read(folder: &Folder, name: &str, limits: Limits) -> Result<Self, Error> {
        let source = folder.file(name);
        let document: IndexDocument = source.json(limits)?;
        let mut by_file: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for (tensor, file) in document.weight_map {
            by_file.entry(file).or_default().push(tensor);
        }
        let files = by_file.keys().map(|name| folder.listed_file(name));
        let files = files
            .collect::<Result<_, _>>()
            .map_err(|fault| source.blame(fault))?;
        Ok(Self {
            source,
            files,
            tensors: by_file.into_values().collect(),
        })
    }

    pub(super) fn file_names(&self) -> BTreeSet<&str> {
        self.files.iter().map(|file| file.name.as_str()).collect()
    }

    fn home_of(&self, tensor: &String) -> Option<&NamedFile> {
        let home = self
            .tensors
            .iter()
            .position(|listed| listed.binary_search(tensor).is_ok());
        home.map(|file| &self.files[file])
    }

    /// Compares the index with what one of its files holds, in both directions.
    pub(super) fn faults_of(&self, position: usize, entries: &[StateEntry]) -> Vec<Refusal> {
        let file = &self.files[position];
        let listed = &self.tensors[position];
        let index = &self.source;
        let mut faults = Vec::new();
        let tensors = entries
            .iter()
            .filter(|entry| !entry.is_plain())
            .map(|entry| &entry.name);
        let strays: Vec<&String> = tensors
            .filter(|name| listed.binary_search(name).is_err())
            .collect();
        if let Some(first) = strays.first() {
            let claim = match self.home_of(first) {
                Some(home) => format!("puts in {home}"),
                None => "does not list".to_owned(),
            };
            let why = format!(
                "holds {}, which {index} {claim}; is the index stale?",
                some_of(&strays)
            );
            faults.push(about(file.fault(Detail::ExtraShard, why), &strays));
        }
        let present: HashSet<&String> = entries.iter().map(|entry| &entry.name).collect();
        let lacking: Vec<&String> = listed
            .iter()
            .filter(|name| !present.contains(name))
            .collect();
        if !lacking.is_empty() {
            let why = format!("lacks {}, which {index} puts there", some_of(&lacking));
            faults.push(about(file.fault(Detail::PayloadKeyMissing, why), &lacking));
        }
        faults
    }
}

fn about(fault: Refusal, tensors: &[&String]) -> Refusal {
    tensors
        .iter()
        .fold(fault, |fault, &name| fault.of_tensor(name))
}

/// Deserializes the weight map and refuses a repeated key, where serde would let the last one win.
fn without_repeats<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    struct WeightMapVisitor;

    impl<'de> Visitor<'de> for WeightMapVisitor {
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

    deserializer.deserialize_map(WeightMapVisitor)
}
