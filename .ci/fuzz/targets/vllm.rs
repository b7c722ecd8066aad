#![no_main]

use reshardcheck_fuzz::read_parts;
use reshardcheck_formats::StoredFormat::Vllm;

libfuzzer_sys::fuzz_target!(|input: &[u8]| read_parts(input, &[Vllm]));
