#![no_main]

use reshardcheck_format::{CaseFile, Limits, features};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(CaseFile {
        case, fault: None, ..
    }) = CaseFile::parse(text, Limits::default())
    {
        features(&case);
    }
});
