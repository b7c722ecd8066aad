//! Sorts the fields of a config by whether they change what the model computes.

use super::values::Object;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Relevance {
    /// The field changes what the model computes, or is unknown and so may.
    Computation,
    /// The field changes how the model is trained, served or prompted, but not its logits.
    Use,
    /// The field records how the file was saved or how transformers is to run.
    Bookkeeping,
}

#[rustfmt::skip]
const BOOKKEEPING: &[&str] = &[
    "attn_implementation", "cache_implementation", "chunk_size_feed_forward", "dtype", "ep_size",
    "experts_implementation", "gradient_checkpointing", "name_or_path", "num_logits_to_keep", "output_attentions",
    "output_hidden_states", "output_past", "output_router_logits", "pretraining_tp", "reorder_and_upcast_attn",
    "return_dict", "task_specific_params", "tf_legacy_loss", "torch_dtype", "torchscript", "transformers.js_config",
    "transformers_weights", "unsloth_fixed", "use_bfloat16", "use_cache", "use_flash_attention_2", "use_flash_attn",
    "use_mamba_kernels",
];

#[rustfmt::skip]
const USE: &[&str] = &[
    "architectures", "auto_map", "aux_loss_alpha", "bos_token_id", "decoder_start_token_id", "drop_path_rate",
    "eos_token_id", "finetuning_task", "id2label", "init_std", "initializer_factor", "initializer_range", "label2id",
    "pad_token_id", "prefix", "problem_type", "rescale_prenorm_residual", "router_aux_loss_coef",
    "router_jitter_noise", "router_z_loss_coef", "sep_token_id", "seq_aux", "tokenizer_class", "unk_token_id",
];

/// Older releases kept the settings of `generate` in the config.
#[rustfmt::skip]
const GENERATION: &[&str] = &[
    "bad_words_ids", "begin_suppress_tokens", "diversity_penalty", "do_sample", "early_stopping",
    "encoder_no_repeat_ngram_size", "exponential_decay_length_penalty", "forced_bos_token_id", "forced_eos_token_id",
    "length_penalty", "max_length", "min_length", "no_repeat_ngram_size", "num_beam_groups", "num_beams",
    "num_return_sequences", "output_scores", "remove_invalid_values", "repetition_penalty",
    "return_dict_in_generate", "suppress_tokens", "temperature", "top_k", "top_p", "typical_p",
];

/// The relevance of the field `name` of `config`, which is a config or a sub-config.
pub(super) fn relevance(name: &str, config: &Object) -> Relevance {
    if name.starts_with('_') || name.ends_with("_version") || BOOKKEEPING.contains(&name) {
        return Relevance::Bookkeeping;
    }
    // RoBERTa and its kin count positions from the padding token's number.
    if name == "pad_token_id" && config.contains_key("type_vocab_size") {
        return Relevance::Computation;
    }
    let is_dropout =
        name.contains("dropout") || name.ends_with("pdrop") || name.ends_with("layerdrop");
    // Only GPT-2's head for multiple choice reads these.
    let is_for_summaries = name.starts_with("summary_");
    if is_dropout || is_for_summaries || USE.contains(&name) {
        return Relevance::Use;
    }
    Relevance::Computation
}

/// Removes the settings of `generate`. A model's own field of such a name, like a router's `top_k`, stays.
pub(super) fn remove_generation_fields(fields: &mut Object, defaults: &Object) {
    for name in GENERATION {
        if !defaults.contains_key(*name) {
            fields.remove(*name);
        }
    }
}
