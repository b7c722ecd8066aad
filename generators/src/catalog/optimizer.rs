//! Recipes in which Adam's moments must follow their weights to a new topology.
//!
//! The weights are bfloat16, and each has two float32 moments of its own shape and a step. A backend
//! that matches a moment to its weight by position, shape or dtype gets some of them wrong.

use reshardcheck_core::Dtype;

use crate::layout::Placement::{Replicate, Vocab};
use crate::layout::{
    Layout, Mesh, Placement, Scheme, chunk, flat, fused, mesh, mesh_1d, only, rule,
};
use crate::recipe::{Recipe, case};
use crate::tensor::{Tensor, tensor};

const MOMENTS: [&str; 2] = ["exp_avg", "exp_avg_sq"];
const LAYERS: u64 = 2;
const EXPERTS: u64 = 4;

/// A weight with its moments and its step.
fn trained(name: &str, shape: &[u64]) -> Vec<Tensor> {
    let mut tensors = vec![tensor(name, shape).of(Dtype::Bfloat16)];
    tensors
        .extend(MOMENTS.map(|moment| tensor(format!("{name}.{moment}"), shape).of(Dtype::Float32)));
    tensors.push(tensor(format!("{name}.step"), []).of(Dtype::Float32));
    tensors
}

/// The weights of a layer, and how tensor parallelism cuts each. Two have one shape and other cuts.
fn layer() -> [(&'static str, Vec<u64>, Placement); 4] {
    [
        (
            "qkv",
            vec![8, 4],
            fused(0, &[(4, 4), (2, 2), (2, 2)], false),
        ),
        ("gate_up", vec![8, 4], fused(0, &[(4, 4), (4, 4)], false)),
        ("down", vec![4, 4], chunk(1)),
        ("norm", vec![4], Replicate),
    ]
}

/// A model whose frozen weight comes first and has no state, so that positions do not match.
fn decoder() -> Vec<Tensor> {
    let mut tensors = vec![tensor("frozen", [4, 4]).of(Dtype::Bfloat16)];
    tensors.extend(trained("embed", &[11, 4]));
    for number in 0..LAYERS {
        for (name, shape, _) in layer() {
            tensors.extend(trained(&format!("layers.{number}.{name}"), &shape));
        }
    }
    tensors
}

/// Where a weight lies along the first and the last axis of a mesh of three, and its key there.
struct Home {
    owner: u64,
    cut: Placement,
    key: String,
}

/// Places a weight and its state. Along the middle axis the weight is copied, and each rank keeps a
/// share of the moments, as a distributed optimizer does.
fn with_state(placed: Mesh, name: &str, home: Home, moments_over_dp: Placement) -> Mesh {
    let at = |over_dp, cut, suffix: &str| {
        rule([only(home.owner), over_dp, cut]).key(format!("{}{suffix}", home.key))
    };
    let mut placed = placed.place(name, at(Replicate, home.cut.clone(), ""));
    for moment in MOMENTS {
        let suffix = format!(".{moment}");
        placed = placed.place(
            format!("{name}{suffix}"),
            at(moments_over_dp.clone(), home.cut.clone(), &suffix),
        );
    }
    placed.place(format!("{name}.step"), at(Replicate, Replicate, ".step"))
}

fn decoder_on(pp: u64, dp: u64, tp: u64) -> Mesh {
    let mut placed = mesh(
        [("pp", pp), ("dp", dp), ("tp", tp)],
        [only(0), Replicate, chunk(0)],
    );
    let embedding = Home {
        owner: 0,
        cut: Vocab {
            dim: 0,
            multiple: 2,
        },
        key: "embed".to_owned(),
    };
    placed = with_state(placed, "embed", embedding, chunk(1));
    for number in 0..LAYERS {
        for (name, shape, cut) in layer() {
            let over_dp = if name == "down" || shape.len() == 1 {
                chunk(0)
            } else {
                chunk(1)
            };
            let home = Home {
                owner: number * pp / LAYERS,
                cut,
                key: format!("layers.{}.{name}", number % (LAYERS / pp)),
            };
            placed = with_state(placed, &format!("layers.{number}.{name}"), home, over_dp);
        }
    }
    placed
}

fn steps_of(tensors: &[Tensor]) -> impl Iterator<Item = &str> {
    tensors
        .iter()
        .map(|tensor| &*tensor.name)
        .filter(|name| name.ends_with(".step"))
}

fn decoder_under_fsdp(ranks: u64) -> Mesh {
    steps_of(&decoder()).fold(mesh_1d(ranks, chunk(0)), |placed, step| {
        placed.place(step, Replicate)
    })
}

/// One flat buffer for the trained weights, and one for each moment.
fn decoder_under_zero(scheme: Scheme, ranks: u64) -> Layout {
    let tensors = decoder();
    let weights: Vec<&str> = steps_of(&tensors)
        .map(|step| step.trim_end_matches(".step"))
        .collect();
    let mut buffers = flat(scheme, ranks).group(weights.iter().copied());
    for moment in MOMENTS {
        let names: Vec<String> = weights
            .iter()
            .map(|name| format!("{name}.{moment}"))
            .collect();
        buffers = buffers.group(names.iter().map(String::as_str));
    }
    buffers.into()
}

fn experts() -> Vec<Tensor> {
    (0..EXPERTS)
        .flat_map(|number| trained(&format!("experts.{number}.up"), &[4, 2]))
        .collect()
}

fn experts_on(ep: u64, dp: u64, tp: u64) -> Mesh {
    let mut placed = mesh(
        [("ep", ep), ("dp", dp), ("tp", tp)],
        [Replicate, Replicate, Replicate],
    );
    for number in 0..EXPERTS {
        let home = Home {
            owner: number * ep / EXPERTS,
            cut: chunk(0),
            key: format!("experts.{}.up", number % (EXPERTS / ep)),
        };
        placed = with_state(placed, &format!("experts.{number}.up"), home, chunk(1));
    }
    placed
}

pub(super) fn recipes() -> Vec<Recipe> {
    let moved = |id: &str, route: &str, tensors: Vec<Tensor>, source: Layout, target: Layout| {
        let description = format!("Moves weights with Adam's moments and steps {route}.");
        case(format!("adam-{id}"), description, tensors, source).to(target)
    };
    vec![
        case(
            "adam-dp2-tp2-merge",
            "Merges weights with Adam's moments, which alone are cut over the data-parallel ranks.",
            decoder(),
            decoder_on(1, 2, 2),
        ),
        moved(
            "fsdp2-to-fsdp3",
            "from FSDP on 2 ranks to 3",
            decoder(),
            decoder_under_fsdp(2).into(),
            decoder_under_fsdp(3).into(),
        ),
        moved(
            "fsdp3-to-dp2-tp2",
            "from FSDP on 3 ranks to DP 2 x TP 2",
            decoder(),
            decoder_under_fsdp(3).into(),
            decoder_on(1, 2, 2).into(),
        ),
        moved(
            "tp2-to-tp4",
            "from TP 2 to TP 4, where KV heads are replicated",
            decoder(),
            decoder_on(1, 1, 2).into(),
            decoder_on(1, 1, 4).into(),
        ),
        moved(
            "pp2-dp2-to-tp2",
            "from PP 2 x DP 2 to TP 2",
            decoder(),
            decoder_on(2, 2, 1).into(),
            decoder_on(1, 1, 2).into(),
        ),
        moved(
            "zero2-to-zero3",
            "from ZeRO-2 on 3 ranks to ZeRO-3 on 2",
            decoder(),
            decoder_under_zero(Scheme::Zero2, 3),
            decoder_under_zero(Scheme::Zero3, 2),
        ),
        moved(
            "zero3-to-pp2-tp2",
            "from ZeRO-3 to PP 2 x TP 2",
            decoder(),
            decoder_under_zero(Scheme::Zero3, 2),
            decoder_on(2, 1, 2).into(),
        ),
        moved(
            "ep2-dp2-to-ep4",
            "from EP 2 x DP 2 to EP 4",
            experts(),
            experts_on(2, 2, 1).into(),
            experts_on(4, 1, 1).into(),
        ),
    ]
}
