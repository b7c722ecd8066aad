//! What Megatron keeps in and beside a DCP: the state that is not sharded, and its own marker files.

use reshardcheck_core::{Error, Limits};
use reshardcheck_models::Convention;
use reshardcheck_support::text::quoted;
use serde_json::Value;

use super::args::args_of;
use super::integrity::{INTEGRITY_FILE, verify_files};
use super::run_config::{RUN_CONFIG_FILE, has_run_config, read_run_config, read_verl_config};
use crate::builder::Builder;
use crate::error::{Faults, OpenError};
use crate::folder::Folder;
use crate::opened::FlawKind;
use crate::torch;

/// The file that holds the state that is not sharded, before release 0.19: `args`, the iteration and
/// plain tensors.
const COMMON_FILE: &str = "common.pt";
/// The DCP entry that holds the same state from release 0.19 on, as a list of one dict.
pub(crate) const COMMON_ENTRY: &str = "common_state/shard_0_1";
/// The DCP entry that holds `args` in the formats `fsdp_dtensor` and `torch_dcp`.
pub(crate) const ARGS_ENTRY: &str = "args";
/// The DCP entry that Megatron saves beside [`ARGS_ENTRY`].
const VERSION_ENTRY: &str = "checkpoint_version";
/// The file that names the backend that wrote the folder.
const FORMAT_FILE: &str = "metadata.json";
/// The file in which Megatron Bridge keeps its counters.
const TRAIN_STATE_FILE: &str = "train_state.pt";
/// The mark in the names of the distributed optimizer's flat buffers, under `dp_reshardable`.
const BUCKET: &str = ".bucket_idx_";

/// The ways in which Megatron saves a DCP.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum MegatronDcp {
    /// `torch_dist`, which has a `metadata.json` and a common state.
    TorchDist,
    /// `fsdp_dtensor` or `torch_dcp`, which PyTorch's own `save` writes.
    Plain,
}

impl MegatronDcp {
    /// Tells how Megatron saved this DCP, or gives `None` if Megatron did not. `has_own_fields` says
    /// whether `.metadata` has fields that only Megatron adds.
    pub(crate) fn detect(
        folder: &Folder,
        has_own_fields: bool,
        has_entry: impl Fn(&str) -> bool,
        limits: Limits,
    ) -> Option<Self> {
        if has_entry(COMMON_ENTRY) || has_marker_file(folder, limits) {
            Some(Self::TorchDist)
        } else if has_entry(VERSION_ENTRY) && (has_entry(ARGS_ENTRY) || has_run_config(folder)) {
            Some(Self::Plain)
        } else if has_own_fields {
            Some(Self::TorchDist)
        } else {
            None
        }
    }

    /// The entry of the DCP that Megatron would take its `args` from.
    pub(crate) fn settings_entry(self, folder: &Folder) -> Option<&'static str> {
        match self {
            Self::TorchDist if folder.has(COMMON_FILE) => None,
            Self::TorchDist => Some(COMMON_ENTRY),
            Self::Plain => Some(ARGS_ENTRY),
        }
    }
}

fn has_marker_file(folder: &Folder, limits: Limits) -> bool {
    folder.has(COMMON_FILE) || names_backend(folder, limits)
}

fn names_backend(folder: &Folder, limits: Limits) -> bool {
    let format = folder.file(FORMAT_FILE).json::<Value>(limits);
    format.is_ok_and(|format| format["sharded_backend"].is_string())
}

/// The names of the files that belong to the DCP in this folder, if they show that it is Megatron's.
pub(crate) fn companion_files(folder: &Folder, limits: Limits) -> &'static [&'static str] {
    if has_marker_file(folder, limits) || has_run_config(folder) {
        &[COMMON_FILE, FORMAT_FILE, INTEGRITY_FILE, RUN_CONFIG_FILE]
    } else {
        &[]
    }
}

/// What reading the files beside a DCP needs to know about it.
pub(crate) struct DcpCompanions<'a> {
    pub(crate) folder: &'a Folder,
    pub(crate) saved_as: MegatronDcp,
    /// Whether the DCP has the entry [`COMMON_ENTRY`].
    pub(crate) has_common_entry: bool,
}

impl DcpCompanions<'_> {
    /// Adds what the files hold, and a flaw for each one that Megatron needs and would not find.
    /// Returns whether every file was compared with a hash of its own.
    pub(crate) fn add_to(
        &self,
        builder: &mut Builder,
        faults: &mut Faults,
    ) -> Result<bool, OpenError> {
        builder.opened.convention = Some(Convention::Megatron);
        if self.saved_as == MegatronDcp::TorchDist {
            self.check_required_files(builder);
        }
        let mut tensors = builder.opened.checkpoint.tensors.iter();
        if tensors.any(|tensor| tensor.name.contains(BUCKET)) {
            let caveat = "The optimizer's flat buffers have unmarked padding of uninitialised \
                          memory, so two saves of one state may differ there.";
            builder.caveats.push(caveat.to_owned());
        }
        if self.folder.has(COMMON_FILE) {
            faults.keep(self.add_common_file(builder))?;
        }
        faults.keep(self.add_settings_file(builder))?;
        verify_files(self.folder, builder.limits, faults)
    }

    fn check_required_files(&self, builder: &mut Builder) {
        let folder = self.folder;
        let mut report = |name: &str, what: &str| {
            let message = format!("{} {what}", quoted(name));
            builder.add_flaw(FlawKind::NotLoadable, &[name], message);
        };
        let is_missing = "is missing, and Megatron cannot load torch_dist without it";
        if !folder.has(COMMON_FILE) && !self.has_common_entry {
            report(COMMON_FILE, is_missing);
        }
        if !folder.has(FORMAT_FILE) {
            report(FORMAT_FILE, is_missing);
        } else if !names_backend(folder, Limits::default()) {
            report(
                FORMAT_FILE,
                "names no sharded_backend, so Megatron cannot load it",
            );
        }
    }

    fn add_common_file(&self, builder: &mut Builder) -> Result<(), Error> {
        let common = self.folder.file(COMMON_FILE);
        let loaded = torch::load_file(&common, builder.limits, |root, archive| {
            builder.opened.args = args_of(root.get(ARGS_ENTRY));
            torch::read_state(root, archive)
        })?;
        let file = builder.add_file(&common);
        builder.add_checksums(file, loaded.checksums);
        for entry in loaded.found {
            entry.add_to(builder, file)?;
        }
        Ok(())
    }

    /// Takes the settings from a file beside the DCP, unless the DCP has `args` of its own.
    fn add_settings_file(&self, builder: &mut Builder) -> Result<(), Error> {
        let has_args = !builder.opened.args.is_empty();
        if self.folder.has(RUN_CONFIG_FILE) {
            match read_run_config(self.folder) {
                Ok(_) if has_args => {}
                Ok(settings) => builder.opened.args = settings,
                Err(Error::Refused(fault)) if has_args => {
                    builder.add_flaw(FlawKind::NotLoadable, &[RUN_CONFIG_FILE], fault.message);
                }
                Err(error) => return Err(error),
            }
        } else if !has_args && self.folder.has(TRAIN_STATE_FILE) {
            let message = format!(
                "{} is missing, and Megatron Bridge cannot load a save that has no args without it",
                quoted(RUN_CONFIG_FILE)
            );
            builder.add_flaw(FlawKind::NotLoadable, &[RUN_CONFIG_FILE], message);
        } else if !has_args {
            builder.opened.args = read_verl_config(self.folder, builder.limits)?;
        }
        Ok(())
    }
}
