//! The `models` suite: real architectures, in the conventions of their frameworks.
