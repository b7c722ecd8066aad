//! The options that describe a converter.
