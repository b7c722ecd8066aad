//! A resharder that does one thing, and says so: it merges float32 row shards into one file.
//! `tests/conformance.rs` runs the corpus against it; the cases that need more show as ignored.

use std::collections::BTreeMap;
use std::fs;

use reshardcheck::{Backend, Failure, Job};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;

pub struct RowMerger;

fn sizes(value: &Value) -> Result<Vec<usize>, Failure> {
    Ok(serde_json::from_value(value.clone())?)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn is_plain(fragment: &Value) -> bool {
    fragment["dtype"] == "float32"
        && fragment["view"].is_null()
        && fragment["local_shape"] == fragment["element_extent"]
}

impl Backend for RowMerger {
    fn reshard(&self, job: &Job) -> Result<(), Failure> {
        let manifest: Value = serde_json::from_slice(&fs::read(job.source().join("job.json"))?)?;
        let [sources, targets] = [&manifest, &manifest["target"]]
            .map(|side| side["fragments"].as_array().cloned().unwrap_or_default());
        let mut shards = Vec::new();
        for fragment in &sources {
            let (shape, extent) = (
                sizes(&fragment["global_shape"])?,
                sizes(&fragment["element_extent"])?,
            );
            let is_copied =
                !fragment["replica"]["group_id"].is_null() || !fragment["tie_group_id"].is_null();
            if !is_plain(fragment) || is_copied || shape.is_empty() || shape[1..] != extent[1..] {
                return Err(Failure::unsupported("only plain float32 row shards"));
            }
            shards.push((sizes(&fragment["element_offset"])?[0], extent, fragment));
        }
        let is_merged =
            |target: &Value| is_plain(target) && target["payload_file"] == "model.safetensors";
        if !targets.iter().all(is_merged) {
            return Err(Failure::unsupported("only merges"));
        }

        // For each tensor, the rows joined so far and their bytes.
        let mut merged: BTreeMap<&str, (usize, Vec<u8>)> = BTreeMap::new();
        shards.sort_by_key(|shard| shard.0);
        for (first_row, extent, fragment) in shards {
            let file = fs::read(job.source().join(text(&fragment["payload_file"])))
                .map_err(Failure::rejected)?;
            let shard = SafeTensors::deserialize(&file)
                .and_then(|file| file.tensor(text(&fragment["payload_key"])))
                .map_err(Failure::rejected)?;
            let (rows, bytes) = merged
                .entry(text(&fragment["logical_tensor_id"]))
                .or_default();
            if shard.dtype() != Dtype::F32
                || shard.shape() != extent
                || extent[0] > 0 && first_row != *rows
            {
                return Err(Failure::rejected(
                    "a shard does not follow on from the one before",
                ));
            }
            *rows += extent[0];
            bytes.extend(shard.data());
        }
        let mut views = Vec::new();
        for target in &targets {
            let bytes = &merged[text(&target["logical_tensor_id"])].1;
            let view = TensorView::new(Dtype::F32, sizes(&target["global_shape"])?, bytes)
                .map_err(|_| Failure::rejected("rows are missing"))?;
            views.push((text(&target["payload_key"]), view));
        }
        Ok(fs::write(
            job.output().join("model.safetensors"),
            safetensors::serialize(views, None)?,
        )?)
    }
}
