//! Chooses the cases of a run.
