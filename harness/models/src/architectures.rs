//! Every architecture, as transformers saves it. To add one, write its table and list it in `ALL`.

use crate::Convention::{Hf, Megatron, Meta, Torchtitan, Vllm};
use crate::Variant::Stacked;
use crate::architecture::{
    Architecture, ConfigField, always, given, optional, required, unless_denied,
};
use crate::module::EXPERT_GATE_UP;
use crate::module::Module::*;
use crate::rule::{KeyRule, rule};
use crate::size::{Size, Sizes};

pub(crate) const ALL: &[Architecture] = &[
    LLAMA,
    QWEN2,
    QWEN3,
    MIXTRAL,
    QWEN3_MOE,
    GPT2,
    GPT_NEOX,
    PHI3,
    DEEPSEEK_V3,
];

const LLAMA: Architecture = Architecture {
    model_type: "llama",
    class: "LlamaForCausalLM",
    conventions: &[Hf, Megatron, Vllm, Torchtitan, Meta],
    fields: &[SIZES, HEAD_SIZES],
    layer: "model.layers.{L}.",
    tensors: &[DECODER, QKV, MLP],
    vllm: &[VLLM_FUSED],
    vllm_spellings: &[],
    biases: &[
        given("attention_bias", &[Query, Key, Value, Output]),
        given("mlp_bias", &[Gate, Up, Down]),
    ],
    is_tied: false,
    pairs_rotary_rows: true,
    extra_config: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-5, "rope_theta": 10000.0}"#,
};

const QWEN2: Architecture = Architecture {
    model_type: "qwen2",
    class: "Qwen2ForCausalLM",
    conventions: &[Hf, Megatron, Vllm],
    biases: &[always(&[Query, Key, Value])],
    pairs_rotary_rows: false,
    ..LLAMA
};

const QWEN3: Architecture = Architecture {
    model_type: "qwen3",
    class: "Qwen3ForCausalLM",
    conventions: &[Hf, Megatron, Vllm, Torchtitan],
    fields: &[
        SIZES,
        &[KV_HEADS, optional(Size::HeadDim, &["head_dim"], |_| 128)],
    ],
    tensors: &[DECODER, QKV, QK_NORMS, MLP],
    biases: &[given("attention_bias", &[Query, Key, Value, Output])],
    ..QWEN2
};

const MIXTRAL: Architecture = Architecture {
    model_type: "mixtral",
    class: "MixtralForCausalLM",
    fields: &[
        SIZES,
        HEAD_SIZES,
        &[
            required(Size::Experts, &["num_local_experts", "num_experts"]),
            optional(Size::ExpertWidth, &[], |sizes| sizes[Size::Intermediate]),
        ],
    ],
    tensors: &[
        DECODER,
        QKV,
        STACKED_EXPERTS,
        &[
            rule("block_sparse_moe.gate", &[Router]),
            rule("block_sparse_moe.experts.{E}.w1", &[ExpertGate]),
            rule("block_sparse_moe.experts.{E}.w2", &[ExpertDown]),
            rule("block_sparse_moe.experts.{E}.w3", &[ExpertUp]),
        ],
    ],
    vllm: &[
        VLLM_FUSED,
        &[
            rule("block_sparse_moe.experts.w13_{P}", EXPERT_GATE_UP),
            rule("block_sparse_moe.experts.w2_{P}", &[ExpertDown]),
        ],
    ],
    vllm_spellings: &[ROUTED_EXPERTS],
    biases: &[],
    ..QWEN2
};

const QWEN3_MOE: Architecture = Architecture {
    model_type: "qwen3_moe",
    class: "Qwen3MoeForCausalLM",
    fields: &[
        SIZES,
        HEAD_SIZES,
        &[
            required(Size::Experts, &["num_local_experts", "num_experts"]),
            required(Size::ExpertWidth, &["moe_intermediate_size"]),
        ],
    ],
    tensors: &[DECODER, QKV, QK_NORMS, MLP, STACKED_EXPERTS, EXPERTS],
    vllm: &[VLLM_FUSED, VLLM_EXPERTS],
    vllm_spellings: &[ROUTED_EXPERTS, ROUTER_AMONG_EXPERTS],
    // Releases of transformers differ in what they call the number of experts, so both are filled in.
    extra_config: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 10000.0,
        "num_experts": null, "num_local_experts": null, "decoder_sparse_step": 1, "mlp_only_layers": []}"#,
    ..QWEN3
};

const GPT2: Architecture = Architecture {
    model_type: "gpt2",
    class: "GPT2LMHeadModel",
    fields: &[
        &[
            required(Size::Layers, &["n_layer", "num_hidden_layers"]),
            required(Size::Hidden, &["n_embd", "hidden_size"]),
            required(Size::Heads, &["n_head", "num_attention_heads"]),
            required(Size::Vocabulary, &["vocab_size"]),
            required(Size::Positions, &["n_positions", "max_position_embeddings"]),
            optional(Size::Intermediate, &["n_inner"], |sizes| {
                4 * sizes[Size::Hidden]
            }),
        ],
        FIXED_HEAD_SIZES,
    ],
    layer: "transformer.h.{L}.",
    tensors: &[&[
        rule("transformer.wte", &[Embedding]),
        rule("transformer.wpe", &[Positions]),
        rule("ln_1", &[AttentionNorm]),
        rule("attn.c_attn", &[Query, Key, Value]).transposed(),
        rule("attn.c_proj", &[Output]).transposed(),
        rule("ln_2", &[MlpNorm]),
        rule("mlp.c_fc", &[Up]).transposed(),
        rule("mlp.c_proj", &[Down]).transposed(),
        rule("transformer.ln_f", &[FinalNorm]),
        rule("lm_head", &[Head]),
    ]],
    vllm: &[],
    biases: &[always(&[
        AttentionNorm,
        MlpNorm,
        FinalNorm,
        Query,
        Key,
        Value,
        Output,
        Up,
        Down,
    ])],
    is_tied: true,
    extra_config: r#"{"activation_function": "gelu", "layer_norm_epsilon": 1e-5}"#,
    ..QWEN2
};

const GPT_NEOX: Architecture = Architecture {
    model_type: "gpt_neox",
    class: "GPTNeoXForCausalLM",
    conventions: &[Hf, Vllm],
    fields: &[SIZES, FIXED_HEAD_SIZES],
    layer: "gpt_neox.layers.{L}.",
    tensors: &[&[
        rule("gpt_neox.embed_in", &[Embedding]),
        rule("input_layernorm", &[AttentionNorm]),
        rule("attention.query_key_value", &[Query, Key, Value]).grouped(),
        rule("attention.dense", &[Output]),
        rule("post_attention_layernorm", &[MlpNorm]),
        rule("mlp.dense_h_to_4h", &[Up]),
        rule("mlp.dense_4h_to_h", &[Down]),
        rule("gpt_neox.final_layer_norm", &[FinalNorm]),
        rule("embed_out", &[Head]),
        rule("lm_head", &[Head]),
    ]],
    vllm_spellings: &[["gpt_neox.", "model."], ["embed_out.", "lm_head."]],
    biases: &[
        always(&[AttentionNorm, MlpNorm, FinalNorm, Up, Down]),
        unless_denied("attention_bias", &[Query, Key, Value, Output]),
    ],
    is_tied: false,
    extra_config: r#"{"hidden_act": "gelu", "layer_norm_eps": 1e-5, "rotary_pct": 0.5}"#,
    ..GPT2
};

const PHI3: Architecture = Architecture {
    model_type: "phi3",
    class: "Phi3ForCausalLM",
    tensors: &[DECODER, VLLM_FUSED],
    vllm: &[&[rule("mlp.gate_up_proj", &[Gate, Up]).cut_as_one()]],
    biases: &[],
    ..QWEN2
};

const DEEPSEEK_V3: Architecture = Architecture {
    model_type: "deepseek_v3",
    class: "DeepseekV3ForCausalLM",
    fields: &[
        SIZES,
        &[
            KV_HEADS,
            required(Size::HeadDim, &["qk_nope_head_dim"]),
            required(Size::RopeDim, &["qk_rope_head_dim"]),
            required(Size::ValueDim, &["v_head_dim"]),
            required(Size::KvRank, &["kv_lora_rank"]),
            optional(Size::QueryRank, &["q_lora_rank"], |_| 0),
            required(Size::Experts, &["n_routed_experts"]),
            required(Size::ExpertWidth, &["moe_intermediate_size"]),
            optional(Size::SharedExperts, &["n_shared_experts"], |_| 1),
            optional(Size::DenseLayers, &["first_k_dense_replace"], |_| 3),
        ],
    ],
    tensors: &[
        DECODER,
        MLP,
        STACKED_EXPERTS,
        EXPERTS,
        &[
            rule("self_attn.q_proj", &[DirectQuery]),
            rule("self_attn.q_a_proj", &[QueryDown]),
            rule("self_attn.q_a_layernorm", &[QueryDownNorm]),
            rule("self_attn.q_b_proj", &[QueryUp]),
            rule("self_attn.kv_a_proj_with_mqa", &[KvDown]),
            rule("self_attn.kv_a_layernorm", &[KvDownNorm]),
            rule("self_attn.kv_b_proj", &[KvUp]),
            rule("mlp.gate.e_score_correction_bias", &[RouterBias]).bare(),
            rule("mlp.shared_experts.gate_proj", &[SharedGate]),
            rule("mlp.shared_experts.up_proj", &[SharedUp]),
            rule("mlp.shared_experts.down_proj", &[SharedDown]),
        ],
    ],
    vllm: &[
        VLLM_FUSED,
        VLLM_EXPERTS,
        &[
            rule("self_attn.fused_qkv_a_proj", &[QueryDown, KvDown]),
            rule("mlp.shared_experts.gate_up_proj", &[SharedGate, SharedUp]),
        ],
    ],
    vllm_spellings: &[
        ROUTED_EXPERTS,
        ROUTER_AMONG_EXPERTS,
        ["shared_experts.", "experts._shared_experts._layer."],
        [".o_proj.", ".mla_attn.o_proj."],
        [".q_a_layernorm.", ".mla_attn.q_a_layernorm."],
        [".q_b_proj.", ".mla_attn.q_b_proj."],
        [".q_proj.", ".mla_attn.q_proj."],
    ],
    biases: &[given("attention_bias", &[QueryDown, KvDown, Output])],
    extra_config: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 10000.0,
        "n_group": 1, "topk_group": 1, "topk_method": "noaux_tc", "scoring_func": "sigmoid",
        "moe_layer_freq": 1, "num_nextn_predict_layers": 0}"#,
    ..QWEN3
};

const SIZES: &[ConfigField] = &[
    required(Size::Layers, &["num_hidden_layers"]),
    required(Size::Hidden, &["hidden_size"]),
    required(Size::Heads, &["num_attention_heads"]),
    required(Size::Intermediate, &["intermediate_size"]),
    required(Size::Vocabulary, &["vocab_size"]),
];

const KV_HEADS: ConfigField = optional(Size::KvHeads, &["num_key_value_heads"], heads);

const HEAD_SIZES: &[ConfigField] = &[
    KV_HEADS,
    optional(Size::HeadDim, &["head_dim"], hidden_over_heads),
];

const FIXED_HEAD_SIZES: &[ConfigField] = &[
    optional(Size::KvHeads, &[], heads),
    optional(Size::HeadDim, &[], hidden_over_heads),
];

fn heads(sizes: &Sizes) -> u64 {
    sizes[Size::Heads]
}

fn hidden_over_heads(sizes: &Sizes) -> u64 {
    sizes[Size::Hidden] / sizes[Size::Heads].max(1)
}

const DECODER: &[KeyRule] = &[
    rule("model.embed_tokens", &[Embedding]),
    rule("input_layernorm", &[AttentionNorm]),
    rule("self_attn.o_proj", &[Output]),
    rule("post_attention_layernorm", &[MlpNorm]),
    rule("model.norm", &[FinalNorm]),
    rule("lm_head", &[Head]),
];

const QKV: &[KeyRule] = &[
    rule("self_attn.q_proj", &[Query]),
    rule("self_attn.k_proj", &[Key]),
    rule("self_attn.v_proj", &[Value]),
];

const QK_NORMS: &[KeyRule] = &[
    rule("self_attn.q_norm", &[QueryNorm]),
    rule("self_attn.k_norm", &[KeyNorm]),
];

const MLP: &[KeyRule] = &[
    rule("mlp.gate_proj", &[Gate]),
    rule("mlp.up_proj", &[Up]),
    rule("mlp.down_proj", &[Down]),
];

const EXPERTS: &[KeyRule] = &[
    rule("mlp.gate", &[Router]),
    rule("mlp.experts.{E}.gate_proj", &[ExpertGate]),
    rule("mlp.experts.{E}.up_proj", &[ExpertUp]),
    rule("mlp.experts.{E}.down_proj", &[ExpertDown]),
];

const STACKED_EXPERTS: &[KeyRule] = &[
    rule("mlp.gate", &[Router]).under(Stacked),
    rule("mlp.experts.gate_up_proj", EXPERT_GATE_UP)
        .bare()
        .under(Stacked),
    rule("mlp.experts.down_proj", &[ExpertDown])
        .bare()
        .under(Stacked),
];

const VLLM_FUSED: &[KeyRule] = &[
    rule("self_attn.qkv_proj", &[Query, Key, Value]),
    rule("mlp.gate_up_proj", &[Gate, Up]),
    rule("mlp.down_proj", &[Down]),
];

const VLLM_EXPERTS: &[KeyRule] = &[
    rule("mlp.experts.w13_{P}", EXPERT_GATE_UP),
    rule("mlp.experts.w2_{P}", &[ExpertDown]),
];

const ROUTED_EXPERTS: [&str; 2] = [".experts.w", ".experts.routed_experts.w"];

const ROUTER_AMONG_EXPERTS: [&str; 2] = ["mlp.gate.", "mlp.experts.gate."];
