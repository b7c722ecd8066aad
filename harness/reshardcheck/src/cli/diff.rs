//! `diff`: compares two checkpoints bit for bit, whatever their formats and layouts.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Args;
use globset::Glob;
use reshardcheck_engine::TensorReader;
use reshardcheck_format::Error;
use reshardcheck_support::files::open_regular;
use reshardcheck_support::text::{counted, decode, one_line, quoted};

use super::console::{self, BAD, GOOD};
use super::difference::{Tensors, compare, twin_of};
use super::digest::{Digests, open};
use super::selection::glob;
use super::{LimitFlags, Status};
use crate::input::Input;

const EXAMPLES: &str = "\
Examples:
  reshardcheck diff checkpoints/step-1000 merged/model.safetensors
  reshardcheck diff step-1000.digest.json exported/ --strip-prefix model. --exclude 'optim*'";

/// Tracing values to where they belong is slow, so it is done for the first few tensors only.
const TRACED_TENSORS: usize = 32;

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

enum Side {
    Checkpoint(Box<Input>),
    Saved(Digests),
}

impl Side {
    fn reader(&self) -> Option<TensorReader<'_>> {
        match self {
            Self::Checkpoint(input) => Some(TensorReader::new(input.source.checkpoint())),
            Self::Saved(_) => None,
        }
    }
}

impl Diff {
    pub(super) fn run(self) -> Result<Status> {
        // Both are opened before either is read, so that a mistyped path costs no time.
        let (first, second) = (self.open(&self.a)?, self.open(&self.b)?);
        let (a, b) = (
            self.tensors(&first, &self.a)?,
            self.tensors(&second, &self.b)?,
        );
        if a.is_empty() && b.is_empty() {
            bail!("no tensor is selected on either side");
        }
        let readers = first.reader().zip(second.reader()).map(<[_; 2]>::from);
        let [only_in_a, only_in_b] = [(&a, &b), (&b, &a)].map(|(ours, theirs)| {
            ours.keys()
                .filter(|name| !theirs.contains_key(*name))
                .collect::<Vec<_>>()
        });
        let unequal: Vec<&String> = a
            .keys()
            .filter(|name| b.get(*name).is_some_and(|other| other.1 != a[*name].1))
            .collect();
        let bar = console::case_bar(unequal.len());
        let compare =
            |(number, name)| compare(name, [&a, &b], readers.as_ref(), number < TRACED_TENSORS);
        let different = bar
            .wrap_iter(unequal.iter().map(|name| name.as_str()).enumerate())
            .map(compare)
            .collect::<Result<Vec<_>, _>>()?;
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
                say!(
                    "{BAD}only in {side}{BAD:#} {}{}",
                    one_line(name),
                    twin.unwrap_or_default()
                );
            }
        }
        for difference in &different {
            say!(
                "{BAD}differs{BAD:#} {}: {}",
                one_line(difference.name),
                difference.message
            );
            difference
                .diagnosis
                .iter()
                .for_each(|cause| say!("  diagnosis: {cause}"));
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

    fn open(&self, path: &Path) -> Result<Side> {
        let mut start = Vec::new();
        open_regular(path)
            .and_then(|file| file.take(4096).read_to_end(&mut start))
            .ok();
        // Spaces, byte-order marks and UTF-16's zero bytes are left out.
        let start: String = start
            .iter()
            .filter(|byte| byte.is_ascii_graphic())
            .map(|&byte| char::from(byte))
            .collect();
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
            return Ok(Side::Checkpoint(Box::new(open(
                path,
                self.limits.limits(),
            )?)));
        }
        let text = decode(std::fs::read(path).map_err(Error::io("read", path))?)
            .map_err(anyhow::Error::msg);
        let saved = text.and_then(|text| Ok(serde_json::from_str(&text)?));
        Ok(Side::Saved(saved.with_context(|| {
            format!("{} is not what `digest --json` prints", path.display())
        })?))
    }

    fn tensors(&self, side: &Side, path: &Path) -> Result<Tensors> {
        let all = match side {
            Side::Checkpoint(input) => Digests::of(input, path)?.tensors,
            Side::Saved(saved) => saved.tensors.clone(),
        };
        let [wanted, unwanted] = [&self.filter, &self.exclude]
            .map(|globs| globs.iter().map(Glob::compile_matcher).collect::<Vec<_>>());
        let mut tensors = Tensors::new();
        for (own_name, summary) in all {
            let name = self
                .strip_prefix
                .iter()
                .fold(&*own_name, |name, prefix| {
                    name.strip_prefix(prefix).unwrap_or(name)
                })
                .to_owned();
            let is_chosen = (wanted.is_empty() || wanted.iter().any(|glob| glob.is_match(&name)))
                && !unwanted.iter().any(|glob| glob.is_match(&name));
            if is_chosen
                && let Some((earlier, _)) = tensors.insert(name, (own_name.clone(), summary))
            {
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
