//! From whichever path a user gives to the parts that are there, and the model among them.

mod config;
mod listing;
mod optimizers;
mod start;
mod steps;
mod trainer;
mod verl;
mod walk;

pub use listing::Survey;
pub(crate) use optimizers::saved_step;
pub use start::survey;
