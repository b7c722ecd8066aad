//! Cases staged in real formats.
