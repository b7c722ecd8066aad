//! Builds the `args` of a staged checkpoint, with every plain field that a real run saves.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use reshardcheck_case::Surroundings;
use reshardcheck_core::Dtype;
use reshardcheck_models::Variant;
use reshardcheck_models::settings::megatron_args;
use serde_json::{Map, Value};

use super::layer_args::layer_args;
use crate::pickle::Literal;
use crate::stage::arranged::{ArrangedCase, HeldTensor};

/// The numbers, words, flags and lists that `parse_args` and `validate_args` of Megatron Core 0.21 leave in
/// `args` by default. Its enums are left out, so that a converter needs no Megatron to unpickle the file.
static DEFAULTS: LazyLock<Map<String, Value>> = LazyLock::new(|| {
    serde_json::from_str(include_str!("default_args.json")).expect("the file holds an object")
});

/// Each row has a field that Megatron fills in from another, and that other field.
const COPIED: [[&str; 2]; 8] = [
    ["encoder_num_layers", "num_layers"],
    ["encoder_seq_length", "seq_length"],
    [
        "transformer_pipeline_model_parallel_size",
        "pipeline_model_parallel_size",
    ],
    [
        "tensor_parallel_num_weight_shards",
        "tensor_model_parallel_size",
    ],
    [
        "tensor_parallel_num_sequence_shards",
        "tensor_model_parallel_size",
    ],
    [
        "expert_tensor_parallel_num_weight_shards",
        "expert_tensor_parallel_size",
    ],
    ["batch_parallel_size", "data_parallel_size"],
    ["global_batch_size", "data_parallel_size"],
];

/// Returns the `argparse.Namespace`. `format` is as `--ckpt-format` names it.
pub(super) fn saved_args(case: &ArrangedCase, format: &str) -> Literal {
    let first = case.tensors().find_map(HeldTensor::piece);
    let dtype = first.map_or(Dtype::Float32, |piece| piece.dtype);
    let of_case = args_of_case(case);
    let fields = DEFAULTS.iter().chain(&of_case);
    let mut args: BTreeMap<&str, Literal> = fields
        .map(|(name, value)| (&**name, literal_of(value)))
        .collect();
    args.extend([
        ("params_dtype", Literal::Global("torch", dtype.name())),
        ("bf16", Literal::Bool(dtype == Dtype::Bfloat16)),
        ("fp16", Literal::Bool(dtype == Dtype::Float16)),
        ("ckpt_format", Literal::text(format)),
        ("use_dist_ckpt", Literal::Bool(format != "torch")),
    ]);
    Literal::object("argparse", "Namespace", args)
}

/// Returns the fields that follow from the case's model and its ranks.
fn args_of_case(case: &ArrangedCase) -> Map<String, Value> {
    let source = &case.model.source;
    let mut args = megatron_args(&case.config, source);
    args.extend(layer_args(&case.config, source));
    let mut set = |name: &str, value: Value| args.insert(name.to_owned(), value);
    if source.has(Variant::RotaryInterleaved) {
        set("rotary_interleaved", true.into());
    }
    if case.model.surroundings == Some(Surroundings::UnusedQueryGroups) {
        set("group_query_attention", false.into());
        set("num_query_groups", 1.into());
    }
    if case.model.surroundings == Some(Surroundings::ZeroCenteredNorms) {
        set("apply_layernorm_1p", true.into());
        set("layernorm_zero_centered_gamma", true.into());
    }
    for [field, origin] in COPIED {
        if let Some(value) = args.get(origin).cloned() {
            args.entry(field).or_insert(value);
        }
    }
    args
}

fn literal_of(value: &Value) -> Literal {
    match value {
        Value::Null => Literal::None,
        Value::Bool(flag) => Literal::Bool(*flag),
        Value::Number(number) => match number.as_i64() {
            // A pickled integer is in two's complement, so a negative one survives the cast.
            Some(integer) => Literal::Int(integer.cast_unsigned()),
            None => Literal::Float(number.as_f64().unwrap_or(f64::NAN)),
        },
        Value::String(text) => Literal::text(text),
        Value::Array(items) => Literal::List(items.iter().map(literal_of).collect()),
        Value::Object(fields) => {
            Literal::record(fields.iter().map(|(name, it)| (&**name, literal_of(it))))
        }
    }
}
