//! Interrupted runs, and the user's files.
