//! A nest of dicts and lists as flat names, joined with "." as DCP joins them.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};

use reshardcheck_format::{Detail, Limits, Refusal};
use reshardcheck_support::text::{counted, quoted};

use super::{Archive, tensor_of};
use crate::pickle::Value;
use crate::stored::Stored;

/// What it costs to list an entry, beside one for each byte of its name, and to look at an item of a list.
const ENTRY_COST: u64 = 64;
const ITEM_COST: u64 = 8;
/// Shared references let a small pickle describe a huge tree. An honest one stays well below this.
const EFFORT_PER_OBJECT: u64 = 256;
const LEAST_EFFORT: u64 = 1 << 20;
/// About ten million entries, which also bounds the memory that their names take.
const MOST_EFFORT: u64 = 1 << 30;

#[derive(Default)]
pub(crate) struct Flattened {
    pub(crate) tensors: Vec<(String, Stored)>,
    pub(crate) skipped: Vec<String>,
    pub(crate) caveats: Vec<String>,
}

struct Walk<'p> {
    archive: &'p Archive,
    found: Flattened,
    ancestors: Vec<Value<'p>>,
    effort_left: u64,
}

/// Every tensor of a file that holds a state dict.
pub(crate) fn read_state_dict(root: Value, archive: &Archive) -> Result<Flattened, Refusal> {
    let mut found = flatten(root, archive)?;
    let starts: BTreeSet<u64> = found
        .tensors
        .iter()
        .map(|(_, stored)| stored.start)
        .collect();
    let hidden = archive
        .storage_ranges()
        .filter(|range| starts.range(range.clone()).next().is_none())
        .count();
    if hidden > 0 {
        found.caveats.push(format!(
            "The skipped entries hold tensor data ({}).",
            counted(hidden, "storage")
        ));
    }
    Ok(found)
}

pub(crate) fn flatten<'p>(root: Value<'p>, archive: &'p Archive) -> Result<Flattened, Refusal> {
    if root.entries().is_none() && root.items().is_none() {
        let what = if tensor_of(root, archive)?.is_some() {
            "bare tensor".to_owned()
        } else {
            root.describe()
        };
        return Err(
            Detail::FormatUnsupported.because(format!("it holds a {what}, not a state dict"))
        );
    }
    let effort_left = (LEAST_EFFORT + root.pickle_size() * EFFORT_PER_OBJECT).min(MOST_EFFORT);
    let mut walk = Walk {
        archive,
        found: Flattened::default(),
        ancestors: Vec::new(),
        effort_left,
    };
    walk.descend(root, None)?;
    let mut names = HashSet::new();
    if let Some((name, _)) = walk
        .found
        .tensors
        .iter()
        .find(|(name, _)| !names.insert(name))
    {
        return Err(
            Detail::FormatUnsupported.because(format!("two tensors flatten to {}", quoted(name)))
        );
    }
    Ok(walk.found)
}

/// Python's `str` of the keys that state dicts use.
fn key_text(key: Value<'_>) -> Option<Cow<'_, str>> {
    let word = key.bool().map(|value| if value { "True" } else { "False" });
    let text = key.text().or(word).or(key.is_none().then_some("None"));
    text.map(Cow::Borrowed)
        .or_else(|| key.int().map(|number| number.to_string().into()))
}

impl<'p> Walk<'p> {
    fn spend(&mut self, effort: u64) -> Result<(), Refusal> {
        let left = self.effort_left.checked_sub(effort);
        self.effort_left = left.ok_or_else(|| {
            Detail::ResourceManifestBomb
                .because("it unfolds to far more entries than a state dict of its size has")
        })?;
        Ok(())
    }

    fn descend(&mut self, container: Value<'p>, prefix: Option<&str>) -> Result<(), Refusal> {
        if self.ancestors.len() == Limits::NESTING {
            return Err(Detail::ResourceManifestBomb
                .because(format!("it nests deeper than {}", Limits::NESTING)));
        }
        self.ancestors.push(container);
        let name_of =
            |key: &str| prefix.map_or_else(|| key.to_owned(), |prefix| format!("{prefix}.{key}"));
        for (key, value) in container.entries().into_iter().flatten() {
            let (text, tensors_before) = (key_text(key), self.found.tensors.len());
            self.visit(value, name_of(text.as_deref().unwrap_or("?")))?;
            if text.is_none() && self.found.tensors.len() > tensors_before {
                let why = format!(
                    "the key of {} is not a string or an integer",
                    quoted(&name_of("?"))
                );
                return Err(Detail::FormatUnsupported.because(why));
            }
        }
        for (index, item) in container.items().into_iter().flatten().enumerate() {
            self.visit(item, name_of(&index.to_string()))?;
        }
        self.ancestors.pop();
        Ok(())
    }

    fn visit(&mut self, value: Value<'p>, name: String) -> Result<(), Refusal> {
        self.spend(ENTRY_COST + name.len() as u64)?;
        let is_cycle = self.ancestors.iter().any(|ancestor| ancestor.is(value));
        if let Some(stored) =
            tensor_of(value, self.archive).map_err(|fault| fault.within(quoted(&name)))?
        {
            self.found.tensors.push((name, stored));
        } else if !is_cycle && (value.entries().is_some() || self.has_structure(value, 0)?) {
            self.descend(value, Some(&name))?;
        } else {
            self.found.skipped.push(name);
        }
        Ok(())
    }

    /// Whether a sequence has a tensor or a dict in it. If not, it is one entry and not one for each item.
    fn has_structure(&mut self, sequence: Value<'p>, depth: usize) -> Result<bool, Refusal> {
        for item in sequence.items().into_iter().flatten() {
            self.spend(ITEM_COST)?;
            if depth == Limits::NESTING
                || item.entries().is_some()
                || !matches!(tensor_of(item, self.archive), Ok(None))
                || self.has_structure(item, depth + 1)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
