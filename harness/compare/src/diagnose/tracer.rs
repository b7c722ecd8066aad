//! Finds the causes of wrong tensors, among the right tensors of a whole checkpoint.

use std::collections::{HashMap, HashSet};
use std::slice;

use reshardcheck_core::{Dtype, Region};
use reshardcheck_support::SystemError;

use super::blocks::BlockSearch;
use super::cause::Cause;
use super::chance::Chance;
use super::donors::Donors;
use super::elements::patterns;
use super::fills::FillValues;
use super::fingerprints::{Fingerprints, Indexed, LineIndex};
use super::grid::Grid;
use super::lines::LineSearch;
use super::model_terms::in_model_terms;
use super::moves::Traced;
use super::orders::{interleaving, is_transposed_in_any};
use super::shapes;
use super::tally::{SAMPLE_LEN, Tally};
use crate::{Cast, TensorValues, is_castable};

/// Blocks are looked for in neighbouring tensors of this many times the wrong one's bytes, which
/// keeps the whole search linear.
const NEIGHBOURHOOD: u64 = 3;
/// Beyond that, the first wrong tensors share this many bytes, enough to search a small model whole.
const SPARE_BYTES: u64 = 256 << 20;
/// Opening a tensor costs about as much as searching this many bytes.
const BYTES_PER_TENSOR: u64 = 16 << 10;

/// What only a case can tell about a wrong tensor.
#[derive(Default)]
pub struct Clues {
    /// The values in the source's padding that the tensor does not have.
    pub padding: HashSet<u64>,
    /// The ways in which the tensor is cut: the source's regions and the target's.
    pub cuts: Vec<Vec<Region>>,
}

pub struct Tracer<'a> {
    right: Vec<TensorValues<'a>>,
    /// The other side's tensors, by name.
    written: HashMap<String, TensorValues<'a>>,
    allows_casts: bool,
    donors: HashMap<Dtype, Donors<'a>>,
    spare_bytes: u64,
}

/// One wrong tensor.
#[derive(Clone, Copy)]
struct WrongTensor<'s, 'a> {
    actual: &'s TensorValues<'a>,
    /// `None` if no tensor of its shape was expected.
    expected: Option<&'s TensorValues<'a>>,
    fills: FillValues<'s>,
    chance: Chance,
}

impl<'a> Tracer<'a> {
    /// With `allows_casts`, wrong values may also be those of a right tensor, rounded.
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
            donors: HashMap::new(),
            spare_bytes: SPARE_BYTES,
        }
    }

    /// Why two tensors of one dtype and shape differ as their `tally` says.
    pub fn explain(
        &mut self,
        expected: &TensorValues<'a>,
        actual: &TensorValues<'a>,
        tally: &Tally,
        clues: &Clues,
    ) -> Result<Vec<Cause>, SystemError> {
        if let Some(mistake) = tally.mistake() {
            return Ok(vec![Cause::Arithmetic(mistake)]);
        }
        let suspect = WrongTensor {
            actual,
            expected: Some(expected),
            fills: FillValues {
                dtype: actual.dtype(),
                padding: &clues.padding,
            },
            chance: Chance::of(actual.dtype(), &tally.sample),
        };
        if tally.filled() == tally.wrong {
            return Ok(tally.fill_causes(actual, true));
        }
        if let Some(causes) = self.as_twin(suspect)? {
            return Ok(causes);
        }
        if tally.has_drifted() {
            return Ok(Vec::new());
        }
        let is_reordered = tally.is_permutation() && suspect.chance.is_telling(tally.wrong, 1);
        if is_reordered && is_transposed_in_any(expected, actual, &clues.cuts)? {
            return Ok(vec![Cause::Transposed]);
        }
        let prints = Fingerprints::of(actual)?;
        let right_prints = Fingerprints::of(expected)?;
        if is_reordered
            && let Some(cause) = interleaving(expected, actual, [&right_prints, &prints])?
        {
            return Ok(in_model_terms(actual.name(), vec![cause], false));
        }
        let mut traced = self.trace(suspect, &prints, Some(right_prints))?;
        // Where many wrong values come from nowhere, the few that match something may do so by chance.
        let is_well_explained = 4 * (traced.elements() + tally.filled()) >= 3 * tally.wrong;
        if !is_well_explained {
            traced
                .moves
                .retain(|found| suspect.chance.is_certain(found.here.elements()));
        }
        // A fill explains nothing that a move does: real weights have zeros of their own.
        let mut causes =
            tally.fill_causes(actual, is_well_explained && traced.elements() < tally.wrong);
        causes.extend(traced.causes(actual, tally.is_permutation()));
        if is_reordered && !traced.is_complete {
            causes.push(Cause::Scrambled(tally.wrong));
        }
        Ok(in_model_terms(actual.name(), causes, false))
    }

    /// What a tensor holds that has the dtype of `expected` and another shape.
    pub fn explain_misshapen(
        &mut self,
        expected: &TensorValues<'a>,
        actual: &TensorValues<'a>,
        clues: &Clues,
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

    /// Where the values of a tensor come from that has no counterpart of its name and shape.
    pub fn explain_unexpected(
        &mut self,
        actual: &TensorValues<'a>,
    ) -> Result<Vec<Cause>, SystemError> {
        let dtype = actual.dtype();
        let opening = actual.to_vec(0..actual.elements().min(SAMPLE_LEN as u64))?;
        let suspect = WrongTensor {
            actual,
            expected: None,
            fills: FillValues {
                dtype,
                padding: &HashSet::new(),
            },
            chance: Chance::of(dtype, &patterns(&opening, dtype.width())),
        };
        if let Some(causes) = self.as_twin(suspect)? {
            return Ok(causes);
        }
        let mut traced = self.trace(suspect, &Fingerprints::of(actual)?, None)?;
        if !traced.is_complete {
            traced
                .moves
                .retain(|found| suspect.chance.is_certain(found.here.elements()));
        }
        Ok(traced.causes(actual, false))
    }

    /// A right tensor of another name that equals `values`.
    pub fn twin_of(
        &mut self,
        values: &TensorValues,
    ) -> Result<Option<TensorValues<'a>>, SystemError> {
        Ok(self.donors(values.dtype()).twin_of(values)?.cloned())
    }

    fn as_twin(&mut self, suspect: WrongTensor<'_, 'a>) -> Result<Option<Vec<Cause>>, SystemError> {
        let actual = suspect.actual;
        if !suspect
            .chance
            .is_telling(actual.elements(), self.right.len() as u64)
        {
            return Ok(None);
        }
        let Some(twin) = self.twin_of(actual)? else {
            return Ok(None);
        };
        let is_mutual = match self.written.get(twin.name()).zip(suspect.expected) {
            Some((written, expected)) => written.equals(expected)?,
            None => false,
        };
        let causes = vec![Cause::Twin(twin.name().to_owned())];
        Ok(Some(in_model_terms(actual.name(), causes, is_mutual)))
    }

    /// The cheapest search first, until one explains everything.
    fn trace(
        &mut self,
        suspect: WrongTensor<'_, 'a>,
        prints: &Fingerprints,
        right_prints: Option<Fingerprints>,
    ) -> Result<Traced<'a>, SystemError> {
        let actual = suspect.actual;
        let mut by_lines = Traced::default();
        if let Some(grid) = Grid::of(actual) {
            let search = LineSearch {
                actual: prints,
                expected: right_prints.as_ref(),
                grid,
                width: actual.dtype().width(),
                chance: suspect.chance,
            };
            let own_index = LineIndex::new(right_prints.iter().cloned().collect());
            let own = Indexed {
                index: &own_index,
                tensors: suspect.expected.map_or(&[], slice::from_ref),
            };
            by_lines = search.trace(slice::from_ref(&own));
            if !by_lines.is_complete {
                by_lines = search.trace(&[own, self.donors(actual.dtype()).indexed()?]);
            }
        }
        if by_lines.is_complete {
            return Ok(by_lines);
        }
        let search = BlockSearch {
            actual,
            expected: suspect.expected,
            donors: self.neighbours(suspect),
            fills: suspect.fills,
            chance: suspect.chance,
        };
        Ok(by_lines.or_better(search.trace()?))
    }

    /// The tensors to search for blocks, the right one first.
    fn neighbours(&mut self, suspect: WrongTensor<'_, 'a>) -> Vec<TensorValues<'a>> {
        let actual = suspect.actual;
        let own_share = NEIGHBOURHOOD * actual.bytes();
        let allowed = own_share + self.spare_bytes;
        let mut spent = 0;
        let mut neighbours: Vec<_> = suspect.expected.into_iter().cloned().collect();
        for other in self.donors(actual.dtype()).around(actual.name()) {
            if suspect.expected.is_some() && other.name() == actual.name() {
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

    fn donors(&mut self, dtype: Dtype) -> &mut Donors<'a> {
        let cast = Cast::to(dtype).filter(|_| self.allows_casts);
        let in_dtype = |values: &TensorValues<'a>| match cast {
            _ if values.dtype() == dtype => Some(values.clone()),
            Some(cast) if is_castable(values.dtype()) => Some(values.rounded(cast)),
            _ => None,
        };
        let entry = self.donors.entry(dtype);
        entry.or_insert_with(|| Donors::new(self.right.iter().filter_map(in_dtype).collect()))
    }
}
