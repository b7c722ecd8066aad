//! The models in block FP8, whose scales a converter must cut and fuse with their matrices.

use reshardcheck_models::Size::*;
use serde_json::json;

use super::specimen::{Specimen, specimen};

pub(super) fn specimens() -> Vec<Specimen> {
    vec![
        block_fp8("llama")
            .because("each matrix has a grid of scales, which is cut and fused as the matrix is")
            .exported(&["vllm:tp=2", "vllm:tp=4"])
            .loaded(&["vllm", "vllm:tp=2", "vllm:tp=4"]),
        block_fp8("qwen3_moe")
            .because("the experts' scales are stacked, fused and cut as their matrices are")
            .both_ways(&["vllm:tp=2", "vllm:tp=2,ep=2"]),
    ]
}

/// Real blocks are 128 by 128. These are smaller and not square, so that transposed scales show.
fn block_fp8(model_type: &'static str) -> Specimen {
    let settings =
        json!({"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [4, 2]});
    specimen(model_type, "fp8")
        .sized(&[
            (Layers, 1),
            (Hidden, 24),
            (Intermediate, 48),
            (ExpertWidth, 16),
            (DenseLayers, 0),
        ])
        .of("bfloat16")
        .with("quantization_config", settings)
}
