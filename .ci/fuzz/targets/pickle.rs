#![no_main]

use reshardcheck_format::Limits;
use reshardcheck_native::fuzzing;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(fuzzing::pickle(bytes, Limits::default())));
