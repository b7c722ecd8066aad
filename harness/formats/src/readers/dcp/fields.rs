//! Reading single fields of the `.metadata` pickle, and refusing them.

use reshardcheck_core::{Detail, Limits, Refusal};
use reshardcheck_support::text::{quoted, shortened};

use crate::pickle::Pickled;

pub(super) fn lacks(what: &str) -> Refusal {
    Detail::ManifestMalformed.because(format!("it has no valid {what}"))
}

/// Says that a fault concerns this item of the metadata. The shared readers of sizes and dtypes
/// would blame a shard.
pub(super) fn about(name: &str, mut fault: Refusal) -> Refusal {
    if fault.detail == Detail::ShardMalformed {
        fault.detail = Detail::ManifestMalformed;
    }
    fault.within(quoted(name)).of_tensor(name)
}

pub(super) fn name_of<'p>(value: Option<Pickled<'p>>, what: &str) -> Result<&'p str, Refusal> {
    let name = value.and_then(Pickled::text);
    name.filter(|name| name.len() <= Limits::IDENTIFIER_BYTES)
        .ok_or_else(|| lacks(what))
}

/// Counts an item or a chunk against the pickle's size, by the least that it would take there.
/// Shared references could otherwise make a small file take quadratic time and memory.
pub(super) fn spend(bytes_left: &mut u64, bytes: usize) -> Result<(), Refusal> {
    let why = "shared references unfold to more than the file could hold";
    let left = bytes_left.checked_sub(bytes as u64);
    *bytes_left = left.ok_or_else(|| Detail::ResourceManifestBomb.because(why))?;
    Ok(())
}

pub(super) fn is_compressed(place: Pickled) -> Result<bool, Refusal> {
    let transforms = place.attribute("transform_descriptors");
    let name = |index| Some(transforms?.item(index)?.text().unwrap_or("?"));
    match (name(0), name(1)) {
        (None, _) => Ok(false),
        (Some("stream.zstd/1"), None) => Ok(true),
        (Some("stream.zstd/1"), Some(other)) | (Some(other), _) => {
            let other = quoted(&shortened(other, 80));
            let why = format!("it is stored through the transform {other}, which is not supported");
            Err(Detail::FormatUnsupported.because(why))
        }
    }
}
