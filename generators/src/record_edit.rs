//! Damages a fragment's JSON in ways that its Rust type cannot express.

use reshardcheck_case::to_compact_json;
use reshardcheck_core::Digest;
use serde_json::Value;

pub(crate) struct RecordEdit {
    pub(crate) fragment_id: String,
    /// The field to change, as a JSON pointer into the record.
    pub(crate) pointer: &'static str,
    /// The field's new value, or `None` to remove the field.
    pub(crate) value: Option<Value>,
}

impl RecordEdit {
    /// Applies the edit and recomputes the manifest digest, so that a stale digest does not give
    /// the fault away.
    pub(crate) fn apply(self, case: &mut Value) {
        let Some(records) = case["fragments"].as_array_mut() else {
            return;
        };
        let is_edited = |record: &&mut Value| record["fragment_id"] == self.fragment_id.as_str();
        if let Some(record) = records.iter_mut().find(is_edited) {
            if let (Some(field), Some(value)) = (record.pointer_mut(self.pointer), self.value) {
                *field = value;
            } else if let Some(fields) = record.as_object_mut() {
                fields.remove(&self.pointer[1..]);
            }
        }
        let digest = digest_of_records(records.clone());
        case["expected_manifest_digest"] = digest.to_string().into();
    }
}

/// Returns the manifest digest of records whose fields may have the wrong types.
fn digest_of_records(mut records: Vec<Value>) -> Digest {
    records.sort_by_key(|record| record["fragment_id"].as_str().map(str::to_owned));
    for record in records.iter_mut().filter_map(Value::as_object_mut) {
        record.retain(|key, _| !key.starts_with("payload_"));
        for field in ["topology_coordinates", "evidence_refs"] {
            if let Some(Value::Array(items)) = record.get_mut(field) {
                items.sort_by_key(Value::to_string);
            }
        }
    }
    Digest::of(&to_compact_json(&records))
}
