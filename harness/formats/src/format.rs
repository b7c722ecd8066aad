//! The trait that every checkpoint format implements.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::path::Path;
use std::sync::Arc;

use reshardcheck_core::{Error, Limits, Refusal};
use reshardcheck_models::Convention;

use crate::error::OpenError;
use crate::folder::{Folder, NamedFile};
use crate::opened::{Opened, ReadOptions};
use crate::part_kind::PartKind;

/// A way of storing tensors in files. A value of the type holds what detection learnt about one
/// part, such as which of the folder's files are its ranks.
pub(crate) trait Format: Debug + Send + Sync {
    /// The name that listings show, as far as file names and first bytes tell it.
    fn name(&self) -> &'static str;

    /// Takes this format's files out of `unclaimed`, and returns the parts that they make.
    fn detect(unclaimed: &mut Unclaimed) -> Vec<Detected>
    where
        Self: Sized;

    /// Says what a file of this name is to the format, when a user names it alone.
    fn role_of(_file: &NamedFile) -> Option<FileRole>
    where
        Self: Sized,
    {
        None
    }

    /// Recognises a file that a user names, if the format can read it without its folder.
    fn detect_file(_file: &NamedFile, _limits: Limits) -> Result<Option<Detected>, Error>
    where
        Self: Sized,
    {
        Ok(None)
    }

    /// Reads the part's metadata.
    fn open(&self, part: &PartInput, options: &ReadOptions) -> Result<Opened, OpenError>;

    /// Whether the part is plain safetensors or `torch.save` files, as transformers saves a model.
    fn is_weight_files(&self) -> bool {
        false
    }

    /// Whether a model in this format always comes with its optimizer's state.
    fn holds_optimizer(&self) -> bool {
        false
    }
}

/// What one file is to the part that it belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FileRole {
    /// The file means nothing alone, so naming it names the whole part.
    StandsForPart,
    /// The file can be read alone, but is one of several.
    OneOfSet,
}

/// What a format is told about the part that it opens.
pub(crate) struct PartInput<'a> {
    pub(crate) folder: &'a Folder,
    pub(crate) kind: PartKind,
    /// The `config.json` that the user gave, or else the part's own.
    pub(crate) config: Option<&'a Path>,
    /// The convention that the files were written for, if the caller knows it.
    pub(crate) convention: Option<Convention>,
}

/// A part that a format found in a folder.
pub(crate) struct Detected {
    /// The part's name relative to the folder, which is empty if the part is the folder itself.
    pub(crate) name: String,
    pub(crate) kind: PartKind,
    /// The names of the part's files that are present.
    pub(crate) files: Vec<String>,
    /// This is `None` if no loader knows the part by its name.
    pub(crate) precedence: Option<Precedence>,
    pub(crate) format: Arc<dyn Format>,
}

impl Detected {
    /// A model that training wrote, under a name that its stack knows.
    pub(crate) fn model(name: &str, files: Vec<String>, format: impl Format + 'static) -> Self {
        Self {
            name: name.to_owned(),
            kind: PartKind::Model,
            files,
            precedence: Some(Precedence::Training),
            format: Arc::new(format),
        }
    }
}

/// The order in which the models of one folder count. The first is taken for the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Precedence {
    Dcp,
    /// The file that the config's `transformers_weights` names.
    NamedByConfig,
    /// A trainer's exported weights, which loaders take and which outlive its other files.
    Exported(LoaderOrder),
    /// The files from which a stack resumes training.
    Training,
    /// Any other file that is called `model`.
    NamedModel,
}

/// The order in which `from_pretrained` looks for the names that it knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LoaderOrder {
    /// Whether the name has a variant, as `model.fp16.safetensors` has.
    pub(crate) is_variant: bool,
    /// The position of the name among those that loaders look for.
    pub(crate) name: usize,
    /// Whether the model is in several files. `from_pretrained` prefers a whole file to an index.
    pub(crate) is_split: bool,
}

/// The entries of one folder that no format has taken yet.
pub(crate) struct Unclaimed<'a> {
    pub(crate) folder: &'a Folder,
    /// The kind of the parts whose own names say nothing, which the folder's name gives.
    pub(crate) default_kind: PartKind,
    pub(crate) limits: Limits,
    pub(crate) files: BTreeSet<&'a str>,
    pub(crate) folders: BTreeSet<&'a str>,
    /// The faults of the folder as a whole, on which its loader would fail.
    pub(crate) faults: Vec<Refusal>,
}

impl<'a> Unclaimed<'a> {
    pub(crate) fn all_of(folder: &'a Folder, default_kind: PartKind, limits: Limits) -> Self {
        Self {
            folder,
            default_kind,
            limits,
            files: folder.names().collect(),
            folders: folder.folders.iter().map(String::as_str).collect(),
            faults: Vec::new(),
        }
    }

    /// Removes the files whose names match, and returns those names.
    pub(crate) fn take_files(&mut self, matches: impl Fn(&str) -> bool) -> Vec<String> {
        take_matching(&mut self.files, matches)
    }

    /// Removes the folders whose names match, and returns those names.
    pub(crate) fn take_folders(&mut self, matches: impl Fn(&str) -> bool) -> Vec<String> {
        take_matching(&mut self.folders, matches)
    }
}

fn take_matching(names: &mut BTreeSet<&str>, matches: impl Fn(&str) -> bool) -> Vec<String> {
    let mut taken = Vec::new();
    names.retain(|&name| {
        let is_taken = matches(name);
        if is_taken {
            taken.push(name.to_owned());
        }
        !is_taken
    });
    taken
}
