//! What a rank's `*_optim_states.pt` says.

use reshardcheck_core::{Error, Refusal};

use super::files::unsupported;
use super::layout::Stage;
use super::model_state::{lacks, name_of, table};
use crate::folder::NamedFile;
use crate::pickle::Pickled;
use crate::stored::StoredTensor;
use crate::torch::{Archive, dense_tensor, read_counter};

/// Adam's states that are laid out as the weights are.
pub(super) const MOMENTS: [&str; 2] = ["exp_avg", "exp_avg_sq"];

pub(super) struct OptimizerState {
    pub(super) stage: Stage,
    pub(super) ranks: u64,
    /// The rank that saved the state, where that is recorded.
    pub(super) rank: Option<u64>,
    /// The rank's master weights, as one vector for each group.
    pub(super) buffers: Vec<StoredTensor>,
    /// For each group, each of [`MOMENTS`] if the optimizer has it.
    pub(super) moments: Vec<[Option<StoredTensor>; 2]>,
    /// The padding that follows each parameter of each group.
    pub(super) paddings: Option<Vec<Vec<u64>>>,
    /// The slices that `param_slice_mappings` lists, sorted.
    pub(super) slices: Option<Vec<MappedSlice>>,
    pub(super) is_round_robin: bool,
    step: Option<StepCounter>,
}

/// The stretch of a rank's buffer that holds part of a parameter.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct MappedSlice {
    pub(super) group: usize,
    pub(super) start: u64,
    pub(super) len: u64,
    pub(super) name: String,
}

/// The number of steps taken. PyTorch's optimizers keep it as a tensor, and DeepSpeed's as a
/// number.
enum StepCounter {
    Number(f64),
    Tensor(StoredTensor),
}

impl OptimizerState {
    pub(super) fn read(root: Pickled, archive: &Archive) -> Result<Self, Refusal> {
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
        let (key, base) = match stage {
            Stage::Three => ("fp32_flat_groups", state.get("optimizer_state_dict")),
            _ => (
                "single_partition_of_fp32_groups",
                state.get("base_optimizer_state"),
            ),
        };
        let buffers = table(state, key)?
            .and_then(Pickled::items)
            .ok_or_else(|| lacks(key))?;
        let buffers: Vec<_> = buffers
            .map(|it| dense_tensor(it, archive))
            .collect::<Result<_, _>>()?;
        let groups = group_states(base, buffers.len());
        let moment = |group: &Option<Pickled>, name| {
            dense_tensor(group.as_ref()?.field(name)?, archive).ok()
        };
        let round_robin =
            root.get_path(&["ds_config", "zero_optimization", "round_robin_gradients"]);
        let first_partition = state
            .get("ds_zero_partition_groups")
            .and_then(|groups| groups.item(0));
        Ok(Self {
            stage,
            ranks: partition_count(state)?,
            rank: first_partition.and_then(|it| it.get("partition_rank")?.count()),
            moments: groups
                .iter()
                .map(|group| MOMENTS.map(|name| moment(group, name)))
                .collect(),
            buffers,
            paddings: table(state, "param_alignment_paddings")?
                .map(paddings_of)
                .transpose()?,
            slices: table(state, "param_slice_mappings")?
                .map(slices_of)
                .transpose()?,
            is_round_robin: round_robin.and_then(Pickled::bool) == Some(true),
            step: step_of(base, groups.first().copied().flatten(), archive),
        })
    }

    pub(super) fn step(&self, file: &NamedFile) -> Result<Option<f64>, Error> {
        match &self.step {
            Some(StepCounter::Number(step)) => Ok(Some(*step)),
            Some(StepCounter::Tensor(stored)) => read_counter(file, stored),
            None => Ok(None),
        }
    }
}

/// Returns the base optimizer's state for each group. It is stored by number in a dict, or in a
/// list if the save is elastic.
fn group_states(base: Option<Pickled<'_>>, count: usize) -> Vec<Option<Pickled<'_>>> {
    let mut groups: Vec<_> = (0..count).map(|group| base?.item(group)).collect();
    let by_number = base.and_then(|base| base.get("state")?.entries());
    for (number, state) in by_number.into_iter().flatten() {
        if let Some(group) = number
            .count()
            .and_then(|number| groups.get_mut(number as usize))
        {
            *group = Some(state);
        }
    }
    groups
}

fn step_of(
    base: Option<Pickled>,
    first: Option<Pickled>,
    archive: &Archive,
) -> Option<StepCounter> {
    let of_group = || base?.get("param_groups")?.item(0)?.get("step");
    let step = of_group().or_else(|| first?.get("step"))?;
    match step.number() {
        Some(number) => Some(StepCounter::Number(number)),
        None => dense_tensor(step, archive).ok().map(StepCounter::Tensor),
    }
}

/// Reads the number of ranks, which is stored once or for each group.
fn partition_count(state: Pickled) -> Result<u64, Refusal> {
    let value = state
        .get("partition_count")
        .ok_or_else(|| lacks("partition_count"))?;
    let ranks = value.item(0).unwrap_or(value).count();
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
    let ranks = ranks.filter(|ranks| (1..=u64::from(u32::MAX)).contains(ranks));
    ranks.ok_or_else(|| lacks("partition_count"))
}

fn paddings_of(groups: Pickled) -> Result<Vec<Vec<u64>>, Refusal> {
    let key = "param_alignment_paddings";
    let counts = |group: Pickled| group.items()?.map(Pickled::count).collect::<Option<_>>();
    let paddings = groups
        .items()
        .and_then(|groups| groups.map(counts).collect());
    paddings.ok_or_else(|| lacks(key))
}

fn slices_of(groups: Pickled) -> Result<Vec<MappedSlice>, Refusal> {
    let key = "param_slice_mappings";
    let mut slices = Vec::new();
    for (group, mapping) in groups.items().into_iter().flatten().enumerate() {
        for (name, address) in mapping.entries().into_iter().flatten() {
            let field = |name| address.attribute(name).and_then(Pickled::count);
            if let (Some(start), Some(len @ 1..)) = (field("start"), field("numel")) {
                slices.push(MappedSlice {
                    group,
                    start,
                    len,
                    name: name_of(name, key)?,
                });
            }
        }
    }
    slices.sort();
    Ok(slices)
}
