//! A model at the sizes of one config: its dimensions, its modules and its weights.

pub(crate) mod config;
pub(crate) mod dimensions;
pub(crate) mod limits;
pub(crate) mod module;
pub(crate) mod parameters;
pub(crate) mod reading;
pub(crate) mod size;
pub(crate) mod sized_module;
pub(crate) mod tiny_config;
pub(crate) mod weight_order;
pub(crate) mod weights;
