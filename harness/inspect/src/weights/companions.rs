//! Finds the tokenizer and the other small files that go with an export.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use reshardcheck_support::SystemError;
use reshardcheck_support::files::read_limited;

const LARGEST_FILE: u64 = 256 << 20;
const TEMPLATES_FOLDER: &str = "additional_chat_templates";

#[rustfmt::skip]
const TOKENIZER_FILES: &[&str] = &[
    "added_tokens.json", "bpe.codes", "merges.txt", "special_tokens_map.json", "tekken.json", "vocab.json", "vocab.txt",
];
/// These cover `tokenizer.json`, `tokenizer.model.v3`, `tokenization_qwen.py` and the like.
const TOKENIZER_PREFIXES: &[&str] = &["tokenizer.", "tokenizer_config.", "tokenization_"];
/// These cover SentencePiece's and tiktoken's vocabularies.
const TOKENIZER_SUFFIXES: &[&str] = &[".model", ".spm", ".tiktoken"];

#[rustfmt::skip]
const OTHER_FILES: &[&str] = &[
    "audio_tokenizer_config.json", "chat_template.jinja", "chat_template.json", "generation_config.json",
    "preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json",
];
/// The Python files with these prefixes are the code that an `auto_map` names.
#[rustfmt::skip]
const CODE_PREFIXES: &[&str] = &[
    "configuration_", "modeling_", "processing_", "image_processing_", "video_processing_", "feature_extraction_",
];

/// Reads the companions in `folders`, by their names in the export. Where several folders have a file, the first
/// counts. The tokenizer's files all come from one folder, because those of two tokenizers do not work together.
pub(super) fn read_companions(
    folders: &[PathBuf],
) -> Result<BTreeMap<String, Vec<u8>>, SystemError> {
    let mut paths: BTreeMap<String, PathBuf> = BTreeMap::new();
    for folder in folders {
        let has_tokenizer = paths.keys().any(|name| is_of_tokenizer(name));
        let is_wanted =
            |name: &String| is_other_companion(name) || is_of_tokenizer(name) && !has_tokenizer;
        let templates = files_in(&folder.join(TEMPLATES_FOLDER))
            .filter(|name| name.ends_with(".jinja"))
            .map(|name| format!("{TEMPLATES_FOLDER}/{name}"));
        for name in files_in(folder).filter(is_wanted).chain(templates) {
            let path = folder.join(&name);
            paths.entry(name).or_insert(path);
        }
    }
    let read = |(name, path): (String, PathBuf)| {
        Ok((name, read_limited(&path, LARGEST_FILE, "a tokenizer")?))
    };
    paths.into_iter().map(read).collect()
}

/// The names of the files in a folder, which need not exist.
pub(super) fn files_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let names = entries
        .filter(|entry| entry.path().is_file())
        .filter_map(|entry| entry.file_name().into_string().ok());
    names.filter(|name| !name.starts_with('.'))
}

fn is_of_tokenizer(name: &str) -> bool {
    TOKENIZER_FILES.contains(&name)
        || TOKENIZER_PREFIXES
            .iter()
            .any(|prefix| name.starts_with(prefix))
        || TOKENIZER_SUFFIXES
            .iter()
            .any(|suffix| name.ends_with(suffix))
}

fn is_other_companion(name: &str) -> bool {
    let is_code =
        name.ends_with(".py") && CODE_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    is_code || OTHER_FILES.contains(&name)
}
