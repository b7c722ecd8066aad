//! A folder has parts, and the model is the one that its loader would take.

use std::fs;
use std::path::Path;

use reshardcheck_core::Detail;
use reshardcheck_formats::{FlawKind, OpenError, PartKind, ReadOptions};

use crate::support::*;

const INDEX: &str = "model.safetensors.index.json";
const FIRST_SHARD: &str = "model-00001-of-00003.safetensors";

/// A folder with a small file of weights under each of these names.
fn folder_with(names: &[&str]) -> tempfile::TempDir {
    let folder = scratch();
    for name in names {
        let source = match name.ends_with(".safetensors") {
            true => fixture("hub-safetensors").join(FIRST_SHARD),
            false => fixture("torch-no-crc").join("model.pt"),
        };
        copy_file(&source, &folder.path().join(name));
    }
    folder
}

fn model_name(path: &Path) -> String {
    surveyed(path).model().unwrap().name.clone()
}

fn flaws(path: &Path) -> Vec<FlawKind> {
    opened(path).flaws.iter().map(|flaw| flaw.kind).collect()
}

#[test]
fn a_trainers_folder_lists_each_part_with_its_kind() {
    let folder = folder_with(&["rng_state_0.pth", "rng_state_1.pth", "scheduler.pt"]);
    copy_tree(
        &fixture("dcp-mesh"),
        &folder.path().join("pytorch_model_fsdp_0"),
    );
    copy_tree(&fixture("dcp-views"), &folder.path().join("optimizer_0"));
    fs::write(folder.path().join("job.json"), "{}").unwrap();
    fs::write(folder.path().join("._scheduler.pt"), "").unwrap();
    let survey = surveyed(folder.path());
    let parts: Vec<_> = survey
        .parts
        .iter()
        .map(|part| (part.name.as_str(), part.kind))
        .collect();
    assert_eq!(
        parts,
        [
            ("rng_state", PartKind::TrainerState),
            ("scheduler.pt", PartKind::TrainerState),
            ("optimizer_0", PartKind::Optimizer),
            ("pytorch_model_fsdp_0", PartKind::Model),
        ]
    );
    assert_eq!(survey.others, [folder.path().join("job.json")]);
    assert_eq!(digests(folder.path()).unwrap(), expected("dcp-mesh"));
    for part in &survey.parts {
        let alone = surveyed(&part.path);
        let alone = alone.model().unwrap();
        assert_eq!((&alone.files, alone.kind), (&part.files, part.kind));
    }
}

#[test]
fn trainer_state_is_never_taken_for_the_model() {
    let folder = folder_with(&["optimizer.pt", "rng_state.pth", "scheduler.pt"]);
    let survey = surveyed(folder.path());
    assert!(matches!(survey.model(), Err(OpenError::NoModel { .. })));
    assert_eq!(survey.faults.len(), 1);
}

#[test]
fn the_model_is_the_one_that_its_loader_takes() {
    for (names, model) in [
        (
            &[
                "model.safetensors",
                "pytorch_model.bin",
                "ema/model.safetensors",
            ][..],
            "model.safetensors",
        ),
        (
            &["model.fp16.safetensors", "model.safetensors"],
            "model.safetensors",
        ),
        (
            &["model.fp16.safetensors", "lora.pt"],
            "model.fp16.safetensors",
        ),
        (&["ema.pt", "model.pt"], "model.pt"),
        (
            &["checkpoint-9/model.pt", "checkpoint-10/model.pt"],
            "checkpoint-10/model.pt",
        ),
        (
            &["checkpoint-9/model.safetensors", "model.safetensors"],
            "model.safetensors",
        ),
    ] {
        assert_eq!(model_name(folder_with(names).path()), model);
    }
}

#[test]
fn a_pipeline_has_no_one_model() {
    let folder = folder_with(&[
        "lora.safetensors",
        "unet/diffusion_pytorch_model.safetensors",
    ]);
    let error = surveyed(folder.path()).model().unwrap_err();
    assert!(
        matches!(&error, OpenError::SeveralModels { parts, .. } if parts.len() == 2),
        "{error}"
    );
}

#[test]
fn a_tracker_chooses_the_step_and_every_step_is_listed() {
    let run = folder_with(&[
        "global_step_2/actor/model.pt",
        "global_step_4/actor/model.pt",
    ]);
    let tracker = run.path().join("latest_checkpointed_iteration.txt");
    fs::write(&tracker, "2\r\n").unwrap();
    assert_eq!(model_name(run.path()), "global_step_2/actor/model.pt");
    let steps: Vec<_> = surveyed(run.path())
        .parts
        .into_iter()
        .filter_map(|part| part.step)
        .collect();
    assert_eq!(steps, ["global_step_2", "global_step_4"]);
    fs::write(&tracker, "6").unwrap();
    assert_refused(run.path(), Detail::MissingShard, "0006");
}

#[test]
fn a_step_without_weights_is_a_fault() {
    let run = folder_with(&[
        "checkpoint-2/model.safetensors",
        "checkpoint-1/optimizer.pt",
    ]);
    assert!(
        surveyed(run.path()).faults[0]
            .message
            .contains("checkpoint-1")
    );
    assert!(digests(run.path()).is_ok());
    fs::create_dir(run.path().join("checkpoint-10")).unwrap();
    assert_refused(run.path(), Detail::MissingShard, "checkpoint-10");
}

#[cfg(unix)]
#[test]
fn links_list_nothing_twice() {
    let run = folder_with(&["step-2/model.pt"]);
    std::os::unix::fs::symlink("step-2", run.path().join("last")).unwrap();
    std::os::unix::fs::symlink("..", run.path().join("step-2/up")).unwrap();
    assert_eq!(surveyed(run.path()).parts.len(), 1);
    assert_eq!(model_name(run.path()), "step-2/model.pt");
}

#[test]
fn files_of_other_programs_are_in_no_part() {
    let folder = folder_with(&["model.safetensors"]);
    fs::write(folder.path().join("openvino_model.bin"), [7; 64]).unwrap();
    assert_eq!(surveyed(folder.path()).parts.len(), 1);
}

#[test]
fn orbax_is_declined_by_name() {
    let folder = scratch();
    fs::create_dir(folder.path().join("2")).unwrap();
    fs::write(folder.path().join("2/_CHECKPOINT_METADATA"), "{}").unwrap();
    assert_refused(folder.path(), Detail::FormatUnsupported, "Orbax");
}

#[test]
fn flaws_do_not_stop_the_reading() {
    assert_eq!(flaws(&fixture("hub-safetensors")), []);
    let copy = copy_of("hub-safetensors");
    fs::copy(
        copy.path().join(FIRST_SHARD),
        copy.path().join("model.safetensors"),
    )
    .unwrap();
    assert_eq!(model_name(copy.path()), "model.safetensors");
    assert_eq!(flaws(copy.path()), [FlawKind::IndexStale]);

    let copy = copy_of("hub-safetensors");
    fs::remove_file(copy.path().join(INDEX)).unwrap();
    assert_eq!(flaws(copy.path()), [FlawKind::IndexMissing]);

    let folder = folder_with(&["model.pt"]);
    fs::rename(
        folder.path().join("model.pt"),
        folder.path().join("model.safetensors"),
    )
    .unwrap();
    assert_eq!(flaws(folder.path()), [FlawKind::WrongExtension]);

    assert_eq!(flaws(&fixture("megatron-dist")), []);
    let copy = copy_of("megatron-dist");
    for name in ["common.pt", "metadata.json"] {
        fs::remove_file(copy.path().join("iter_0000003").join(name)).unwrap();
    }
    assert_eq!(flaws(copy.path()), [FlawKind::NotLoadable; 2]);
}

#[test]
fn every_fault_of_a_part_is_reported_with_its_file() {
    for (name, cut, lost) in [
        (
            "hub-safetensors",
            FIRST_SHARD,
            "model-00003-of-00003.safetensors",
        ),
        ("dcp-mesh", "__0_0.distcp", "__1_0.distcp"),
        (
            "ranks-fsdp2-tp",
            "model_world_size_4_rank_0.pt",
            "model_world_size_4_rank_2.pt",
        ),
    ] {
        let copy = copy_of(name);
        edit(&copy.path().join(cut), |bytes| {
            bytes.truncate(bytes.len() / 2)
        });
        fs::remove_file(copy.path().join(lost)).unwrap();
        let Err(OpenError::Damaged(faults)) = open_with(copy.path(), &ReadOptions::default())
        else {
            panic!("{name} is not found damaged");
        };
        let files: Vec<_> = faults.into_iter().flat_map(|fault| fault.files).collect();
        assert_eq!(files, [cut, lost].map(|name| copy.path().join(name)));
    }
}

#[test]
fn an_index_that_was_rebuilt_from_too_few_files_shows() {
    let copy = copy_of("hub-safetensors");
    fs::remove_file(copy.path().join(FIRST_SHARD)).unwrap();
    let path = copy.path().join(INDEX);
    let mut index: serde_json::Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    index["weight_map"]
        .as_object_mut()
        .unwrap()
        .retain(|_, file| file != FIRST_SHARD);
    fs::write(path, index.to_string()).unwrap();
    assert_refused(copy.path(), Detail::MissingShard, FIRST_SHARD);
}
