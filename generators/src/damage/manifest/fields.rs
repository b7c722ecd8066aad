//! Lists the damage that gives a field the wrong type or takes it past a limit.

use reshardcheck_core::Detail::*;
use serde_json::json;

use super::controlled::{DamageWithControl, PLAIN, damage_to};
use super::edits::set;
use crate::draft::Draft;

pub(super) static ALL: &[DamageWithControl] = &[
    damage_to(
        PLAIN,
        "identifier-empty",
        IdentifierInvalid,
        "a component id is empty",
        |draft| set(draft, "/component_id", json!("")),
    ),
    damage_to(
        PLAIN,
        "identifier-number",
        IdentifierInvalid,
        "a storage id is a number",
        |draft| set(draft, "/shared_storage_id", json!(7)),
    ),
    damage_to(
        PLAIN,
        "identifier-too-long",
        IdentifierInvalid,
        "an id has 4,097 bytes in fewer characters",
        |draft| set(draft, "/component_id", json!("😀".repeat(1024) + "x")),
    ),
    damage_to(
        PLAIN,
        "dtype-unknown",
        DtypeUnsupported,
        "a dtype is not one of the format's",
        |draft| set(draft, "/dtype", json!("float")),
    ),
    damage_to(
        PLAIN,
        "dtype-complex128",
        DtypeUnsupported,
        "a dtype is complex128, which safetensors cannot store",
        |draft| set(draft, "/dtype", json!("complex128")),
    ),
    damage_to(
        PLAIN,
        "fragment-digest-upper-case",
        FragmentDigestInvalid,
        "a digest has the right digits in upper case",
        upper_case_digest,
    ),
    damage_to(
        PLAIN,
        "role-invalid",
        RoleInvalid,
        "a role is unknown",
        |draft| set(draft, "/role", json!("optimizer_state")),
    ),
    damage_to(
        PLAIN,
        "max-dimensions",
        MaxDimensions,
        "a shape has 33 axes",
        |draft| set(draft, "/global_shape", json!(vec![1; 33])),
    ),
    damage_to(
        PLAIN,
        "dimension-mismatch",
        DimensionMismatch,
        "an offset has one axis too many",
        |draft| set(draft, "/element_offset", json!([2, 0, 0])),
    ),
    damage_to(
        PLAIN,
        "integer-as-float",
        IntegerTypeInvalid,
        "an offset is written 2.0",
        |draft| set(draft, "/element_offset/0", json!(2.0)),
    ),
    damage_to(
        PLAIN,
        "integer-as-bool",
        IntegerTypeInvalid,
        "an offset is false",
        |draft| set(draft, "/element_offset/1", json!(false)),
    ),
    damage_to(
        PLAIN,
        "integer-as-string",
        IntegerTypeInvalid,
        "an offset is a string of digits",
        |draft| set(draft, "/element_offset/0", json!("2")),
    ),
    damage_to(
        PLAIN,
        "negative-integer",
        NegativeInteger,
        "an offset is negative, and would be right if counted from the end",
        |draft| set(draft, "/element_offset/0", json!(-2)),
    ),
    damage_to(
        PLAIN,
        "integer-overflow",
        IntegerOverflow,
        "an offset is 2^63 + 2",
        |draft| set(draft, "/element_offset/0", json!((1u64 << 63) + 2)),
    ),
    damage_to(
        PLAIN,
        "integer-overflow-sum",
        IntegerOverflow,
        "offset plus extent wraps around",
        |draft| set(draft, "/element_offset/0", json!(i64::MAX)),
    ),
    damage_to(
        PLAIN,
        "integer-overflow-count",
        IntegerOverflow,
        "the element count wraps around",
        |draft| set(draft, "/global_shape", json!([1u64 << 32, 1u64 << 32])),
    ),
];

fn upper_case_digest(draft: &mut Draft) -> Option<()> {
    let digest = draft.case.fragments.last()?.fragment_digest?.to_string();
    set(
        draft,
        "/fragment_digest",
        json!(digest.to_uppercase().replace("SHA", "sha")),
    )
}
