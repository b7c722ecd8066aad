//! Converters for the newer families. Each makes the tensors that are peculiar to its family from the ranks'
//! files, and takes the ordinary ones from the case's oracles.

mod faults;
mod steps;

use std::fmt::Write;
use std::fs;
use std::path::Path;

use reshardcheck_case::MERGED_FILE;
use reshardcheck_report::{CaseReport, Verdict};
use reshardcheck_runner::Options;
use reshardcheck_runner::driver::Answer;
use strum::{EnumMessage, VariantArray};

use self::faults::FamilyFault;
use self::steps::{Source, Step};
use crate::array::{self, StateDict};
use crate::staged::{recipe, runner_of, test_case};

fn judged(step: Step, id: &str, fault: Option<FamilyFault>) -> CaseReport {
    let case = test_case(recipe(id));
    let files = recipe(id).build().unwrap();
    let ranks = files.iter().filter(|(name, _)| name.starts_with("rank-"));
    let source = Source {
        model: recipe(id).model().unwrap().clone(),
        ranks: ranks.map(|(_, bytes)| array::load(bytes)).collect(),
        fault,
    };
    let stored = array::load(&files[&case.record().oracle_file]);
    let mut export = StateDict::new();
    for oracle in &case.record().oracles {
        export.insert(
            oracle.logical_tensor_id.clone(),
            stored[&oracle.payload_key].clone(),
        );
    }
    step(&source, &mut export);
    let write = move |_: &Path, output: &Path| {
        fs::write(output.join(MERGED_FILE), array::save(&export)).unwrap();
        Answer::Done
    };
    runner_of(Options::default(), write)
        .run(&case)
        .unwrap()
        .report
}

/// Returns this module's part of the table of faulty converters. Each must be caught where a right one passes.
pub(crate) fn catches() -> String {
    let count = FamilyFault::VARIANTS.len();
    let mut table =
        format!("\n{count} converters of the newer families, each with a case that catches it.\n");
    for &fault in FamilyFault::VARIANTS {
        let (step, id) = fault.trial();
        let right = judged(step, id, None);
        assert_eq!(right.verdict, Verdict::Pass, "{id}: {}", right.message);
        assert_eq!(
            judged(step, id, Some(fault)).verdict,
            Verdict::Wrong,
            "{fault}"
        );
        writeln!(
            table,
            "\n{fault}: {}\n    wrong {id}",
            fault.get_documentation().unwrap()
        )
        .unwrap();
    }
    table
}
