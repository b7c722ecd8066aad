//! Finds the causes of wrong tensors by searching the right tensors of a whole checkpoint.

use std::collections::{HashMap, HashSet};
use std::slice;

use reshardcheck_core::{Dtype, Region};
use reshardcheck_support::SystemError;

use super::blocks::BlockSearch;
use super::cause::Cause;
use super::differences::{ElementDifferences, SAMPLE_LEN};
use super::elements::bit_patterns;
use super::fills::FillValues;
use super::grid::Grid;
use super::line_hashes::{IndexedTensors, LineHashes, LineIndex};
use super::lines::LineSearch;
use super::match_evidence::MatchEvidence;
use super::model_terms::in_model_terms;
use super::moves::TracedMoves;
use super::orders::{interleaving, is_transposed_in_any};
use super::origins::OriginIndex;
use super::shapes;
use crate::{Cast, TensorValues, is_castable};

/// The search for blocks covers neighbouring tensors up to this many times the wrong tensor's size,
/// which keeps the total time linear.
const SEARCHED_SIZE_FACTOR: u64 = 3;
/// The first wrong tensors may search this many more bytes between them, which is enough to search
/// all of a small model.
const SPARE_BYTES: u64 = 256 << 20;
/// Opening a tensor costs about as much as searching this many bytes.
const BYTES_PER_TENSOR: u64 = 16 << 10;

/// Facts about a wrong tensor that are known only when it belongs to a case.
#[derive(Default)]
pub struct CaseClues {
    /// The values that occur in the source's padding and not in the tensor.
    pub padding: HashSet<u64>,
    /// The regions into which the source cuts the tensor, and those into which the target cuts it.
    pub cuts: Vec<Vec<Region>>,
}

/// Explains wrong tensors, and keeps the indexes that all of them share.
pub struct CauseFinder<'a> {
    right: Vec<TensorValues<'a>>,
    /// The tensors under test, by name.
    written: HashMap<String, TensorValues<'a>>,
    allows_casts: bool,
    origins: HashMap<Dtype, OriginIndex<'a>>,
    spare_bytes: u64,
}

/// A wrong tensor, with what the searches need to know about it.
#[derive(Clone, Copy)]
struct WrongTensor<'s, 'a> {
    actual: &'s TensorValues<'a>,
    /// The right tensor, or `None` if no tensor of this shape was expected.
    expected: Option<&'s TensorValues<'a>>,
    fills: FillValues<'s>,
    evidence: MatchEvidence,
}

impl<'a> CauseFinder<'a> {
    /// Prepares to explain tensors of `written`. With `allows_casts`, a wrong value may also be a
    /// rounded value of a right tensor.
    pub fn new(
        right: Vec<TensorValues<'a>>,
        written: Vec<TensorValues<'a>>,
        allows_casts: bool,
    ) -> Self {
        let named = |values: TensorValues<'a>| (values.name().to_owned(), values);
        Self {
            right,
            written: written.into_iter().map(named).collect(),
            allows_casts,
            origins: HashMap::new(),
            spare_bytes: SPARE_BYTES,
        }
    }

    /// Explains the differences between two tensors of one dtype and shape.
    pub fn explain(
        &mut self,
        expected: &TensorValues<'a>,
        actual: &TensorValues<'a>,
        differences: &ElementDifferences,
        clues: &CaseClues,
    ) -> Result<Vec<Cause>, SystemError> {
        if let Some(mistake) = differences.mistake() {
            return Ok(vec![Cause::Arithmetic(mistake)]);
        }
        let wrong_tensor = WrongTensor {
            actual,
            expected: Some(expected),
            fills: FillValues {
                dtype: actual.dtype(),
                padding: &clues.padding,
            },
            evidence: MatchEvidence::of(actual.dtype(), &differences.sample),
        };
        if differences.filled() == differences.wrong {
            return Ok(differences.fill_causes(actual, true));
        }
        if let Some(causes) = self.explain_as_copy(wrong_tensor)? {
            return Ok(causes);
        }
        if differences.has_drifted() {
            return Ok(Vec::new());
        }
        let is_reordered = differences.is_permutation()
            && wrong_tensor.evidence.is_significant(differences.wrong, 1);
        if is_reordered && is_transposed_in_any(expected, actual, &clues.cuts)? {
            return Ok(vec![Cause::Transposed]);
        }
        let hashes = LineHashes::of(actual)?;
        let right_hashes = LineHashes::of(expected)?;
        if is_reordered
            && let Some(cause) = interleaving(expected, actual, [&right_hashes, &hashes])?
        {
            return Ok(in_model_terms(actual.name(), vec![cause], false));
        }
        let mut traced = self.trace(wrong_tensor, &hashes, Some(right_hashes))?;
        // Where many wrong values come from nowhere, the few that match something may do so by chance.
        let is_well_explained =
            4 * (traced.elements() + differences.filled()) >= 3 * differences.wrong;
        if !is_well_explained {
            traced
                .moves
                .retain(|found| wrong_tensor.evidence.is_certain(found.here.elements()));
        }
        // A fill explains nothing that a move does: real weights have zeros of their own.
        let mut causes = differences.fill_causes(
            actual,
            is_well_explained && traced.elements() < differences.wrong,
        );
        causes.extend(traced.causes(actual, differences.is_permutation()));
        if is_reordered && !traced.is_complete {
            causes.push(Cause::Shuffled(differences.wrong));
        }
        Ok(in_model_terms(actual.name(), causes, false))
    }

    /// Explains a tensor that has the dtype of `expected` and another shape.
    pub fn explain_misshapen(
        &mut self,
        expected: &TensorValues<'a>,
        actual: &TensorValues<'a>,
        clues: &CaseClues,
    ) -> Result<Vec<Cause>, SystemError> {
        let fills = FillValues {
            dtype: actual.dtype(),
            padding: &clues.padding,
        };
        match shapes::explain(expected, actual, fills)? {
            Some(cause) => Ok(in_model_terms(actual.name(), vec![cause], false)),
            None => self.explain_unexpected(actual),
        }
    }

    /// Finds where the values came from in a tensor that has no counterpart of its name and shape.
    pub fn explain_unexpected(
        &mut self,
        actual: &TensorValues<'a>,
    ) -> Result<Vec<Cause>, SystemError> {
        let dtype = actual.dtype();
        let prefix = actual.to_vec(0..actual.elements().min(SAMPLE_LEN as u64))?;
        let wrong_tensor = WrongTensor {
            actual,
            expected: None,
            fills: FillValues {
                dtype,
                padding: &HashSet::new(),
            },
            evidence: MatchEvidence::of(dtype, &bit_patterns(&prefix, dtype.width())),
        };
        if let Some(causes) = self.explain_as_copy(wrong_tensor)? {
            return Ok(causes);
        }
        let mut traced = self.trace(wrong_tensor, &LineHashes::of(actual)?, None)?;
        if !traced.is_complete {
            traced
                .moves
                .retain(|found| wrong_tensor.evidence.is_certain(found.here.elements()));
        }
        Ok(traced.causes(actual, false))
    }

    /// Returns a right tensor that equals `values` and has another name.
    pub fn twin_of(
        &mut self,
        values: &TensorValues,
    ) -> Result<Option<TensorValues<'a>>, SystemError> {
        Ok(self.origins(values.dtype()).twin_of(values)?.cloned())
    }

    fn explain_as_copy(
        &mut self,
        wrong_tensor: WrongTensor<'_, 'a>,
    ) -> Result<Option<Vec<Cause>>, SystemError> {
        let actual = wrong_tensor.actual;
        if !wrong_tensor
            .evidence
            .is_significant(actual.elements(), self.right.len() as u64)
        {
            return Ok(None);
        }
        let Some(twin) = self.twin_of(actual)? else {
            return Ok(None);
        };
        let is_mutual = match self.written.get(twin.name()).zip(wrong_tensor.expected) {
            Some((written, expected)) => written.equals(expected)?,
            None => false,
        };
        let causes = vec![Cause::Twin(twin.name().to_owned())];
        Ok(Some(in_model_terms(actual.name(), causes, is_mutual)))
    }

    /// Runs the searches, cheapest first, until one explains every wrong element.
    fn trace(
        &mut self,
        wrong_tensor: WrongTensor<'_, 'a>,
        hashes: &LineHashes,
        right_hashes: Option<LineHashes>,
    ) -> Result<TracedMoves<'a>, SystemError> {
        let actual = wrong_tensor.actual;
        let mut by_lines = TracedMoves::default();
        if let Some(grid) = Grid::of(actual) {
            let search = LineSearch {
                actual: hashes,
                expected: right_hashes.as_ref(),
                grid,
                width: actual.dtype().width(),
                evidence: wrong_tensor.evidence,
            };
            let own_index = LineIndex::new(right_hashes.iter().cloned().collect());
            let own = IndexedTensors {
                index: &own_index,
                tensors: wrong_tensor.expected.map_or(&[], slice::from_ref),
            };
            by_lines = search.trace(slice::from_ref(&own));
            if !by_lines.is_complete {
                by_lines = search.trace(&[own, self.origins(actual.dtype()).indexed()?]);
            }
        }
        if by_lines.is_complete {
            return Ok(by_lines);
        }
        let search = BlockSearch {
            actual,
            expected: wrong_tensor.expected,
            origins: self.neighbours(wrong_tensor),
            fills: wrong_tensor.fills,
            evidence: wrong_tensor.evidence,
        };
        Ok(by_lines.or_better(search.trace()?))
    }

    /// Returns the tensors to search for blocks, starting with the expected one.
    fn neighbours(&mut self, wrong_tensor: WrongTensor<'_, 'a>) -> Vec<TensorValues<'a>> {
        let actual = wrong_tensor.actual;
        let own_share = SEARCHED_SIZE_FACTOR * actual.bytes();
        let allowed = own_share + self.spare_bytes;
        let mut spent = 0;
        let mut neighbours: Vec<_> = wrong_tensor.expected.into_iter().cloned().collect();
        for other in self.origins(actual.dtype()).around(actual.name()) {
            if wrong_tensor.expected.is_some() && other.name() == actual.name() {
                continue;
            }
            let cost = other.bytes().max(BYTES_PER_TENSOR);
            if spent + cost > allowed {
                break;
            }
            spent += cost;
            neighbours.push(other.clone());
        }
        self.spare_bytes -= spent.saturating_sub(own_share);
        neighbours
    }

    fn origins(&mut self, dtype: Dtype) -> &mut OriginIndex<'a> {
        let cast = Cast::to(dtype).filter(|_| self.allows_casts);
        let in_dtype = |values: &TensorValues<'a>| match cast {
            _ if values.dtype() == dtype => Some(values.clone()),
            Some(cast) if is_castable(values.dtype()) => Some(values.rounded(cast)),
            _ => None,
        };
        let entry = self.origins.entry(dtype);
        entry.or_insert_with(|| OriginIndex::new(self.right.iter().filter_map(in_dtype).collect()))
    }
}
