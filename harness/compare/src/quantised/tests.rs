//! Tests the bounds and the diagnoses on small tensors. The command's tests use the real quantisers.

use half::f16;
use reshardcheck_core::{Dtype, GgmlType};

use super::*;
use crate::Cast;
use crate::read::testing::InMemoryCheckpoint;

fn weights(len: usize) -> Vec<f32> {
    // Magnitudes vary along the tensor, so that no two blocks have the same scale.
    (0..len)
        .map(|at| (at as f32 * 12.9898).sin() * 0.01 * (1.0 + (at * at % 97) as f32))
        .collect()
}

fn bits(values: &[f32]) -> Vec<u64> {
    values.iter().map(|value| value.to_bits().into()).collect()
}

/// Quantises a 10 x 12 matrix in blocks of 4 x 5, with scales `width` times what they need to be.
fn float8_blocks(original: &[f32], width: f32) -> (Vec<u64>, Vec<f32>) {
    let block_of = |at: usize| at / 12 / 4 * 3 + at % 12 / 5;
    let mut scales = vec![0f32; 9];
    for (at, value) in original.iter().enumerate() {
        scales[block_of(at)] = scales[block_of(at)].max(value.abs() / 448.0 * width);
    }
    let cast = Cast::to(Dtype::Float8E4m3fn).unwrap();
    let code = |(at, value): (usize, &f32)| {
        let scaled = if *value == 0.0 {
            0.0
        } else {
            value / scales[block_of(at)]
        };
        cast.round(Dtype::Float32, &scaled.to_le_bytes())[0].into()
    };
    (original.iter().enumerate().map(code).collect(), scales)
}

/// Returns the clauses and the diagnosis of an FP8 matrix.
fn float8_findings(original: &[f32], codes: &[u64], scales: &[f32]) -> String {
    let mut memory = InMemoryCheckpoint::new();
    memory.add("w", Dtype::Float32, &[10, 12], &bits(original));
    memory.add("codes", Dtype::Float8E4m3fn, &[10, 12], codes);
    memory.add("scales", Dtype::Float32, &[3, 3], &bits(scales));
    let reader = memory.reader();
    let quantised =
        QuantisedTensor::float8(&reader.values(1), &reader.values(2), Some([4, 5])).unwrap();
    let mut found = quantised
        .compare(&reader.values(0), &|_| ())
        .unwrap()
        .clauses();
    if !found.is_empty() {
        found.extend(
            explain(&quantised, &reader.values(0), &[])
                .unwrap()
                .map(|cause| cause.to_string()),
        );
    }
    found.join("; ")
}

#[test]
fn partial_blocks_pass_and_each_wrong_value_is_found() {
    let original = weights(120);
    let (codes, scales) = float8_blocks(&original, 1.0);
    assert_eq!(float8_findings(&original, &codes, &scales), "");
    for at in 1..120 {
        let mut wrong = codes.clone();
        wrong[at] = if wrong[at] & 0x7f < 4 {
            wrong[at] + 4
        } else {
            wrong[at] - 4
        };
        let found = float8_findings(&original, &wrong, &scales);
        let start = format!(
            "1 of 120 values are more than one step off: at [{}, {}]",
            at / 12,
            at % 12
        );
        assert!(found.starts_with(&start), "{found}");
    }
}

#[test]
fn a_scale_may_be_somewhat_wide_but_not_far() {
    let original = weights(120);
    let (codes, scales) = float8_blocks(&original, 3.7);
    assert_eq!(float8_findings(&original, &codes, &scales), "");
    for width in [4.0, 1e9] {
        let (codes, scales) = float8_blocks(&original, width);
        assert!(
            float8_findings(&original, &codes, &scales).starts_with("9 of 9 scales are far wider")
        );
    }
}

#[test]
fn scales_and_codes_that_are_not_finite_fail() {
    let original = weights(120);
    let (codes, scales) = float8_blocks(&original, 1.0);
    for bad in [f32::NAN, f32::INFINITY, 0.0] {
        let mut scales = scales.clone();
        scales[8] = bad;
        assert!(
            float8_findings(&original, &codes, &scales).starts_with("4 of 120"),
            "{bad}"
        );
    }
    let mut codes = codes;
    codes[7] = 0x7f;
    assert!(float8_findings(&original, &codes, &scales).contains("got NaN"));
}

#[test]
fn a_block_of_zeros_may_have_any_scale_but_must_stay_zero() {
    let mut original = weights(120);
    for at in [106, 107, 118, 119] {
        original[at] = 0.0;
    }
    let (mut codes, mut scales) = float8_blocks(&original, 1.0);
    scales[8] = 1.0;
    assert_eq!(float8_findings(&original, &codes, &scales), "");
    codes[119] = 1;
    assert!(float8_findings(&original, &codes, &scales).starts_with("1 of 120"));
}

#[test]
fn a_tiny_tensor_that_became_zeros_fails() {
    let original: Vec<f32> = weights(120).iter().map(|value| value * 1e-7).collect();
    assert!(float8_findings(&original, &[0; 120], &[1.0; 9]).contains("far wider"));
}

#[test]
fn mistakes_in_the_scales_are_named() {
    let original = weights(120);
    let (codes, scales) = float8_blocks(&original, 1.0);
    let changed = |change: &dyn Fn(usize) -> f32| {
        float8_findings(&original, &codes, &Vec::from_iter((0..9).map(change)))
    };
    assert!(changed(&|at| scales[at % 3 * 3 + at / 3]).ends_with("the scales are transposed"));
    assert!(changed(&|at| 1.0 / scales[at]).ends_with("reciprocals of the right ones"));
    assert!(changed(&|at| scales[at] / 2.0).ends_with("half the right ones"));
    assert!(
        changed(&|at| scales[at] / 3.0).ends_with("is allowed"),
        "no cause is shown"
    );
}

#[test]
fn one_step_is_included_and_no_more() {
    let wrong_values = |value: f32| {
        // In this Q4_0 block the step is 1, and the codes are -8 and then 7 throughout.
        let block = [&f16::ONE.to_le_bytes()[..], &[0xf0], &[0xff; 15]].concat();
        let mut original = [7.0; 32];
        original[..2].copy_from_slice(&[-8.0, value]);
        let mut memory = InMemoryCheckpoint::new();
        memory.add(
            "w",
            Dtype::Float16,
            &[1, 32],
            &original.map(|it| f16::from_f32(it).to_bits().into()),
        );
        memory.add(
            "q",
            Dtype::Uint8,
            &[1, 18],
            &Vec::from_iter(block.into_iter().map(u64::from)),
        );
        let reader = memory.reader();
        let quantised =
            QuantisedTensor::ggml(&reader.values(1), GgmlType::from_id(2).unwrap()).unwrap();
        quantised.compare(&reader.values(0), &|_| ()).unwrap().wrong
    };
    assert_eq!([6.0, 8.0, 5.98, 8.02].map(wrong_values), [0, 0, 1, 1]);
}

#[test]
fn scales_fit_by_tensor_channel_or_block_and_in_no_other_shape() {
    let fit = |weight: &[u64], scales: &[u64], block| {
        let mut memory = InMemoryCheckpoint::new();
        memory.declare("codes", Dtype::Float8E4m3fn, weight);
        memory.declare("scales", Dtype::Float32, scales);
        let reader = memory.reader();
        let made = QuantisedTensor::float8(&reader.values(0), &reader.values(1), block);
        made.map(|it| it.block)
            .map_err(|unfit| unfit.is_transposed())
    };
    assert_eq!(fit(&[8, 12], &[], None), Ok([8, 12]));
    assert_eq!(fit(&[8, 12], &[1], None), Ok([8, 12]));
    assert_eq!(fit(&[8, 12], &[8], None), Ok([1, 12]));
    assert_eq!(fit(&[8, 12], &[8, 1], None), Ok([1, 12]));
    assert_eq!(fit(&[3, 8, 12], &[3], None), Ok([8, 12]));
    assert_eq!(fit(&[3, 8, 12], &[3, 2, 3], None), Ok([4, 4]));
    assert_eq!(fit(&[8, 12], &[3, 2], Some([4, 4])), Err(true));
    assert_eq!(fit(&[8, 4], &[1, 2], Some([4, 4])), Err(true));
    assert_eq!(fit(&[8, 12], &[2, 3], Some([2, 2])), Err(false));
    assert_eq!(fit(&[8, 12], &[5], None), Err(false));
    assert_eq!(fit(&[8, 12], &[0], None), Err(false));
}
