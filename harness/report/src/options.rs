//! Records the options that change what a verdict means.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The values of the flags of these names. Those that were at their defaults are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct RunOptions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_format: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nest: Option<String>,
    /// The format that the output was read as. It is always present with a source format.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_format: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_convention: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cast: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cast_only: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cast_except: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rename: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub add_file: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_at: Option<String>,
}

/// A flag of the command line, with its value.
#[derive(Clone, Debug)]
pub struct Flag {
    pub name: &'static str,
    pub value: String,
}

impl Flag {
    pub fn new(name: &'static str, value: impl fmt::Display) -> Self {
        Self {
            name,
            value: value.to_string(),
        }
    }
}

impl RunOptions {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    /// Returns the flags that give these options.
    pub fn flags(&self) -> Vec<Flag> {
        let is_implied = |format: &&String| self.source_format.is_some() && *format == "auto";
        let output_format = self
            .output_format
            .as_ref()
            .filter(|format| !is_implied(format));
        let single = [
            ("--source-format", self.source_format.as_ref()),
            ("--nest", self.nest.as_ref()),
            ("--output-format", output_format),
            ("--target-convention", self.target_convention.as_ref()),
            ("--source-at", self.source_at.as_ref()),
            ("--output-at", self.output_at.as_ref()),
            ("--cast", self.cast.as_ref()),
        ];
        let repeated = [
            ("--cast-only", &self.cast_only),
            ("--cast-except", &self.cast_except),
            ("--rename", &self.rename),
            ("--add-file", &self.add_file),
        ];
        let mut flags = Vec::new();
        for (name, value) in single {
            flags.extend(value.map(|value| Flag::new(name, value)));
        }
        for (name, values) in repeated {
            flags.extend(values.iter().map(|value| Flag::new(name, value)));
        }
        flags
    }
}

/// Writes the options as flags, such as "--source-format dcp --cast bfloat16". Default options give an empty text.
impl fmt::Display for RunOptions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spell = |flag: Flag| format!("{} {}", flag.name, flag.value);
        let flags: Vec<String> = self.flags().into_iter().map(spell).collect();
        formatter.write_str(&flags.join(" "))
    }
}
