//! The two cases in which `from_pretrained` does not look for weights under the usual names.

use reshardcheck_core::{Detail, Refusal};
use reshardcheck_models::configs::read_config;
use reshardcheck_support::text::quoted;

use super::file::is_empty_safetensors;
use super::names::NumberedName;
use super::sets::WeightSet;
use crate::error::some_of;
use crate::folder::Folder;
use crate::format::Unclaimed;

const CONFIG_FILE: &str = "config.json";
/// The field of the config that names the file to load.
const WEIGHTS_FIELD: &str = "transformers_weights";

/// The set that the config tells `from_pretrained` to load, if it names one.
pub(super) fn set_named_by_config(unclaimed: &Unclaimed) -> Result<Option<WeightSet>, Refusal> {
    let folder = unclaimed.folder;
    if !folder.has(CONFIG_FILE) {
        return Ok(None);
    }
    let source = folder.file(CONFIG_FILE);
    // A config that cannot be read is reported by whoever needs it.
    let config = read_config(&source.path).unwrap_or_default();
    let Some(name) = config.get(WEIGHTS_FIELD).and_then(|name| name.as_str()) else {
        return Ok(None);
    };
    let claim = format!("names {} in {WEIGHTS_FIELD}", quoted(name));
    let is_index = name.ends_with(".safetensors.index.json");
    if !is_index && !name.ends_with(".safetensors") && name != "adapter_model.bin" {
        let why =
            format!("{claim}, but from_pretrained takes only a safetensors file or its index");
        return Err(source.fault(Detail::ManifestMalformed, why));
    }
    let file = folder
        .listed_file(name)
        .map_err(|fault| source.blame(fault))?;
    if !file.is_present() {
        let why = format!("{claim}, which is missing, so from_pretrained fails");
        return Err(source.fault(Detail::MissingShard, why).in_file(file.path));
    }
    if is_index {
        return Ok(Some(WeightSet::of_index(
            folder,
            &file.name,
            unclaimed.limits,
        )));
    }
    Ok(Some(WeightSet::of_file(&file.name)))
}

/// Finds safetensors files beside the `shard-*` files of a distributed save. `from_pretrained` would
/// read them as shards too, and then fail or mix two saves.
pub(super) fn files_beside_shards(folder: &Folder) -> Option<Refusal> {
    let is_shard = |name: &&str| {
        name.contains("-model-") && NumberedName::parse(name).is_some_and(|it| it.rank.is_some())
    };
    let names = folder.names().filter(|name| name.ends_with(".safetensors"));
    let (shards, mut others): (Vec<&str>, Vec<&str>) = names.partition(is_shard);
    if shards.is_empty() {
        return None;
    }
    others.retain(|name| !is_empty_safetensors(&folder.file(name)));
    if others.is_empty() {
        return None;
    }
    let mut fault = Detail::ExtraShard.because(format!(
        "from_pretrained would read {} as more shards of {}, and then fail or mix two saves",
        some_of(&others),
        some_of(&shards)
    ));
    fault.files = others.iter().map(|name| folder.path.join(name)).collect();
    Some(fault)
}
