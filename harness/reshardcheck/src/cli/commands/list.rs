//! `list` prints the cases that `run` would run.

use anyhow::Result;
use clap::Args;
use reshardcheck_conformance::selection::SelectedCase;
use reshardcheck_support::text::one_line;
use serde_json::{Value, json};

use crate::cli::Status;
use crate::cli::console;
use crate::cli::flags::converter::ConverterFlags;
use crate::cli::flags::selection::{SelectionFlags, fail_if_any, select};

const EXAMPLES: &str = "\
Examples:
  reshardcheck list --suite all --filter '*replica*'
  reshardcheck list --with padding --without flat,replicas
  reshardcheck list --source-format megatron";

/// List the cases, with their suites, features and descriptions
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct List {
    /// Print JSON in place of a line for each case
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: SelectionFlags,
    #[command(flatten)]
    converter: ConverterFlags,
}

impl List {
    pub(super) fn run(self) -> Result<Status> {
        let criteria = self.selection.criteria(&self.converter.options()?);
        let selection = select(&criteria)?;
        let cases = selection
            .cases
            .iter()
            .filter(|case| criteria.can_stage_selected(case));
        if self.json {
            let cases: Vec<Value> = cases.map(to_json).collect();
            console::print_json(&json!({"cases": cases}));
        } else {
            for case in cases {
                print_line(case);
            }
        }
        fail_if_any(&selection.broken)?;
        Ok(Status::Fine)
    }
}

fn to_json(case: &SelectedCase) -> Value {
    json!({
        "id": case.id,
        "suite": case.suite,
        "features": case.features,
        "description": case.description,
    })
}

fn print_line(case: &SelectedCase) {
    say!(
        "{:44} {:8} [{}] {}",
        one_line(&case.id),
        case.suite,
        one_line(&case.features.join(" ")),
        one_line(case.description.as_deref().unwrap_or_default())
    );
}
