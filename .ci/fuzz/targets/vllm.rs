#![no_main]

use reshardcheck_fuzz::read_parts;

libfuzzer_sys::fuzz_target!(|input: &[u8]| read_parts(input, &["vLLM sharded state"]));
