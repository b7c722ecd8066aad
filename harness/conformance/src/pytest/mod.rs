//! The other half of the pytest plugin: stages jobs and judges them, while pytest's process runs them.
//!
//! The two exchange lines of JSON, which `channel` describes. They are of one release, so nothing here is
//! a promise to anyone else. An error ends the process, and the plugin shows its standard error.

mod channel;
mod driver;
mod items;
mod prefetch;
mod server;

pub use channel::PluginChannel;
pub use server::PytestPlan;
