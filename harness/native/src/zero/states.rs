//! What a rank's two pickles say: `*_model_states.pt` and `*_optim_states.pt`.

use std::collections::BTreeMap;

use reshardcheck_format::{Detail, Limits, Refusal, element_count};
use reshardcheck_support::text::quoted;

use super::files::unsupported;
use super::layout::Stage;
use crate::pickle::Value;
use crate::stored::Stored;
use crate::torch::{Archive, Flattened, flatten, sizes_of, tensor_of};

/// The keys of the model states that describe the weights. The others are listed as skipped.
const DESCRIPTIVE_KEYS: &[&str] = &[
    "module",
    "buffer_names",
    "param_shapes",
    "frozen_param_shapes",
    "frozen_param_fragments",
    "shared_params",
];

/// Names and shapes, in the order of the flat buffer.
pub(super) type Shapes = Vec<(String, Vec<u64>)>;

pub(crate) struct ModelState {
    pub(super) module: Flattened,
    pub(super) buffer_names: Vec<String>,
    pub(super) groups: Vec<Shapes>,
    /// `None` if they were not recorded, which differs from there being none.
    pub(super) frozen: Option<Shapes>,
    pub(super) frozen_fragments: BTreeMap<String, Stored>,
    /// Each alias, and the parameter that it stands for.
    pub(super) aliases: Vec<(String, String)>,
    pub(super) step: Option<i64>,
    pub(super) other_keys: Vec<String>,
}

pub(crate) struct OptimizerState {
    pub(super) stage: Stage,
    pub(super) ranks: u64,
    /// One vector for each group.
    pub(super) buffers: Vec<Stored>,
    /// What follows each parameter of each group.
    pub(super) paddings: Option<Vec<Vec<u64>>>,
}

fn lacks(key: &str) -> Refusal {
    Detail::ShardMalformed.because(format!("it has no valid {key}"))
}

fn name_of(value: Value, key: &str) -> Result<String, Refusal> {
    let name = value
        .text()
        .filter(|name| name.len() <= Limits::IDENTIFIER_BYTES);
    name.map(str::to_owned).ok_or_else(|| lacks(key))
}

/// The items of a list whose items are lists or dicts, unless sharing makes them more than the pickle holds.
fn nested<'p>(root: Value, list: Value<'p>, key: &str) -> Result<Vec<Value<'p>>, Refusal> {
    let items: Vec<Value> = list.items().ok_or_else(|| lacks(key))?.collect();
    let len = |item: &Value| {
        item.items()
            .map(|it| it.len())
            .or_else(|| Some(item.entries()?.len()))
            .unwrap_or(0)
    };
    if items.iter().map(|item| len(item) as u64).sum::<u64>() > root.pickle_size() {
        return Err(Detail::ResourceManifestBomb
            .because(format!("{key} unfolds to more than the pickle holds")));
    }
    Ok(items)
}

fn shapes_of(dict: Value, key: &str) -> Result<Shapes, Refusal> {
    let entry = |(name, shape)| {
        let name = name_of(name, key)?;
        let shape = sizes_of(Some(shape), "shape").map_err(|fault| fault.within(quoted(&name)))?;
        element_count(&shape)
            .map(|_| (name, shape))
            .ok_or_else(|| lacks(key))
    };
    dict.entries()
        .ok_or_else(|| lacks(key))?
        .map(entry)
        .collect()
}

fn refuse_variants(root: Value) -> Result<(), Refusal> {
    let at = |path: &[&str]| path.iter().try_fold(root, |value, key| value.get(key));
    let exceeds = |path: &[&str], most| {
        at(path)
            .and_then(Value::int)
            .is_some_and(|degree| degree > most)
    };
    let is_filled = |key| root.get(key).and_then(|layers| layers.item(0)).is_some();
    let variant = if exceeds(&["checkpoint_parallel_dimensions", "pp_degree"], 1) {
        "pipeline parallelism"
    } else if exceeds(&["mp_world_size"], 1)
        || exceeds(&["checkpoint_parallel_dimensions", "tp_degree"], 1)
    {
        "tensor parallelism"
    } else if is_filled("ds_autoep_layers")
        || is_filled("autoep_layers")
        || root.get("num_experts").is_some()
    {
        "mixture-of-experts layers"
    } else if exceeds(&["ds_config", "zero_optimization", "mics_shard_size"], 0) {
        "MiCS"
    } else if root.get("module").is_some() && root.get("param_shapes").is_none() {
        "no ZeRO partitions (give the path of the file itself)"
    } else {
        return Ok(());
    };
    Err(unsupported(variant))
}

impl ModelState {
    pub(crate) fn read(root: Value, archive: &Archive) -> Result<Self, Refusal> {
        refuse_variants(root)?;
        let required = |key| root.get(key).ok_or_else(|| lacks(key));
        let groups = nested(root, required("param_shapes")?, "param_shapes")?;
        let buffer_names = required("buffer_names")?
            .items()
            .ok_or_else(|| lacks("buffer_names"))?;
        let fragments = root
            .get("frozen_param_fragments")
            .map(|dict| flatten(dict, archive))
            .transpose()?;
        let aliases = root
            .get("shared_params")
            .map(|dict| dict.entries().ok_or_else(|| lacks("shared_params")));
        let aliases = aliases.transpose()?.into_iter().flatten();
        let keys = root
            .entries()
            .into_iter()
            .flatten()
            .filter_map(|(key, _)| name_of(key, "key").ok());
        Ok(Self {
            module: flatten(required("module")?, archive)?,
            buffer_names: buffer_names
                .map(|name| name_of(name, "buffer_names"))
                .collect::<Result<_, _>>()?,
            groups: groups
                .into_iter()
                .map(|dict| shapes_of(dict, "param_shapes"))
                .collect::<Result<_, _>>()?,
            frozen: root
                .get("frozen_param_shapes")
                .map(|dict| shapes_of(dict, "frozen_param_shapes"))
                .transpose()?,
            frozen_fragments: fragments
                .map(|found| found.tensors.into_iter().collect())
                .unwrap_or_default(),
            aliases: aliases
                .map(|(alias, source)| {
                    Ok((
                        name_of(alias, "shared_params")?,
                        name_of(source, "shared_params")?,
                    ))
                })
                .collect::<Result<_, Refusal>>()?,
            step: root.get("global_steps").and_then(Value::int),
            other_keys: keys
                .filter(|key| !DESCRIPTIVE_KEYS.contains(&key.as_str()))
                .collect(),
        })
    }
}

impl OptimizerState {
    pub(crate) fn read(root: Value, archive: &Archive) -> Result<Self, Refusal> {
        let state = root
            .get("optimizer_state_dict")
            .ok_or_else(|| lacks("optimizer_state_dict"))?;
        // An enum is pickled as a call of its class on its number.
        let stage = match state
            .get("zero_stage")
            .map(|stage| stage.argument(0).unwrap_or(stage).int())
        {
            // The bf16 optimizer names no stage, and partitions as ZeRO-1 does.
            None | Some(Some(1)) => Stage::One,
            Some(Some(2)) => Stage::Two,
            Some(Some(3)) => Stage::Three,
            Some(_) => return Err(unsupported("a ZeRO stage other than 1, 2 or 3")),
        };
        let key = if stage == Stage::Three {
            "fp32_flat_groups"
        } else {
            "single_partition_of_fp32_groups"
        };
        let buffers = state
            .get(key)
            .and_then(Value::items)
            .ok_or_else(|| lacks(key))?;
        let buffers = buffers.map(|buffer| tensor_of(buffer, archive)?.ok_or_else(|| lacks(key)));
        let paddings = state
            .get("param_alignment_paddings")
            .map(|groups| paddings_of(root, groups));
        Ok(Self {
            stage,
            ranks: partition_count(state)?,
            buffers: buffers.collect::<Result<_, _>>()?,
            paddings: paddings.transpose()?,
        })
    }
}

/// A number, or one for each group.
fn partition_count(state: Value) -> Result<u64, Refusal> {
    let value = state
        .get("partition_count")
        .ok_or_else(|| lacks("partition_count"))?;
    let ranks = value
        .item(0)
        .unwrap_or(value)
        .count()
        .filter(|ranks| (1..=u64::from(u32::MAX)).contains(ranks));
    if value
        .items()
        .into_iter()
        .flatten()
        .any(|count| count.count() != ranks)
    {
        return Err(unsupported(
            "mixture-of-experts layers (groups with different partition counts)",
        ));
    }
    ranks.ok_or_else(|| lacks("partition_count"))
}

fn paddings_of(root: Value, groups: Value) -> Result<Vec<Vec<u64>>, Refusal> {
    let key = "param_alignment_paddings";
    let counts = |group: Value| group.items()?.map(Value::count).collect::<Option<_>>();
    nested(root, groups, key)?
        .into_iter()
        .map(|group| counts(group).ok_or_else(|| lacks(key)))
        .collect()
}
