//! Parses the lists of source fragments, target fragments and oracles.

use std::collections::HashSet;

use rayon::prelude::*;
use reshardcheck_core::{Detail, Dtype, Limits, Refusal};
use reshardcheck_support::text::quoted;

use super::faults::RecordFaults;
use super::fragment::FragmentRecord;
use super::object::{Json, ParseWarnings};
use super::piece::PieceRecord;
use super::value::{count, dtype, identifier, per_axis};
use crate::{Fragment, Oracle, Schema, Target};

const MAX_WARNINGS: usize = 16;

pub(super) struct ListParser {
    pub(super) schema: Schema,
    pub(super) limits: Limits,
    pub(super) warnings: ParseWarnings,
}

/// The result of parsing one part of the fragment list. Fragments after the first fault are not
/// kept.
#[derive(Default)]
struct FragmentBatch<'a> {
    ids: Vec<Json<'a>>,
    fragments: Vec<Fragment>,
    fault: Option<Refusal>,
    warnings: ParseWarnings,
}

impl<'a> FragmentBatch<'a> {
    fn parse(values: &[Json<'a>], schema: Schema) -> Result<Self, Refusal> {
        let mut batch = Self::default();
        for &value in values {
            let record = FragmentRecord::split(value, schema, &mut batch.warnings)?;
            batch.ids.push(record.id);
            if batch.fault.is_some() {
                continue;
            }
            match record.check(schema) {
                Ok(fragment) => batch.fragments.push(fragment),
                Err(fault) => batch.fault = Some(fault.within(format!("fragment {}", record.id))),
            }
        }
        Ok(batch)
    }
}

impl ListParser {
    fn records<'a>(&self, value: Json<'a>, field: &str) -> Result<Vec<Json<'a>>, Refusal> {
        let limit = self.limits.fragments;
        // Counting comes first, so that a list past the limit costs no memory.
        if value.text.len() / 2 > limit
            && let Some(counted) = value.list(0).filter(|list| list.len > limit)
        {
            return Err(Detail::MaxFragments.because(format!(
                "{field} has {} records, and the limit is {limit}; --max-fragments raises it",
                counted.len
            )));
        }
        match value.list(limit) {
            Some(list) => Ok(list.items),
            None => Err(value.malformed(format!("{field} is {value}, not a list,"))),
        }
    }

    pub(super) fn fragments(&mut self, value: Json) -> Result<Vec<Fragment>, Refusal> {
        let values = self.records(value, "fragments")?;
        if values.is_empty() {
            return Err(Detail::FragmentSetEmpty.because("the list of fragments is empty"));
        }
        let mut fragments = Vec::new();
        let mut ids = HashSet::new();
        let mut duplicate = None;
        let mut fault = None;
        // The list is parsed in rounds, because locating a missing field scans the document, which
        // is too slow to do for every batch.
        for round in values.chunks(256 * 4 * rayon::current_num_threads()) {
            let batches: Vec<_> = round
                .par_chunks(256)
                .map(|values| FragmentBatch::parse(values, self.schema))
                .collect();
            for batch in batches {
                let batch = batch?;
                for id in batch.ids.iter().filter_map(|id| id.string()) {
                    if !ids.insert(id.clone()) && duplicate.is_none() {
                        let why = format!("two fragments have the id {}", quoted(&id));
                        duplicate = Some(Detail::FragmentIdDuplicate.because(why));
                    }
                }
                fault = fault.or(batch.fault);
                fragments.extend(batch.fragments);
                let room = MAX_WARNINGS.saturating_sub(self.warnings.len());
                self.warnings.extend(batch.warnings.into_iter().take(room));
            }
        }
        duplicate.or(fault).map_or(Ok(fragments), Err)
    }

    pub(super) fn target(&mut self, value: Json) -> Result<Target, Refusal> {
        let mut target = value.object("target")?;
        let world_size = target.required("world_size");
        let fragments = target.required("fragments");
        let layout = target.optional("layout");
        target.finish("the target", &mut self.warnings)?;
        let layout = layout.map(|value| value.typed("layout")).transpose()?;
        let mut pieces = Vec::new();
        let mut fault = None;
        let records = self.records(fragments, "target.fragments")?;
        for (position, value) in records.into_iter().enumerate() {
            let mut object = value.object("a target fragment")?;
            let record = PieceRecord::split(&mut object, Schema::Extended, &mut self.warnings)?;
            object.finish("a target fragment", &mut self.warnings)?;
            // A later record may still lack a field, which takes precedence.
            if fault.is_some() {
                continue;
            }
            match record.check() {
                Ok(piece) => pieces.push(piece),
                Err(found) => fault = Some(found.within(format!("target fragment {position}"))),
            }
        }
        if let Some(fault) = fault {
            return Err(fault);
        }
        if pieces.is_empty() {
            return Err(Detail::FragmentSetEmpty.because("the target's list of fragments is empty"));
        }
        Ok(Target {
            world_size: count(world_size, "target.world_size")?,
            fragments: pieces,
            layout,
        })
    }

    pub(super) fn oracles(&mut self, value: Json) -> Result<Vec<Oracle>, Refusal> {
        let records = self.records(value, "oracles")?;
        records
            .into_iter()
            .map(|value| self.oracle(value))
            .collect()
    }

    fn oracle(&mut self, value: Json) -> Result<Oracle, Refusal> {
        let mut object = value.object("an oracle")?;
        let [tensor, kind, shape, key, sha256] = [
            "logical_tensor_id",
            "dtype",
            "shape",
            "payload_key",
            "sha256",
        ]
        .map(|name| object.required(name));
        object.finish("an oracle", &mut self.warnings)?;
        let mut faults = RecordFaults::default();
        let oracle = Oracle {
            logical_tensor_id: faults.or_default(identifier(tensor, "logical_tensor_id")),
            payload_key: faults.or_default(identifier(key, "payload_key")),
            dtype: faults
                .note(dtype(kind, self.schema))
                .unwrap_or(Dtype::Uint8),
            shape: faults.or_default(per_axis(shape, "shape", None)),
            sha256: faults.or_default(sha256.typed("sha256")),
        };
        let checked = faults.into_result(oracle);
        checked.map_err(|fault| fault.within(format_args!("the oracle of {tensor}")))
    }
}
