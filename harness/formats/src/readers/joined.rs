//! Opens the formats whose files record no axes and no offsets, so that a convention must say how the
//! ranks join.

use reshardcheck_core::Detail;
use reshardcheck_models::Convention;
use reshardcheck_models::configs::read_config;

use super::vllm_last_ranks::check_last_ranks;
use crate::builder::Builder;
use crate::error::OpenError;
use crate::format::PartInput;
use crate::model_view::join_ranks;
use crate::opened::{Opened, ReadOptions};
use crate::ranks::RankSet;

/// Joins the ranks that `read` finds into whole tensors.
pub(super) fn open_joined(
    format: &'static str,
    part: &PartInput,
    options: &ReadOptions,
    read: impl FnOnce(&mut Builder) -> Result<RankSet, OpenError>,
) -> Result<Opened, OpenError> {
    let mut builder = Builder::new(options.limits);
    let mut set = read(&mut builder)?;
    if let Some(path) = part.config {
        let malformed = |cause| {
            Detail::ManifestMalformed
                .because(format!("{cause}"))
                .in_file(path)
        };
        set.config = Some(read_config(path).map_err(malformed)?);
    }
    if set.convention == Convention::Vllm {
        check_last_ranks(&set)?;
    }
    join_ranks(&set, &mut builder)?;
    builder.opened.convention = Some(set.convention);
    builder.opened.args = set.args;
    builder.finish(format)
}
