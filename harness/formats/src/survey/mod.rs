//! From whichever path a user gives to the parts that are there, and the model among them.

mod config;
mod listing;
mod start;
mod steps;
mod trainer;
mod verl;
mod walk;

pub use listing::Survey;
pub use start::survey;
