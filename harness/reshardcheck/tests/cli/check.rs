//! `check`, on healthy and damaged folders.
