//! Differences between tensors, and their causes. It serves `diff` and the judge.
//!
//! Internal to `reshardcheck`: this crate's items may change in any release.

pub mod diagnose;
