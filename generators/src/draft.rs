//! A case being made in memory: records, whole tensors, and the shards cut from them.

use std::collections::BTreeMap;

use reshardcheck_format::{
    CASE_FILE, Case, CaseFiles, Digest, Dtype, Piece, element_count, to_canonical_json,
    to_compact_json,
};
use safetensors::tensor::TensorView;
use serde_json::Value;

use crate::recipe::Recipe;
use crate::records::{describe, seal};
use crate::values::POISON;

#[derive(Clone, Debug)]
pub(crate) struct Stored {
    pub(crate) dtype: Dtype,
    pub(crate) shape: Vec<u64>,
    pub(crate) bytes: Vec<u8>,
}

pub(crate) type Shard = BTreeMap<String, Stored>;

pub(crate) struct Draft {
    pub(crate) case: Case,
    pub(crate) oracles: BTreeMap<String, Stored>,
    pub(crate) shards: BTreeMap<String, Shard>,
    /// The byte that fills a rank's padding.
    pub(crate) poison: fn(u64) -> u8,
    /// Whether the case can do without its hint.
    pub(crate) hint_is_evident: bool,
    /// Labels that a published case already has, in place of the computed features.
    pub(crate) labels: Option<Vec<String>>,
    /// Whether fragments carry digests.
    pub(crate) has_digests: bool,
    /// A change to one fragment's JSON that its Rust type cannot hold: a pointer, and a value or nothing.
    pub(crate) record_edit: Option<(usize, &'static str, Option<Value>)>,
    /// A change to one shard's bytes. It is deleted if this gives `None`.
    pub(crate) file_edit: Option<(String, FileEdit)>,
}

pub(crate) type FileEdit = fn(Vec<u8>) -> Option<Vec<u8>>;

impl Draft {
    pub(crate) fn new(recipe: &Recipe) -> Self {
        let mut oracles = BTreeMap::new();
        for (tensor, sequence) in recipe.tensors.iter().zip(recipe.sequences()) {
            let mut bytes = vec![0; tensor.elements() as usize * tensor.dtype.width()];
            sequence.fill(0, &mut bytes);
            oracles.insert(
                tensor.name.clone(),
                Stored {
                    dtype: tensor.dtype,
                    shape: tensor.shape.clone(),
                    bytes,
                },
            );
        }
        Self {
            case: describe(recipe),
            oracles,
            shards: BTreeMap::new(),
            poison: |_| POISON,
            hint_is_evident: recipe.source.is_evident(),
            labels: None,
            has_digests: true,
            record_edit: None,
            file_edit: None,
        }
    }

    pub(crate) fn cut_shards(&mut self) {
        for index in 0..self.case.fragments.len() {
            self.cut_fragment(index);
        }
        self.digest_fragments();
    }

    /// Makes the digests, if there are any, true to the payloads as they are now.
    pub(crate) fn digest_fragments(&mut self) {
        for index in 0..self.case.fragments.len() {
            self.case.fragments[index].fragment_digest =
                self.has_digests.then(|| Digest::of(&self.box_bytes(index)));
        }
    }

    /// Copies a fragment's box from its whole tensor, element by element, into its poisoned payload.
    pub(crate) fn cut_fragment(&mut self, index: usize) {
        let piece = &self.case.fragments[index].piece;
        let (whole, width) = (
            &self.oracles[&piece.logical_tensor_id].bytes,
            piece.dtype.width(),
        );
        let poison = if piece.dtype == Dtype::Bool {
            1
        } else {
            (self.poison)(piece.rank().unwrap_or(0))
        };
        let shard = self.shards.entry(piece.payload_file.clone()).or_default();
        let stored = shard
            .entry(piece.payload_key.clone())
            .or_insert_with(|| Stored {
                dtype: piece.dtype,
                shape: piece.payload_shape().to_vec(),
                bytes: vec![
                    poison;
                    element_count(piece.payload_shape()).unwrap_or(0) as usize * width
                ],
            });
        for (global, at) in positions(piece) {
            stored.bytes[at * width..][..width].copy_from_slice(&whole[global * width..][..width]);
        }
    }

    pub(crate) fn payload(&mut self, index: usize) -> Option<&mut Stored> {
        let piece = &self.case.fragments[index].piece;
        self.shards
            .get_mut(&piece.payload_file)?
            .get_mut(&piece.payload_key)
    }

    /// A fragment's box as its payload has it now.
    pub(crate) fn box_bytes(&self, index: usize) -> Vec<u8> {
        let piece = &self.case.fragments[index].piece;
        let (stored, width) = (
            &self.shards[&piece.payload_file][&piece.payload_key].bytes,
            piece.dtype.width(),
        );
        positions(piece)
            .flat_map(|(_, at)| &stored[at * width..][..width])
            .copied()
            .collect()
    }

    pub(crate) fn finish(mut self) -> CaseFiles {
        let mut files: CaseFiles = self
            .shards
            .iter()
            .map(|(name, shard)| (name.clone(), serialize(shard)))
            .collect();
        if let Some((name, edit)) = self.file_edit.take() {
            let edited = files.remove(&name).and_then(edit);
            files.extend(edited.map(|bytes| (name, bytes)));
        }
        let mut whole = Shard::new();
        for oracle in &mut self.case.oracles {
            let stored = self.oracles[&oracle.logical_tensor_id].clone();
            oracle.sha256 = Digest::of(&stored.bytes).to_string();
            whole.insert(oracle.payload_key.clone(), stored);
        }
        files.insert(self.case.oracle_file.clone(), serialize(&whole));
        files.insert(CASE_FILE.to_owned(), to_canonical_json(&self.into_json()));
        files
    }

    fn into_json(self) -> Value {
        let Self {
            mut case,
            labels,
            record_edit,
            hint_is_evident,
            ..
        } = self;
        let edited_id = record_edit
            .as_ref()
            .map(|(index, ..)| case.fragments[*index].fragment_id.clone());
        seal(&mut case, labels, hint_is_evident);
        let mut json = serde_json::json!(case);
        let edited = case
            .fragments
            .iter()
            .position(|fragment| Some(&fragment.fragment_id) == edited_id.as_ref());
        if let (Some(index), Some((_, pointer, value))) = (edited, record_edit) {
            let record = &mut json["fragments"][index];
            match (record.pointer_mut(pointer), value) {
                (Some(field), Some(value)) => *field = value,
                _ => drop(
                    record
                        .as_object_mut()
                        .and_then(|fields| fields.remove(&pointer[1..])),
                ),
            }
            json["expected_manifest_digest"] = digest_of_records(json["fragments"].clone())
                .to_string()
                .into();
        }
        json
    }
}

/// Each element of a box: its flat position in the whole tensor, and in the payload.
pub(crate) fn positions(piece: &Piece) -> impl Iterator<Item = (usize, usize)> {
    piece.rows().flat_map(|row| {
        (0..row.len).map(move |n| {
            (
                (row.global + n) as usize,
                (row.stored + n * row.step) as usize,
            )
        })
    })
}

/// The manifest digest of ill-typed records, so that a stale digest does not give their fault away.
fn digest_of_records(mut records: Value) -> Digest {
    let list = records
        .as_array_mut()
        .map(Vec::as_mut_slice)
        .unwrap_or_default();
    list.sort_by_key(|record| record["fragment_id"].as_str().map(str::to_owned));
    for record in list.iter_mut().filter_map(Value::as_object_mut) {
        record.retain(|key, _| !key.starts_with("payload_"));
        for field in ["topology_coordinates", "evidence_refs"] {
            record
                .get_mut(field)
                .and_then(Value::as_array_mut)
                .into_iter()
                .for_each(|items| items.sort_by_key(Value::to_string));
        }
    }
    Digest::of(&to_compact_json(&records))
}

fn serialize(shard: &Shard) -> Vec<u8> {
    let views = shard.iter().map(|(key, stored)| {
        let shape = stored.shape.iter().map(|&size| size as usize).collect();
        (
            key,
            TensorView::new(stored.dtype.to_safetensors(), shape, &stored.bytes)
                .expect("a payload's bytes fit its shape"),
        )
    });
    safetensors::serialize(views, None).expect("a generated shard has a small header")
}
