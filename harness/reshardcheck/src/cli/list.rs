//! `list`: the cases that `run` would run.

use anyhow::Result;
use clap::Args;
use reshardcheck_support::text::one_line;
use serde_json::json;

use super::selection::{Chosen, SelectionFlags};
use super::{Status, console};

/// List the cases, with their suites, features and descriptions
#[derive(Args)]
#[command(after_help = "Example:\n  reshardcheck list --suite all --filter '*replica*'")]
pub(super) struct List {
    /// Print JSON in place of a line for each case
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: SelectionFlags,
}

impl List {
    pub(super) fn run(self) -> Result<Status> {
        let selection = self.selection.select()?;
        let cases = selection.cases.iter().map(Chosen::summary);
        if self.json {
            let case = |(id, suite, features, description)| json!({"id": id, "suite": suite, "features": features, "description": description});
            console::print_json(&json!({"cases": cases.map(case).collect::<Vec<_>>()}));
        } else {
            for (id, suite, features, description) in cases {
                say!(
                    "{:44} {suite:8} [{}] {}",
                    one_line(id),
                    one_line(&features.join(" ")),
                    one_line(description.unwrap_or_default())
                );
            }
        }
        selection.fail_if_broken().map(|()| Status::Fine)
    }
}
