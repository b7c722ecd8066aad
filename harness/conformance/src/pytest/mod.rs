//! Serves the pytest plugin: this process stages and judges jobs, while pytest's process runs them.
//!
//! The two exchange lines of JSON, which `channel` describes. Both come from one release, so the protocol is no promise
//! to anyone else. An error ends this process, and the plugin shows its standard error.

mod channel;
mod driver;
mod items;
mod prefetch;
mod server;

pub use channel::PluginChannel;
pub use server::PytestPlan;
