//! Converters to Megatron whose tensors are right, but whose sizes or `args` are not the target's.

use std::path::Path;

use reshardcheck_formats::stage::{SourceFormat, Staging};
use reshardcheck_generators::models::ModelConversion;
use reshardcheck_models::ModelConfig;
use reshardcheck_report::{CaseReport, Verdict};
use reshardcheck_runner::driver::Answer;
use reshardcheck_runner::stage_job;
use serde_json::Value;

use crate::staged::{recipe, run_staged, test_case};

/// Judges a converter that writes the case's tensors as `written`, with `args` for a config that has `edits`.
fn converted(id: &'static str, written: &str, edits: &[(&str, Value)]) -> CaseReport {
    let mut config = recipe(id).model().unwrap().config.clone();
    config.extend(
        edits
            .iter()
            .map(|(field, value)| (field.to_string(), value.clone())),
    );
    let config = ModelConfig::parse(&config).unwrap();
    let conversion = ModelConversion::new(config, written.parse().unwrap(), "hf".parse().unwrap());
    // A recipe's values follow from its id, so the source of this one holds the tensors of the case.
    let twin = test_case(&conversion.unwrap().recipe(id, "The converter's output."));
    run_staged(SourceFormat::Hf, &[id], move |_: &Path, output: &Path| {
        let scratch = tempfile::tempdir().unwrap();
        let job = scratch.path().join("job");
        stage_job(&twin, &job).unwrap();
        let staging = Staging::new(SourceFormat::Megatron, None).unwrap();
        staging.write(twin.record(), &job, output).unwrap();
        std::fs::remove_file(output.join("config.json")).unwrap();
        Answer::Done
    })
}

#[test]
fn every_size_of_a_megatron_output_must_be_the_target_s() {
    let virtual_stages = "llama-hf-stages-to-megatron-pp2-vpp3-te";
    let experts = "mixtral-hf-to-megatron-tp2";
    for (id, written, complaint) in [
        (virtual_stages, "megatron:pp=2,vpp=3", ""),
        (
            virtual_stages,
            "megatron:pp=2",
            "has vpp 1, but the target has vpp 3",
        ),
        (
            virtual_stages,
            "megatron:pp=3,vpp=2",
            "has pp 3, but the target has pp 2",
        ),
        (
            virtual_stages,
            "megatron:pp=2,vpp=3,layers=3+9",
            "has layers 3+9",
        ),
        (experts, "megatron:tp=2,te", ""),
        (
            experts,
            "megatron:tp=2,etp=1",
            "has etp 1, but the target has etp 2",
        ),
        (
            experts,
            "megatron:tp=2,ep=2",
            "has ep 2, but the target has ep 1",
        ),
        (experts, "megatron", "has tp 1, but the target has tp 2"),
    ] {
        let report = converted(id, written, &[]);
        let expected = if complaint.is_empty() {
            Verdict::Pass
        } else {
            Verdict::Wrong
        };
        assert_eq!(report.verdict, expected, "{written}: {}", report.message);
        assert!(
            report.message.contains(complaint),
            "{written}: {}",
            report.message
        );
    }
}

#[test]
fn the_args_of_a_megatron_output_must_describe_the_model() {
    let edits = [("rope_theta", 10_000.0.into())];
    let report = converted("llama-hf-to-megatron-tp2", "megatron:tp=2", &edits);
    assert_eq!(report.verdict, Verdict::Wrong);
    assert!(report.message.contains("rope_theta"), "{}", report.message);
}
