//! The `large` suite. `cargo test -- --ignored large::` runs it.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use reshardcheck_format::tensor_file::Header;
use reshardcheck_format::{Limits, parse_job};
use reshardcheck_generators::large_catalog;
use reshardcheck_runner::driver::{Answer, InProcess};
use reshardcheck_runner::report::{Identity, Verdict};
use reshardcheck_runner::{Options, Runner, TestCase};
use reshardcheck_support::Scratch;

use crate::{Desk, repository};

/// Copies plain row shards to plain row shards, passing each file position through `narrow`.
fn copy_rows(source: &Path, output: &Path, narrow: fn(u64) -> u64) -> Answer {
    let job = parse_job(
        &fs::read_to_string(source.join("job.json")).unwrap(),
        Limits::default(),
    )
    .unwrap()
    .0;
    for (name, payloads) in job.target.by_payload() {
        let (header, bytes) = Header::plan(
            payloads
                .iter()
                .map(|(&key, pieces)| (key, pieces[0].dtype, pieces[0].payload_shape())),
        )
        .unwrap();
        let file = File::create_new(output.join(name)).unwrap();
        file.write_all_at(&bytes, 0).unwrap();
        for (to, from) in payloads.values().flatten().flat_map(|to| {
            job.fragments
                .iter()
                .map(move |fragment| (*to, &fragment.piece))
        }) {
            let row = to.global_shape[1..].iter().product::<u64>() * to.dtype.width() as u64;
            let [wanted, held] = [to, from].map(|piece| {
                piece.element_offset[0] * row
                    ..(piece.element_offset[0] + piece.element_extent[0]) * row
            });
            let (shard, end) = (source.join(&from.payload_file), wanted.end.min(held.end));
            let (start, shard) = (
                Header::read(&shard).unwrap().entries[&from.payload_key].start,
                File::open(shard).unwrap(),
            );
            for at in (wanted.start.max(held.start)..end)
                .step_by(1 << 20)
                .filter(|_| to.logical_tensor_id == from.logical_tensor_id)
            {
                let mut part = vec![0; (end - at).min(1 << 20) as usize];
                shard
                    .read_exact_at(&mut part, narrow(start + at - held.start))
                    .unwrap();
                file.write_all_at(
                    &part,
                    header.entries[&to.payload_key].start + at - wanted.start,
                )
                .unwrap();
            }
        }
    }
    Answer::Done
}

fn verdict(folder: &Path, narrow: fn(u64) -> u64) -> Verdict {
    let text = fs::read_to_string(folder.join("case.json")).unwrap();
    let case = TestCase::in_folder(
        folder,
        reshardcheck_format::CaseFile::parse(&text, Limits::default()).unwrap(),
    )
    .unwrap();
    let driver = InProcess::new(
        Identity {
            name: "rows".into(),
            version: "1".into(),
        },
        move |source, output| copy_rows(source, output, narrow),
    );
    Runner::new(
        Box::new(driver),
        Scratch::private(None).unwrap(),
        Options::default(),
    )
    .run(&case)
    .unwrap()
    .report
    .verdict
}

#[test]
#[ignore = "writes 17 GiB"]
fn the_reference_passes_and_32_bit_offsets_are_caught() {
    Desk::new()
        .sh("rc run --suite large")
        .exits(0)
        .prints("2 passed");
    // A signed position that has lost its sign, and an unsigned one that has wrapped.
    let narrowings: [fn(u64) -> u64; 2] = [
        |position| position & i32::MAX as u64,
        |position| u64::from(position as u32),
    ];
    for (recipe, narrow) in large_catalog().iter().zip(narrowings) {
        assert_eq!(
            verdict(&repository("cases/cuts/chunk-uneven-reshard"), narrow),
            Verdict::Pass
        );
        let folder = Scratch::private(None).unwrap();
        recipe.write_streamed(folder.path()).unwrap();
        assert_eq!(
            verdict(folder.path(), |position| position),
            Verdict::Pass,
            "{}",
            recipe.id
        );
        assert_eq!(
            verdict(folder.path(), narrow),
            Verdict::Wrong,
            "{}",
            recipe.id
        );
    }
}
