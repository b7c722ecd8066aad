//! What `torch_dist` keeps beside its DCP.

use reshardcheck_core::Error;
use reshardcheck_models::Convention;
use reshardcheck_support::text::quoted;
use serde_json::Value;

use super::args::args_of;
use crate::builder::Builder;
use crate::folder::Folder;
use crate::opened::FlawKind;
use crate::torch;

/// The state that is not sharded: `args`, the iteration and plain tensors.
pub(crate) const COMMON_FILE: &str = "common.pt";
/// Names the backends that wrote the folder.
pub(crate) const FORMAT_FILE: &str = "metadata.json";
/// In the names of the distributed optimizer's flat buffers, under `dp_reshardable`.
const BUCKET: &str = ".bucket_idx_";

pub(crate) fn add_common(folder: &Folder, builder: &mut Builder) -> Result<(), Error> {
    builder.opened.convention = Some(Convention::Megatron);
    for name in [COMMON_FILE, FORMAT_FILE]
        .into_iter()
        .filter(|name| !folder.has(name))
    {
        let message = format!(
            "{} is missing, and Megatron cannot load torch_dist without it",
            quoted(name)
        );
        builder.add_flaw(FlawKind::NotLoadable, &[name], message);
    }
    if folder.has(FORMAT_FILE) {
        let format = folder.file(FORMAT_FILE).json::<Value>(builder.limits);
        if !format.is_ok_and(|format| format["sharded_backend"].is_string()) {
            let message = format!(
                "{} names no sharded_backend, so Megatron cannot load it",
                quoted(FORMAT_FILE)
            );
            builder.add_flaw(FlawKind::NotLoadable, &[FORMAT_FILE], message);
        }
    }
    if builder
        .opened
        .checkpoint
        .tensors
        .iter()
        .any(|tensor| tensor.name.contains(BUCKET))
    {
        let caveat = "The optimizer's flat buffers have unmarked padding of uninitialised memory, \
                      so two saves of one state may differ there.";
        builder.caveats.push(caveat.to_owned());
    }
    if !folder.has(COMMON_FILE) {
        return Ok(());
    }
    let common = folder.file(COMMON_FILE);
    let loaded = torch::load_file(&common, builder.limits, |root, archive| {
        builder.opened.args = args_of(root);
        torch::read_state(root, archive)
    })?;
    let file = builder.add_file(&common);
    builder.add_checksums(file, loaded.checksums);
    for entry in loaded.found {
        entry.add_to(builder, file)?;
    }
    Ok(())
}
