//! Parses the fields that source and target fragments share.

use std::collections::HashSet;

use reshardcheck_core::{
    Detail, Dtype, Padding, PaddingSemantic, Piece, Refusal, View, element_count,
};
use reshardcheck_support::text::quoted;

use super::faults::RecordFaults;
use super::object::{Json, JsonFields, ParseWarnings};
use super::value::{count, dtype, identifier, per_axis, short_list};
use crate::Schema;

pub(super) struct PieceRecord<'a> {
    tensor: Json<'a>,
    payload_file: Json<'a>,
    payload_key: Json<'a>,
    dtype: Json<'a>,
    global_shape: Json<'a>,
    local_shape: Json<'a>,
    element_offset: Json<'a>,
    element_extent: Json<'a>,
    /// The values of `before`, `after` and `semantic`.
    padding: [Json<'a>; 3],
    coordinates: Json<'a>,
    /// The values of `payload_shape`, `offset` and `strides`.
    view: Option<[Json<'a>; 3]>,
}

impl<'a> PieceRecord<'a> {
    pub(super) fn split(
        object: &mut JsonFields<'a>,
        schema: Schema,
        warnings: &mut ParseWarnings,
    ) -> Result<Self, Refusal> {
        let has_view = schema == Schema::Extended && object.has_non_null("view");
        let view_fields = ["payload_shape", "offset", "strides"];
        let record = Self {
            tensor: object.required("logical_tensor_id"),
            payload_file: object.required("payload_file"),
            payload_key: object.required("payload_key"),
            dtype: object.required("dtype"),
            global_shape: object.required("global_shape"),
            local_shape: object.required("local_shape"),
            element_offset: object.required("element_offset"),
            element_extent: object.required("element_extent"),
            padding: object.nested("padding", ["before", "after", "semantic"], warnings)?,
            coordinates: object.required("topology_coordinates"),
            view: has_view
                .then(|| object.nested("view", view_fields, warnings))
                .transpose()?,
        };
        if schema == Schema::Extended {
            object.optional("view");
        }
        Ok(record)
    }

    /// Checks the record as a target fragment, which has no other fields.
    pub(super) fn check(&self) -> Result<Piece, Refusal> {
        let mut faults = RecordFaults::default();
        let mut piece = self.check_names(Schema::Extended, &mut faults);
        self.check_geometry(&mut piece, &mut faults);
        self.check_coordinates(&mut piece, &mut faults);
        faults.into_result(piece)
    }

    /// Checks the names and the dtype, and returns a piece that has only those. A faulty field gets
    /// a placeholder.
    pub(super) fn check_names(&self, schema: Schema, faults: &mut RecordFaults) -> Piece {
        Piece {
            logical_tensor_id: faults.or_default(identifier(self.tensor, "logical_tensor_id")),
            payload_file: faults.or_default(identifier(self.payload_file, "payload_file")),
            payload_key: faults.or_default(identifier(self.payload_key, "payload_key")),
            dtype: faults
                .note(dtype(self.dtype, schema))
                .unwrap_or(Dtype::Uint8),
            global_shape: Vec::new(),
            local_shape: Vec::new(),
            element_offset: Vec::new(),
            element_extent: Vec::new(),
            padding: Padding::none(0),
            topology_coordinates: Vec::new(),
            view: None,
        }
    }

    /// Checks the shapes, padding and view, and sets them in `piece`. Returns the number of axes if
    /// the global shape is valid.
    pub(super) fn check_geometry(
        &self,
        piece: &mut Piece,
        faults: &mut RecordFaults,
    ) -> Option<usize> {
        let earlier_faults = faults.count();
        let [before, after, semantic] = self.padding;
        let global_shape = faults.note(per_axis(self.global_shape, "global_shape", None));
        let axes = global_shape.as_ref().map(Vec::len);
        let mut sizes = |value, field| faults.or_default(per_axis(value, field, axes));
        piece.global_shape = global_shape.unwrap_or_default();
        piece.local_shape = sizes(self.local_shape, "local_shape");
        piece.element_offset = sizes(self.element_offset, "element_offset");
        piece.element_extent = sizes(self.element_extent, "element_extent");
        piece.padding.before = sizes(before, "padding.before");
        piece.padding.after = sizes(after, "padding.after");
        let has_sizes = faults.count() == earlier_faults;
        if let Some(semantic) = faults.note(padding_semantic(semantic, &piece.padding)) {
            piece.padding.semantic = semantic;
        }
        if has_sizes {
            faults.note(countable(&piece.global_shape, "global_shape"));
            faults.note(countable(&piece.local_shape, "local_shape"));
            for axis in 0..piece.global_shape.len() {
                faults.note(check_axis(piece, axis));
            }
            if let Some(view) = self.view {
                piece.view = faults.note(check_view(view, &piece.local_shape));
            }
        }
        axes
    }

    pub(super) fn check_coordinates(&self, piece: &mut Piece, faults: &mut RecordFaults) {
        piece.topology_coordinates = faults.or_default(coordinates(self.coordinates));
    }
}

fn padding_semantic(value: Json, padding: &Padding) -> Result<PaddingSemantic, Refusal> {
    match value.string().as_deref() {
        Some("none") if padding.is_zero() => Ok(PaddingSemantic::None),
        Some("none") => Err(Detail::UndeclaredPadding.because(format!(
            "padding is {:?} before and {:?} after, but its semantic is \"none\"",
            padding.before, padding.after
        ))),
        Some("producer_declared") => Ok(PaddingSemantic::ProducerDeclared),
        Some("model_mapping_declared") => Ok(PaddingSemantic::ModelMappingDeclared),
        _ => Err(Detail::PaddingSemanticInvalid.because(format!(
            "padding.semantic is {value}, not none, producer_declared or model_mapping_declared"
        ))),
    }
}

fn countable(shape: &[u64], field: &str) -> Result<u64, Refusal> {
    let why = || format!("{field} {shape:?} has more than 2^63 - 1 elements");
    element_count(shape).ok_or_else(|| Detail::IntegerOverflow.because(why()))
}

fn check_axis(piece: &Piece, axis: usize) -> Result<(), Refusal> {
    let refuse =
        |detail: Detail, why: String| Err(detail.because(format!("on axis {axis}, {why}")));
    let size = piece.global_shape[axis];
    let offset = piece.element_offset[axis];
    let extent = piece.element_extent[axis];
    if offset + extent > i64::MAX as u64 {
        let why = format!("offset {offset} + extent {extent} is past 2^63 - 1");
        return refuse(Detail::IntegerOverflow, why);
    }
    if offset + extent > size {
        let why = format!("offset {offset} + extent {extent} is past the tensor's size, {size}");
        return refuse(Detail::FragmentOutOfBounds, why);
    }
    let local = piece.local_shape[axis];
    let before = piece.padding.before[axis];
    let after = piece.padding.after[axis];
    let padded = (before + extent).saturating_add(after);
    if padded == local {
        return Ok(());
    }
    let why =
        format!("before {before} + extent {extent} + after {after} is not the local size, {local}");
    match padded > i64::MAX as u64 {
        true => refuse(Detail::IntegerOverflow, why),
        false => refuse(Detail::PaddingShapeMismatch, why),
    }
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
            "local shape {local_shape:?} at offset {} with strides {:?} reaches past the \
             {stored} stored elements",
            view.offset, view.strides
        )));
    }
    Ok(view)
}

fn coordinate(item: Json) -> Option<(String, u64)> {
    let list = item.list(2).filter(|list| list.len == 2)?;
    let name = identifier(list.items[0], "").ok()?;
    Some((name, count(list.items[1], "").ok()?))
}

fn coordinates(value: Json) -> Result<Vec<(String, u64)>, Refusal> {
    let invalid = Detail::TopologyCoordinateInvalid;
    let mut pairs = Vec::new();
    for item in short_list(value, "topology_coordinates", invalid)? {
        let why = || format!("coordinate {item} is not a name and an index of 0 or more");
        pairs.push(coordinate(item).ok_or_else(|| invalid.because(why()))?);
    }
    let mut names = HashSet::new();
    if pairs.len() > 1
        && let Some((name, _)) = pairs.iter().find(|(name, _)| !names.insert(name))
    {
        let why = format!("coordinate {} is given twice", quoted(name));
        return Err(Detail::TopologyCoordinateDuplicate.because(why));
    }
    Ok(pairs)
}
