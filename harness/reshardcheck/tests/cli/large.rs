//! The `large` suite. `cargo test -- --ignored large::` runs it.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use reshardcheck_case::{CaseFile, JobFile};
use reshardcheck_core::tensor_file::Header;
use reshardcheck_core::{Limits, Piece};
use reshardcheck_generators::large_catalog;
use reshardcheck_report::{Identity, Verdict};
use reshardcheck_runner::driver::{Answer, InProcess};
use reshardcheck_runner::{Options, Runner, TestCase};
use reshardcheck_support::Scratch;

use crate::{TestFolder, repository};

/// Where a shard of whole rows lies in the bytes of its tensor.
fn byte_range(piece: &Piece) -> Range<u64> {
    let row = piece.global_shape[1..].iter().product::<u64>() * piece.dtype.width() as u64;
    piece.element_offset[0] * row..piece.region().end(0) * row
}

/// Copies plain row shards to plain row shards, passing each file position through `narrow`.
fn copy_rows(source: &Path, output: &Path, narrow: fn(u64) -> u64) -> Answer {
    let job = JobFile::read(source, Limits::default()).unwrap().job;
    for (name, payloads) in job.target.by_payload() {
        let tensors = payloads
            .iter()
            .map(|(&key, pieces)| (key, pieces[0].dtype, pieces[0].payload_shape()));
        let (header, bytes) = Header::plan(tensors).unwrap();
        let file = File::create_new(output.join(name)).unwrap();
        file.write_all_at(&bytes, 0).unwrap();
        for to in payloads.values().flatten() {
            let to_start = header.entries[&to.payload_key].start;
            let wanted = byte_range(to);
            let sources = job.fragments.iter().map(|fragment| &fragment.piece);
            for from in sources.filter(|from| from.logical_tensor_id == to.logical_tensor_id) {
                let path = source.join(&from.payload_file);
                let from_start = Header::read(&path).unwrap().entries[&from.payload_key].start;
                let shard = File::open(path).unwrap();
                let held = byte_range(from);
                let end = wanted.end.min(held.end);
                for at in (wanted.start.max(held.start)..end).step_by(1 << 20) {
                    let mut part = vec![0; (end - at).min(1 << 20) as usize];
                    shard
                        .read_exact_at(&mut part, narrow(from_start + at - held.start))
                        .unwrap();
                    file.write_all_at(&part, to_start + at - wanted.start)
                        .unwrap();
                }
            }
        }
    }
    Answer::Done
}

fn verdict(folder: &Path, narrow: fn(u64) -> u64) -> Verdict {
    let text = fs::read_to_string(folder.join("case.json")).unwrap();
    let file = CaseFile::parse(&text, Limits::default()).unwrap();
    let case = TestCase::in_folder(folder, file).unwrap();
    let identity = Identity {
        name: "rows".into(),
        version: "1".into(),
    };
    let driver = InProcess::new(identity, move |source, output| {
        copy_rows(source, output, narrow)
    });
    let runner = Runner::new(
        Box::new(driver),
        Scratch::private(None).unwrap(),
        Options::default(),
    );
    runner.run(&case).unwrap().verdict()
}

#[test]
#[ignore = "writes 17 GiB"]
fn the_reference_passes_and_32_bit_offsets_are_caught() {
    TestFolder::new()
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
