//! The real libraries load what is staged: `RESHARDCHECK_PYTHON=path/to/python cargo test -- --ignored`.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use reshardcheck_case::{Case, Fragment};
use reshardcheck_core::{Dtype, Role};
use reshardcheck_formats::stage::{SourceFormat, Staging, StagingError};
use reshardcheck_generators::catalog;
use reshardcheck_models::{Convention, Variant};
use serde_json::json;

use crate::support::*;

/// The most ranks that a case may have here, since each of Megatron's ranks is a process.
const MOST_RANKS: u64 = 6;

/// The families that Megatron can build from its local layers.
#[rustfmt::skip]
const LOCAL_FAMILIES: [&str; 11] = [
    "llama", "mistral", "mixtral", "qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "glm4_moe", "gpt2", "phi3", "deepseek_v3",
];

/// Stages each sound case that all the `stagings` hold, and has a script of `tests/python/load_staged`
/// load them and compare the result with the oracles.
fn load_all(script: &str, stagings: &[Staging], mut is_wanted: impl FnMut(&Case) -> bool) {
    let mut kept = Vec::new();
    let mut listing = String::new();
    for recipe in catalog() {
        if recipe.control().is_some() || recipe.is_heavy() || !is_wanted(&recipe.outline()) {
            continue;
        }
        let Some(written) = WrittenCase::of(&recipe) else {
            continue;
        };
        let folders: Vec<_> = match stagings.iter().map(|it| written.stage(it)).collect() {
            Ok(folders) => folders,
            Err(StagingError::Unfit(_)) => continue,
            Err(error) => panic!("{}: {error}", recipe.id),
        };
        let line = json!({
            "id": recipe.id,
            "folders": Vec::from_iter(folders.iter().map(|folder| folder.path())),
            "oracles": written.case.oracles,
            "oracle_file": written.folder.path().join(&written.case.oracle_file),
            "model": written.case.model,
            "nest": stagings.first().and_then(Staging::nest),
        });
        listing += &format!("{line}\n");
        kept.push((written.folder, folders));
    }
    // The count is exact, so that a format that starts to hold fewer cases shows.
    let nest = stagings
        .first()
        .and_then(Staging::nest)
        .map_or(String::new(), |key| format!("-under-{key}"));
    insta::assert_snapshot!(format!("loaded-{script}{nest}"), kept.len());
    let list = scratch();
    let list = list.path().join("list");
    fs::write(&list, listing).unwrap();
    let python = std::env::var_os("RESHARDCHECK_PYTHON");
    let output =
        Command::new(python.expect("RESHARDCHECK_PYTHON names a Python with the libraries"))
            .args(["-B", "-m", "load_staged", script])
            .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/python"))
            .stdin(File::open(&list).unwrap())
            .output()
            .unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    let all_loaded = format!("{0} of {0} loaded", kept.len());
    assert!(stdout.contains(&all_loaded), "{stdout}\n{stderr}");
}

/// Whether the case's target is `hf`. Cases with other targets repeat the sources of these.
fn is_to_hf(case: &Case) -> bool {
    let model = case.model.as_ref();
    model.is_some_and(|model| model.target.convention == Convention::Hf)
}

fn has_dtype(case: &Case, dtype: Dtype) -> bool {
    case.oracles.iter().any(|oracle| oracle.dtype == dtype)
}

#[test]
#[ignore = "needs torch"]
fn torch_loads_dcp() {
    load_all("dcp", &[staging(SourceFormat::Dcp)], |it| {
        it.model.is_none()
    });
    let nested = Staging::new(SourceFormat::Dcp, Some("app.model".to_owned())).unwrap();
    load_all("dcp", &[nested], |it| it.case_id.starts_with("zero3-"));
}

#[test]
#[ignore = "needs torch"]
fn torch_loads_dcp_safetensors() {
    // PyTorch's reader looks dtypes up in a table that lacks these.
    let unknown = [Dtype::Float8E8m0fnu, Dtype::Float4E2m1fnX2];
    load_all(
        "dcp_safetensors",
        &[staging(SourceFormat::DcpSafetensors)],
        |case| case.model.is_none() && !unknown.iter().any(|&dtype| has_dtype(case, dtype)),
    );
}

#[test]
#[ignore = "needs torch and transformers"]
fn torch_loads_fsdp() {
    load_all("fsdp", &[staging(SourceFormat::Fsdp)], |_| true);
}

#[test]
#[ignore = "needs torch and deepspeed"]
fn both_of_deepspeeds_converters_take_zero() {
    load_all("zero", &[staging(SourceFormat::Zero)], |case| {
        // `zero_to_fp32` drops the frozen parameters of ZeRO-1, also when DeepSpeed wrote them.
        let is_frozen = |it: &Fragment| {
            it.role == Role::Parameter && !it.piece.payload_key.starts_with("flat.")
        };
        let is_zero1 = case
            .layout
            .as_ref()
            .is_some_and(|it| it["scheme"] == "zero1");
        !(is_zero1 && case.fragments.iter().any(is_frozen))
    });
}

#[test]
#[ignore = "needs torch and transformers"]
fn transformers_loads_hf() {
    load_all("hf", &[staging(SourceFormat::Hf)], |it| it.model.is_some());
}

#[test]
#[ignore = "needs torch and transformers"]
fn transformers_runs_the_config_of_every_model_case() {
    let mut seen = HashSet::new();
    load_all("forward", &[], |case| {
        let model = case.model.as_ref();
        model.is_some_and(|model| seen.insert(json!(model.config).to_string()))
    });
}

#[test]
#[ignore = "needs torch and megatron-core"]
fn megatron_loads_torch_dist_and_gets_the_rank_files() {
    let both = [SourceFormat::MegatronDist, SourceFormat::Megatron].map(staging);
    load_all("megatron", &both, |case| {
        // No local layer has the shapes of Transformer Engine's latent attention.
        let is_latent = case.case_id.starts_with("deepseek_");
        // The other families, a HybridModel and shifted norms need layers that only a GPU can build.
        let family = case.case_id.split('-').next().unwrap_or_default();
        let needs_gpu = !LOCAL_FAMILIES.contains(&family)
            || ["-hybrid-", "-centered-", "-mtp-"]
                .iter()
                .any(|word| case.case_id.contains(word));
        let is_te = case
            .model
            .as_ref()
            .is_some_and(|it| it.source.has(Variant::Te));
        case.world_size <= MOST_RANKS && is_to_hf(case) && !(is_latent && is_te) && !needs_gpu
    });
}

#[test]
#[ignore = "needs torch and sentencepiece"]
fn metas_files_load_and_fit_their_params() {
    load_all("meta", &[staging(SourceFormat::Meta)], |_| true);
}
