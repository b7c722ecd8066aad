//! The groups of flags that several commands share.

pub(crate) mod backend;
pub(crate) mod converter;
pub(crate) mod description;
pub(crate) mod json_copy;
pub(crate) mod limits;
pub(crate) mod schedule;
pub(crate) mod selection;
pub(crate) mod weights;
