//! The flags that say what a converter is given and what it is meant to write.

use anyhow::Result;
use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use regex_lite::Regex;
use reshardcheck_compare::{Cast, CastScope, Conversion, Rename};
use reshardcheck_conformance::run::{ConverterOptions, OutputFormat};
use reshardcheck_formats::stage::{SourceFormat, Staging};
use reshardcheck_models::Convention;
use reshardcheck_runner::{AddedFile, InnerPath, JobLayout};
use strum::VariantArray;

#[derive(Args)]
#[command(next_help_heading = "Converters")]
pub(crate) struct ConverterFlags {
    /// Stage each case as a real format in place of a job. Implies --output-format auto
    #[arg(long, value_name = "FORMAT", ignore_case = true, value_parser = source_formats())]
    source_format: Option<SourceFormat>,
    /// Stage a DCP's tensors under this top-level key
    #[arg(long, value_name = "KEY", requires = "source_format")]
    nest: Option<String>,
    /// Read the backend's output as this format [default: target]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    output_format: Option<OutputFormat>,
    /// Run only the model cases that end in this convention [default: hf with --source-format, or else any]
    #[arg(long, value_name = "NAME", ignore_case = true, value_parser = conventions())]
    target_convention: Option<Convention>,
    /// Expect the converter to round floats to DTYPE, to nearest even
    #[arg(long, value_name = "DTYPE")]
    cast: Option<Cast>,
    /// Expect the cast only of tensors whose name has a match for REGEX. May be repeated
    #[arg(long, value_name = "REGEX", requires = "cast")]
    cast_only: Vec<Regex>,
    /// Expect tensors whose name has a match for REGEX to keep their dtype. May be repeated
    #[arg(long, value_name = "REGEX", requires = "cast")]
    cast_except: Vec<Regex>,
    /// Expect the converter to replace REGEX by TEXT in tensors' names. May be repeated
    #[arg(long, value_name = "REGEX=TEXT")]
    rename: Vec<Rename>,
    /// Copy FILE into each source folder, under its own name or as NAME. May be repeated
    #[arg(long, value_name = "FILE[=NAME]")]
    add_file: Vec<AddedFile>,
    /// Put the source folder at this path inside {job} [default: source]
    #[arg(long, value_name = "PATH")]
    source_at: Option<InnerPath>,
    /// Put the output folder at this path inside {job} [default: output]
    #[arg(long, value_name = "PATH")]
    output_at: Option<InnerPath>,
}

fn source_formats() -> impl TypedValueParser<Value = SourceFormat> {
    let value =
        |format: &SourceFormat| PossibleValue::new(<&str>::from(format)).help(format.about());
    PossibleValuesParser::new(SourceFormat::VARIANTS.iter().map(value))
        .try_map(|name| name.parse::<SourceFormat>())
}

fn conventions() -> impl TypedValueParser<Value = Convention> {
    // No case ends in GGUF, which is only read.
    let targets = Convention::VARIANTS
        .iter()
        .filter(|&&convention| convention != Convention::Gguf);
    PossibleValuesParser::new(targets.map(<&str>::from)).try_map(|name| name.parse::<Convention>())
}

impl ConverterFlags {
    pub(crate) fn options(&self) -> Result<ConverterOptions> {
        let staging = self
            .source_format
            .map(|format| Staging::new(format, self.nest.clone()));
        Ok(ConverterOptions {
            staging: staging.transpose()?,
            output_format: self.output_format,
            target_convention: self.target_convention,
            layout: JobLayout::new(
                self.add_file.clone(),
                self.source_at.clone(),
                self.output_at.clone(),
            )?,
            conversion: Conversion {
                cast: self.cast,
                cast_scope: CastScope {
                    only: self.cast_only.clone(),
                    except: self.cast_except.clone(),
                },
                renames: self.rename.clone(),
            },
        })
    }
}
