//! Tests how the faults of records are reported.

use reshardcheck_core::{Detail, Dtype, Limits, Piece, Refusal};
use serde_json::{Value, json};

use crate::{Fragment, JobFile, Target};

/// Returns the refusal of a valid job after `edit` has changed its only fragment.
fn refusal(edit: impl FnOnce(&mut Value)) -> Refusal {
    let fragment = Fragment::new("f".into(), Piece::whole("w", Dtype::Int8, &[4, 2], "shard"));
    let mut job = json!({
        "schema_id": "reshardcheck.job",
        "schema_version": "1.0.0",
        "world_size": 1,
        "manifest_digest": "",
        "target": Target::merge_of(std::slice::from_ref(&fragment)),
        "fragments": [fragment],
    });
    assert!(
        JobFile::parse(&job.to_string(), Limits::default())
            .unwrap()
            .job
            .plain_merge
    );
    edit(&mut job["fragments"][0]);
    JobFile::parse(&job.to_string(), Limits::default()).unwrap_err()
}

#[test]
fn every_missing_field_of_a_record_is_named() {
    let refusal = refusal(|record| {
        record["padding"] = json!({"before": [0, 0], "semantic": "none"});
        let record = record.as_object_mut().unwrap();
        record.retain(|name, _| !["dtype", "role", "replica"].contains(&name.as_str()));
    });
    assert_eq!(refusal.detail, Detail::ManifestMalformed);
    for name in ["dtype", "role", "padding.after", "replica.member_count"] {
        assert!(refusal.message.contains(&format!("{name:?}")), "{refusal}");
    }
}

#[test]
fn the_first_fault_is_the_refusal_and_names_the_others() {
    let refusal = refusal(|record| {
        record["dtype"] = json!("fp32");
        record["role"] = json!("weight");
        record["element_offset"] = json!([1, 1]);
        record["evidence_refs"] = json!([3]);
    });
    assert_eq!(refusal.detail, Detail::DtypeUnsupported);
    for cause in ["fp32", "role is", "on axis 0", "on axis 1", "evidence_refs"] {
        assert!(refusal.message.contains(cause), "{refusal}");
    }
}

#[test]
fn a_bad_shape_brings_no_faults_that_only_follow_from_it() {
    let refusal = refusal(|record| record["global_shape"] = json!([4, -2]));
    assert_eq!(refusal.detail, Detail::NegativeInteger);
    assert!(!refusal.message.contains("also"), "{refusal}");
}

#[test]
fn an_empty_replica_group_is_a_bad_declaration() {
    let refusal = refusal(|record| {
        record["replica"] = json!({"group_id": "", "member_index": 0, "member_count": 2});
    });
    assert_eq!(refusal.detail, Detail::ReplicaDeclarationInvalid);
}
