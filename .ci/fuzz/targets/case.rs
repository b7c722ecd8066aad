#![no_main]

use reshardcheck_case::{CaseFile, features};
use reshardcheck_core::Limits;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(CaseFile {
        case, fault: None, ..
    }) = CaseFile::parse(text, Limits::default())
    {
        features(&case);
    }
});
