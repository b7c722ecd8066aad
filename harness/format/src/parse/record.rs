//! One fragment record, of the source or of the target.
//!
//! `split` finds missing fields, which are faults of the file. `check` finds the faults of the record.

use std::collections::{BTreeSet, HashSet};

use super::object::{Json, Object};
use super::value::{count, dtype, identifier, optional_identifier, per_axis};
use crate::{
    Detail, Digest, Fragment, Limits, Padding, PaddingSemantic, Piece, Refusal, Replica, Role,
    Schema, View, element_count,
};
use reshardcheck_support::text::quoted;

/// No list in a record has a reason to be longer, and each item costs far more memory than its text.
const MAX_LIST: usize = 1 << 16;

pub(super) struct PieceRecord<'a> {
    names: [Json<'a>; 3],
    dtype: Json<'a>,
    shapes: [Json<'a>; 4],
    padding: [Json<'a>; 3],
    coordinates: Json<'a>,
    view: Option<[Json<'a>; 3]>,
}

pub(super) struct FragmentRecord<'a> {
    piece: PieceRecord<'a>,
    pub(super) id: Json<'a>,
    names: [Json<'a>; 6],
    replica: [Json<'a>; 3],
    rest: [Json<'a>; 4],
}

fn nested<'a, const N: usize>(
    value: Json<'a>,
    place: &str,
    names: [&str; N],
    warnings: &mut BTreeSet<String>,
) -> Result<[Json<'a>; N], Refusal> {
    let mut object = value.object(place)?;
    let values = object.required(names)?;
    object.finish(place, warnings);
    Ok(values)
}

impl<'a> PieceRecord<'a> {
    pub(super) fn split(
        object: &mut Object<'a>,
        schema: Schema,
        warnings: &mut BTreeSet<String>,
    ) -> Result<Self, Refusal> {
        let [dtype, padding, coordinates] =
            object.required(["dtype", "padding", "topology_coordinates"])?;
        let view = if schema == Schema::Extended {
            object.optional("view").and_then(Json::non_null)
        } else {
            None
        };
        Ok(Self {
            names: object.required(["logical_tensor_id", "payload_file", "payload_key"])?,
            dtype,
            shapes: object.required([
                "global_shape",
                "local_shape",
                "element_offset",
                "element_extent",
            ])?,
            padding: nested(
                padding,
                "padding",
                ["before", "after", "semantic"],
                warnings,
            )?,
            coordinates,
            view: view
                .map(|view| {
                    nested(
                        view,
                        "view",
                        ["payload_shape", "offset", "strides"],
                        warnings,
                    )
                })
                .transpose()?,
        })
    }

    pub(super) fn check(&self, schema: Schema) -> Result<Piece, Refusal> {
        let mut piece = self.check_geometry(self.check_names(schema)?)?;
        piece.topology_coordinates = coordinates(self.coordinates)?;
        Ok(piece)
    }

    fn check_names(&self, schema: Schema) -> Result<Piece, Refusal> {
        let [tensor, file, key] = self.names;
        Ok(Piece {
            logical_tensor_id: identifier(tensor, "logical_tensor_id")?,
            payload_file: identifier(file, "payload_file")?,
            payload_key: identifier(key, "payload_key")?,
            dtype: dtype(self.dtype, schema)?,
            global_shape: Vec::new(),
            local_shape: Vec::new(),
            element_offset: Vec::new(),
            element_extent: Vec::new(),
            padding: Padding::none(0),
            topology_coordinates: Vec::new(),
            view: None,
        })
    }

    fn check_geometry(&self, mut piece: Piece) -> Result<Piece, Refusal> {
        let ([global, local, offset, extent], [before, after, semantic]) =
            (self.shapes, self.padding);
        piece.global_shape = per_axis(global, "global_shape", None)?;
        let axes = Some(piece.global_shape.len());
        piece.local_shape = per_axis(local, "local_shape", axes)?;
        piece.element_offset = per_axis(offset, "element_offset", axes)?;
        piece.element_extent = per_axis(extent, "element_extent", axes)?;
        piece.padding.before = per_axis(before, "padding.before", axes)?;
        piece.padding.after = per_axis(after, "padding.after", axes)?;
        piece.padding.semantic = match semantic.string().as_deref() {
            Some("none") => PaddingSemantic::None,
            Some("producer_declared") => PaddingSemantic::ProducerDeclared,
            Some("model_mapping_declared") => PaddingSemantic::ModelMappingDeclared,
            _ => {
                let why = format!(
                    "padding.semantic is {semantic}, not none, producer_declared or model_mapping_declared"
                );
                return Err(Detail::PaddingSemanticInvalid.because(why));
            }
        };
        if piece.padding.semantic == PaddingSemantic::None && !piece.padding.is_zero() {
            let Padding { before, after, .. } = &piece.padding;
            let why = format!(
                "padding is {before:?} before and {after:?} after, but its semantic is \"none\""
            );
            return Err(Detail::UndeclaredPadding.because(why));
        }
        check_bounds(&piece)?;
        piece.view = self
            .view
            .map(|view| check_view(view, &piece.local_shape))
            .transpose()?;
        Ok(piece)
    }
}

fn countable(shape: &[u64], field: &str) -> Result<u64, Refusal> {
    let why = || format!("{field} {shape:?} has more than 2^63 - 1 elements");
    element_count(shape).ok_or_else(|| Detail::IntegerOverflow.because(why()))
}

fn check_bounds(piece: &Piece) -> Result<(), Refusal> {
    countable(&piece.global_shape, "global_shape")?;
    countable(&piece.local_shape, "local_shape")?;
    for (axis, &size) in piece.global_shape.iter().enumerate() {
        let (offset, extent, local) = (
            piece.element_offset[axis],
            piece.element_extent[axis],
            piece.local_shape[axis],
        );
        let (before, after) = (piece.padding.before[axis], piece.padding.after[axis]);
        let padded = (before + extent).saturating_add(after);
        let refuse =
            |detail: Detail, why: String| Err(detail.because(format!("on axis {axis}, {why}")));
        if offset + extent > i64::MAX as u64 {
            return refuse(
                Detail::IntegerOverflow,
                format!("offset {offset} + extent {extent} is past 2^63 - 1"),
            );
        }
        if offset + extent > size {
            let why =
                format!("offset {offset} + extent {extent} is past the tensor's size, {size}");
            return refuse(Detail::FragmentOutOfBounds, why);
        }
        if padded != local {
            let detail = if padded > i64::MAX as u64 {
                Detail::IntegerOverflow
            } else {
                Detail::PaddingShapeMismatch
            };
            return refuse(
                detail,
                format!(
                    "before {before} + extent {extent} + after {after} is not the local size, {local}"
                ),
            );
        }
    }
    Ok(())
}

fn check_view(
    [payload_shape, offset, strides]: [Json; 3],
    local_shape: &[u64],
) -> Result<View, Refusal> {
    let view = View {
        payload_shape: per_axis(payload_shape, "view.payload_shape", None)?,
        offset: count(offset, "view.offset")?,
        strides: per_axis(strides, "view.strides", Some(local_shape.len()))?,
    };
    let stored = countable(&view.payload_shape, "view.payload_shape")?;
    if !view.fits(local_shape) {
        return Err(Detail::ViewOutOfBounds.because(format!(
            "local shape {local_shape:?} at offset {} with strides {:?} reaches past the {stored} stored elements",
            view.offset, view.strides
        )));
    }
    Ok(view)
}

fn short_list<'a>(value: Json<'a>, field: &str, detail: Detail) -> Result<Vec<Json<'a>>, Refusal> {
    match value.list(MAX_LIST) {
        None => Err(detail.because(format!("{field} is {value}, not a list"))),
        Some((_, len)) if len > MAX_LIST => Err(Detail::ResourceManifestBomb.because(format!(
            "{field} has {len} items, and the limit is {MAX_LIST}"
        ))),
        Some((items, _)) => Ok(items),
    }
}

fn coordinates(value: Json) -> Result<Vec<(String, u64)>, Refusal> {
    let pair = |item: Json| match item.list(2)? {
        (parts, 2) => Some((identifier(parts[0], "").ok()?, count(parts[1], "").ok()?)),
        _ => None,
    };
    let invalid = Detail::TopologyCoordinateInvalid;
    let mut pairs = Vec::new();
    for item in short_list(value, "topology_coordinates", invalid)? {
        let why = || format!("coordinate {item} is not a name and an index of 0 or more");
        pairs.push(pair(item).ok_or_else(|| invalid.because(why()))?);
    }
    let mut names = HashSet::new();
    if let Some((name, _)) = pairs
        .iter()
        .find(|(name, _)| pairs.len() > 1 && !names.insert(name))
    {
        return Err(Detail::TopologyCoordinateDuplicate
            .because(format!("coordinate {} is given twice", quoted(name))));
    }
    Ok(pairs)
}

impl<'a> FragmentRecord<'a> {
    pub(super) fn split(
        value: Json<'a>,
        schema: Schema,
        warnings: &mut BTreeSet<String>,
    ) -> Result<Self, Refusal> {
        let mut object = value.object("a fragment")?;
        let [id, replica] = object.required(["fragment_id", "replica"])?;
        let record = Self {
            piece: PieceRecord::split(&mut object, schema, warnings)?,
            id,
            names: object.required([
                "fqn",
                "component_id",
                "shard_file_id",
                "shard_digest_ref",
                "tie_group_id",
                "shared_storage_id",
            ])?,
            replica: nested(
                replica,
                "replica",
                ["group_id", "member_index", "member_count"],
                warnings,
            )?,
            rest: object.required([
                "fragment_digest",
                "role",
                "partition_axes",
                "evidence_refs",
            ])?,
        };
        object.finish("a fragment", warnings);
        Ok(record)
    }

    pub(super) fn check(&self, schema: Schema) -> Result<Fragment, Refusal> {
        let [fqn, component, shard_file, digest_ref, tie, storage] = self.names;
        let [digest, role, axes, evidence] = self.rest;
        let fragment_id = identifier(self.id, "fragment_id")?;
        let (fqn, component_id) = (
            identifier(fqn, "fqn")?,
            identifier(component, "component_id")?,
        );
        let shard_file_id = identifier(shard_file, "shard_file_id")?;
        let shard_digest_ref = identifier(digest_ref, "shard_digest_ref")?;
        let tie_group_id = optional_identifier(tie, "tie_group_id")?;
        let shared_storage_id = optional_identifier(storage, "shared_storage_id")?;
        let group_id = optional_identifier(self.replica[0], "replica.group_id")?;
        let named = self.piece.check_names(schema)?;
        let fragment_digest = digest.non_null().map(check_digest).transpose()?;
        let role = match role.string().as_deref() {
            Some("parameter") => Role::Parameter,
            Some("persistent_buffer") => Role::PersistentBuffer,
            _ => {
                return Err(Detail::RoleInvalid.because(format!(
                    "role is {role}, not parameter or persistent_buffer"
                )));
            }
        };
        let mut piece = self.piece.check_geometry(named)?;
        let partition_axes = partition_axes(axes, piece.global_shape.len())?;
        let replica = replica(group_id, self.replica[1], self.replica[2])?;
        piece.topology_coordinates = coordinates(self.piece.coordinates)?;
        let evidence_refs = (short_list(evidence, "evidence_refs", Detail::EvidenceRefInvalid)?
            .into_iter())
        .map(|item| identifier(item, "an item of evidence_refs"))
        .collect::<Result<_, _>>()
        .map_err(|refusal| Detail::EvidenceRefInvalid.because(refusal.message))?;
        Ok(Fragment {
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

fn partition_axes(value: Json, axes: usize) -> Result<Vec<u64>, Refusal> {
    let out_of_bounds = Detail::PartitionAxisOutOfBounds;
    let items = short_list(value, "partition_axes", out_of_bounds)?;
    let mut earlier = items.iter().enumerate().take(Limits::DIMENSIONS + 1);
    if let Some((_, item)) =
        earlier.find(|(position, item)| items[..*position].iter().any(|i| i.text == item.text))
    {
        return Err(Detail::PartitionAxisDuplicate
            .because(format!("partition_axes names axis {item} twice")));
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

fn replica(group_id: Option<String>, index: Json, members: Json) -> Result<Replica, Refusal> {
    let invalid = |why: String| Detail::ReplicaDeclarationInvalid.because(why);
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
            "with no replica group, member_index and member_count must be 0 and 1, not {index} and {member_count}"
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
