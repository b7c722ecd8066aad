//! A pickle's cost in memory is bounded by its size. The peak is the process's, so this test has its own.
#![cfg(target_os = "linux")]

use std::fs::{self, File};
use std::io::Write;

use reshardcheck_core::Limits;
use reshardcheck_formats::{ReadOptions, survey};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

const PICKLE_BYTES: usize = 1 << 20;
const MOST_TIMES_ITS_SIZE: usize = 64;
const TENSOR: &[u8] = b"ctorch._utils\n_rebuild_tensor_v2\n((\x8c\x07storagectorch\nByteStorage\n\
                        \x8c\x010\x8c\x03cpuK\x01tQK\x00))\x89}tR";

fn peak_bytes() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status
        .lines()
        .find(|line| line.starts_with("VmHWM:"))
        .unwrap();
    1024 * line
        .split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<usize>()
        .unwrap()
}

/// A list of `first`, which is remembered in slot 0, and then of as many `item` as fit.
fn list_of(first: &[u8], item: &[u8]) -> Vec<u8> {
    let batch = [b"(", &item.repeat(1000)[..], b"e"].concat();
    [
        b"]",
        first,
        b"q\x00a",
        &batch.repeat(PICKLE_BYTES / batch.len()),
    ]
    .concat()
}

#[test]
fn no_pickle_takes_many_times_its_size() {
    let long_key = [b"}X\x00\x10\x00\x00", &[b'k'; 4096][..], TENSOR, b"s"].concat();
    let pickles = [
        list_of(b"N", b"]"),
        list_of(b"N", b"h\x002R"),
        list_of(TENSOR, b"N"),
        list_of(TENSOR, b"h\x00"),
        list_of(&long_key, b"h\x00"),
        list_of(b"}(K\x00NK\x01Nu", b"h\x00"),
        [TENSOR, &[0x85; PICKLE_BYTES]].concat(),
    ];
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.pt");
    let before = peak_bytes();
    for (index, pickle) in pickles.iter().enumerate() {
        let mut zip = ZipWriter::new(File::create(&path).unwrap());
        for (name, bytes) in [
            ("a/data.pkl", [b"\x80\x02", &pickle[..], b"."].concat()),
            ("a/data/0", vec![0]),
        ] {
            zip.start_file(name, SimpleFileOptions::default()).unwrap();
            zip.write_all(&bytes).unwrap();
        }
        zip.finish().unwrap();
        let survey = survey(&path, Limits::default()).unwrap();
        let outcome = survey.model().unwrap().open(&ReadOptions::default());
        let message = outcome
            .err()
            .map(|error| error.to_string())
            .unwrap_or_default();
        assert!(
            !message.contains("of the pickle"),
            "pickle {index} is not parsed: {message}"
        );
        let times = (peak_bytes() - before) / PICKLE_BYTES;
        assert!(
            times < MOST_TIMES_ITS_SIZE,
            "pickle {index} takes {times} times its size"
        );
    }
}
