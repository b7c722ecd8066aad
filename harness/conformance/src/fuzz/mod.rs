//! Runs random cases against a backend, and shrinks and saves the first failure.

mod campaign;
mod drawing;
mod search;
mod sketch;

pub use campaign::{Campaign, CampaignResult, Discovery};
pub use drawing::FuzzScope;
