//! The cases of `--quick`.

pub const QUICK: &[&str] = &[];
