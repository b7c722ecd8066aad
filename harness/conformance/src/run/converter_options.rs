//! The terms on which a converter is tested: what it is given, and what it is meant to write.

use std::fs;
use std::path::Path;

use reshardcheck_compare::Conversion;
use reshardcheck_formats::stage::{Staging, StagingError, write_earlier_export, write_model_files};
use reshardcheck_models::Convention;
use reshardcheck_report::RunOptions;
use reshardcheck_runner::{JobLayout, Judge, Options, Readiness, TestCase, stage_job};
use reshardcheck_support::text::quoted;
use reshardcheck_support::{SystemError, remove_tree};
use strum::Display;

use crate::converter_output::{Nesting, read_output};

#[derive(Clone, Default)]
pub struct ConverterOptions {
    /// Without one, a backend gets a job.
    pub staging: Option<Staging>,
    pub output_format: Option<OutputFormat>,
    pub target_convention: Option<Convention>,
    pub conversion: Conversion,
    pub layout: JobLayout,
}

#[derive(Clone, Copy, PartialEq, Display, clap::ValueEnum)]
#[strum(serialize_all = "lowercase")]
pub enum OutputFormat {
    /// Exactly the files and keys of the case's target
    Target,
    /// A checkpoint in any format that `digest` reads
    Auto,
}

impl ConverterOptions {
    fn effective_output_format(&self) -> OutputFormat {
        let implied = self.staging.as_ref().map(|_| OutputFormat::Auto);
        self.output_format
            .or(implied)
            .unwrap_or(OutputFormat::Target)
    }

    /// How the runner is to stage and to judge.
    pub fn options(&self) -> Options {
        let mut judge = Judge {
            conversion: self.conversion.clone(),
            read_output: None,
            is_target_known: self.staging.is_none(),
        };
        if self.effective_output_format() == OutputFormat::Auto {
            let nesting = self
                .staging
                .as_ref()
                .and_then(Staging::nest)
                .map(|key| Nesting::new(key, &self.conversion));
            judge.read_output = Some(Box::new(move |case, source, output| {
                read_output(case, source, output, nesting.as_ref())
            }));
        }
        let mut options = Options::default();
        if self.staging.is_some() && judge.read_output.is_some() {
            options.fill_output = Some(write_earlier_export);
        }
        let terms = self.clone();
        Options {
            stage: Some(Box::new(move |case, source| terms.stage(case, source))),
            layout: self.layout.clone(),
            judge,
            ..options
        }
    }

    pub fn record(&self) -> RunOptions {
        let staging = self.staging.as_ref();
        let output_format = self.effective_output_format();
        let is_plain = staging.is_none() && output_format == OutputFormat::Target;
        let Conversion {
            cast,
            cast_scope,
            renames,
        } = &self.conversion;
        RunOptions {
            source_format: staging.map(|staging| staging.format().to_string()),
            nest: staging.and_then(Staging::nest).map(str::to_owned),
            output_format: (!is_plain).then(|| output_format.to_string()),
            target_convention: self.target_convention.map(|name| name.to_string()),
            cast: cast.as_ref().map(ToString::to_string),
            cast_only: as_texts(&cast_scope.only),
            cast_except: as_texts(&cast_scope.except),
            rename: as_texts(renames),
            add_file: as_texts(self.layout.added_files()),
            source_at: self.layout.source_at().map(ToString::to_string),
            output_at: self.layout.output_at().map(ToString::to_string),
        }
    }

    fn stage(&self, case: &TestCase, source: &Path) -> Result<Readiness, SystemError> {
        let record = case.record();
        let names = record
            .oracles
            .iter()
            .map(|oracle| &*oracle.logical_tensor_id);
        if let Some([first, second]) = self.conversion.collision(names) {
            let reason = format!(
                "--rename gives {} and {} one name",
                quoted(first),
                quoted(second)
            );
            return Ok(Readiness::Unfit(reason));
        }
        let Some(staging) = &self.staging else {
            stage_job(case, source)?;
            if let Some(config) = record.staged_config() {
                write_model_files(config, source)?;
            }
            return Ok(Readiness::Staged);
        };
        if let Err(unfit) = staging.admits(record) {
            return Ok(Readiness::Unfit(unfit.to_string()));
        }
        if self.effective_output_format() == OutputFormat::Target && record.target.is_some() {
            let reason = "this format cannot tell the backend of a target";
            return Ok(Readiness::Unfit(reason.to_owned()));
        }
        let copy = source.with_file_name("job");
        let shards = match case.shard_folder() {
            Some(folder) => folder,
            None => stage_job(case, &copy).map(|()| &copy)?,
        };
        fs::create_dir(source).map_err(SystemError::io("make the folder", source))?;
        let written = staging.write(record, shards, source);
        remove_tree(&copy);
        match written {
            Ok(()) => Ok(Readiness::Staged),
            Err(StagingError::Unfit(unfit)) => Ok(Readiness::Unfit(unfit.to_string())),
            Err(StagingError::System(error)) => Err(error),
        }
    }
}

fn as_texts(values: &[impl ToString]) -> Vec<String> {
    values.iter().map(ToString::to_string).collect()
}
