//! The `models` suite, and the commands that know an architecture.
