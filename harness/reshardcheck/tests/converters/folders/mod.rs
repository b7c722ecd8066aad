//! Converters that compute the right tensors, and get the config, the files or their surroundings wrong.

mod exporter;
mod faults;

use std::fmt::Write;
use std::path::Path;

use reshardcheck_formats::stage::SourceFormat;
use reshardcheck_models::Convention;
use reshardcheck_report::{CaseReport, Verdict};
use reshardcheck_runner::driver::Answer;
use serde_json::{Value, json};
use strum::{EnumMessage, VariantArray};

use self::exporter::Exporter;
use self::faults::{CARRIED_FIELDS, FolderFault};
use crate::staged::{recipe, run_staged};

fn judged(exporter: Exporter, ids: &[&str]) -> CaseReport {
    let format = match recipe(ids[0]).model().unwrap().source.convention {
        Convention::Megatron => SourceFormat::Megatron,
        Convention::Meta => SourceFormat::Meta,
        _ => SourceFormat::Fsdp,
    };
    run_staged(format, ids, move |source: &Path, output: &Path| {
        exporter.export(source, output);
        Answer::Done
    })
}

fn editing(edits: &[(&'static str, Value)]) -> Exporter {
    Exporter {
        edits: edits.to_vec(),
        ..Exporter::default()
    }
}

fn assert_passes(exporter: Exporter, ids: &[&str]) {
    let report = judged(exporter, ids);
    assert_eq!(
        report.verdict,
        Verdict::Pass,
        "{}: {}",
        report.id,
        report.message
    );
}

/// Returns this module's part of the table of faulty converters. Each must be caught where a right one passes.
pub(crate) fn catches() -> String {
    let count = FolderFault::VARIANTS.len() + CARRIED_FIELDS.len();
    let mut table =
        format!("\n{count} converters with right tensors, each with a case that catches it.\n");
    let mut add = |title: String, exporter: Exporter, ids: &[&str]| {
        assert_passes(Exporter::default(), ids);
        let report = judged(exporter, ids);
        assert_eq!(report.verdict, Verdict::Wrong, "{title} {}", report.message);
        writeln!(table, "\n{title}\n    wrong {}", report.id).unwrap();
    };
    for &fault in FolderFault::VARIANTS {
        let exporter = Exporter {
            fault: Some(fault),
            ..Exporter::default()
        };
        add(
            format!("{fault}: {}", fault.get_documentation().unwrap()),
            exporter,
            fault.cases(),
        );
    }
    for &[field, id] in CARRIED_FIELDS {
        let title = format!("field-not-carried: Leaves `{field}` at its default.");
        add(title, editing(&[(field, Value::Null)]), &[id]);
    }
    table
}

#[test]
fn a_config_may_be_spelled_in_another_way() {
    let rotary = json!({"rope_type": "default", "rope_theta": 25_000});
    let edits = [
        ("rope_theta", Value::Null),
        ("rope_parameters", rotary),
        ("head_dim", Value::Null),
        ("hidden_act", Value::Null),
        ("use_cache", false.into()),
    ];
    assert_passes(editing(&edits), &["llama-megatron-tp2-to-hf"]);
}

#[test]
fn no_converter_is_blamed_for_what_meta_s_files_cannot_hold() {
    let edits = [
        ("max_position_embeddings", 2048.into()),
        ("tie_word_embeddings", false.into()),
    ];
    assert_passes(editing(&edits), &["llama-meta-tp2-tied-to-hf"]);
    let report = judged(editing(&edits), &["llama-megatron-tp2-tied-to-hf"]);
    assert_eq!(report.verdict, Verdict::Wrong);
    let headless = Exporter {
        fault: Some(FolderFault::UntiedWithoutHead),
        ..Exporter::default()
    };
    assert_eq!(
        judged(headless, &["llama-meta-tp2-tied-to-hf"]).verdict,
        Verdict::Wrong
    );
}

#[test]
fn a_converter_that_writes_only_weights_is_judged_on_those() {
    for id in [
        "llama-megatron-tp2-te-reexport-to-hf",
        "llama-megatron-tp2-te-leftovers-to-hf",
    ] {
        for (is_sharded, writes_only_weights) in [(false, true), (true, true), (true, false)] {
            let exporter = Exporter {
                is_sharded,
                writes_only_weights,
                ..Exporter::default()
            };
            assert_passes(exporter, &[id]);
        }
    }
    let unnamed = Exporter {
        fault: Some(FolderFault::WeightsInSubfolder),
        writes_only_weights: true,
        ..Exporter::default()
    };
    assert_passes(unnamed, &["llama-megatron-tp2-to-hf"]);
}

#[test]
fn a_converter_that_declines_an_occupied_folder_is_judged_on_an_empty_one() {
    for (is_broken, expected) in [(false, Verdict::Pass), (true, Verdict::Refused)] {
        let convert = move |source: &Path, output: &Path| {
            if is_broken || output.join("config.json").exists() {
                let message = "the folder is not empty".to_owned();
                return Answer::Rejected {
                    message,
                    code: None,
                };
            }
            Exporter::default().export(source, output);
            Answer::Done
        };
        let report = run_staged(
            SourceFormat::Megatron,
            &["llama-megatron-tp2-te-reexport-to-hf"],
            convert,
        );
        assert_eq!(report.verdict, expected, "{}", report.message);
    }
}
