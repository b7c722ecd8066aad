//! The flags that limit how large an input may be.

use clap::Args;
use reshardcheck_core::Limits;

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Limits")]
pub(crate) struct LimitFlags {
    /// Refuse a case.json, a job.json or a checkpoint's metadata that is larger than this
    #[arg(long, value_name = "BYTES", default_value_t = Limits::default().manifest_bytes)]
    max_manifest_bytes: u64,
    /// Refuse a case, a job or a checkpoint that has more fragments than this
    #[arg(long, value_name = "N", default_value_t = Limits::default().fragments)]
    max_fragments: usize,
}

impl LimitFlags {
    pub(crate) fn limits(self) -> Limits {
        Limits {
            manifest_bytes: self.max_manifest_bytes,
            fragments: self.max_fragments,
        }
    }
}
