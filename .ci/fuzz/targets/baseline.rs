#![no_main]

use reshardcheck_report::Baseline;

libfuzzer_sys::fuzz_target!(|text: &str| drop(Baseline::parse(text)));
