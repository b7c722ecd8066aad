//! What a `*_model_states.pt` says.

use std::collections::BTreeMap;

use reshardcheck_core::{Detail, Limits, Refusal, element_count};
use reshardcheck_support::text::quoted;

use crate::pickle::Pickled;
use crate::stored::StoredTensor;
use crate::torch::{Archive, EntryContent, Flattener, StateEntry, sizes_of};

/// The keys that describe the weights. The others are plain entries.
const DESCRIPTIVE_KEYS: &[&str] = &[
    "module",
    "buffer_names",
    "param_shapes",
    "frozen_param_shapes",
    "frozen_param_fragments",
    "shared_params",
];

pub(super) const TENSOR_PARALLELISM: &str = "tensor parallelism";

const TABLE_BYTES_PER_PICKLE_BYTE: u64 = 8;
const LEAST_TABLE_BYTES: u64 = 64 << 10;
/// What a name takes in memory beside its text.
const NAME_BYTES: usize = 96;

#[derive(Clone, PartialEq, Eq)]
pub(super) struct ParameterShape {
    pub(super) name: String,
    pub(super) shape: Vec<u64>,
}

pub(super) struct ModelState {
    /// A kind of training whose ZeRO partitions are not read.
    pub(super) variant: Option<&'static str>,
    /// The module's ordinary tensors.
    pub(super) module: BTreeMap<String, StoredTensor>,
    pub(super) buffer_names: Vec<String>,
    /// The trained parameters of each group, in the order of its flat buffer.
    pub(super) groups: Vec<Vec<ParameterShape>>,
    /// The frozen parameters, or `None` if they were not recorded, which differs from there being
    /// none.
    pub(super) frozen: Option<Vec<ParameterShape>>,
    pub(super) frozen_fragments: BTreeMap<String, StoredTensor>,
    /// For each alias, the parameter that it stands for.
    pub(super) aliases: BTreeMap<String, String>,
    pub(super) step: Option<i64>,
    pub(super) others: Vec<StateEntry>,
}

pub(super) fn lacks(key: &str) -> Refusal {
    Detail::ShardMalformed.because(format!("it has no valid {key}"))
}

pub(super) fn name_of(value: Pickled, key: &str) -> Result<String, Refusal> {
    let name = value
        .text()
        .filter(|name| name.len() <= Limits::IDENTIFIER_BYTES);
    name.map(str::to_owned).ok_or_else(|| lacks(key))
}

/// Returns a table of names and numbers that is up to two containers deep. It is refused if shared
/// references make it far larger than its pickle.
pub(super) fn table<'p>(dict: Pickled<'p>, key: &str) -> Result<Option<Pickled<'p>>, Refusal> {
    let Some(table) = dict.get(key) else {
        return Ok(None);
    };
    let mut bytes_left = LEAST_TABLE_BYTES + table.pickle_len() * TABLE_BYTES_PER_PICKLE_BYTE;
    let why = || {
        Detail::ResourceManifestBomb.because(format!("{key} unfolds to more than the pickle holds"))
    };
    for outer in members(table) {
        for member in members(outer).chain([outer]) {
            let bytes = member
                .text()
                .map_or(size_of::<u64>(), |name| NAME_BYTES + name.len());
            bytes_left = bytes_left.checked_sub(bytes as u64).ok_or_else(why)?;
        }
    }
    Ok(Some(table))
}

/// Returns the items of a list, or the keys and values of a dict.
fn members(container: Pickled<'_>) -> impl Iterator<Item = Pickled<'_>> {
    let entries = container
        .entries()
        .into_iter()
        .flatten()
        .flat_map(<[Pickled; 2]>::from);
    container.items().into_iter().flatten().chain(entries)
}

fn shapes_of(dict: Pickled, key: &str) -> Result<Vec<ParameterShape>, Refusal> {
    let mut shapes = Vec::new();
    for (name, shape) in dict.entries().ok_or_else(|| lacks(key))? {
        let name = name_of(name, key)?;
        let shape = sizes_of(Some(shape), "shape").map_err(|fault| fault.within(quoted(&name)))?;
        element_count(&shape).ok_or_else(|| lacks(key))?;
        shapes.push(ParameterShape {
            name,
            shape: shape.into_vec(),
        });
    }
    Ok(shapes)
}

pub(super) fn variant_of(root: Pickled) -> Option<&'static str> {
    let exceeds = |path: &[&str], most| root.get_path(path).and_then(Pickled::int) > Some(most);
    let is_filled = |key| root.get(key).and_then(|layers| layers.item(0)).is_some();
    if exceeds(&["checkpoint_parallel_dimensions", "pp_degree"], 1) {
        Some("pipeline parallelism")
    } else if exceeds(&["mp_world_size"], 1)
        || exceeds(&["checkpoint_parallel_dimensions", "tp_degree"], 1)
    {
        Some(TENSOR_PARALLELISM)
    } else if is_filled("ds_autoep_layers")
        || is_filled("autoep_layers")
        || root.get("num_experts").is_some()
    {
        Some("mixture-of-experts layers")
    } else if exceeds(&["ds_config", "zero_optimization", "mics_shard_size"], 0) {
        Some("MiCS")
    } else {
        None
    }
}

fn groups_of(shapes: Pickled) -> Result<Vec<Vec<ParameterShape>>, Refusal> {
    let key = "param_shapes";
    // Early releases had one dict, and not one for each group.
    match shapes.items() {
        Some(groups) => groups.map(|group| shapes_of(group, key)).collect(),
        None => Ok(vec![shapes_of(shapes, key)?]),
    }
}

impl ModelState {
    pub(super) fn read(root: Pickled, archive: &Archive) -> Result<Self, Refusal> {
        let mut flattener = Flattener::new(root, archive);
        let lacks_list = root.get("module").is_some() && root.get("param_shapes").is_none();
        let unlisted = "no list of ZeRO's parameters (give the path of the file itself)";
        let mut state = Self {
            variant: variant_of(root).or(lacks_list.then_some(unlisted)),
            module: BTreeMap::new(),
            buffer_names: Vec::new(),
            groups: table(root, "param_shapes")?
                .map(groups_of)
                .transpose()?
                .unwrap_or_default(),
            frozen: None,
            frozen_fragments: BTreeMap::new(),
            aliases: BTreeMap::new(),
            step: root.get("global_steps").and_then(Pickled::int),
            others: flattener.other_items(root, |key| DESCRIPTIVE_KEYS.contains(&key))?,
        };
        if state.variant.is_some() {
            return Ok(state);
        }
        let module = root.get("module").ok_or_else(|| lacks("module"))?;
        state.module = dense_only(flattener.flatten(module, "")?, &mut state.others);
        let names = table(root, "buffer_names")?.and_then(Pickled::items);
        for name in names.ok_or_else(|| lacks("buffer_names"))? {
            state.buffer_names.push(name_of(name, "buffer_names")?);
        }
        if let Some(shapes) = table(root, "frozen_param_shapes")? {
            state.frozen = Some(shapes_of(shapes, "frozen_param_shapes")?);
        }
        if let Some(fragments) = root.get("frozen_param_fragments") {
            state.frozen_fragments =
                dense_only(flattener.flatten(fragments, "")?, &mut state.others);
        }
        if let Some(aliases) = table(root, "shared_params")? {
            let key = "shared_params";
            for (alias, source) in aliases.entries().ok_or_else(|| lacks(key))? {
                state
                    .aliases
                    .insert(name_of(alias, key)?, name_of(source, key)?);
            }
        }
        Ok(state)
    }
}

fn dense_only(
    entries: Vec<StateEntry>,
    others: &mut Vec<StateEntry>,
) -> BTreeMap<String, StoredTensor> {
    let mut dense = BTreeMap::new();
    for entry in entries {
        match entry.content {
            EntryContent::Dense(stored) => drop(dense.insert(entry.name, stored)),
            _ => others.push(entry),
        }
    }
    dense
}
