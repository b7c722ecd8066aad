//! Parses the record of one source fragment.
//!
//! `split` finds missing fields, which are faults of the file. `check` finds the faults of the
//! record.

use reshardcheck_core::{Detail, Digest, Limits, Refusal, Role};
use reshardcheck_support::text::quoted;

use super::faults::RecordFaults;
use super::object::{Json, ParseWarnings};
use super::piece::PieceRecord;
use super::value::{count, identifier, optional_identifier, short_list};
use crate::{Fragment, Replica, Schema};

pub(super) struct FragmentRecord<'a> {
    pub(super) id: Json<'a>,
    piece: PieceRecord<'a>,
    fqn: Json<'a>,
    component: Json<'a>,
    shard_file: Json<'a>,
    shard_digest: Json<'a>,
    tie_group: Json<'a>,
    shared_storage: Json<'a>,
    /// The values of `group_id`, `member_index` and `member_count`.
    replica: [Json<'a>; 3],
    digest: Json<'a>,
    role: Json<'a>,
    partition_axes: Json<'a>,
    evidence: Json<'a>,
}

impl<'a> FragmentRecord<'a> {
    pub(super) fn split(
        value: Json<'a>,
        schema: Schema,
        warnings: &mut ParseWarnings,
    ) -> Result<Self, Refusal> {
        let mut object = value.object("a fragment")?;
        let replica_fields = ["group_id", "member_index", "member_count"];
        let record = Self {
            id: object.required("fragment_id"),
            piece: PieceRecord::split(&mut object, schema, warnings)?,
            fqn: object.required("fqn"),
            component: object.required("component_id"),
            shard_file: object.required("shard_file_id"),
            shard_digest: object.required("shard_digest_ref"),
            tie_group: object.required("tie_group_id"),
            shared_storage: object.required("shared_storage_id"),
            replica: object.nested("replica", replica_fields, warnings)?,
            digest: object.required("fragment_digest"),
            role: object.required("role"),
            partition_axes: object.required("partition_axes"),
            evidence: object.required("evidence_refs"),
        };
        object.finish("a fragment", warnings)?;
        Ok(record)
    }

    /// Checks the record's fields. The checks run in the order of their refusals' precedence.
    pub(super) fn check(&self, schema: Schema) -> Result<Fragment, Refusal> {
        let mut faults = RecordFaults::default();
        let mut name = |value, field| faults.or_default(identifier(value, field));
        let fragment_id = name(self.id, "fragment_id");
        let fqn = name(self.fqn, "fqn");
        let component_id = name(self.component, "component_id");
        let shard_file_id = name(self.shard_file, "shard_file_id");
        let shard_digest_ref = name(self.shard_digest, "shard_digest_ref");
        let mut optional_name = |value, field| faults.or_default(optional_identifier(value, field));
        let tie_group_id = optional_name(self.tie_group, "tie_group_id");
        let shared_storage_id = optional_name(self.shared_storage, "shared_storage_id");
        let mut piece = self.piece.check_names(schema, &mut faults);
        let fragment_digest =
            faults.or_default(self.digest.non_null().map(check_digest).transpose());
        let role = faults.note(role(self.role)).unwrap_or(Role::Parameter);
        let partition_axes = match self.piece.check_geometry(&mut piece, &mut faults) {
            Some(axes) => faults.or_default(partition_axes(self.partition_axes, axes)),
            None => Vec::new(),
        };
        let replica = faults.note(replica(self.replica)).unwrap_or(Replica::NONE);
        self.piece.check_coordinates(&mut piece, &mut faults);
        let evidence_refs = faults.or_default(evidence_refs(self.evidence));
        faults.into_result(Fragment {
            piece,
            fragment_id,
            fqn,
            component_id,
            role,
            fragment_digest,
            replica,
            tie_group_id,
            partition_axes,
            shared_storage_id,
            shard_file_id,
            shard_digest_ref,
            evidence_refs,
        })
    }
}

fn check_digest(value: Json) -> Result<Digest, Refusal> {
    let why = || {
        format!("fragment_digest is {value}, not null or \"sha256:\" and 64 lower-case hex digits")
    };
    value
        .string()
        .and_then(|text| Digest::parse(&text))
        .ok_or_else(|| Detail::FragmentDigestInvalid.because(why()))
}

fn role(value: Json) -> Result<Role, Refusal> {
    match value.string().as_deref() {
        Some("parameter") => Ok(Role::Parameter),
        Some("persistent_buffer") => Ok(Role::PersistentBuffer),
        _ => {
            let why = format!("role is {value}, not parameter or persistent_buffer");
            Err(Detail::RoleInvalid.because(why))
        }
    }
}

fn evidence_refs(value: Json) -> Result<Vec<String>, Refusal> {
    let invalid = Detail::EvidenceRefInvalid;
    let items = short_list(value, "evidence_refs", invalid)?.into_iter();
    items
        .map(|item| identifier(item, "an item of evidence_refs"))
        .collect::<Result<_, _>>()
        .map_err(|refusal| invalid.because(refusal.message))
}

fn partition_axes(value: Json, axes: usize) -> Result<Vec<u64>, Refusal> {
    let out_of_bounds = Detail::PartitionAxisOutOfBounds;
    let items = short_list(value, "partition_axes", out_of_bounds)?;
    for (position, item) in items.iter().enumerate().take(Limits::DIMENSIONS + 1) {
        if items[..position]
            .iter()
            .any(|earlier| earlier.text == item.text)
        {
            let why = format!("partition_axes names axis {item} twice");
            return Err(Detail::PartitionAxisDuplicate.because(why));
        }
    }
    let axis = |item: Json| match count(item, "partition_axes") {
        Ok(axis) if axis < axes as u64 => Ok(axis),
        Err(refusal) if refusal.detail == Detail::IntegerTypeInvalid => Err(refusal),
        _ => Err(out_of_bounds.because(format!(
            "partition_axes names axis {item}, but the tensor has {axes} axes"
        ))),
    };
    items.into_iter().map(axis).collect()
}

fn replica([group, index, members]: [Json; 3]) -> Result<Replica, Refusal> {
    let invalid = |why: String| Detail::ReplicaDeclarationInvalid.because(why);
    let group_id = optional_identifier(group, "replica.group_id")
        .map_err(|refusal| invalid(refusal.message))?;
    let member_count =
        count(members, "replica.member_count").map_err(|refusal| invalid(refusal.message))?;
    let member_index = match count(index, "replica.member_index") {
        Err(refusal) if refusal.detail == Detail::IntegerTypeInvalid => {
            return Err(invalid(refusal.message));
        }
        other => other.unwrap_or(u64::MAX),
    };
    match &group_id {
        None if (member_index, member_count) != (0, 1) => Err(invalid(format!(
            "with no replica group, member_index and member_count must be 0 and 1, \
             not {index} and {member_count}"
        ))),
        Some(group) if member_count < 2 => Err(invalid(format!(
            "replica group {} needs 2 or more members, not {member_count}",
            quoted(group)
        ))),
        _ if member_index >= member_count => Err(Detail::ReplicaMemberOutOfBounds.because(
            format!("replica.member_index is {index}, outside 0..{member_count}"),
        )),
        _ => Ok(Replica {
            group_id,
            member_count,
            member_index,
        }),
    }
}
