//! A small resharder to start from. It goes element by element, to be plain rather than fast.
//!
//!     cargo build && reshardcheck run -- target/debug/my-resharder {source} {output}

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;

#[derive(Deserialize)]
struct Job {
    fragments: Vec<Fragment>,
    target: Target,
}

#[derive(Deserialize)]
struct Target {
    fragments: Vec<Fragment>,
}

#[derive(Deserialize)]
struct Fragment {
    logical_tensor_id: String,
    dtype: String,
    global_shape: Vec<usize>,
    local_shape: Vec<usize>,
    element_offset: Vec<usize>,
    element_extent: Vec<usize>,
    padding: Padding,
    payload_file: String,
    payload_key: String,
    view: Option<View>,
    replica: Option<Replica>,
    tie_group_id: Option<String>,
}

#[derive(Deserialize)]
struct Padding {
    before: Vec<usize>,
}

#[derive(Deserialize)]
struct View {
    payload_shape: Vec<usize>,
    offset: usize,
    strides: Vec<usize>,
}

#[derive(Deserialize)]
struct Replica {
    group_id: Option<String>,
}

/// Why a job was not done. Only what a check has found is damage; `?` gives `Other`.
enum Stop {
    Damaged(String),
    Other(String),
}

impl<E: std::error::Error> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Other(error.to_string())
    }
}

/// Where one element is, in the flattened whole tensor and in the flattened payload.
struct Position {
    global: usize,
    stored: usize,
}

impl Fragment {
    fn payload_shape(&self) -> &[usize] {
        match &self.view {
            Some(view) => &view.payload_shape,
            None => &self.local_shape,
        }
    }

    fn stored_dtype(&self) -> Result<Dtype, Stop> {
        let code = match self.dtype.as_str() {
            "float4_e2m1fn_x2" => "F4".to_owned(),
            "float8_e4m3fn" => "F8_E4M3".to_owned(),
            "float8_e8m0fnu" => "F8_E8M0".to_owned(),
            name => name
                .replace("float", "f")
                .replace("uint", "u")
                .replace("int", "i")
                .replace("complex", "c")
                .to_uppercase(),
        };
        Ok(serde_json::from_value(code.into())?)
    }

    /// Bytes in an element. That of a 4-bit dtype is a pair of values.
    fn width(&self) -> Result<usize, Stop> {
        Ok(self.stored_dtype()?.bitsize().div_ceil(8))
    }

    /// The payload's shape as safetensors has it, which counts values and not pairs.
    fn header_shape(&self) -> Result<Vec<usize>, Stop> {
        let mut shape = self.payload_shape().to_vec();
        if let (Dtype::F4, Some(last)) = (self.stored_dtype()?, shape.last_mut()) {
            *last *= 2;
        }
        Ok(shape)
    }

    fn is_replica_of(&self, other: &Fragment) -> bool {
        let group = self.replica_group();
        group.is_some()
            && group == other.replica_group()
            && self.element_offset == other.element_offset
            && self.element_extent == other.element_extent
    }

    fn replica_group(&self) -> Option<&str> {
        self.replica.as_ref()?.group_id.as_deref()
    }

    fn positions(&self) -> impl Iterator<Item = Position> {
        (0..self.element_extent.iter().product()).map(|mut rest: usize| {
            let mut global = 0;
            let mut stored = self.view.as_ref().map_or(0, |view| view.offset);
            let mut global_stride = 1;
            let mut local_stride = 1;
            for axis in (0..self.global_shape.len()).rev() {
                let index = rest % self.element_extent[axis];
                rest /= self.element_extent[axis];
                let stride = match &self.view {
                    Some(view) => view.strides[axis],
                    None => local_stride,
                };
                global += (self.element_offset[axis] + index) * global_stride;
                stored += (self.padding.before[axis] + index) * stride;
                global_stride *= self.global_shape[axis];
                local_stride *= self.local_shape[axis];
            }
            Position { global, stored }
        })
    }
}

/// A whole tensor's bytes, and the fragment that gave each element.
struct Whole<'a> {
    bytes: Vec<u8>,
    givers: Vec<Option<&'a Fragment>>,
}

type Tensors<'a> = BTreeMap<&'a str, Whole<'a>>;

fn damaged<T>(why: String) -> Result<T, Stop> {
    Err(Stop::Damaged(why))
}

fn by_file(fragments: &[Fragment]) -> BTreeMap<&str, Vec<&Fragment>> {
    let mut files: BTreeMap<&str, Vec<&Fragment>> = BTreeMap::new();
    for fragment in fragments {
        let sharing = files.entry(&fragment.payload_file).or_default();
        sharing.push(fragment);
    }
    files
}

fn read<'a>(source: &Path, job: &'a Job) -> Result<Tensors<'a>, Stop> {
    let mut tensors = Tensors::new();
    for (name, fragments) in by_file(&job.fragments) {
        let bytes = match fs::read(source.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return damaged(format!("{name} is missing"));
            }
            other => other?,
        };
        let Ok(file) = SafeTensors::deserialize(&bytes) else {
            return damaged(format!("{name} is not a whole safetensors file"));
        };
        for fragment in fragments {
            add(&mut tensors, fragment, &file)?;
        }
    }
    Ok(tensors)
}

fn add<'a>(
    tensors: &mut Tensors<'a>,
    fragment: &'a Fragment,
    file: &SafeTensors,
) -> Result<(), Stop> {
    let name = &fragment.logical_tensor_id;
    let Ok(payload) = file.tensor(&fragment.payload_key) else {
        return damaged(format!("a payload of {name} is missing"));
    };
    if payload.shape() != fragment.header_shape()? || payload.dtype() != fragment.stored_dtype()? {
        return damaged(format!("a payload of {name} has the wrong shape or dtype"));
    }
    let width = fragment.width()?;
    let count = fragment.global_shape.iter().product();
    let whole = tensors.entry(name).or_insert_with(|| Whole {
        bytes: vec![0; count * width],
        givers: vec![None; count],
    });
    for at in fragment.positions() {
        let given = &payload.data()[at.stored * width..][..width];
        let held = &mut whole.bytes[at.global * width..][..width];
        match whole.givers[at.global].replace(fragment) {
            None => held.copy_from_slice(given),
            Some(other) if !fragment.is_replica_of(other) => {
                return damaged(format!("regions of {name} overlap"));
            }
            Some(_) if held != given => return damaged(format!("replicas of {name} differ")),
            Some(_) => {}
        }
    }
    Ok(())
}

fn check(job: &Job, tensors: &Tensors) -> Result<(), Stop> {
    for (name, whole) in tensors {
        if whole.givers.iter().any(Option::is_none) {
            return damaged(format!("{name} has a gap"));
        }
    }
    let mut ties = BTreeMap::new();
    for fragment in &job.fragments {
        let name = fragment.logical_tensor_id.as_str();
        let bytes = &tensors[name].bytes;
        if let Some(tie) = &fragment.tie_group_id
            && *ties.entry(tie).or_insert(bytes) != bytes
        {
            return damaged(format!("{name} differs from a tensor that it is tied to"));
        }
    }
    for target in &job.target.fragments {
        if !tensors.contains_key(target.logical_tensor_id.as_str()) {
            return damaged(format!("{} is missing", target.logical_tensor_id));
        }
    }
    Ok(())
}

fn write(file: &Path, targets: &[&Fragment], tensors: &Tensors) -> Result<(), Stop> {
    let mut payloads = BTreeMap::new();
    for target in targets {
        let width = target.width()?;
        let len = target.payload_shape().iter().product::<usize>() * width;
        // Starting from zeros is what makes the padding zero.
        let (_, payload) = payloads
            .entry(&target.payload_key)
            .or_insert_with(|| (target, vec![0; len]));
        let whole = &tensors[target.logical_tensor_id.as_str()].bytes;
        for at in target.positions() {
            payload[at.stored * width..][..width]
                .copy_from_slice(&whole[at.global * width..][..width]);
        }
    }
    let mut views = Vec::new();
    for (key, (target, bytes)) in &payloads {
        let view = TensorView::new(target.stored_dtype()?, target.header_shape()?, bytes)?;
        views.push((key, view));
    }
    Ok(fs::write(file, safetensors::serialize(views, None)?)?)
}

fn reshard(source: &Path, output: &Path) -> Result<(), Stop> {
    let job: Job = serde_json::from_slice(&fs::read(source.join("job.json"))?)?;
    let tensors = read(source, &job)?;
    check(&job, &tensors)?;
    for (name, targets) in by_file(&job.target.fragments) {
        write(&output.join(name), &targets, &tensors)?;
    }
    Ok(())
}

/// Exit status 0 is done, 1 a rejection and 101 a crash. 77 would be unsupported.
fn main() -> ExitCode {
    let done = match &env::args_os().collect::<Vec<_>>()[..] {
        [_, source, output] => reshard(Path::new(source), Path::new(output)),
        _ => Err(Stop::Other("usage: my-resharder SOURCE OUTPUT".into())),
    };
    let (status, why) = match done {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Stop::Damaged(why)) => (1, why),
        Err(Stop::Other(why)) => (101, why),
    };
    eprintln!("{why}");
    ExitCode::from(status)
}
