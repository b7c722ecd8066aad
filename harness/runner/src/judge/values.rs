//! Compares written chunks with the oracles, and explains the first that is wrong.

use std::collections::BTreeSet;

use rayon::prelude::*;
use reshardcheck_compare::diagnose::{Cause, ElementDifferences};
use reshardcheck_compare::{CheckpointReader, TensorValues};
use reshardcheck_core::{Piece, Region};
use reshardcheck_report::Canvas;
use reshardcheck_support::SystemError;

use super::clues;
use super::finding::{Finding, Whereabouts, WrongValues};
use super::oracles::OracleReader;

/// A case smaller than this is judged on the calling thread.
const PARALLEL_BYTES: u64 = 4 << 20;

/// A written tensor that has its oracle's shape and an allowed dtype.
#[derive(Clone, Copy)]
pub(super) struct Pairing {
    pub(super) written: usize,
    pub(super) oracle: usize,
}

pub(super) struct ValueCheck<'a> {
    oracles: &'a OracleReader<'a>,
    written: &'a CheckpointReader<'a>,
    pairings: &'a [Pairing],
    /// For each pairing, its chunks that are wrong.
    wrong: Vec<Vec<usize>>,
}

/// Returns the least number of items for one thread, so that a small case stays on the calling thread.
pub(super) fn items_per_thread(oracles: &OracleReader) -> usize {
    if oracles.oracles.case.tensor_bytes() < PARALLEL_BYTES {
        usize::MAX
    } else {
        1
    }
}

impl<'a> ValueCheck<'a> {
    pub(super) fn run(
        oracles: &'a OracleReader<'a>,
        written: &'a CheckpointReader<'a>,
        pairings: &'a [Pairing],
    ) -> Result<Self, SystemError> {
        let mut check = Self {
            oracles,
            written,
            pairings,
            wrong: Vec::new(),
        };
        let each = pairings.par_iter().with_min_len(items_per_thread(oracles));
        check.wrong = each
            .map(|&pairing| check.wrong_chunks(pairing))
            .collect::<Result<_, _>>()?;
        Ok(check)
    }

    pub(super) fn is_all_right(&self) -> bool {
        self.wrong.iter().all(Vec::is_empty)
    }

    fn wrong_chunks(&self, pairing: Pairing) -> Result<Vec<usize>, SystemError> {
        let whole = self
            .oracles
            .comparable(pairing.oracle, self.written.values(pairing.written));
        let expectations = self.oracles.expectations(pairing.oracle, whole.dtype());
        let is_right = |region: &Region, actual: &TensorValues| -> Result<bool, SystemError> {
            for expected in &expectations {
                if expected.cropped(region).equals(actual)? {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        // Reading all chunks together is quicker than one by one, when they are columns.
        if self.written.is_whole(pairing.written)?
            && is_right(&Region::whole(whole.shape()), &whole)?
        {
            return Ok(Vec::new());
        }
        let mut wrong = Vec::new();
        for &chunk in self.written.chunks_of(pairing.written) {
            let actual = self
                .oracles
                .comparable(pairing.oracle, self.written.chunk_values(chunk));
            if !is_right(self.region_of(chunk), &actual)? {
                wrong.push(chunk);
            }
        }
        Ok(wrong)
    }

    fn region_of(&self, chunk: usize) -> &'a Region {
        &self.written.checkpoint().chunks[chunk].region
    }

    /// Returns the oracle with the wrong chunks laid over it. Of several replicas, the first counts.
    fn as_written(&self, pairing: Pairing, wrong: &[usize]) -> TensorValues<'a> {
        let mut seen = BTreeSet::new();
        let mut distinct = wrong.to_vec();
        distinct.retain(|&chunk| seen.insert(self.region_of(chunk)));
        let top = self.written.values_from(pairing.written, &distinct);
        let top = self.oracles.comparable(pairing.oracle, top);
        self.oracles
            .expected(pairing.oracle, top.dtype())
            .overlaid(&top)
    }

    /// Describes the first wrong chunk, if there is one. `target` is the layout to draw.
    pub(super) fn finding(
        &self,
        target: &[Piece],
        place_of: impl Fn(usize) -> Whereabouts,
    ) -> Result<Option<Finding>, SystemError> {
        let all = self.pairings.iter().copied().zip(&self.wrong);
        let all: Vec<_> = all.filter(|(_, chunks)| !chunks.is_empty()).collect();
        let Some(&(pairing, chunks)) = all.iter().min_by_key(|(_, chunks)| chunks[0]) else {
            return Ok(None);
        };
        let case = self.oracles.oracles.case;
        let actual = self.as_written(pairing, chunks);
        let expected = self.oracles.expected(pairing.oracle, actual.dtype());
        let region = self.region_of(chunks[0]);
        let first = self
            .oracles
            .comparable(pairing.oracle, self.written.chunk_values(chunks[0]));

        let mut canvas = Canvas::new(expected.name(), expected.shape(), case.record(), target);
        let width = expected.dtype().width();
        expected.scan_with(&actual, |position, right, got| {
            canvas.mark(position, right, got, width)
        })?;

        let clues = clues::gather(case, &expected, target)?;
        let tally = ElementDifferences::with_padding(&expected, &actual, &clues.padding)?;
        let written = all
            .iter()
            .map(|&(pairing, chunks)| self.as_written(pairing, chunks));
        let causes = self
            .oracles
            .tracer(written.collect())
            .explain(&expected, &actual, &tally, &clues)?;
        Ok(Some(Finding::WrongValues(Box::new(WrongValues {
            tensor: expected.name().to_owned(),
            region: Some(region.clone()).filter(|region| *region.extent != *expected.shape()),
            place: place_of(chunks[0]),
            tally: ElementDifferences::of(&expected.cropped(region), &first)?
                .shifted(&region.offset),
            wrong_regions: all.iter().map(|(_, chunks)| chunks.len()).sum(),
            wrong_tensors: all.len(),
            causes,
            picture: canvas.finish(),
        }))))
    }
}

/// Explains what is in a tensor of the wrong shape that should have held `region` of an oracle.
pub(super) fn explain_misshapen<'a>(
    oracles: &'a OracleReader<'a>,
    oracle: usize,
    region: &Region,
    written: TensorValues<'a>,
) -> Result<Vec<Cause>, SystemError> {
    let record = &oracles.oracles.records()[oracle];
    if !oracles
        .oracles
        .allows_dtype(&record.logical_tensor_id, record.dtype, written.dtype())
        || !oracles.oracles.is_worth_reading(written.bytes())
    {
        return Ok(Vec::new());
    }
    let actual = oracles.comparable(oracle, written);
    let whole = oracles.expected(oracle, actual.dtype());
    if region.elements() < whole.elements() && whole.equals(&actual)? {
        return Ok(vec![Cause::Uncut]);
    }
    let clues = clues::gather(oracles.oracles.case, &whole, &[])?;
    oracles
        .tracer(Vec::new())
        .explain_misshapen(&whole.cropped(region), &actual, &clues)
}
