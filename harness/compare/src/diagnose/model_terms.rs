//! Restates causes in a transformer's terms, using the names that frameworks give its modules.

use reshardcheck_models::name_guesses::{
    GuessedModule, guess_module, is_attention, is_expert_list, is_layer_list, module_of_word,
};

use super::cause::{Cause, Displacement, ModelMistake};
use super::tensor_part::TensorPart;

/// Returns whether halves that are interleaved in `groups` groups of tensor `name` are best
/// described as the rotary order.
pub(super) fn may_be_rotary(name: &str, groups: u64) -> bool {
    match guess_module(name) {
        Some(GuessedModule::QueryKeyOrValue | GuessedModule::FusedQkv) => true,
        Some(_) => false,
        None => groups > 1 || is_attention(name),
    }
}

/// Returns `causes`, preceded by the mistake in the model that they amount to, if there is one.
/// `is_mutual` says that the tensor whose values `name` holds in turn holds the values of `name`.
pub(super) fn in_model_terms(name: &str, causes: Vec<Cause>, is_mutual: bool) -> Vec<Cause> {
    let mistake = interpret(name, &causes, is_mutual).map(Cause::InModel);
    mistake.into_iter().chain(causes).collect()
}

fn interpret(name: &str, causes: &[Cause], is_mutual: bool) -> Option<ModelMistake> {
    let role = guess_module(name);
    causes.iter().find_map(|cause| match cause {
        Cause::Twin(other) => of_copy(name, other, is_mutual),
        Cause::Moved(moved) => of_move(name, moved),
        Cause::ManyMoved {
            first,
            is_permutation,
            ..
        } => of_move(name, &first[0]).or(of_reordering(role).filter(|_| *is_permutation)),
        Cause::Swapped(moved) if role == Some(GuessedModule::FusedGateUp) && are_halves(moved) => {
            Some(ModelMistake::GateAndUpSwapped)
        }
        Cause::Swapped(_)
        | Cause::Interleaved {
            is_rotary: false, ..
        } => of_reordering(role),
        Cause::ExtraPart(TensorPart::Rows(_)) if role == Some(GuessedModule::Vocabulary) => {
            Some(ModelMistake::VocabularyPaddingKept)
        }
        _ => None,
    })
}

fn of_reordering(role: Option<GuessedModule>) -> Option<ModelMistake> {
    match role? {
        GuessedModule::FusedQkv => Some(ModelMistake::QkvRegrouped),
        GuessedModule::FusedGateUp => Some(ModelMistake::GateAndUpMixed),
        _ => None,
    }
}

fn are_halves(moved: &Displacement) -> bool {
    match (&moved.here, &moved.there) {
        (TensorPart::Rows(a), TensorPart::Rows(b))
        | (TensorPart::Columns(a), TensorPart::Columns(b))
        | (TensorPart::Elements(a), TensorPart::Elements(b)) => a.start == 0 && a.end == b.start,
        _ => false,
    }
}

/// The only dotted word in which two tensor names differ.
struct WordChange<'a> {
    /// The word before the one that differs.
    parent: &'a str,
    own: &'a str,
    held: &'a str,
}

fn word_change<'a>(name: &'a str, other: &'a str) -> Option<WordChange<'a>> {
    let ours: Vec<&str> = name.split('.').collect();
    let theirs: Vec<&str> = other.split('.').collect();
    if ours.len() != theirs.len() {
        return None;
    }
    let mut differing = (0..ours.len()).filter(|&at| ours[at] != theirs[at]);
    let at = differing.next().filter(|_| differing.next().is_none())?;
    Some(WordChange {
        parent: ours[..at].last().copied().unwrap_or_default(),
        own: ours[at],
        held: theirs[at],
    })
}

impl WordChange<'_> {
    fn is_between(&self, role: GuessedModule) -> bool {
        module_of_word(self.own) == Some(role) && module_of_word(self.held) == Some(role)
    }

    fn renumbering(&self) -> Option<ModelMistake> {
        let unit = if is_layer_list(self.parent) {
            "layer"
        } else if is_expert_list(self.parent) {
            "expert"
        } else {
            return None;
        };
        Some(ModelMistake::Renumbered {
            unit,
            own: self.own.parse().ok()?,
            held: self.held.parse().ok()?,
        })
    }

    fn not_ungrouped(&self) -> ModelMistake {
        ModelMistake::QkvNotUngrouped {
            own: self.own.to_owned(),
            held: self.held.to_owned(),
        }
    }
}

fn of_copy(name: &str, other: &str, is_mutual: bool) -> Option<ModelMistake> {
    if [name, other].map(guess_module) == [Some(GuessedModule::Vocabulary); 2] && !is_mutual {
        return Some(ModelMistake::HeadTied);
    }
    let change = word_change(name, other)?;
    if let Some(renumbering) = change.renumbering() {
        Some(renumbering)
    } else if !is_mutual {
        None
    } else if change.is_between(GuessedModule::GateOrUp) {
        Some(ModelMistake::GateAndUpSwapped)
    } else if change.is_between(GuessedModule::QueryKeyOrValue) {
        Some(ModelMistake::ModulesSwapped {
            own: change.own.to_owned(),
            held: change.held.to_owned(),
        })
    } else {
        None
    }
}

fn of_move(name: &str, moved: &Displacement) -> Option<ModelMistake> {
    let change = word_change(name, moved.origin.as_ref()?)?;
    if change.is_between(GuessedModule::QueryKeyOrValue) {
        Some(change.not_ungrouped())
    } else if change.is_between(GuessedModule::GateOrUp) {
        Some(ModelMistake::GateAndUpMixed)
    } else {
        change.renumbering().filter(|_| moved.here == moved.there)
    }
}
