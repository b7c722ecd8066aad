//! `diff`: compares two checkpoints bit for bit, whatever their formats and layouts.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Args;
use globset::Glob;
use reshardcheck_engine::TensorReader;
use reshardcheck_format::files::open_regular;
use reshardcheck_format::text::{counted, decode, one_line, quoted};
use reshardcheck_format::{Digest, Error, element_count, unravel};
use reshardcheck_runner::diagnose::{Evidence, Observed, Tally};
use serde::Serialize;

use super::console::{self, BAD, GOOD};
use super::digest::{Digests, Summary, open};
use super::selection::glob;
use super::{LimitFlags, Status};
use crate::input::Input;

const EXAMPLES: &str = "\
Examples:
  reshardcheck diff checkpoints/step-1000 merged/model.safetensors
  reshardcheck diff step-1000.digest.json exported/ --strip-prefix model. --exclude 'optim*'";

/// Tracing values needs a tensor in memory, so it is done for this many tensors of up to this size.
const TRACED_TENSORS: usize = 32;
const TRACED_ELEMENTS: u64 = 1 << 20;

/// Compare two checkpoints bit for bit, in any formats and layouts
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Diff {
    /// The checkpoint, case or saved `digest --json` that is taken as right
    a: PathBuf,
    /// The one that is compared with it
    b: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Only tensors whose name matches, after prefixes are stripped. May be repeated
    #[arg(long, value_name = "GLOB", value_parser = glob)]
    filter: Vec<Glob>,
    /// Leave out tensors whose name matches. May be repeated
    #[arg(long, value_name = "GLOB", value_parser = glob)]
    exclude: Vec<Glob>,
    /// Remove this from the start of names, on both sides. May be repeated, and applies in turn
    #[arg(long, value_name = "PREFIX")]
    strip_prefix: Vec<String>,
    #[command(flatten)]
    limits: LimitFlags,
}

/// The chosen tensors by their stripped names, each with its own name.
type Tensors = BTreeMap<String, (String, Summary)>;

#[derive(Serialize)]
struct Difference<'a> {
    name: &'a str,
    a: &'a Summary,
    b: &'a Summary,
    message: String,
    diagnosis: Vec<String>,
    /// Present when both sides have data of one dtype and shape.
    #[serde(flatten)]
    elements: Option<Elements>,
}

#[derive(Serialize)]
struct Elements {
    differing_elements: u64,
    first_index: Vec<u64>,
    largest_difference: Option<f64>,
}

impl Diff {
    pub(super) fn run(self) -> Result<Status> {
        // Both are opened before either is read, so that a mistyped path costs no time.
        let (first, second) = (self.open(&self.a)?, self.open(&self.b)?);
        let (a, b) = (self.tensors(&first, &self.a)?, self.tensors(&second, &self.b)?);
        if a.is_empty() && b.is_empty() {
            bail!("no tensor is selected on either side");
        }
        let readers = first
            .as_ref()
            .ok()
            .zip(second.as_ref().ok())
            .map(|(a, b)| [a, b].map(|input| TensorReader::new(input.source.checkpoint())));
        let [only_in_a, only_in_b] = [(&a, &b), (&b, &a)]
            .map(|(ours, theirs)| ours.keys().filter(|name| !theirs.contains_key(*name)).collect::<Vec<_>>());
        let unequal: Vec<&String> =
            a.keys().filter(|name| b.get(*name).is_some_and(|other| other.1 != a[*name].1)).collect();
        let bar = console::case_bar(unequal.len());
        let compare = |(number, name): (usize, &&String)| {
            compare(
                a.get_key_value(*name).map_or("", |entry| entry.0),
                [&a, &b],
                readers.as_ref(),
                number < TRACED_TENSORS,
            )
        };
        let different =
            bar.wrap_iter(unequal.iter().enumerate()).map(compare).collect::<Result<Vec<_>, _>>()?;
        drop(bar);

        let (equal, faults) = (
            a.len() - only_in_a.len() - different.len(),
            only_in_a.len() + only_in_b.len() + different.len(),
        );
        if self.json {
            console::print_json(
                &serde_json::json!({"equal": faults == 0, "equal_tensors": equal, "only_in_a": only_in_a, "only_in_b": only_in_b, "different": different}),
            );
            return Ok(Status::finding_if(faults > 0));
        }
        for (side, names, ours, theirs) in [("A", &only_in_a, &a, &b), ("B", &only_in_b, &b, &a)] {
            for name in names {
                let twin = twin_of(theirs, ours[*name].1.sha256, name)
                    .map(|twin| format!("; it equals {} on the other side", quoted(twin)));
                say!("{BAD}only in {side}{BAD:#} {}{}", one_line(name), twin.unwrap_or_default());
            }
        }
        for difference in &different {
            say!("{BAD}differs{BAD:#} {}: {}", one_line(difference.name), difference.message);
            difference.diagnosis.iter().for_each(|cause| say!("  diagnosis: {cause}"));
        }
        let style = if faults == 0 { GOOD } else { BAD };
        say!(
            "{style}{} equal, {} different, {} only in A, {} only in B{style:#}",
            counted(equal, "tensor"),
            different.len(),
            only_in_a.len(),
            only_in_b.len()
        );
        Ok(Status::finding_if(faults > 0))
    }

    /// A checkpoint, or else saved digests.
    fn open(&self, path: &Path) -> Result<Result<Input, Digests>> {
        let mut start = Vec::new();
        open_regular(path).and_then(|file| file.take(4096).read_to_end(&mut start)).ok();
        // Spaces, byte-order marks and UTF-16's zero bytes are left out.
        let start: String =
            start.iter().filter(|byte| byte.is_ascii_graphic()).map(|&byte| char::from(byte)).collect();
        if start.starts_with("sha256:") {
            bail!(
                "{} is the text that `digest` prints; save `digest --json` to compare with it",
                path.display()
            );
        }
        let is_saved = ["digest", "tensors", "caveats", "skipped"]
            .iter()
            .any(|key| start.starts_with(&format!("{{\"{key}\":")));
        if !is_saved || reshardcheck_format::tensor_file::Header::read(path).is_ok() {
            return Ok(Ok(open(path, self.limits.limits())?));
        }
        let text = decode(std::fs::read(path).map_err(Error::io("read", path))?).map_err(anyhow::Error::msg);
        let saved = text.and_then(|text| Ok(serde_json::from_str(&text)?));
        Ok(Err(saved.with_context(|| format!("{} is not what `digest --json` prints", path.display()))?))
    }

    fn tensors(&self, side: &Result<Input, Digests>, path: &Path) -> Result<Tensors> {
        let all = match side {
            Ok(input) => Digests::of(input, path)?.tensors,
            Err(saved) => saved.tensors.clone(),
        };
        let [wanted, unwanted] = [&self.filter, &self.exclude]
            .map(|globs| globs.iter().map(Glob::compile_matcher).collect::<Vec<_>>());
        let mut tensors = Tensors::new();
        for (own_name, summary) in all {
            let name = self
                .strip_prefix
                .iter()
                .fold(&*own_name, |name, prefix| name.strip_prefix(prefix).unwrap_or(name))
                .to_owned();
            let is_chosen = (wanted.is_empty() || wanted.iter().any(|glob| glob.is_match(&name)))
                && !unwanted.iter().any(|glob| glob.is_match(&name));
            if is_chosen && let Some((earlier, _)) = tensors.insert(name, (own_name.clone(), summary)) {
                bail!(
                    "in {}, stripping prefixes gives {} and {} the same name",
                    path.display(),
                    quoted(&earlier),
                    quoted(&own_name)
                );
            }
        }
        Ok(tensors)
    }
}

/// Another tensor with these bytes.
fn twin_of<'a>(tensors: &'a Tensors, sha256: Digest, name: &str) -> Option<&'a str> {
    let is_twin = |(other, (_, summary)): &(&String, &(String, Summary))| {
        *other != name && summary.sha256 == sha256 && !summary.shape.contains(&0)
    };
    tensors.iter().find(is_twin).map(|(other, _)| other.as_str())
}

fn read_whole(reader: &TensorReader, name: &str) -> Result<Vec<u8>, Error> {
    Ok(reader.read(name).into_iter().flatten().collect::<Result<Vec<_>, _>>()?.concat())
}

fn compare<'a>(
    name: &'a str,
    sides: [&'a Tensors; 2],
    readers: Option<&[TensorReader; 2]>,
    traces: bool,
) -> Result<Difference<'a>, Error> {
    let [(a_name, a), (b_name, b)] = sides.map(|side| &side[name]);
    let twin = twin_of(sides[0], b.sha256, name)
        .filter(|_| a.sha256 != b.sha256)
        .map(|twin| format!("{} holds the values of {}", quoted(name), quoted(twin)));
    let message = format!("A is {} {:?}, B is {} {:?}", a.dtype, a.shape, b.dtype, b.shape);
    let mut difference =
        Difference { name, a, b, message, diagnosis: twin.into_iter().collect(), elements: None };
    let is_alike = (a.dtype, &a.shape) == (b.dtype, &b.shape);
    let Some([a_reader, b_reader]) = readers.filter(|_| a.dtype == b.dtype) else {
        if is_alike {
            difference.message = "the digests differ; a saved digest cannot say where".to_owned();
        }
        return Ok(difference);
    };
    let mut tally = Tally::new(a.dtype);
    if is_alike {
        for (expected, actual) in
            a_reader.read(a_name).into_iter().flatten().zip(b_reader.read(b_name).into_iter().flatten())
        {
            tally.add(tally.compared, &expected?, &actual?);
        }
        let largest = tally.largest.map(|largest| format!("; the largest difference is {largest:?}"));
        difference.message = tally.describe(&a.shape) + &largest.unwrap_or_default();
        let first_index = tally.examples.first().map(|first| unravel(first.0, &a.shape)).unwrap_or_default();
        difference.elements = Some(Elements {
            differing_elements: tally.wrong,
            first_index,
            largest_difference: tally.largest,
        });
    }
    let elements = |summary: &Summary| element_count(&summary.shape).unwrap_or(u64::MAX);
    if !difference.diagnosis.is_empty() {
        return Ok(difference);
    }
    if !traces || elements(a).max(elements(b)) > TRACED_ELEMENTS {
        return Ok(Difference { diagnosis: tally.causes(), ..difference });
    }
    let (expected, actual) = (read_whole(a_reader, a_name)?, read_whole(b_reader, b_name)?);
    let (mut evidence, mut budget) = (Evidence::new(a.dtype), TRACED_ELEMENTS - elements(a));
    evidence.add_tensor(name, &a.shape, expected.clone());
    for (other, (own_name, summary)) in
        sides[0].iter().filter(|(other, (_, summary))| *other != name && summary.dtype == a.dtype).take(1024)
    {
        if let Some(left) = budget.checked_sub(elements(summary)) {
            budget = left;
            evidence.add_tensor(other, &summary.shape, read_whole(a_reader, own_name)?);
        }
    }
    difference.diagnosis = match is_alike {
        true => evidence.explain(
            &Observed {
                name,
                offset: &vec![0; a.shape.len()],
                extent: &a.shape,
                expected: &expected,
                actual: &actual,
            },
            &tally,
        ),
        false => evidence.explain_misshapen(name, &b.shape, &actual),
    };
    Ok(difference)
}
