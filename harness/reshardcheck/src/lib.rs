//! A bit-exact conformance suite for code that merges and reshards model checkpoints.
