//! Refusals for passing a limit that the user can raise.

use std::fmt::Display;

use reshardcheck_core::{Detail, Limits, Refusal};

/// Refuses metadata that is longer than the limit. `what` is the subject of the message.
pub(crate) fn check_bytes(what: impl Display, len: u64, limit: u64) -> Result<(), Refusal> {
    if len > limit {
        return Err(too_many_bytes(format!(
            "{what} has {len} bytes, and the limit is {limit}"
        )));
    }
    Ok(())
}

pub(crate) fn too_many_bytes(why: String) -> Refusal {
    Detail::ResourceManifestBomb.because(format!("{why}; --max-manifest-bytes raises the limit"))
}

pub(crate) fn check_fragments(count: usize, limits: Limits) -> Result<(), Refusal> {
    if count > limits.fragments {
        let why = format!(
            "there are over {} fragments; --max-fragments raises the limit",
            limits.fragments
        );
        return Err(Detail::MaxFragments.because(why));
    }
    Ok(())
}
