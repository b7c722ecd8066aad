//! Reports the progress of long work.

/// Receives the progress of a command, in bytes.
pub trait Meter: Sync {
    /// Starts a stage of so many bytes.
    fn begin(&self, stage: &str, bytes: u64);
    fn advance(&self, bytes: u64);
}
