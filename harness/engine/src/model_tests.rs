//! Compares the resharder with an element-by-element implementation on random cases. In tests the
//! windows, bands and spans are a few bytes long, so that small tensors cross all their edges.

use std::fs;
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use reshardcheck_case::{CASE_FILE, Case, CaseFile, CaseFiles};
use reshardcheck_core::tensor_file::Header;
use reshardcheck_core::{Error, Limits, Piece, unravel};
use reshardcheck_generators::sketches;
use reshardcheck_support::Scratch;

use crate::Source;

fn flat(index: &[u64], shape: &[u64]) -> u64 {
    index
        .iter()
        .zip(shape)
        .fold(0, |flat, (index, size)| flat * size + index)
}

fn stored<'a>(file: &'a [u8], key: &str) -> &'a [u8] {
    let entry = &Header::parse(file).unwrap().entries[key];
    &file[entry.start as usize..][..entry.len as usize]
}

/// Builds one payload of the target from the oracles, element by element.
fn payload_from_oracles(case: &Case, files: &CaseFiles, pieces: &[&Piece]) -> Vec<u8> {
    let width = pieces[0].dtype.width();
    let mut bytes = vec![0; pieces[0].payload_shape().iter().product::<u64>() as usize * width];
    for piece in pieces {
        let oracle = case
            .oracles
            .iter()
            .find(|oracle| oracle.logical_tensor_id == piece.logical_tensor_id)
            .unwrap();
        let whole = stored(&files[&case.oracle_file], &oracle.payload_key);
        for index in (0..piece.elements()).map(|number| unravel(number, &piece.element_extent)) {
            let moved = |by: &[u64]| {
                index
                    .iter()
                    .zip(by)
                    .map(|(index, by)| index + by)
                    .collect::<Vec<_>>()
            };
            let global = flat(&moved(&piece.element_offset), &piece.global_shape);
            let local = moved(&piece.padding.before);
            let at = match &piece.view {
                Some(view) => {
                    view.offset
                        + local
                            .iter()
                            .zip(&view.strides)
                            .map(|(index, stride)| index * stride)
                            .sum::<u64>()
                }
                None => flat(&local, &piece.local_shape),
            };
            bytes[at as usize * width..][..width]
                .copy_from_slice(&whole[global as usize * width..][..width]);
        }
    }
    bytes
}

fn check(files: &CaseFiles, scratch: &Path, checks_digests: bool) {
    let folder = scratch.join("case");
    let output = scratch.join("output");
    fs::create_dir(&folder).unwrap();
    for (name, bytes) in files {
        fs::write(folder.join(name), bytes).unwrap();
    }
    let case = CaseFile::parse(
        str::from_utf8(&files[CASE_FILE]).unwrap(),
        Limits::default(),
    )
    .unwrap()
    .case;
    let open = || Source::open_case(&folder, Limits::default());
    let validated = open().and_then(|source| source.validate(&|_| ())).map(drop);
    let resharded = open()
        .and_then(|source| source.reshard(&output, checks_digests, &|_| ()))
        .map(drop);
    for result in [validated, resharded] {
        match (result, &case.expect) {
            (Ok(()), None) => {}
            (Err(Error::Refused(refusal)), Some(expect)) => {
                assert_eq!(refusal.detail, expect.detail, "{refusal}")
            }
            other => panic!("{other:?}"),
        }
    }
    assert_eq!(output.exists(), case.expect.is_none());
    for (name, payloads) in case
        .full_target()
        .by_payload()
        .iter()
        .filter(|_| output.exists())
    {
        let written = fs::read(output.join(name)).unwrap();
        for (key, pieces) in payloads {
            assert_eq!(
                stored(&written, key),
                payload_from_oracles(&case, files, pieces),
                "{key} in {name}"
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_resharder_agrees_with_the_model(sketch in sketches(0.3), checks_digests: bool) {
        let files = sketch.recipes("random", "")[0].build();
        prop_assume!(files.is_some());
        check(&files.unwrap(), Scratch::private(None).unwrap().path(), checks_digests);
    }
}
