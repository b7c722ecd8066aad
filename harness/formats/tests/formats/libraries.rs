//! Tests that run the real libraries: `RESHARDCHECK_PYTHON=path/to/python cargo test -- --ignored`.

use std::path::Path;
use std::process::Command;

use crate::support::*;

fn python(script: &str) -> Command {
    let interpreter = std::env::var_os("RESHARDCHECK_PYTHON");
    let mut command =
        Command::new(interpreter.expect("RESHARDCHECK_PYTHON names a Python with the libraries"));
    command.arg("-B").arg(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/python")
            .join(script),
    );
    command
}

fn run(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

#[test]
#[ignore = "needs torch and deepspeed"]
fn a_wider_variety_of_real_checkpoints_is_read() {
    let folder = scratch();
    run(python("make_fixtures.py").arg(folder.path()).arg("--wide"));
    assert_eq!(check_all(folder.path()), 10);
    assert_caveat(
        &folder.path().join("zero3-adapter-only/checkpoint"),
        "head.weight",
    );
    let thousands = opened(&folder.path().join("dcp-thousands/checkpoint")).checkpoint;
    assert!(thousands.files.len() > 4000 && thousands.chunks.len() > 4000);
}
