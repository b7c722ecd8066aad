//! One part of a folder, such as its model or its optimizer.

use std::path::PathBuf;
use std::sync::Arc;

use reshardcheck_core::Detail;
use reshardcheck_models::Convention;

use crate::error::{OpenError, some_of};
use crate::folder::{Folder, NamedFile};
use crate::format::{Detected, Format, PartInput, Precedence};
use crate::opened::{Opened, ReadOptions};
use crate::part_kind::PartKind;

#[derive(Clone, Debug)]
pub struct Part {
    /// The part's name relative to the folder that was surveyed, which is itself ".".
    pub name: String,
    /// The path that reads this part alone. For a set of files without an index it ends in the name
    /// that they share, which no file has.
    pub path: PathBuf,
    pub kind: PartKind,
    /// The format's name, for display only. [`Opened::format`] is more exact.
    pub format: &'static str,
    /// The step folder that the part is in, relative to the folder that was surveyed.
    pub step: Option<String>,
    /// The part's files that are present.
    pub files: Vec<PathBuf>,
    /// The `config.json` of a model.
    pub config: Option<PathBuf>,
    /// The other parts of a model's step that may hold its optimizer.
    pub(crate) optimizers: Vec<Part>,
    pub(crate) precedence: Option<Precedence>,
    /// Whether the user named one file of a set, which is then read alone.
    pub(crate) is_one_of_a_set: bool,
    pub(crate) folder: Arc<Folder>,
    reader: Arc<dyn Format>,
}

impl Part {
    /// Places what a format found. The name is relative to `folder`, and there is no step or config.
    pub(crate) fn new(detected: Detected, folder: &Arc<Folder>) -> Self {
        let path = if detected.name.is_empty() {
            folder.path.clone()
        } else {
            folder.path.join(&detected.name)
        };
        Self {
            name: detected.name,
            path,
            kind: detected.kind,
            format: detected.format.name(),
            step: None,
            files: detected
                .files
                .iter()
                .map(|name| folder.path.join(name))
                .collect(),
            config: None,
            optimizers: Vec::new(),
            precedence: detected.precedence,
            is_one_of_a_set: false,
            folder: Arc::clone(folder),
            reader: detected.format,
        }
    }

    /// Whether the part is plain safetensors or `torch.save` files, as transformers saves a model.
    pub fn is_weight_files(&self) -> bool {
        self.reader.is_weight_files()
    }

    /// Whether the config's `transformers_weights` names the part, so that `from_pretrained` loads it
    /// under any name.
    pub fn is_named_by_config(&self) -> bool {
        self.precedence == Some(Precedence::NamedByConfig)
    }

    /// Whether another part of this model's step may hold its optimizer.
    pub fn has_optimizer_beside(&self) -> bool {
        !self.optimizers.is_empty()
    }

    /// Whether the part holds an optimizer's state, alone or beside a copy of the weights.
    pub(crate) fn holds_optimizer(&self) -> bool {
        self.kind == PartKind::Optimizer || self.reader.holds_optimizer()
    }

    /// Whether both values describe one part of one survey.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.reader, &other.reader)
    }

    /// Reads the part's metadata. Only a part that is no model may turn out to have no tensors.
    pub fn open(&self, options: &ReadOptions) -> Result<Opened, OpenError> {
        self.open_as(None, options)
    }

    /// Reads a part that is known to be written for a convention. That settles what the files leave
    /// open, such as whether they are cut for vLLM or for SGLang.
    pub fn open_as(
        &self,
        convention: Option<Convention>,
        options: &ReadOptions,
    ) -> Result<Opened, OpenError> {
        let input = PartInput {
            convention,
            folder: &self.folder,
            kind: self.kind,
            config: options.config.as_deref().or(self.config.as_deref()),
        };
        let mut opened = self.reader.open(&input, options)?;
        if self.is_one_of_a_set {
            let file = NamedFile::at(&self.path);
            let caveat =
                format!("{file} is named as one of a set; give the folder to read it all.");
            opened.caveats.push(caveat);
        }
        if self.kind == PartKind::Model && opened.checkpoint.tensors.is_empty() {
            return Err(self.without_tensors(opened));
        }
        Ok(opened)
    }

    fn without_tensors(&self, opened: Opened) -> OpenError {
        if let Some(first) = opened.unreadable.into_iter().next() {
            return OpenError::Unsupported(first.refusal);
        }
        let names: Vec<String> = self.files.iter().map(|it| NamedFile::at(it).name).collect();
        let why = format!("no tensor is in {}", some_of(&names));
        let mut fault = Detail::FragmentSetEmpty.because(why);
        fault.files.clone_from(&self.files);
        fault.into()
    }
}
