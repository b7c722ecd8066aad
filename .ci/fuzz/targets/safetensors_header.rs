#![no_main]

use reshardcheck_core::tensor_file::Header;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(header) = Header::parse(bytes) else {
        return;
    };
    assert!(
        header
            .entries
            .values()
            .all(|entry| entry.start + entry.len <= bytes.len() as u64)
    );
});
