use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use reshardcheck_core::{Checksum, Detail, Dims, Dtype, Region, unravel};

use super::TensorValues;
use super::testing::InMemoryCheckpoint;
use crate::Cast;

fn elements(values: &TensorValues) -> Vec<u64> {
    let bytes = values.to_vec(0..values.elements()).unwrap();
    bytes
        .chunks(values.dtype().width())
        .map(Dtype::bits)
        .collect()
}

/// Stores a region of the tensor whose elements are their own flat positions.
fn store(
    memory: &mut InMemoryCheckpoint,
    shape: &[u64],
    region: Region,
    is_column_major: bool,
    spacing: u64,
) {
    let mut axes: Vec<usize> = (0..shape.len()).collect();
    if !is_column_major {
        axes.reverse();
    }
    let mut strides = Dims::from_elem(0, shape.len());
    let mut span = 1;
    for axis in axes {
        strides[axis] = span;
        span = span * region.extent[axis] + spacing;
    }
    let mut stored = vec![u64::MAX; span as usize];
    for number in 0..region.elements() {
        let index = unravel(number, &region.extent);
        let place: u64 = index
            .iter()
            .zip(&strides)
            .map(|(at, stride)| at * stride)
            .sum();
        stored[place as usize] = (0..shape.len()).fold(0, |flat, axis| {
            flat * shape[axis] + region.offset[axis] + index[axis]
        });
    }
    memory.add_chunk(region, strides, &stored);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_range_is_read_from_any_cut_and_any_strides(
        shape in prop::collection::vec(1..7u64, 1..4),
        cuts in prop::collection::vec(any::<[u8; 3]>(), 0..6),
        is_column_major: bool,
        spacing in prop::sample::select(vec![0, 1, 1500]),
        ends: [u8; 2],
    ) {
        let mut regions = vec![Region::whole(&shape)];
        for [which, axis, at] in cuts {
            let which = which as usize % regions.len();
            let axis = axis as usize % shape.len();
            let mut rest = regions[which].clone();
            let len = u64::from(at) % (rest.extent[axis] + 1);
            regions[which].extent[axis] = len;
            rest.offset[axis] += len;
            rest.extent[axis] -= len;
            regions.push(rest);
        }
        let mut memory = InMemoryCheckpoint::new();
        memory.declare("w", Dtype::Int32, &shape);
        for region in regions {
            store(&mut memory, &shape, region, is_column_major, spacing);
        }
        let reader = memory.reader();
        prop_assert_eq!(reader.faults().unwrap(), []);
        let values = reader.values(0);
        let [a, b] = ends.map(|end| u64::from(end) % (values.elements() + 1));
        let range = a.min(b)..a.max(b);
        let read: Vec<u64> = values.to_vec(range.clone()).unwrap().chunks(4).map(Dtype::bits).collect();
        prop_assert_eq!(read, range.collect::<Vec<_>>());
    }
}

#[test]
fn views_crop_transpose_and_round() {
    let mut memory = InMemoryCheckpoint::new();
    memory.add("w", Dtype::Uint8, &[2, 3], &[0, 1, 2, 3, 4, 5]);
    memory.add("f", Dtype::Float32, &[2], &[0x3f80_8000, 0x3f81_8000]);
    memory.checkpoint.chunks[1].lazy.negate = true;
    let reader = memory.reader();
    let matrix = reader.values(0);
    assert_eq!(elements(&matrix.transposed()), [0, 3, 1, 4, 2, 5]);
    assert_eq!(
        elements(&matrix.cropped(&Region::new(&[0, 1], &[2, 2]))),
        [1, 2, 4, 5]
    );
    let rounded = reader.values(1).rounded(Cast::to(Dtype::Bfloat16).unwrap());
    assert_eq!(elements(&rounded), [0xbf80, 0xbf82]);
}

#[test]
fn a_difference_in_the_last_block_is_seen() {
    let mut long = vec![7; 1_200_001];
    let mut memory = InMemoryCheckpoint::new();
    memory.add("a", Dtype::Int64, &[1_200_001], &long);
    long[1_200_000] = 8;
    memory.add("b", Dtype::Int64, &[1_200_001], &long);
    let reader = memory.reader();
    assert!(reader.values(0).equals(&reader.values(0)).unwrap());
    assert!(!reader.values(0).equals(&reader.values(1)).unwrap());
}

#[test]
fn each_kind_of_fault_is_found() {
    let details_after = |damage: fn(&mut InMemoryCheckpoint)| -> Vec<Detail> {
        let mut memory = InMemoryCheckpoint::new();
        memory.add("a", Dtype::Uint8, &[2], &[1, 2]);
        memory.add("b", Dtype::Uint8, &[2], &[1, 2]);
        memory.add_chunk(Region::whole(&[2]), Dims::from_elem(1, 1), &[1, 2]);
        for tensor in &mut memory.checkpoint.tensors {
            tensor.tie_group = Some("tie".to_owned());
        }
        memory.bytes.push(9);
        let crc32 = crc32fast::hash(&[9]);
        memory.checkpoint.checksums.push(Checksum {
            file: 0,
            start: 6,
            len: 1,
            crc32,
        });
        damage(&mut memory);
        let faults = memory.reader().faults().unwrap();
        faults.iter().map(|fault| fault.detail).collect()
    };
    assert_eq!(details_after(|_| ()), []);
    assert_eq!(
        details_after(|memory| memory.bytes[0] = 0),
        [Detail::TieGroupContentMismatch]
    );
    assert_eq!(
        details_after(|memory| memory.bytes[5] = 0),
        [Detail::ReplicaDigestMismatch]
    );
    assert_eq!(
        details_after(|memory| memory.bytes[6] = 0),
        [Detail::ChecksumMismatch]
    );
    assert_eq!(
        details_after(|memory| memory.checkpoint.chunks[0].region.extent[0] = 1),
        [Detail::CoverageGap]
    );
    assert_eq!(
        details_after(|memory| memory.checkpoint.chunks[2].replica_group = None),
        [Detail::CoverageOverlap]
    );
}
