//! `diff` and its flags.
