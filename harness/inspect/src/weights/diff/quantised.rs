//! Compares the quantised weights of one side with the plain weights of the other.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use rayon::prelude::*;
use reshardcheck_compare::diagnose::{Cause, QuantisationMistake};
use reshardcheck_compare::quantised::{
    Neighbour, QuantisedDifferences, QuantisedTensor, UnfitScales, explain,
};
use reshardcheck_compare::{TensorValues, is_castable};
use reshardcheck_formats::model_view::{
    Quantisation, QuantisedWeight, is_activation_scale, quantisation_config,
};
use reshardcheck_support::SystemError;

use super::report::{DiffReport, Difference, DifferenceKind, TensorFinding};
use super::unbounded::refuse_unbounded;
use super::unjudged::{ByName, Unjudged};
use crate::weights::error::WeightsError;
use crate::weights::meter::Meter;
use crate::weights::open::Weights;

/// A wrong weight is compared with this many others on each side of it, in the order of their names.
const NEIGHBOURS_EACH_WAY: usize = 16;

/// A quantised weight and its plain counterpart on the other side.
struct WeightPair<'a> {
    name: String,
    /// The index of the quantised side, which is 0 for A.
    side: usize,
    codes: &'a TensorValues<'a>,
    quantised: Result<QuantisedTensor<'a>, UnfitScales>,
    original: &'a TensorValues<'a>,
}

/// What is wrong with one quantised weight.
enum QuantisedFinding {
    /// The config does not say that any weight is quantised. This is reported for one weight only.
    Undeclared,
    UnfitScales(UnfitScales),
    OtherShape {
        quantised: Vec<u64>,
        original: Vec<u64>,
    },
    Values {
        differences: Box<QuantisedDifferences>,
        cause: Option<Cause>,
    },
}

/// Judges each weight that only one side has quantised, and takes its tensors out of `unjudged`.
pub(super) fn compare<'a>(
    sides: [&Weights; 2],
    unjudged: &mut Unjudged<'a>,
    report: &mut DiffReport,
    meter: &dyn Meter,
) -> Result<(), WeightsError> {
    let weights = sides.map(quantised_weights);
    refuse_unbounded(sides, &weights, unjudged)?;
    let mut pairs = take_pairs(0, &weights, &mut unjudged.a, &mut unjudged.b);
    pairs.extend(take_pairs(1, &weights, &mut unjudged.b, &mut unjudged.a));
    if pairs.is_empty() {
        return Ok(());
    }
    for (side, tensors) in [(0, &mut unjudged.a), (1, &mut unjudged.b)] {
        // These were measured on activations, so no weight says what they should be.
        if weights[1 - side].is_empty() {
            let scales = tensors.keys().filter(|name| is_activation_scale(name));
            report.not_compared.extend(scales.map(ToString::to_string));
            tensors.retain(|name, _| !is_activation_scale(name));
        }
    }

    meter.begin(
        "dequantising",
        pairs.iter().map(|pair| pair.original.bytes()).sum(),
    );
    let findings = pairs.par_iter().map(|pair| pair.compare(meter));
    let mut findings: Vec<Option<QuantisedFinding>> = findings.collect::<Result<_, _>>()?;
    excuse_shared_scales(&pairs, &mut findings)?;

    let is_right: Vec<bool> = findings.iter().map(Option::is_none).collect();
    findings
        .par_iter_mut()
        .enumerate()
        .try_for_each(|(at, finding)| {
            if let (Some(QuantisedFinding::Values { cause, .. }), Ok(quantised)) =
                (finding, &pairs[at].quantised)
            {
                *cause = explain(
                    quantised,
                    pairs[at].original,
                    &neighbours(&pairs, &is_right, at),
                )?;
            }
            Ok::<_, SystemError>(())
        })?;
    if config_ignores_scales(sides[pairs[0].side]) {
        findings[0].get_or_insert(QuantisedFinding::Undeclared);
    }

    for (pair, finding) in pairs.iter().zip(findings) {
        let Some(finding) = finding else {
            report.equal_tensors += 1;
            report.within_one_step += 1;
            continue;
        };
        let [a, b] = if pair.side == 0 {
            [pair.codes, pair.original]
        } else {
            [pair.original, pair.codes]
        };
        let mut difference = Difference::new(a, b, DifferenceKind::Found(Box::new(finding)));
        difference.name = pair.name.clone();
        report.different.push(difference);
    }
    Ok(())
}

/// Returns a side's quantised weights by name. A tied head is the embedding under the head's name.
fn quantised_weights(side: &Weights) -> BTreeMap<String, QuantisedWeight> {
    let mut weights: BTreeMap<String, QuantisedWeight> = side
        .quantised
        .iter()
        .map(|weight| (weight.name.clone(), weight.clone()))
        .collect();
    if let Some(config) = side.config.as_ref().map(|found| &found.config)
        && config.is_tied()
        && let Some(embedding) = weights
            .get(&config.embedding_name())
            .filter(|weight| weight.scales.is_none())
    {
        let head = QuantisedWeight {
            name: config.head_name(),
            codes: config.head_name(),
            ..embedding.clone()
        };
        weights.insert(config.head_name(), head);
    }
    weights
}

/// Returns whether a checkpoint has a `config.json` of its own that tells no loader to apply scales.
fn config_ignores_scales(side: &Weights) -> bool {
    side.config.as_ref().is_some_and(|found| {
        // NVIDIA's Model Optimizer describes the quantisation in a file of its own.
        let is_alone = |file: &Path| !file.with_file_name("hf_quant_config.json").exists();
        found.file().is_some_and(is_alone) && quantisation_config(&found.config).is_none()
    })
}

/// Takes out each weight that `ours` has quantised and `theirs` has as plain floats.
fn take_pairs<'a>(
    side: usize,
    weights: &[BTreeMap<String, QuantisedWeight>; 2],
    ours: &mut ByName<'a>,
    theirs: &mut ByName<'a>,
) -> Vec<WeightPair<'a>> {
    let mut pairs = Vec::new();
    for (name, weight) in &weights[side] {
        let (Some(&codes), Some(&original)) = (ours.get(&*weight.codes), theirs.get(&**name))
        else {
            continue;
        };
        if weights[1 - side].contains_key(name) || !is_castable(original.dtype()) {
            continue;
        }
        let scales = weight
            .scales
            .as_ref()
            .and_then(|scales| ours.get(&**scales));
        let mut quantised = match (weight.quantisation, scales) {
            (Quantisation::Float8 { block }, Some(scales)) => {
                QuantisedTensor::float8(codes, scales, block)
            }
            (Quantisation::Mxfp4, Some(scales)) => {
                QuantisedTensor::mxfp4(codes, &weight.shape, scales)
            }
            (Quantisation::Ggml(stored), _) => match QuantisedTensor::ggml(codes, stored) {
                Some(quantised) => Ok(quantised),
                None => continue,
            },
            (_, None) => continue,
        };
        if weight.is_transposed {
            quantised = quantised.map(QuantisedTensor::of_transposed);
        }
        for stored in weight.scales.iter().chain([&weight.codes]) {
            ours.remove(&**stored);
        }
        theirs.remove(&**name);
        pairs.push(WeightPair {
            name: name.clone(),
            side,
            codes,
            quantised,
            original,
        });
    }
    pairs
}

impl WeightPair<'_> {
    fn compare(&self, meter: &dyn Meter) -> Result<Option<QuantisedFinding>, SystemError> {
        let quantised = match &self.quantised {
            Ok(quantised) => quantised,
            Err(unfit) => return Ok(Some(QuantisedFinding::UnfitScales(unfit.clone()))),
        };
        if quantised.original_shape() != self.original.shape() {
            return Ok(Some(QuantisedFinding::OtherShape {
                quantised: quantised.original_shape(),
                original: self.original.shape().to_vec(),
            }));
        }
        let differences = quantised.compare(self.original, &|bytes| meter.advance(bytes))?;
        Ok(
            (!differences.is_empty()).then_some(QuantisedFinding::Values {
                differences: Box::new(differences),
                cause: None,
            }),
        )
    }

    /// Returns the name of the module that holds this weight's module, such as a layer's attention.
    fn parent(&self) -> &str {
        self.name.rsplitn(3, '.').last().unwrap_or_default()
    }
}

/// Accepts a single scale that is too wide for one projection, if a sibling needs that very scale.
fn excuse_shared_scales(
    pairs: &[WeightPair],
    findings: &mut [Option<QuantisedFinding>],
) -> Result<(), SystemError> {
    let is_right: Vec<bool> = findings.iter().map(Option::is_none).collect();
    for (at, finding) in findings.iter_mut().enumerate() {
        let (Some(QuantisedFinding::Values { differences, .. }), Ok(ours)) =
            (&finding, &pairs[at].quantised)
        else {
            continue;
        };
        if differences.wrong > 0 {
            continue;
        }
        for other in nearest(at, pairs.len())
            .filter(|&other| is_right[other] && pairs[other].parent() == pairs[at].parent())
        {
            if let Ok(theirs) = &pairs[other].quantised
                && ours.shares_single_scale_with(theirs)?
            {
                *finding = None;
                break;
            }
        }
    }
    Ok(())
}

/// Returns the positions around `at` in a list of `len`, nearest first.
fn nearest(at: usize, len: usize) -> impl Iterator<Item = usize> {
    let around =
        (1..=NEIGHBOURS_EACH_WAY).flat_map(move |step| [at.checked_sub(step), Some(at + step)]);
    around.flatten().filter(move |&other| other < len)
}

fn neighbours<'s, 'a>(
    pairs: &'s [WeightPair<'a>],
    is_right: &[bool],
    at: usize,
) -> Vec<Neighbour<'s, 'a>> {
    let neighbour = |other: usize| {
        Some(Neighbour {
            quantised: pairs[other].quantised.as_ref().ok()?,
            original: pairs[other].original,
            is_right: is_right[other],
        })
    };
    nearest(at, pairs.len()).filter_map(neighbour).collect()
}

impl TensorFinding for QuantisedFinding {
    fn diagnosis(&self) -> Vec<String> {
        match self {
            Self::UnfitScales(unfit) if unfit.is_transposed() => {
                vec![QuantisationMistake::ScalesTransposed.to_string()]
            }
            Self::Values { cause, .. } => cause.iter().map(ToString::to_string).collect(),
            _ => Vec::new(),
        }
    }
}

impl fmt::Display for QuantisedFinding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Undeclared => formatter.write_str("it is quantised, but its config has no quantization_config, so no loader applies any weight's scales"),
            Self::UnfitScales(unfit) => unfit.fmt(formatter),
            Self::OtherShape { quantised, original } => write!(formatter, "it dequantises to {quantised:?}, but the other side has {original:?}"),
            Self::Values { differences, .. } => formatter.write_str(&differences.clauses().join("; ")),
        }
    }
}
