//! From whichever path a user gives to the parts that are there, and the model among them.

mod claims;
mod config;
mod contents;
mod kinds;
mod listing;
mod start;
mod steps;
mod walk;

pub use listing::Survey;
pub use start::survey;
