//! Tiny whole models, moved between the topologies that real ones are trained and served in.

use crate::layout::Placement::{Replicate, Vocab};
use crate::layout::{
    Mesh, Placement, Scheme, chunk, flat, fused, mesh, mesh_1d, only, rule, strided,
};
use crate::recipe::{Recipe, case};
use crate::tensor::{Tensor, tensor};

const LAYERS: u64 = 2;
const EXPERTS: u64 = 4;

/// A layer's tensors, and how tensor parallelism cuts each: four query heads, two KV heads.
fn layer() -> [(&'static str, Vec<u64>, Placement); 5] {
    [
        (
            "qkv",
            vec![8, 4],
            fused(0, &[(4, 4), (2, 2), (2, 2)], false),
        ),
        ("attention_out", vec![4, 4], chunk(1)),
        ("gate_up", vec![8, 4], fused(0, &[(4, 4), (4, 4)], false)),
        ("down", vec![4, 4], chunk(1)),
        ("norm", vec![4], Replicate),
    ]
}

/// With tied embeddings, and Adam's moments for the embedding.
fn dense() -> Vec<Tensor> {
    let mut tensors = vec![
        tensor("embed", [11, 4]),
        tensor("head", [11, 4]).tied_to("embed"),
    ];
    tensors.extend(
        ["exp_avg", "exp_avg_sq"]
            .map(|moment| tensor(format!("optimizer.embed.{moment}"), [11, 4])),
    );
    tensors.push(tensor("optimizer.step", []));
    for number in 0..LAYERS {
        tensors.extend(
            layer().map(|(name, shape, _)| tensor(format!("layers.{number}.{name}"), shape)),
        );
    }
    tensors
}

fn dense_on(pp: u64, dp: u64, tp: u64) -> Mesh {
    let vocabulary = Vocab {
        dim: 0,
        multiple: 2,
    };
    // As with a distributed optimizer, the moments are cut over the data-parallel ranks too.
    let moments = [only(0), chunk(1), vocabulary.clone()];
    let mut placed = mesh([("pp", pp), ("dp", dp), ("tp", tp)], moments)
        .place("embed", [only(0), Replicate, vocabulary.clone()])
        .place("head", [only(pp - 1), Replicate, vocabulary])
        .place("optimizer.step", [only(0), Replicate, only(0)]);
    for number in 0..LAYERS {
        let stage = number * pp / LAYERS;
        let local = number % (LAYERS / pp);
        for (name, _, cut) in layer() {
            let stored = rule([only(stage), Replicate, cut]).key(format!("layers.{local}.{name}"));
            placed = placed.place(format!("layers.{number}.{name}"), stored);
        }
    }
    placed
}

fn mixture() -> Vec<Tensor> {
    let expert = |number| {
        [
            tensor(format!("experts.{number}.up"), [4, 2]),
            tensor(format!("experts.{number}.down"), [2, 4]),
        ]
    };
    let shared = [
        tensor("router", [EXPERTS, 2]),
        tensor("router_bias", [EXPERTS]).buffer(),
    ];
    (0..EXPERTS).flat_map(expert).chain(shared).collect()
}

fn mixture_on(ep: u64, tp: u64, is_stacked: bool) -> Mesh {
    let mut placed = mesh([("ep", ep), ("tp", tp)], [Replicate, Replicate]);
    for (name, dim) in [("up", 0), ("down", 1)] {
        let global = |number| format!("experts.{number}.{name}");
        for number in 0..EXPERTS {
            placed = placed.place(
                global(number),
                rule([only(number * ep / EXPERTS), chunk(dim)])
                    .key(global(number % (EXPERTS / ep))),
            );
        }
        if is_stacked {
            placed = placed.join(&format!("experts.{name}"), (0..EXPERTS).map(global), None);
        }
    }
    placed
}

fn lora() -> Vec<Tensor> {
    let with_adapter = |name| {
        let adapter =
            |part, shape: [u64; 2]| tensor(format!("{name}.lora_{part}.weight"), shape).adapter();
        [
            tensor(format!("{name}.weight"), [4, 4]),
            adapter("A", [2, 4]),
            adapter("B", [4, 2]),
        ]
    };
    ["up", "down"].into_iter().flat_map(with_adapter).collect()
}

fn lora_on(tp: u64) -> Mesh {
    mesh_1d(tp, chunk(0))
        .place("up.lora_A.weight", Replicate)
        .place("down.weight", chunk(1))
        .place("down.lora_A.weight", chunk(1))
        .place("down.lora_B.weight", Replicate)
}

pub(super) fn recipes() -> Vec<Recipe> {
    let block = [
        tensor("up", [8, 4]),
        tensor("down", [4, 8]),
        tensor("norm", [4]),
    ];
    let fsdp2 = |dp, tp| {
        mesh([("dp", dp), ("tp", tp)], [chunk(0), Replicate])
            .place("up", [strided(0, tp), chunk(0)])
            .place("down", [chunk(0), chunk(1)])
    };
    let frozen_base = flat(Scheme::Zero2, 2).group(
        lora()
            .iter()
            .filter(|tensor| tensor.is_adapter)
            .map(|tensor| &*tensor.name),
    );
    vec![
        case(
            "dense-pp2-dp2-tp2-merge",
            "Merges a dense model with tied embeddings and optimizer \
             moments from PP 2 x DP 2 x TP 2.",
            dense(),
            dense_on(2, 2, 2),
        ),
        case(
            "dense-pp2-tp2-to-tp4",
            "Moves a dense model from PP 2 x TP 2 to TP 4, where KV heads are replicated.",
            dense(),
            dense_on(2, 1, 2),
        )
        .to(dense_on(1, 1, 4)),
        case(
            "dense-zero3-to-pp2-dp2",
            "Moves a dense model from ZeRO-3 to PP 2 x DP 2.",
            dense(),
            flat(Scheme::Zero3, 2).alias("head", "embed"),
        )
        .to(dense_on(2, 2, 1)),
        case(
            "fsdp2-dp2-tp2-to-dp3",
            "Moves a block from FSDP2 under TP to FSDP2 alone on 3 ranks.",
            block,
            fsdp2(2, 2),
        )
        .to(mesh_1d(3, chunk(0))),
        case(
            "moe-ep2-tp2-to-ep4",
            "Moves a mixture of experts from EP 2 x TP 2 to EP 4.",
            mixture(),
            mixture_on(2, 2, false),
        )
        .to(mixture_on(4, 1, false)),
        case(
            "moe-stacked-ep2-to-tp2",
            "Moves stacked experts from EP 2 to TP 2.",
            mixture(),
            mixture_on(2, 1, true),
        )
        .to(mixture_on(1, 2, true)),
        case(
            "model-with-peft-adapter",
            "Merges a model mixed with a PEFT adapter, which is a component of its own.",
            lora(),
            lora_on(2),
        ),
        case(
            "lora-tp2-to-tp4",
            "Moves a model and its LoRA adapter from TP 2 to TP 4.",
            lora(),
            lora_on(2),
        )
        .to(lora_on(4)),
        case(
            "lora-zero2-to-tp2",
            "Moves LoRA from ZeRO-2, with the frozen base outside the flat buffer, to TP 2.",
            lora(),
            frozen_base,
        )
        .to(lora_on(2)),
    ]
}
