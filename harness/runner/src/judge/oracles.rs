//! Reads the right tensors of a case, as a conversion should leave them.

use std::collections::HashMap;

use reshardcheck_case::Oracle;
use reshardcheck_compare::diagnose::CauseFinder;
use reshardcheck_compare::{CheckpointReader, Conversion, TensorValues};
use reshardcheck_core::{Detail, Digest, Dtype, Error};
use reshardcheck_support::SystemError;
use reshardcheck_support::text::quoted;

use super::payload_file::PayloadFile;
use crate::TestCase;

/// A stored tensor of up to this size is read even if it is not the expected one.
const STRAY_BYTES: u64 = 16 << 20;

pub(super) struct Oracles<'a> {
    pub(super) case: &'a TestCase,
    pub(super) conversion: &'a Conversion,
    file: PayloadFile<'a>,
    /// For each of the case's oracles, its place in `file`.
    positions: Vec<usize>,
    by_id: HashMap<&'a str, usize>,
}

/// The oracles, open for reading.
pub(super) struct OracleReader<'a> {
    pub(super) oracles: &'a Oracles<'a>,
    reader: CheckpointReader<'a>,
}

impl<'a> Oracles<'a> {
    pub(super) fn open(case: &'a TestCase, conversion: &'a Conversion) -> Result<Self, Error> {
        let records = &case.record().oracles;
        let file = PayloadFile::of_case(case, &case.record().oracle_file)?;
        let position = |oracle: &Oracle| {
            file.position(&oracle.payload_key)
                .ok_or_else(|| missing(&oracle.logical_tensor_id))
        };
        let positions = records.iter().map(position).collect::<Result<_, _>>()?;
        let ids = records.iter().map(|oracle| &*oracle.logical_tensor_id);
        if let Some([first, second]) = conversion.collision(ids.clone()) {
            let why = format!(
                "--rename gives {} and {} the same name",
                quoted(first),
                quoted(second)
            );
            return Err(Detail::TargetInvalid.because(why).into());
        }
        Ok(Self {
            case,
            conversion,
            file,
            positions,
            by_id: ids.zip(0..).collect(),
        })
    }

    pub(super) fn records(&self) -> &'a [Oracle] {
        &self.case.record().oracles
    }

    pub(super) fn index_of(&self, id: &str) -> Result<usize, Error> {
        self.by_id.get(id).copied().ok_or_else(|| missing(id))
    }

    /// Whether a tensor of dtype `own` may be written as `written`. A cast need not widen.
    pub(super) fn allows_dtype(&self, name: &str, own: Dtype, written: Dtype) -> bool {
        let converted = self.conversion.dtype_of(name, own);
        written == converted || written == own && own.width() < converted.width()
    }

    /// Whether a tensor is small enough to read. A sparse file can declare more than could be read in any
    /// useful time.
    pub(super) fn is_worth_reading(&self, bytes: u64) -> bool {
        bytes <= STRAY_BYTES.max(self.case.tensor_bytes().saturating_mul(8))
    }

    pub(super) fn reader(&'a self) -> OracleReader<'a> {
        OracleReader {
            oracles: self,
            reader: self.file.reader(),
        }
    }
}

fn missing(id: &str) -> Error {
    Detail::OracleMissing
        .because(format!("tensor {} has no oracle", quoted(id)))
        .into()
}

impl OracleReader<'_> {
    /// Returns what an oracle may be in `dtype`: itself, or each way to round it. The first is the usual one.
    pub(super) fn expectations(&self, oracle: usize, dtype: Dtype) -> Vec<TensorValues<'_>> {
        let values = self.values(oracle);
        match self.oracles.conversion.cast {
            Some(cast) if dtype != values.dtype() => values.roundings(cast),
            _ => vec![values],
        }
    }

    pub(super) fn expected(&self, oracle: usize, dtype: Dtype) -> TensorValues<'_> {
        self.expectations(oracle, dtype).swap_remove(0)
    }

    /// Returns what was written for an oracle, under its name and fit to be compared with it.
    pub(super) fn comparable<'w>(
        &self,
        oracle: usize,
        written: TensorValues<'w>,
    ) -> TensorValues<'w> {
        let record = &self.oracles.records()[oracle];
        let written = written.named(&record.logical_tensor_id);
        match self.oracles.conversion.cast {
            // This only makes all NaNs alike.
            Some(cast) if written.dtype() != record.dtype => written.rounded(cast),
            _ => written,
        }
    }

    pub(super) fn tracer<'t>(&'t self, written: Vec<TensorValues<'t>>) -> CauseFinder<'t> {
        let right = (0..self.oracles.positions.len()).map(|oracle| self.values(oracle));
        CauseFinder::new(
            right.collect(),
            written,
            self.oracles.conversion.cast.is_some(),
        )
    }

    pub(super) fn values(&self, oracle: usize) -> TensorValues<'_> {
        let id = &self.oracles.records()[oracle].logical_tensor_id;
        self.reader.values(self.oracles.positions[oracle]).named(id)
    }
}

/// Returns the digest of the values. `equal_to` is an oracle that the values were found to equal, whose digest
/// then saves hashing them.
pub(super) fn digest_of(
    values: &TensorValues,
    equal_to: Option<&Oracle>,
) -> Result<Digest, SystemError> {
    let is_same =
        |oracle: &&Oracle| oracle.dtype == values.dtype() && oracle.shape == values.shape();
    let known = equal_to
        .filter(is_same)
        .and_then(|oracle| Digest::parse(&oracle.sha256));
    known.map_or_else(|| values.digest(), Ok)
}
