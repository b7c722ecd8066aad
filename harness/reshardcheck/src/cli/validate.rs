//! `validate`: checks case folders against the format.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::Args;
use rayon::prelude::*;
use reshardcheck_format::{Detail, Digest, Error, Limits};
use reshardcheck_support::text::one_line;
use serde::Serialize;

use super::console::{self, BAD, GOOD};
use super::{LimitFlags, Status};
use crate::validation::{Soundness, check, discover, folder_name, read_case};

/// Check case folders, or trees of them, against the format
#[derive(Args)]
#[command(after_help = "Example:\n  reshardcheck validate cases/ my-case/ --json")]
pub(super) struct Validate {
    /// A case folder, or a tree of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Print JSON, with the digests of valid cases
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    limits: LimitFlags,
}

#[derive(Serialize)]
struct Checked {
    id: String,
    #[serde(skip)]
    path: String,
    valid: bool,
    #[serde(flatten)]
    result: Found,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Found {
    Digests {
        manifest_digest: String,
        tensors: BTreeMap<String, Digest>,
    },
    Refusal {
        code: &'static str,
        detail: &'static str,
        message: String,
    },
    /// The machine failed, which says nothing about the case.
    Unread { message: String },
}

impl Validate {
    pub(super) fn run(self) -> Result<Status> {
        let folders = self
            .paths
            .iter()
            .map(|path| discover(path))
            .collect::<Result<Vec<_>, _>>()?
            .concat();
        let bar = console::case_bar(folders.len());
        let check = |folder: &PathBuf| check_folder(folder, self.limits.limits());
        let mut cases: Vec<Checked> = folders
            .par_iter()
            .map(check)
            .inspect(|_| bar.inc(1))
            .collect();
        drop(bar);
        cases.sort_by(|a, b| (&a.id, &a.path).cmp(&(&b.id, &b.path)));
        let invalid = cases.iter().filter(|case| !case.valid).count();
        if self.json {
            console::print_json(&serde_json::json!({"cases": cases}));
        } else {
            for case in &cases {
                if let Found::Refusal {
                    code,
                    detail,
                    message,
                } = &case.result
                {
                    say!(
                        "{BAD}invalid{BAD:#} {} ({})\n  {code} {detail}: {}",
                        one_line(&case.id),
                        one_line(&case.path),
                        one_line(message)
                    );
                }
            }
            let style = if invalid == 0 { GOOD } else { BAD };
            say!(
                "{style}{} valid, {invalid} invalid{style:#}",
                cases.len() - invalid
            );
        }
        let unread: Vec<&str> = cases
            .iter()
            .filter_map(|case| {
                if let Found::Unread { message } = &case.result {
                    Some(&**message)
                } else {
                    None
                }
            })
            .collect();
        if !unread.is_empty() {
            bail!("{}", unread.join("\n"));
        }
        Ok(Status::finding_if(invalid > 0))
    }
}

fn check_folder(folder: &Path, limits: Limits) -> Checked {
    let (mut id, mut manifest_digest) = (folder_name(folder), String::new());
    let soundness = read_case(folder, limits).and_then(|file| {
        file.warnings
            .iter()
            .for_each(|warning| warn!("{}: {warning}", folder.display()));
        (id, manifest_digest) = (
            file.case.case_id.clone(),
            file.case.expected_manifest_digest.clone(),
        );
        check(folder, &file, limits)
    });
    let result = match soundness {
        Ok(Soundness::Valid { tensors }) => Found::Digests {
            manifest_digest,
            tensors,
        },
        Ok(Soundness::RefusedAsExpected) => Found::Digests {
            manifest_digest,
            tensors: BTreeMap::new(),
        },
        Ok(Soundness::NotRefused(expect)) => Found::Refusal {
            code: Detail::ManifestMalformed.code(),
            detail: "expectation_not_met",
            message: format!(
                "the case expects {}, but nothing is wrong with it",
                expect.detail
            ),
        },
        Err(Error::Refused(refusal)) => Found::Refusal {
            code: refusal.detail.code(),
            detail: refusal.detail.name(),
            message: refusal.message,
        },
        Err(error) => Found::Unread {
            message: error.to_string(),
        },
    };
    Checked {
        id,
        path: folder.to_string_lossy().into_owned(),
        valid: matches!(result, Found::Digests { .. }),
        result,
    }
}
