//! Writes a rank's `optim_states.pt`: its flat buffers, and the state of an AdamW whose moments are zeros.

use std::io::{self, Write};

use reshardcheck_core::Dtype;

use super::hint::{DEEPSPEED_VERSION, StagedGroup, ZeroLayout};
use crate::pickle::Literal;
use crate::stage::shards::JobShards;
use crate::stage::tensor::JobTensor;
use crate::torch::Saver;
use crate::zero::Stage;

pub(super) fn write_optimizer_states(
    layout: &ZeroLayout,
    shards: &JobShards,
    rank: u64,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut saver = Saver::default();
    let groups = &layout.groups;
    let adamw = adamw_state(groups, &mut saver);
    let buffers = groups
        .iter()
        .filter_map(|it| shards.payload(it.buffers[rank as usize]));
    let buffers = Literal::List(buffers.map(|it| it.save(&mut saver)).collect());
    let ranks = Literal::Int(layout.ranks);
    let mut state = vec![
        ("zero_stage", Literal::Int(layout.stage as u64)),
        ("dynamic_loss_scale", Literal::Bool(false)),
        ("overflow", Literal::Bool(false)),
    ];
    if layout.stage == Stage::Three {
        state.extend([
            ("partition_count", ranks),
            ("optimizer_state_dict", adamw),
            ("fp32_flat_groups", buffers),
        ]);
    } else {
        let stripped = groups.iter().map(|it| stripped_padding(it, rank));
        let alignments = groups.iter().map(alignment_paddings);
        let mappings = groups.iter().map(|it| slice_mappings(it, rank));
        state.extend([
            ("partition_count", Literal::List(vec![ranks; groups.len()])),
            ("base_optimizer_state", adamw),
            ("single_partition_of_fp32_groups", buffers),
            ("group_paddings", Literal::List(stripped.collect())),
            (
                "param_alignment_paddings",
                Literal::List(alignments.collect()),
            ),
            ("param_slice_mappings", Literal::List(mappings.collect())),
            ("ds_version", Literal::text(DEEPSPEED_VERSION)),
        ]);
    }
    let root = Literal::record([
        ("optimizer_state_dict", Literal::record(state)),
        ("ds_version", Literal::text(DEEPSPEED_VERSION)),
    ]);
    saver.finish(&root, out)
}

fn adamw_state(groups: &[StagedGroup], saver: &mut Saver) -> Literal {
    let mut states = Vec::new();
    let mut settings = Vec::new();
    for (group, number) in groups.iter().zip(0..) {
        // The moments keep the padding that is stripped from the weights.
        let moment = JobTensor::zeros(Dtype::Float32, &[group.layout.partition()]);
        let one = |out: &mut dyn Write| out.write_all(&1f32.to_le_bytes());
        let state = Literal::record([
            ("step", saver.tensor(Dtype::Float32, &[], &[], one)),
            ("exp_avg", moment.clone().save(saver)),
            ("exp_avg_sq", moment.save(saver)),
        ]);
        states.push((Literal::Int(number), state));
        settings.push(Literal::record([
            ("lr", Literal::Float(1e-3)),
            (
                "betas",
                Literal::Tuple([0.9, 0.999].map(Literal::Float).into()),
            ),
            ("eps", Literal::Float(1e-8)),
            ("weight_decay", Literal::Float(0.0)),
            ("params", Literal::List(vec![Literal::Int(number)])),
        ]));
    }
    Literal::record([
        ("state", Literal::Dict(states)),
        ("param_groups", Literal::List(settings)),
    ])
}

fn stripped_padding(group: &StagedGroup, rank: u64) -> Literal {
    Literal::Int(group.layout.partition() - group.layout.stored_lengths(rank).start())
}

fn alignment_paddings(group: &StagedGroup) -> Literal {
    let paddings = group
        .parameters
        .iter()
        .map(|it| Literal::Int(it.padding_after));
    Literal::List(paddings.collect())
}

/// Records where each parameter's run is in the rank's buffer, which is all that `ds_to_universal` goes by.
fn slice_mappings(group: &StagedGroup, rank: u64) -> Literal {
    let mut mappings = Vec::new();
    for run in group.layout.runs(rank) {
        let address = [
            ("numel", Literal::Int(run.elements.end - run.elements.start)),
            ("start", Literal::Int(run.stored_at)),
        ];
        mappings.push((
            Literal::text(group.parameters[run.parameter].name),
            Literal::object(
                "deepspeed.utils.tensor_fragment",
                "fragment_address",
                address,
            ),
        ));
    }
    Literal::OrderedDict(mappings)
}
