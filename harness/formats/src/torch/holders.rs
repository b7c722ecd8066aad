//! Which objects of a pickle have a tensor somewhere inside.

use super::entry::is_tensor_like;
use crate::pickle::{Bookmark, Pickled};

#[derive(Clone, Copy, PartialEq, Eq)]
enum HolderState {
    Unseen,
    Without,
    Holds,
}

/// Records which objects have a tensor inside. Each object is looked at once, and a reference back
/// to an enclosing object does not count.
pub(super) struct TensorHolders(Vec<HolderState>);

/// An object whose references are being looked at. It is small, since each byte of a pickle can open one.
struct OpenObject {
    value: Bookmark,
    next: u32,
}

impl TensorHolders {
    pub(super) fn find(root: Pickled) -> Self {
        let mut holders = Self(vec![HolderState::Unseen; root.identities()]);
        let mut path = Vec::from_iter(holders.enter(root));
        while let Some(visit) = path.last_mut() {
            let value = root.bookmarked(visit.value);
            let Some(inner) = value.reference(visit.next as usize) else {
                path.pop();
                continue;
            };
            // Back from the inner object, the same reference is looked at again.
            if let Some(deeper) = holders.enter(inner) {
                path.push(deeper);
                continue;
            }
            if holders.include(inner)
                && let Some(identity) = value.identity()
            {
                holders.0[identity] = HolderState::Holds;
            }
            visit.next += 1;
        }
        holders
    }

    fn enter(&mut self, value: Pickled) -> Option<OpenObject> {
        let identity = value.identity()?;
        if self.0[identity] != HolderState::Unseen {
            return None;
        }
        self.0[identity] = HolderState::Without;
        Some(OpenObject {
            value: value.bookmark(),
            next: 0,
        })
    }

    /// Whether the value is a tensor or has one inside.
    pub(super) fn include(&self, value: Pickled) -> bool {
        is_tensor_like(value)
            || value
                .identity()
                .is_some_and(|at| self.0[at] == HolderState::Holds)
    }
}
