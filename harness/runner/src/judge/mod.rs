//! Compares what a backend wrote with the oracles, bit for bit, by the format's own definitions.

mod bytes;
mod compare;
mod evidence;
mod padding;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

pub(crate) use bytes::Bytes;
use compare::{Comparison, Written};
use reshardcheck_format::tensor_file::{Entry, Header};
use reshardcheck_format::{Checkpoint, Digest, Error, Hasher, Lazy, Piece};
use reshardcheck_support::files::shards_in;
use reshardcheck_support::text::{counted, quoted};

use crate::TestCase;
use crate::report::Picture;

/// An unexpected tensor larger than this is not read.
const STRAY_BYTES: u64 = 16 << 20;

pub(crate) struct Finding {
    pub(crate) message: String,
    pub(crate) causes: Vec<String>,
    pub(crate) picture: Option<Picture>,
}

impl Finding {
    pub(crate) fn plain(message: String) -> Self {
        Self {
            message,
            causes: Vec::new(),
            picture: None,
        }
    }
}

#[derive(Default)]
pub(crate) struct Judged {
    /// The digest of each stored tensor, by file and key.
    pub(crate) outputs: BTreeMap<String, BTreeMap<String, Digest>>,
    pub(crate) finding: Option<Finding>,
}

/// Judges the target's files in `output`. An error is a fault of the case, never of the output.
pub(crate) fn judge_target(case: &TestCase, output: &Path) -> Result<Judged, Error> {
    let target = case.case.full_target();
    let mut comparison = Comparison::new(case)?;
    let (mut outputs, mut faults) = (BTreeMap::new(), Vec::new());
    let files = target.by_payload();
    for (&file, payloads) in &files {
        let (mut bytes, header) = match open_output(output, file) {
            Ok(opened) => opened,
            Err(why) => {
                faults.push(Finding::plain(format!("{} {why}", quoted(file))));
                continue;
            }
        };
        let digests: &mut BTreeMap<String, Digest> = outputs.entry(file.to_owned()).or_default();
        let strays: Vec<&String> = header
            .entries
            .keys()
            .filter(|key| !payloads.contains_key(key.as_str()))
            .collect();
        for (&key, pieces) in payloads {
            let place = format!("key {} in {}", quoted(key), quoted(file));
            let Some(entry) = header.entries.get(key) else {
                let instead = strays.first().map(|stray| {
                    format!(
                        "; the file has {}, which the target does not",
                        quoted(stray)
                    )
                });
                faults.push(Finding::plain(format!(
                    "tensor {}: {place} is missing{}",
                    quoted(&pieces[0].logical_tensor_id),
                    instead.unwrap_or_default()
                )));
                continue;
            };
            let judged = judge_payload(
                &mut comparison,
                &mut bytes,
                entry,
                pieces,
                &place,
                faults.is_empty(),
            )?;
            digests.extend(judged.0.map(|digest| (key.to_owned(), digest)));
            faults.extend(judged.1);
        }
        faults.extend(strays.first().map(|key| {
            Finding::plain(format!(
                "{} has the key {}, which is not in the target",
                quoted(file),
                quoted(key)
            ))
        }));
    }
    let stray = shards_in(output)
        .into_iter()
        .flatten()
        .filter(|name| !files.contains_key(name.as_str()))
        .min();
    faults.extend(stray.map(|name| {
        Finding::plain(format!(
            "it wrote {}, which is not in the target",
            quoted(&name)
        ))
    }));
    Ok(Judged {
        outputs,
        finding: sum_up(comparison.finding(&target.fragments), faults),
    })
}

fn open_output(output: &Path, file: &str) -> Result<(Bytes<'static>, Header), String> {
    let path = output.join(file);
    match fs::symlink_metadata(&path) {
        Err(_) => return Err("was not written".to_owned()),
        Ok(found) if !found.is_file() || output.is_symlink() => {
            return Err("is a link or a special file, not a regular one".to_owned());
        }
        Ok(_) => {}
    }
    let opened = Bytes::open(&path).and_then(|bytes| bytes.header().map(|header| (bytes, header)));
    opened.map_err(|error| format!("is unreadable: {error}"))
}

/// The payload's digest, and any fault but wrong elements, which go to the comparison.
fn judge_payload(
    comparison: &mut Comparison,
    bytes: &mut Bytes,
    entry: &Entry,
    pieces: &[&Piece],
    place: &str,
    explains: bool,
) -> Result<(Option<Digest>, Option<Finding>), Error> {
    let (first, tensor) = (pieces[0], quoted(&pieces[0].logical_tensor_id));
    let fits = entry.dtype() == Some(first.dtype) && entry.shape == first.payload_shape();
    let (mut hasher, mut set_bytes) = (Hasher::default(), 0);
    let is_read = (fits || entry.len <= STRAY_BYTES)
        && bytes
            .stream(entry.start, entry.len, |part| {
                hasher.update(part);
                set_bytes += compare::set_bytes(part);
            })
            .is_ok();
    let digest = is_read.then(|| hasher.finish());
    if !fits || !is_read {
        let (got, expected) = (
            format!("{} {:?}", entry.dtype_name(), entry.shape),
            format!("{} {:?}", first.dtype, first.payload_shape()),
        );
        let what = if fits {
            "is unreadable".to_owned()
        } else {
            format!("is {got}, expected {expected}")
        };
        let is_small = explains && is_read && entry.dtype() == Some(first.dtype);
        let stored = is_small
            .then(|| bytes.read_vec(entry.start, entry.len).ok())
            .flatten();
        let causes = stored
            .map(|stored| comparison.explain_misshapen(first, &entry.shape, &stored))
            .unwrap_or_default();
        return Ok((
            digest,
            Some(Finding {
                causes,
                ..Finding::plain(format!("tensor {tensor}: {place} {what}"))
            }),
        ));
    }
    // Every byte that is set must be in a box, or else the padding is not zero.
    let (mut in_boxes, mut places) = (0, BTreeSet::new());
    for piece in pieces {
        let set = comparison.compare(
            piece,
            Written {
                bytes,
                start: entry.start,
                lazy: Lazy::default(),
                place,
            },
        )?;
        in_boxes += if places.insert((piece.stored_at(), &piece.element_extent)) {
            set
        } else {
            0
        };
    }
    Ok((
        digest,
        (set_bytes != in_boxes).then(|| padding::finding(comparison, bytes, entry, pieces, place)),
    ))
}

/// Judges whole tensors in a checkpoint of any layout, which its reader has found complete.
pub(crate) fn judge_tensors(
    case: &TestCase,
    checkpoint: Result<Checkpoint, String>,
) -> Result<Judged, Error> {
    let checkpoint = match checkpoint {
        Ok(checkpoint) => checkpoint,
        Err(why) => {
            return Ok(Judged {
                finding: Some(Finding::plain(format!("its output is unreadable: {why}"))),
                ..Judged::default()
            });
        }
    };
    let mut unseen: BTreeSet<&str> = case
        .case
        .oracles
        .iter()
        .map(|oracle| &*oracle.logical_tensor_id)
        .collect();
    let (mut comparison, mut faults, mut reported) =
        (Comparison::new(case)?, Vec::new(), BTreeSet::new());
    let (mut outputs, mut open): (BTreeMap<_, BTreeMap<_, _>>, _) = (BTreeMap::new(), None);
    for (index, payload) in checkpoint.chunks.iter().enumerate() {
        let piece = &checkpoint.piece_of(payload);
        let name = &*checkpoint.tensors[payload.tensor].name;
        unseen.remove(name);
        if open.as_ref().is_none_or(|(file, _)| *file != payload.file) {
            open = Bytes::open(&checkpoint.files[payload.file])
                .ok()
                .map(|bytes| (payload.file, bytes));
        }
        let why = match (comparison.oracle(name), &mut open) {
            (None, _) => "is not in the source".to_owned(),
            (_, None) => "is unreadable".to_owned(),
            (Some(oracle), _)
                if (oracle.dtype, &oracle.shape) != (piece.dtype, &piece.global_shape) =>
            {
                format!(
                    "is {} {:?}, expected {} {:?}",
                    piece.dtype, piece.global_shape, oracle.dtype, oracle.shape
                )
            }
            (Some(_), Some((_, bytes))) => {
                let place = &quoted(&piece.payload_file);
                comparison.compare(
                    piece,
                    Written {
                        bytes,
                        start: payload.start,
                        lazy: payload.lazy,
                        place,
                    },
                )?;
                let digest = compare::box_digest(piece, bytes, payload.start)?;
                outputs
                    .entry(piece.payload_file.clone())
                    .or_default()
                    .insert(format!("{name}#{index}"), digest);
                continue;
            }
        };
        if reported.insert(name) {
            faults.push(Finding::plain(format!(
                "tensor {} in {} {why}",
                quoted(name),
                quoted(&piece.payload_file)
            )));
        }
    }
    faults.splice(
        ..0,
        unseen.iter().map(|name| {
            Finding::plain(format!(
                "tensor {} is missing from the output",
                quoted(name)
            ))
        }),
    );
    let pieces: Vec<Piece> = checkpoint
        .chunks
        .iter()
        .map(|chunk| checkpoint.piece_of(chunk))
        .collect();
    Ok(Judged {
        outputs,
        finding: sum_up(comparison.finding(&pieces), faults),
    })
}

/// The first finding in full, with its causes, and a count of the others.
fn sum_up(of_values: Option<Finding>, others: Vec<Finding>) -> Option<Finding> {
    let mut all = of_values.into_iter().chain(others);
    let mut first = all.next()?;
    if !first.causes.is_empty() {
        first.message = format!("{}. Diagnosis: {}", first.message, first.causes.join("; "));
    }
    if let Some(second) = all.next() {
        let more = Some(all.count())
            .filter(|&count| count > 0)
            .map(|count| format!(", and {}", counted(count, "more fault")));
        first.message = format!(
            "{}. Also: {}{}",
            first.message,
            second.message,
            more.unwrap_or_default()
        );
    }
    Some(first)
}

/// Finds a checkpoint of any format in an output folder.
pub type ReadOutput = dyn Fn(&Path, u64) -> Result<Checkpoint, String> + Send + Sync;

/// The terms on which outputs are judged.
#[derive(Default)]
pub struct Judge {
    pub conversion: reshardcheck_compare::Conversion,
    /// With this, the output may be in any real format.
    pub read_output: Option<Box<ReadOutput>>,
    /// Whether the backend is given a `job.json`, and so the target.
    pub is_target_known: bool,
}

pub struct Judgement {
    /// The digest of each stored tensor, by file and key.
    pub outputs: BTreeMap<String, BTreeMap<String, Digest>>,
    pub findings: Option<Findings>,
}

/// All that is wrong with an output.
#[derive(Clone, Debug)]
pub struct Findings {
    message: String,
    causes: Vec<String>,
    picture: Option<Picture>,
}

impl Findings {
    pub fn message(&self) -> String {
        self.message.clone()
    }

    pub fn lines(&self) -> Vec<String> {
        vec![self.message()]
    }

    pub fn diagnosis(&self) -> Vec<String> {
        self.causes.clone()
    }

    pub fn picture(&self) -> Option<Picture> {
        self.picture.clone()
    }
}

impl Judge {
    /// An error is a fault of the case or the machine, never of the output.
    pub fn judge(
        &self,
        case: &TestCase,
        _source: &Path,
        output: &Path,
    ) -> Result<Judgement, Error> {
        let judgement = match &self.read_output {
            Some(read) => judge_tensors(case, read(output, case.tensor_bytes()))?,
            None => judge_target(case, output)?,
        };
        Ok(Judgement {
            outputs: judgement.outputs,
            findings: judgement.finding.map(|finding| Findings {
                message: finding.message,
                causes: finding.causes,
                picture: finding.picture,
            }),
        })
    }
}
