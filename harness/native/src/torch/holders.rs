//! Which objects of a pickle have a tensor somewhere inside.

use super::entry::is_tensor_like;
use crate::pickle::Pickled;

#[derive(Clone, Copy, PartialEq, Eq)]
enum HolderState {
    Unseen,
    Without,
    Holds,
}

/// Looks at each object once. A reference back to an enclosing object does not count.
pub(super) struct TensorHolders(Vec<HolderState>);

/// An object whose references are being looked at.
struct OpenObject<'p> {
    value: Pickled<'p>,
    next: usize,
}

impl TensorHolders {
    pub(super) fn find(root: Pickled) -> Self {
        let mut holders = Self(vec![HolderState::Unseen; root.identities()]);
        let mut path = Vec::from_iter(holders.enter(root));
        while let Some(visit) = path.last_mut() {
            let Some(inner) = visit.value.reference(visit.next) else {
                path.pop();
                continue;
            };
            // Back from the inner object, the same reference is looked at again.
            if let Some(deeper) = holders.enter(inner) {
                path.push(deeper);
                continue;
            }
            if holders.include(inner)
                && let Some(identity) = visit.value.identity()
            {
                holders.0[identity] = HolderState::Holds;
            }
            visit.next += 1;
        }
        holders
    }

    fn enter<'p>(&mut self, value: Pickled<'p>) -> Option<OpenObject<'p>> {
        let identity = value.identity()?;
        if self.0[identity] != HolderState::Unseen {
            return None;
        }
        self.0[identity] = HolderState::Without;
        Some(OpenObject { value, next: 0 })
    }

    /// Whether the value is a tensor or has one inside.
    pub(super) fn include(&self, value: Pickled) -> bool {
        is_tensor_like(value)
            || value
                .identity()
                .is_some_and(|at| self.0[at] == HolderState::Holds)
    }
}
