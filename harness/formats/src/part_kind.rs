//! Whether a part is a model, an optimizer or other state, as the name of its file or folder tells.

use serde::Serialize;
use strum::Display;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PartKind {
    #[strum(to_string = "model")]
    Model,
    #[strum(to_string = "optimizer")]
    Optimizer,
    #[strum(to_string = "trainer state")]
    TrainerState,
}

/// The start of the names of the files in which Megatron and Bridge keep a data loader's state.
pub(crate) const DATA_LOADER_STEM: &str = "train_dataloader";

const OPTIMIZER_WORDS: [&str; 4] = ["optim", "optimizer", "optimizers", "optimiser"];
/// The names, without their numbers, under which transformers, accelerate, verl, Megatron,
/// torchtune and OLMo save other state.
const TRAINER_STATE: &[&str] = &[
    "custom_checkpoint",
    "dataloader",
    "dl_state_dict",
    "extra_state",
    "latest_train_state",
    "lr_scheduler",
    "random_states",
    "recipe_state",
    "rng",
    "rng_state",
    "sampler",
    "scaler",
    "scheduler",
    DATA_LOADER_STEM,
    "train_state",
    "trainer_state",
    "training_args",
    "training_state",
];

/// Splits a name into words, and drops the numbers and the words that only say how many ranks there
/// were.
fn words(stem: &str) -> Vec<String> {
    let words = stem
        .split(|c: char| !c.is_ascii_alphabetic())
        .map(str::to_ascii_lowercase);
    words
        .filter(|word| !matches!(word.as_str(), "" | "world" | "size" | "rank" | "dprank"))
        .collect()
}

/// Returns the kind that a file's name without its extension gives, or `None` if the name says
/// nothing.
pub(crate) fn kind_of_file(stem: &str) -> Option<PartKind> {
    let words = words(stem);
    if words.iter().any(|word| word == "model") {
        return Some(PartKind::Model);
    }
    let last = words
        .iter()
        .rfind(|word| !matches!(word.as_str(), "state" | "states" | "dict"));
    if words
        .first()
        .into_iter()
        .chain(last)
        .any(|word| OPTIMIZER_WORDS.contains(&word.as_str()))
    {
        return Some(PartKind::Optimizer);
    }
    TRAINER_STATE
        .contains(&words.join("_").as_str())
        .then_some(PartKind::TrainerState)
}

/// Returns the kind that a folder's name gives. Users name folders freely, so only a whole name
/// counts: `optimizer_0`, but not `no-optimizer`.
pub(crate) fn kind_of_folder(name: &str) -> Option<PartKind> {
    let name = words(name).join("_");
    if OPTIMIZER_WORDS.contains(&name.as_str()) {
        return Some(PartKind::Optimizer);
    }
    TRAINER_STATE
        .contains(&name.as_str())
        .then_some(PartKind::TrainerState)
}

/// Whether stacks keep their first model in a folder of this name.
pub(crate) fn is_model_folder(name: &str) -> bool {
    matches!(name, "model" | "model_and_optim" | "pytorch_model_fsdp_0")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_tell_trainer_state_from_models() {
        for (stem, kind) in [
            ("optim_world_size_2", Some(PartKind::Optimizer)),
            ("model_optim_rng", Some(PartKind::Model)),
            ("extra_state_world_size_8", Some(PartKind::TrainerState)),
            ("scheduler_1", Some(PartKind::TrainerState)),
            ("optimized-llama", None),
            ("epoch=3-optim=adam", None),
            ("upsampler", None),
        ] {
            assert_eq!(kind_of_file(stem), kind, "{stem}");
        }
        assert_eq!(kind_of_folder("optimizer_0"), Some(PartKind::Optimizer));
        assert_eq!(kind_of_folder("no-optimizer"), None);
    }
}
