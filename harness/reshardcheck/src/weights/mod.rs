//! Opens a user's checkpoint, digest file or job as tensors to compare, digest or reshard.
