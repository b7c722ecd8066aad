//! Proves the `models` suite against faulty converters: scripts as people write them, with one mistake each.
//!
//! Without a fault they are also a second reading of the conventions, which must agree with the cases.

mod array;
mod converter;
mod families;
mod faults;
mod folders;
mod fsdp;
mod megatron;
mod meta;
mod sizes;
mod staged;
mod vllm;

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use reshardcheck_case::{JOB_FILE, MERGED_FILE, Model};
use reshardcheck_generators::{Recipe, catalog};
use reshardcheck_models::{Convention, Variant};
use reshardcheck_report::{CaseReport, Verdict};
use reshardcheck_runner::driver::Answer;
use reshardcheck_runner::{Options, Runner, TestCase};
use serde_json::Value;
use strum::{EnumMessage, VariantArray};

use crate::array::{Attempt, StateDict};
use crate::converter::Converter;
use crate::faults::ConverterFault;

const LLAMA_LIKE: [&str; 5] = ["llama", "qwen2", "qwen3", "mixtral", "qwen3_moe"];

type Convert = fn(&Converter) -> Attempt<Vec<StateDict>>;

/// Returns the converter for a case, if there is one here.
fn conversion_for(model: &Model) -> Option<Convert> {
    let model_type = model.config["model_type"].as_str()?;
    let source = &model.source;
    let is_llama_like = LLAMA_LIKE.contains(&model_type);
    let is_zero = source.has(Variant::Zero2) || source.has(Variant::Zero3);
    let is_known =
        is_llama_like || ["gpt2", "gpt_neox", "phi3", "deepseek_v3"].contains(&model_type);
    if !is_known || source.has(Variant::Hybrid) {
        return None;
    }
    let is_export = model.target.to_string() == "hf";
    Some(match source.convention {
        Convention::Hf if is_export && !is_zero => |converter| Ok(vec![fsdp::merge(converter)?]),
        Convention::Meta if is_export => |converter| Ok(vec![meta::export(converter)?]),
        Convention::Megatron if is_export && (is_llama_like || model_type == "gpt2") => {
            |converter| Ok(vec![megatron::export(converter)?])
        }
        Convention::Hf
            if source.dp == 1 && is_llama_like && model.target.convention == Convention::Vllm =>
        {
            vllm::load
        }
        _ => return None,
    })
}

fn rank_file(rank: impl std::fmt::Display) -> String {
    format!("rank-{rank:0>5}.safetensors")
}

fn convert(
    model: &Model,
    files: &[Option<StateDict>],
    fault: Option<ConverterFault>,
) -> Attempt<Vec<StateDict>> {
    conversion_for(model).unwrap()(&Converter {
        model,
        files,
        fault,
    })
}

fn answer(source: &Path, output: &Path, fault: Option<ConverterFault>) -> Answer {
    let job: Value = serde_json::from_slice(&fs::read(source.join(JOB_FILE)).unwrap()).unwrap();
    let model: Model = serde_json::from_value(job["model"].clone()).unwrap();
    let read = |rank| Some(array::load(&fs::read(source.join(rank_file(rank))).ok()?));
    let files: Vec<_> = (0..job["world_size"].as_u64().unwrap()).map(read).collect();
    let ranks = match convert(&model, &files, fault) {
        Ok(ranks) => ranks,
        Err(message) => {
            return Answer::Rejected {
                message,
                code: None,
            };
        }
    };
    for (rank, state) in ranks.iter().enumerate() {
        let name = match model.target.convention {
            Convention::Hf => MERGED_FILE.to_owned(),
            _ => rank_file(rank),
        };
        fs::write(output.join(name), array::save(state)).unwrap();
    }
    Answer::Done
}

fn runner(fault: Option<ConverterFault>) -> Runner {
    staged::runner_of(Options::default(), move |source, output| {
        answer(source, output, fault)
    })
}

struct ConverterTrial {
    case: TestCase,
    model: Model,
    files: Vec<Option<StateDict>>,
    right: Option<Vec<StateDict>>,
}

/// The cases that these converters take, the smallest first.
static TRIALS: LazyLock<Vec<ConverterTrial>> = LazyLock::new(|| {
    let mut recipes = catalog();
    recipes.retain(|recipe| recipe.model().and_then(conversion_for).is_some());
    recipes.sort_by_key(|recipe| (recipe.control().is_some(), recipe.elements()));
    recipes
        .iter()
        .map(|recipe| trial(recipe, &recipes))
        .collect()
});

fn trial(recipe: &Recipe, all: &[Recipe]) -> ConverterTrial {
    let built = recipe.build().unwrap();
    let read = |rank| built.get(&rank_file(rank)).map(|bytes| array::load(bytes));
    let files: Vec<_> = (0..recipe.outline().world_size).map(read).collect();
    let mut case = TestCase::in_memory(built).unwrap();
    let control = all
        .iter()
        .find(|other| Some(&*other.id) == recipe.control());
    case.control = control.map(|control| Arc::new(trial(control, all).case));
    let model = recipe.model().unwrap().clone();
    let right = convert(&model, &files, None).ok();
    ConverterTrial {
        case,
        model,
        files,
        right,
    }
}

/// Returns the verdict on the smallest case whose answer the fault changes. It prefers a case in which the
/// converter notices nothing.
fn first_catch(fault: ConverterFault) -> Option<CaseReport> {
    let mut loud = None;
    for trial in TRIALS.iter() {
        match convert(&trial.model, &trial.files, Some(fault)).ok() {
            answer if answer == trial.right => {}
            None => loud = loud.or(Some(trial)),
            Some(_) => return Some(runner(Some(fault)).run(&trial.case).unwrap().report),
        }
    }
    loud.map(|trial| runner(Some(fault)).run(&trial.case).unwrap().report)
}

#[test]
fn converters_without_a_fault_pass_every_case_that_they_take() {
    assert!(TRIALS.len() > 120, "{}", TRIALS.len());
    let runner = runner(None);
    for trial in TRIALS.iter() {
        let report = runner.run(&trial.case).unwrap().report;
        assert_eq!(
            report.verdict,
            Verdict::Pass,
            "{}: {}",
            report.id,
            report.message
        );
    }
}

#[test]
fn faults_that_few_models_can_show_are_caught_by_several_cases() {
    use ConverterFault::*;
    for fault in [
        ExpertRanksTransposed,
        ExpertRanksAssumed,
        RowBiasSummed,
        BufferCastToModelDtype,
    ] {
        let runner = runner(Some(fault));
        let changes = |trial: &&ConverterTrial| {
            convert(&trial.model, &trial.files, Some(fault)).ok() != trial.right
        };
        let verdicts = TRIALS
            .iter()
            .filter(changes)
            .map(|trial| runner.run(&trial.case).unwrap().report.verdict);
        let caught = verdicts
            .filter(|&verdict| verdict == Verdict::Wrong)
            .count();
        assert!(caught >= 3, "{fault} is caught by {caught} cases");
    }
}

#[test]
fn no_faulty_converter_survives() {
    let count = ConverterFault::VARIANTS.len();
    let mut table = format!(
        "{count} converters with wrong tensors, each with the smallest case that catches it.\n"
    );
    for &fault in ConverterFault::VARIANTS {
        let report = first_catch(fault).unwrap_or_else(|| panic!("{fault} survives"));
        let is_caught = matches!(
            report.verdict,
            Verdict::Wrong | Verdict::Accepted | Verdict::Refused
        );
        assert!(
            is_caught,
            "{fault} on {}: {} {}",
            report.id, report.verdict, report.message
        );
        writeln!(table, "\n{fault}: {}", fault.get_documentation().unwrap()).unwrap();
        if let Some(link) = fault.get_message() {
            writeln!(table, "    {link}").unwrap();
        }
        writeln!(table, "    {} {}", report.verdict, report.id).unwrap();
    }
    table += &families::catches();
    table += &folders::catches();
    insta::with_settings!({snapshot_path => "../../../../reports", prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!("faulty-converters", table);
    });
}
