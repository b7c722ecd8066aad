//! `generate --check` prints what differs from the generator.

use std::path::Path;

use anyhow::Result;
use reshardcheck_conformance::generation::{GeneratedCorpus, drift};
use reshardcheck_support::text::{counted, one_line};

use crate::cli::Status;
use crate::cli::console::{BAD, GOOD};

pub(super) fn check(root: &Path, generated: &GeneratedCorpus) -> Result<Status> {
    let differences = drift(root, generated)?;
    for difference in &differences {
        say!("{BAD}drift{BAD:#} {}", one_line(&difference.to_string()));
    }
    if differences.is_empty() {
        say!(
            "{GOOD}{} as generated{GOOD:#}",
            counted(generated.cases(), "case")
        );
    } else {
        say!(
            "{BAD}{} from the generator{BAD:#}",
            counted(differences.len(), "difference")
        );
    }
    Ok(Status::finding_if(!differences.is_empty()))
}
