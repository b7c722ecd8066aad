//! Tests that run the real libraries: `RESHARDCHECK_PYTHON=path/to/python cargo test -- --ignored`.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use reshardcheck_format::{Case, Dtype, Fragment, Role, Suite};
use reshardcheck_generators::catalog;
use reshardcheck_native::{SourceFormat, Staged, stage};

use crate::staging::{FORMATS, oracles, write_job};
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
    assert_eq!(check_all(folder.path()), 9);
    assert_caveat(
        &folder.path().join("zero3-adapter-only/checkpoint"),
        "head.weight",
    );
    let thousands = opened(&folder.path().join("dcp-thousands/checkpoint")).checkpoint;
    assert!(thousands.files.len() > 4000 && thousands.chunks.len() > 4000);
}

#[test]
#[ignore = "needs torch and deepspeed"]
fn the_real_libraries_load_what_is_staged() {
    let (root, mut staged, mut listing) = (scratch(), Vec::new(), String::new());
    for recipe in catalog()
        .iter()
        .filter(|recipe| recipe.suite() == Suite::Exact)
    {
        let job = scratch();
        let case = write_job(recipe, job.path()).unwrap();
        for format in FORMATS
            .into_iter()
            .filter(|&format| !meets_a_known_bug(format, &case))
        {
            let into = root.path().join(staged.len().to_string());
            fs::create_dir_all(&into).unwrap();
            if stage(format, job.path(), &into).unwrap() == Staged::Written {
                listing += &format!("{format:?} {}\n", into.display());
                staged.push((
                    format!("{} as {format:?}", recipe.id),
                    into.with_extension("pt"),
                    oracles(&case),
                ));
            }
        }
    }
    assert!(
        FORMATS
            .iter()
            .all(|format| listing.matches(&format!("{format:?} ")).count() >= 10)
    );
    let list = root.path().join("list");
    fs::write(&list, listing).unwrap();
    run(python("load_staged.py").stdin(File::open(list).unwrap()));
    let wrong = staged
        .iter()
        .filter(|(_, loaded, oracles)| digests(loaded).ok().as_ref() != Some(oracles));
    let wrong = wrong.map(|(what, loaded, _)| {
        let error = fs::read_to_string(loaded.with_extension("error"));
        format!("{what}: {}\n", error.as_deref().unwrap_or("other tensors"))
    });
    let wrong: String = wrong.collect();
    assert!(wrong.is_empty(), "{wrong}");
}

/// Cases that the library also fails on when it wrote the checkpoint itself.
fn meets_a_known_bug(format: SourceFormat, case: &Case) -> bool {
    match format {
        SourceFormat::Dcp => false,
        // PyTorch's reader looks dtypes up in a table that lacks this one.
        SourceFormat::DcpSafetensors => case
            .oracles
            .iter()
            .any(|oracle| oracle.dtype == Dtype::Float8E8m0fnu),
        // `zero_to_fp32` drops the frozen parameters of ZeRO-1.
        SourceFormat::Zero => {
            let is_frozen = |it: &Fragment| {
                it.role == Role::Parameter && !it.piece.payload_key.starts_with("flat.")
            };
            case.layout
                .as_ref()
                .is_some_and(|hint| hint["scheme"] == "zero1")
                && case.fragments.iter().any(is_frozen)
        }
    }
}
