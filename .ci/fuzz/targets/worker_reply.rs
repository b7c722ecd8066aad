#![no_main]

use reshardcheck_runner::protocol::{Hello, Reply};

libfuzzer_sys::fuzz_target!(|line: &[u8]| drop((Hello::parse(line), Reply::parse(line))));
