//! How one tensor differs between two checkpoints.

use std::collections::BTreeMap;

use reshardcheck_compare::diagnose::{Evidence, Observed, Tally};
use reshardcheck_engine::TensorReader;
use reshardcheck_format::{Digest, Error, element_count, unravel};
use reshardcheck_support::text::quoted;
use serde::Serialize;

use super::digest::Summary;

/// Tracing values needs a tensor in memory.
const TRACED_ELEMENTS: u64 = 1 << 20;

/// The chosen tensors by their stripped names, each with its own name.
pub(super) type Tensors = BTreeMap<String, (String, Summary)>;

#[derive(Serialize)]
pub(super) struct Difference<'a> {
    pub(super) name: &'a str,
    a: &'a Summary,
    b: &'a Summary,
    pub(super) message: String,
    pub(super) diagnosis: Vec<String>,
    /// Present when both sides have data of one dtype and shape.
    #[serde(flatten)]
    elements: Option<Elements>,
}

#[derive(Serialize)]
struct Elements {
    differing_elements: u64,
    first_index: Vec<u64>,
    largest_difference: Option<f64>,
}

/// Another tensor with these bytes.
pub(super) fn twin_of<'a>(tensors: &'a Tensors, sha256: Digest, name: &str) -> Option<&'a str> {
    let is_twin = |(other, (_, summary)): &(&String, &(String, Summary))| {
        *other != name && summary.sha256 == sha256 && !summary.shape.contains(&0)
    };
    tensors
        .iter()
        .find(is_twin)
        .map(|(other, _)| other.as_str())
}

fn read_whole(reader: &TensorReader, name: &str) -> Result<Vec<u8>, Error> {
    Ok(reader
        .read(name)
        .into_iter()
        .flatten()
        .collect::<Result<Vec<_>, _>>()?
        .concat())
}

pub(super) fn compare<'a>(
    name: &'a str,
    sides: [&'a Tensors; 2],
    readers: Option<&[TensorReader; 2]>,
    traces: bool,
) -> Result<Difference<'a>, Error> {
    let [(a_name, a), (b_name, b)] = sides.map(|side| &side[name]);
    let twin = twin_of(sides[0], b.sha256, name)
        .filter(|_| a.sha256 != b.sha256)
        .map(|twin| format!("{} holds the values of {}", quoted(name), quoted(twin)));
    let message = format!(
        "A is {} {:?}, B is {} {:?}",
        a.dtype, a.shape, b.dtype, b.shape
    );
    let mut difference = Difference {
        name,
        a,
        b,
        message,
        diagnosis: twin.into_iter().collect(),
        elements: None,
    };
    let is_alike = (a.dtype, &a.shape) == (b.dtype, &b.shape);
    let Some([a_reader, b_reader]) = readers.filter(|_| a.dtype == b.dtype) else {
        if is_alike {
            difference.message = "the digests differ; a saved digest cannot say where".to_owned();
        }
        return Ok(difference);
    };
    let mut tally = Tally::new(a.dtype);
    if is_alike {
        for (expected, actual) in a_reader
            .read(a_name)
            .into_iter()
            .flatten()
            .zip(b_reader.read(b_name).into_iter().flatten())
        {
            tally.add(tally.compared, &expected?, &actual?);
        }
        let largest = tally
            .largest
            .map(|largest| format!("; the largest difference is {largest:?}"));
        difference.message = tally.describe(&a.shape) + &largest.unwrap_or_default();
        let first_index = tally
            .examples
            .first()
            .map(|first| unravel(first.0, &a.shape))
            .unwrap_or_default();
        difference.elements = Some(Elements {
            differing_elements: tally.wrong,
            first_index,
            largest_difference: tally.largest,
        });
    }
    let elements = |summary: &Summary| element_count(&summary.shape).unwrap_or(u64::MAX);
    if !difference.diagnosis.is_empty() {
        return Ok(difference);
    }
    if !traces || elements(a).max(elements(b)) > TRACED_ELEMENTS {
        return Ok(Difference {
            diagnosis: tally.causes(),
            ..difference
        });
    }
    let (expected, actual) = (read_whole(a_reader, a_name)?, read_whole(b_reader, b_name)?);
    let (mut evidence, mut budget) = (Evidence::new(a.dtype), TRACED_ELEMENTS - elements(a));
    evidence.add_tensor(name, &a.shape, expected.clone());
    for (other, (own_name, summary)) in sides[0]
        .iter()
        .filter(|(other, (_, summary))| *other != name && summary.dtype == a.dtype)
        .take(1024)
    {
        if let Some(left) = budget.checked_sub(elements(summary)) {
            budget = left;
            evidence.add_tensor(other, &summary.shape, read_whole(a_reader, own_name)?);
        }
    }
    difference.diagnosis = match is_alike {
        true => evidence.explain(
            &Observed {
                name,
                offset: &vec![0; a.shape.len()],
                extent: &a.shape,
                expected: &expected,
                actual: &actual,
            },
            &tally,
        ),
        false => evidence.explain_misshapen(name, &b.shape, &actual),
    };
    Ok(difference)
}
