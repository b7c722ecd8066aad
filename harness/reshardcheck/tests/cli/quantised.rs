//! Quantised exports, as the real libraries write them, against the models that they were made from.

mod gguf;

use crate::TestFolder;

/// Each right export, after the model that it was made from.
const RIGHT: &str = "llama fp8-block, llama fp8-tensor, llama fp8-ue8m0, llama fp8-fused, qwen3_moe fp8-experts, \
    llama FP8, llama FP8_DYNAMIC, llama FP8_BLOCK, llama MXFP4A16, llama MXFP8A16, gpt_oss mxfp4, \
    llama llama.gguf, llama3 llama3.gguf, mistral mistral.gguf, mixtral mixtral.gguf, qwen2 qwen2.gguf, \
    qwen3 qwen3.gguf, qwen3_moe qwen3_moe.gguf, olmo2 olmo2.gguf, gpt_oss gpt_oss.gguf, \
    qwen3 F32.gguf, qwen3 F16.gguf, qwen3 BF16.gguf, qwen3 Q4_0.gguf, qwen3 Q4_1.gguf, qwen3 Q5_0.gguf, \
    qwen3 Q5_1.gguf, qwen3 MXFP4.gguf, llama split-00002-of-00002.gguf, F32.gguf Q4_0.gguf";

/// Each wrong export after its model, with a part of what `diff` says.
const WRONG: [(&str, &str); 9] = [
    ("llama fp8-reciprocal", "are reciprocals"),
    ("llama fp8-transposed", "the scales are transposed"),
    ("llama fp8-of-gate", "are those of gate_proj"),
    ("llama fp8-misfused", "as those of v_proj"),
    ("llama fp8-zeroed", "q_proj.weight"),
    ("llama fp8-undeclared", "no quantization_config"),
    ("gpt_oss mxfp4-swapped", "the nibbles are swapped"),
    ("llama unpaired.gguf", "rotary"),
    ("llama mistral.gguf", "21 different"),
];

/// Each pair that cannot be compared, with the name by which it is declined.
const DECLINED: [(&str, &str); 5] = [
    ("llama W4A16", "pack-quantized"),
    ("llama W8A8", "int-quantized"),
    ("llama NVFP4A16", "nvfp4"),
    ("qwen3_moe ternary.gguf", "TQ2_0"),
    ("Q4_0.gguf Q5_0.gguf", "in different ways"),
];

#[test]
#[ignore = "needs RESHARDCHECK_PYTHON, with transformers, compressed-tensors and gguf"]
fn the_exports_of_real_quantisers_are_judged_rightly() {
    let work = TestFolder::new();
    work.write("exports.py", include_str!("quantised/exports.py"));
    work.sh("HF_HUB_OFFLINE=1 \"${RESHARDCHECK_PYTHON:?}\" exports.py")
        .exits(0);
    let diff = |sides: &str| work.sh(&format!("rc diff --model --allow-cast {sides}"));

    for sides in RIGHT.split(", ") {
        diff(sides).exits(0).prints("the configs agree");
        let (_, export) = sides.split_once(' ').unwrap();
        work.sh(&format!("rc digest --model {export}")).exits(0);
        if export != "fp8-fused" {
            work.sh(&format!("rc check {export}")).exits(0);
        }
    }
    for (sides, words) in WRONG {
        diff(sides).exits(1).prints(words);
    }
    for (sides, words) in DECLINED {
        diff(sides).exits(2).complains(words);
    }

    diff("fp8-block llama")
        .exits(0)
        .prints("14 of the equal are quantised");
    diff("llama fp8-reciprocal --exclude '*q_proj.weight'").exits(0);
    diff("llama fp8-reciprocal --filter '*q_proj.weight'")
        .exits(1)
        .prints("are reciprocals");
    diff("llama W4A16 --exclude '*_proj.*'").exits(0);
    work.sh("rc diff llama fp8-block")
        .exits(1)
        .prints("14 weights would be dequantised");
    work.sh("rc diff --model fp8-block fp8-fused").exits(0);
    work.sh("rc reshard --model fp8-fused unfused && rc diff fp8-block unfused")
        .exits(0);

    let found = work.sh("rc digest types.gguf --json").exits(0).json();
    for (name, bytes) in work.json("types.gguf.json").as_object().unwrap() {
        let tensor = &found["tensors"][name];
        let dtype: reshardcheck_core::Dtype =
            serde_json::from_value(tensor["dtype"].clone()).unwrap();
        let elements: u64 = tensor["shape"]
            .as_array()
            .unwrap()
            .iter()
            .map(|len| len.as_u64().unwrap())
            .product();
        assert_eq!(*bytes, elements * dtype.width() as u64, "{name}");
    }
}
