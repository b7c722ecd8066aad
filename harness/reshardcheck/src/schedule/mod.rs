//! Runs the chosen cases on a backend.
