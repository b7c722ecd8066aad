//! Holds a case that is ready to run, in memory or in a folder.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use reshardcheck_case::{
    CASE_FILE, Case, CaseFile, CaseFiles, Model, StageAction, Suite, features,
};
use reshardcheck_core::{Detail, Digest, Limits, Refusal, element_count};
use reshardcheck_models::ModelConfig;
use reshardcheck_support::Scratch;
use reshardcheck_support::files::is_plain_name;

#[derive(Clone, Debug)]
enum Content {
    Memory(CaseFiles),
    Folder(PathBuf),
}

/// Where the bytes of one of a case's files are.
pub enum FileContent<'a> {
    Memory(&'a [u8]),
    Disk(PathBuf),
}

#[derive(Clone, Debug)]
pub struct TestCase {
    record: Case,
    pub suite: Suite,
    pub description: Option<String>,
    pub control: Option<Arc<TestCase>>,
    /// The fragment list as it was written, when it is too damaged to parse.
    pub(crate) raw_fragments: Option<String>,
    content: Content,
    /// The folder of `content`, if it exists only for this case.
    temporary_folder: Option<Arc<Scratch>>,
    digest: OnceLock<Digest>,
}

impl TestCase {
    pub fn in_memory(files: CaseFiles) -> Result<Self, Refusal> {
        let text = String::from_utf8_lossy(files.get(CASE_FILE).map_or(&[], Vec::as_slice));
        let file = CaseFile::parse(&text, Limits::default())?;
        Self::new(file, Content::Memory(files))
    }

    /// Makes a case from parts that were never written to disk.
    pub fn of_parts(file: CaseFile, shards: CaseFiles) -> Result<Self, Refusal> {
        Self::new(file, Content::Memory(shards))
    }

    pub fn in_folder(folder: &Path, file: CaseFile) -> Result<Self, Refusal> {
        Self::new(file, Content::Folder(folder.to_owned()))
    }

    fn new(file: CaseFile, content: Content) -> Result<Self, Refusal> {
        if let (Some(fault), None) = (file.fault, &file.raw_fragments) {
            return Err(fault);
        }
        let Some(suite) = Self::suite_of(&file.case) else {
            return Err(
                Detail::FormatUnsupported.because("no job can carry the damage of this case")
            );
        };
        Ok(Self {
            description: file.case.description.clone(),
            record: file.case,
            suite,
            control: None,
            raw_fragments: file.raw_fragments,
            content,
            temporary_folder: None,
            digest: OnceLock::new(),
        })
    }

    /// Makes a case from the files in a scratch folder, which lasts for as long as the case does.
    pub fn in_scratch(folder: Scratch, file: CaseFile) -> Result<Self, Refusal> {
        let mut case = Self::in_folder(folder.path(), file)?;
        case.temporary_folder = Some(Arc::new(folder));
        Ok(case)
    }

    /// Returns a case's suite, or `None` if no job can carry the refusal that the case expects.
    pub fn suite_of(record: &Case) -> Option<Suite> {
        let suite = match &record.expect {
            Some(expect) => Suite::of_refusal(expect.detail)?,
            None => Suite::Exact,
        };
        Some(record.model.as_ref().map_or(suite, |_| Suite::Models))
    }

    /// Returns the content of the case's `case.json`.
    pub fn record(&self) -> &Case {
        &self.record
    }

    pub fn is_damaged(&self) -> bool {
        self.record.expect.is_some()
    }

    pub fn id(&self) -> &str {
        &self.record.case_id
    }

    /// Returns the features that follow from the case's geometry, and the labels that it carries.
    pub fn features(&self) -> Vec<String> {
        Self::features_of(&self.record)
    }

    pub fn features_of(record: &Case) -> Vec<String> {
        let mut all: BTreeSet<String> = features(record).into_iter().collect();
        all.extend(record.features.iter().cloned());
        // A model's tie is in its config, and its fragments need not show it. The generator cannot add this label,
        // because a case's labels are part of its bytes, which never change.
        if record.model.as_ref().is_some_and(has_tied_head) {
            all.insert("tied".to_owned());
        }
        all.into_iter().collect()
    }

    /// Returns the `model_type` of a model case.
    pub fn architecture(&self) -> Option<&str> {
        self.record
            .model
            .as_ref()?
            .config
            .get("model_type")?
            .as_str()
    }

    /// Returns a tensor whose fragments differ from those in the case's control, if it is damaged in that way.
    pub(crate) fn damaged_tensor(&self) -> Option<&str> {
        let own = fragment_summaries(&self.record);
        let sound = fragment_summaries(&self.control.as_ref()?.record);
        own.symmetric_difference(&sound)
            .next()
            .map(|summary| summary.tensor)
    }

    /// Counts the elements in all the case's logical tensors.
    pub fn elements(&self) -> u64 {
        self.record
            .oracles
            .iter()
            .filter_map(|oracle| element_count(&oracle.shape))
            .fold(0, u64::saturating_add)
    }

    pub fn tensor_bytes(&self) -> u64 {
        Self::tensor_bytes_of(&self.record)
    }

    pub fn tensor_bytes_of(record: &Case) -> u64 {
        let sizes = record.oracles.iter().filter_map(|oracle| {
            element_count(&oracle.shape)?.checked_mul(oracle.dtype.width() as u64)
        });
        sizes.fold(0, u64::saturating_add)
    }

    /// Returns a digest of the case's record, which does not depend on how its JSON was formatted.
    pub fn digest(&self) -> Digest {
        *self.digest.get_or_init(|| {
            let json = serde_json::to_vec(&self.record).expect("a case has only strings as keys");
            Digest::of(&json)
        })
    }

    /// Says where a file's bytes are. It returns `None` only if a case in memory has no such file.
    pub fn file(&self, name: &str) -> Option<FileContent<'_>> {
        match &self.content {
            Content::Memory(files) => Some(FileContent::Memory(files.get(name)?)),
            Content::Folder(folder) => Some(FileContent::Disk(folder.join(name))),
        }
    }

    /// Returns the folder that holds the case's shards just as a job would, if there is one.
    pub fn shard_folder(&self) -> Option<&Path> {
        match &self.content {
            Content::Folder(folder) if self.stage_action().is_none() => Some(folder),
            _ => None,
        }
    }

    /// Returns the damage that is done to the job once it is staged.
    pub(crate) fn stage_action(&self) -> Option<&StageAction> {
        self.record.expect.as_ref()?.stage.as_ref()
    }

    /// Lists the files that a job gets: those that fragments name, and every other shard except the oracles.
    pub(crate) fn shard_names(&self) -> io::Result<Vec<String>> {
        let present: Vec<String> = match &self.content {
            Content::Memory(files) => files.keys().cloned().collect(),
            Content::Folder(folder) => fs::read_dir(folder)?
                .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
                .collect(),
        };
        let named: BTreeSet<&String> = self
            .record
            .fragments
            .iter()
            .map(|fragment| &fragment.piece.payload_file)
            .collect();
        let is_shard = |name: &String| {
            named.contains(name)
                || name.ends_with(".safetensors") && *name != self.record.oracle_file
        };
        Ok(present
            .into_iter()
            .filter(|name| is_plain_name(name) && is_shard(name))
            .collect())
    }

    /// Copies one of the case's files. It never makes a link, so that nothing a backend does can reach the corpus.
    pub(crate) fn copy_file(&self, name: &str, to: &Path) -> io::Result<()> {
        match &self.content {
            Content::Memory(files) => fs::write(to, &files[name]),
            Content::Folder(folder) if fs::symlink_metadata(folder.join(name))?.is_file() => {
                io::copy(
                    &mut fs::File::open(folder.join(name))?,
                    &mut fs::File::create_new(to)?,
                )
                .map(drop)
            }
            Content::Folder(_) => Err(io::Error::other(format!(
                "{name} is not a regular file; such damage belongs in expect.stage"
            ))),
        }
    }
}

/// The parts of a fragment that damage may change.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct FragmentSummary<'a> {
    tensor: &'a str,
    rank: Option<u64>,
    dtype: &'static str,
    geometry: [&'a [u64]; 3],
    digest: Option<&'a [u8]>,
}

fn fragment_summaries(record: &Case) -> BTreeSet<FragmentSummary<'_>> {
    let mut summaries = BTreeSet::new();
    for fragment in &record.fragments {
        let piece = &fragment.piece;
        summaries.insert(FragmentSummary {
            tensor: &piece.logical_tensor_id,
            rank: piece.rank(),
            dtype: piece.dtype.name(),
            geometry: [
                &piece.global_shape,
                &piece.element_offset,
                &piece.element_extent,
            ],
            digest: fragment
                .fragment_digest
                .as_ref()
                .map(|digest| &digest.bytes()[..]),
        });
    }
    summaries
}

fn has_tied_head(model: &Model) -> bool {
    match model.config.get("tie_word_embeddings") {
        Some(stated) => stated == true,
        None => ModelConfig::parse(&model.config).is_ok_and(|config| config.is_tied()),
    }
}
