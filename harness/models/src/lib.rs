//! Architectures, and how each framework stores them.
//!
//! Internal to `reshardcheck`: this crate's items may change in any release.
