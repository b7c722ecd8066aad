//! Cases staged as real formats, read back by our readers and by the libraries.

mod corpus;
mod libraries;
mod support;
