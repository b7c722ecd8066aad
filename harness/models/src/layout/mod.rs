//! Where each region of a weight lies in a convention's tensors, and in the files of its ranks.

pub(crate) mod block;
pub(crate) mod cut;
pub(crate) mod fit;
pub(crate) mod packing;
pub(crate) mod pieces;
pub(crate) mod rank_file;
pub(crate) mod ranks;
pub(crate) mod whole;
