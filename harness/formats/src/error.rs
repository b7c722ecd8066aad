//! Why a path cannot be read as a checkpoint.

use std::path::PathBuf;

use rayon::prelude::*;
use reshardcheck_core::{Detail, Error, Refusal};
use reshardcheck_support::SystemError;
use reshardcheck_support::text::quoted;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(
        "{} is not a checkpoint in a known format (safetensors, torch.save, Hugging Face, \
         PyTorch DCP, FSDP, DeepSpeed, Megatron, Meta, vLLM or GGUF)",
        path.display()
    )]
    NotACheckpoint { path: PathBuf },
    #[error("{} holds no model, only {}; give one's path to read it", path.display(), some_of(parts))]
    NoModel { path: PathBuf, parts: Vec<String> },
    #[error("{} holds several checkpoints ({}); give one of them", path.display(), first_of(parts, 20))]
    SeveralModels { path: PathBuf, parts: Vec<String> },
    /// The part is in a variant that is not read. This says nothing against the checkpoint.
    #[error(transparent)]
    Unsupported(Refusal),
    /// The part is damaged. The list holds every fault that was found, and is never empty.
    #[error("{}", .0.iter().map(Refusal::to_string).collect::<Vec<_>>().join("\n"))]
    Damaged(Vec<Refusal>),
    #[error(transparent)]
    System(#[from] SystemError),
}

impl From<Refusal> for OpenError {
    fn from(refusal: Refusal) -> Self {
        match refusal.detail {
            Detail::FormatUnsupported => Self::Unsupported(refusal),
            _ => Self::Damaged(vec![refusal]),
        }
    }
}

impl From<Error> for OpenError {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(refusal) => refusal.into(),
            Error::System(failure) => failure.into(),
        }
    }
}

/// The faults of a part so far, so that one reading reports them all.
#[derive(Default)]
pub(crate) struct Faults(Vec<Refusal>);

impl Faults {
    pub(crate) fn add(&mut self, fault: Refusal) {
        self.0.push(fault);
    }

    pub(crate) fn extend(&mut self, faults: impl IntoIterator<Item = Refusal>) {
        self.0.extend(faults);
    }

    /// Keeps a refusal and gives `None` for it. A failure of the machine ends the reading.
    pub(crate) fn keep<T>(
        &mut self,
        outcome: Result<T, impl Into<Error>>,
    ) -> Result<Option<T>, OpenError> {
        match outcome.map_err(Into::into) {
            Ok(value) => Ok(Some(value)),
            Err(Error::Refused(refusal)) => {
                self.add(refusal);
                Ok(None)
            }
            Err(failure) => Err(failure.into()),
        }
    }

    /// Reads on all cores, and gives `None` for each item that was refused.
    pub(crate) fn read_each<T: Sync, U: Send>(
        &mut self,
        items: &[T],
        read: impl Fn(&T) -> Result<U, Error> + Sync + Send,
    ) -> Result<Vec<Option<U>>, OpenError> {
        let outcomes: Vec<_> = items.par_iter().map(read).collect();
        outcomes
            .into_iter()
            .map(|outcome| self.keep(outcome))
            .collect()
    }

    /// Reads every item on all cores, and fails if there is any fault, earlier ones included.
    pub(crate) fn read_all<T: Sync, U: Send>(
        mut self,
        items: &[T],
        read: impl Fn(&T) -> Result<U, Error> + Sync + Send,
    ) -> Result<Vec<U>, OpenError> {
        let found = self.read_each(items, read)?;
        self.into_result()?;
        Ok(found.into_iter().flatten().collect())
    }

    /// Fails if there is any fault. Damage counts for more than a variant that is not read.
    pub(crate) fn into_result(self) -> Result<(), OpenError> {
        let is_damage = |fault: &Refusal| fault.detail != Detail::FormatUnsupported;
        let (damage, unsupported): (Vec<_>, Vec<_>) = self.0.into_iter().partition(is_damage);
        if !damage.is_empty() {
            return Err(OpenError::Damaged(damage));
        }
        match unsupported.into_iter().next() {
            Some(variant) => Err(OpenError::Unsupported(variant)),
            None => Ok(()),
        }
    }
}

/// Quotes the first few names for a message, and says how many more there are.
pub(crate) fn some_of<S: AsRef<str>>(names: &[S]) -> String {
    first_of(names, 4)
}

fn first_of<S: AsRef<str>>(names: &[S], most: usize) -> String {
    let shown = names.iter().take(most).map(|name| quoted(name.as_ref()));
    let shown = shown.collect::<Vec<_>>().join(", ");
    match names.len().saturating_sub(most) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
