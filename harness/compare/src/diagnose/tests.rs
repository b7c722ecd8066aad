//! Tests the diagnoses by making known mistakes in realistic weights, which are bell-shaped and
//! have narrow dtypes.

use half::bf16;
use reshardcheck_core::Dtype;

use super::elements::add_to_hash;
use super::{CaseClues, CauseFinder, ElementDifferences};
use crate::Cast;
use crate::read::testing::InMemoryCheckpoint;

#[derive(Clone)]
struct Sample {
    name: &'static str,
    dtype: Dtype,
    shape: Vec<u64>,
    elements: Vec<u64>,
}

fn random(name: &'static str, dtype: Dtype, shape: &[u64], seed: u64) -> Sample {
    let element = |position: u64| {
        let bits = add_to_hash(add_to_hash(seed, 1), add_to_hash(2, position));
        let bell = bits
            .to_le_bytes()
            .iter()
            .map(|&byte| f32::from(byte))
            .sum::<f32>()
            - 1020.0;
        let value = (bell + (bits % 1001) as f32 / 1000.0) / 1e4;
        match dtype {
            Dtype::Bfloat16 => bf16::from_f32(value).to_bits().into(),
            Dtype::Float32 => value.to_bits().into(),
            Dtype::Bool => bits & 1,
            Dtype::Int64 => bits % 5,
            _ => Cast::to(dtype)
                .unwrap()
                .round(Dtype::Float32, &(value * 100.0).to_le_bytes())[0]
                .into(),
        }
    };
    let elements = (0..shape.iter().product()).map(element).collect();
    Sample {
        name,
        dtype,
        shape: shape.to_vec(),
        elements,
    }
}

fn weight(name: &'static str, shape: &[u64]) -> Sample {
    random(
        name,
        Dtype::Bfloat16,
        shape,
        name.bytes().map(u64::from).fold(0, add_to_hash),
    )
}

impl Sample {
    /// Returns a copy in which `element` computes each element from its row and column.
    fn with_elements(&self, element: impl Fn(u64, u64) -> u64) -> Self {
        let columns = *self.shape.last().unwrap();
        let flat = 0..self.shape.iter().product();
        let elements = flat.map(|at| element(at / columns, at % columns)).collect();
        Self {
            elements,
            ..self.clone()
        }
    }

    fn at(&self, row: u64, column: u64) -> u64 {
        self.elements[(row * self.shape.last().unwrap() + column) as usize]
    }

    fn called(&self, name: &'static str) -> Self {
        Self {
            name,
            ..self.clone()
        }
    }

    fn shaped(&self, shape: &[u64]) -> Self {
        Self {
            shape: shape.to_vec(),
            ..self.clone()
        }
    }
}

/// Returns the causes that are found for the first tensor in `written`.
fn causes(right: &[&Sample], written: &[&Sample]) -> Vec<String> {
    let [right, written] = [right, written].map(|samples| {
        let mut memory = InMemoryCheckpoint::new();
        for sample in samples {
            memory.add(sample.name, sample.dtype, &sample.shape, &sample.elements);
        }
        memory
    });
    let right = right.reader();
    let written = written.reader();
    let mut cause_finder = CauseFinder::new(right.all_values(), written.all_values(), false);
    let actual = written.values(0);
    let expected = right
        .all_values()
        .into_iter()
        .find(|values| values.name() == actual.name());
    let clues = CaseClues::default();
    let causes = match expected {
        Some(expected) if expected.shape() == actual.shape() => {
            let differences = ElementDifferences::of(&expected, &actual).unwrap();
            cause_finder.explain(&expected, &actual, &differences, &clues)
        }
        Some(expected) => cause_finder.explain_misshapen(&expected, &actual, &clues),
        None => cause_finder.explain_unexpected(&actual),
    };
    causes.unwrap().iter().map(ToString::to_string).collect()
}

#[test]
fn swapped_shards_are_named_whole_in_narrow_dtypes() {
    for dtype in [Dtype::Bfloat16, Dtype::Float8E4m3fn, Dtype::Bool] {
        let right = random("w", dtype, &[768, 96], 1);
        let rows = right.with_elements(|row, column| right.at((row + 384) % 768, column));
        assert_eq!(
            causes(&[&right], &[&rows]),
            ["rows 0..384 hold rows 384..768 and rows 384..768 hold rows 0..384: they are swapped"]
        );
        let columns = right.with_elements(|row, column| right.at(row, column % 48));
        assert_eq!(
            causes(&[&right], &[&columns]),
            ["columns 48..96 hold columns 0..48"]
        );
    }
}

#[test]
fn blocks_and_flat_runs_are_traced_past_a_million_elements() {
    let right = weight("w", &[1100, 1000]);
    let is_inside = |row, column| (600..1100).contains(&row) && column < 500;
    let block = right.with_elements(|row, column| match is_inside(row, column) {
        true => right.at(row - 600, column + 500),
        false => right.at(row, column),
    });
    assert_eq!(
        causes(&[&right], &[&block]),
        ["elements [600..1100, 0..500] hold elements [0..500, 500..1000]"]
    );
    let mut run = right.clone();
    run.elements.copy_within(10..5010, 700_123);
    assert_eq!(
        causes(&[&right], &[&run]),
        ["flat elements 700123..705123 hold flat elements 10..5010"]
    );
}

#[test]
fn rows_and_blocks_are_traced_to_other_tensors() {
    let fused = weight("qkv", &[48, 64]);
    let split = fused
        .shaped(&[8, 64])
        .called("k")
        .with_elements(|row, column| fused.at(row + 16, column));
    assert_eq!(
        causes(&[&fused], &[&split]),
        ["rows 0..8 hold rows 16..24 of \"qkv\""]
    );
    let corner = fused
        .shaped(&[8, 16])
        .called("k")
        .with_elements(|row, column| fused.at(row + 1, column + 2));
    assert_eq!(
        causes(&[&fused], &[&corner]),
        ["rows 0..8 hold elements [1..9, 2..18] of \"qkv\""]
    );
}

#[test]
fn unrelated_values_get_no_cause() {
    let shapes: [&[u64]; 6] = [&[3], &[2, 2], &[700], &[300, 2], &[64, 96], &[4, 5, 6]];
    for dtype in [
        Dtype::Bfloat16,
        Dtype::Float32,
        Dtype::Float8E4m3fn,
        Dtype::Bool,
        Dtype::Int64,
    ] {
        for (seed, shape) in (0..).step_by(3).zip(shapes.iter().cycle().take(30)) {
            let right = random("w", dtype, shape, seed);
            let other = random("v", dtype, shape, seed + 1);
            let wrong = random("w", dtype, shape, seed + 2);
            let found = causes(&[&right, &other], &[&wrong]);
            assert!(found.is_empty(), "{dtype} {shape:?}: {found:?}");
        }
    }
}

#[test]
fn fills_are_named_with_their_rows() {
    let right = weight("w", &[64, 64]);
    let wrong = right.with_elements(|row, column| match row / 16 {
        1 => 0,
        3 => 0xcdcd,
        _ => right.at(row, column),
    });
    let found = causes(&[&right], &[&wrong]);
    assert!(found[0].ends_with("rows 16..32 left as zeros"), "{found:?}");
    assert!(
        found[1].starts_with("rows 48..64 never written"),
        "{found:?}"
    );
}

#[test]
fn stacks_are_described_slice_by_slice() {
    let right = weight("experts.gate_up_proj", &[3, 32, 32]);
    let halves = right.with_elements(|row, column| right.at(row ^ 16, column));
    let found = causes(&[&right], &[&halves]);
    assert_eq!(found[0], "gate and up are swapped");
    assert!(
        found[1].starts_with("in each of its 3 slices, rows 0..16 hold rows 16..32"),
        "{found:?}"
    );
    let transposed = right.with_elements(|row, column| right.at(row / 32 * 32 + column, row % 32));
    assert!(causes(&[&right], &[&transposed])[0].starts_with("transposed"));
}

#[test]
fn the_rotary_order_is_seen_both_ways_and_in_biases() {
    let halves = weight("q_proj.weight", &[32, 24]);
    let to_half = |line: u64| line / 8 * 8 + line % 2 * 4 + line % 8 / 2;
    let pairs = halves.with_elements(|row, column| halves.at(to_half(row), column));
    let bias = weight("k_proj.bias", &[32]);
    let bias_pairs = bias.with_elements(|_, element| bias.at(0, to_half(element)));
    for (right, wrong) in [(&halves, &pairs), (&pairs, &halves), (&bias, &bias_pairs)] {
        let found = causes(&[right], &[wrong]);
        assert!(
            found[0].starts_with("rows are in the other rotary order: in each head of 8"),
            "{found:?}"
        );
    }
    let found = causes(
        &[&halves.called("gate_up_proj")],
        &[&pairs.called("gate_up_proj")],
    );
    assert!(!found.concat().contains("rotary"), "{found:?}");
}

#[test]
fn causes_are_put_in_the_model_s_terms() {
    let q = weight("layers.2.q_proj.weight", &[16, 32]);
    let k = weight("layers.2.k_proj.weight", &[8, 32]);
    let wrong_k = k.with_elements(|row, column| q.at(row + 8, column));
    assert_eq!(
        causes(&[&q, &k], &[&wrong_k])[0],
        "k_proj holds rows of q_proj: QKV was not ungrouped"
    );

    let later = weight("layers.10.q_proj.weight", &[16, 32]);
    assert_eq!(
        causes(&[&q, &later], &[&later.called(q.name)])[0],
        "layer 2 holds layer 10"
    );

    let gate = weight("mlp.gate_proj.weight", &[16, 8]);
    let up = weight("mlp.up_proj.weight", &[16, 8]);
    let swapped = [&up.called(gate.name), &gate.called(up.name)];
    assert_eq!(
        causes(&[&gate, &up], &swapped)[0],
        "gate and up are swapped"
    );
    assert_eq!(
        causes(&[&gate, &up], &[swapped[0], &up]),
        ["it holds the values of tensor \"mlp.up_proj.weight\""]
    );

    let embedding = weight("model.embed_tokens.weight", &[50, 8]);
    let mut padded = embedding.shaped(&[64, 8]);
    padded.elements.resize(64 * 8, 0);
    assert_eq!(
        causes(&[&embedding], &[&padded]),
        [
            "vocabulary padding was kept",
            "rows 50..64 are extra, and the others are right"
        ]
    );
}

#[test]
fn only_a_tensor_of_the_same_size_has_the_right_bytes() {
    let right = weight("w", &[6, 8]);
    assert_eq!(
        causes(&[&right], &[&right.shaped(&[48])]),
        ["the bytes are right and only the shape is wrong"]
    );
    let mut short = right.shaped(&[3, 8]);
    short.elements.truncate(24);
    assert_eq!(
        causes(&[&right], &[&short]),
        ["rows 3..6 are missing, and the others are right"]
    );
}

#[test]
fn packed_values_that_moved_are_not_called_rounded() {
    let bytes = weight("w", &[8, 16]);
    let mut right = bytes.with_elements(|row, column| bytes.at(row, column) & 0xff);
    right.dtype = Dtype::Float4E2m1fnX2;
    let wrong = right.with_elements(|row, column| right.at(row % 4, column));
    assert_eq!(causes(&[&right], &[&wrong]), ["rows 4..8 hold rows 0..4"]);
}

#[test]
fn a_shuffle_is_no_more_than_that() {
    let right = weight("w", &[101, 99]);
    let mut shuffled = right.clone();
    shuffled.elements.sort_unstable();
    let found = causes(&[&right], &[&shuffled]);
    assert!(
        matches!(&found[..], [only] if only.ends_with("in no simple order")),
        "{found:?}"
    );
}

#[test]
fn values_that_drifted_are_told_from_values_that_moved() {
    let right = weight("w", &[600, 500]);
    let drifted = right.with_elements(|row, column| right.at(row, column) ^ 1);
    let shifted = right.with_elements(|row, column| right.at(row.max(1) - 1, column));
    assert_eq!(causes(&[&right], &[&drifted]), [""; 0]);
    assert_eq!(
        causes(&[&right], &[&shifted]),
        ["rows 1..600 hold rows 0..599"]
    );
}
