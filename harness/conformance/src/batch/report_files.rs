//! The report files that a run writes at its end.

use std::path::PathBuf;

use super::results::BatchResults;
use crate::destination::{Destination, DestinationError, FileKind, require_distinct};

pub struct ReportFiles {
    json: Option<Destination>,
    junit: Option<Destination>,
}

impl ReportFiles {
    /// Checks that each file can be written, and that none of them is the baseline.
    pub fn check(
        json: &Option<PathBuf>,
        junit: &Option<PathBuf>,
        baseline: &Option<PathBuf>,
    ) -> Result<Self, DestinationError> {
        require_distinct(json.iter().chain(junit), baseline)?;
        Ok(Self {
            json: Destination::if_given(json, FileKind::Json)?,
            junit: Destination::if_given(junit, FileKind::Junit)?,
        })
    }

    /// Writes the files. If the JSON report cannot be written, the JUnit file is still tried.
    pub fn write(&self, results: &BatchResults) -> anyhow::Result<()> {
        // The reports of an earlier run are worth more than those of one that never began.
        if results.early_stop.is_some() && results.outcomes.is_empty() {
            return Ok(());
        }
        let json_written = match &self.json {
            Some(json) => json.write(&results.report.to_json()),
            None => Ok(()),
        };
        if let Some(junit) = &self.junit {
            junit.write(results.junit().to_xml()?.as_bytes())?;
        }
        Ok(json_written?)
    }
}
