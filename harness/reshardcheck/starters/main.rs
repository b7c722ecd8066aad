//! A small resharder to start from. It goes element by element, to be plain rather than fast.
//!
//!     cargo build && reshardcheck run -- target/debug/my-resharder {source} {output}

use std::collections::BTreeMap;
use std::error::Error;
use std::path::Path;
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

impl Fragment {
    fn stored_shape(&self) -> &[usize] {
        self.view
            .as_ref()
            .map_or(&self.local_shape, |view| &view.payload_shape)
    }

    fn stored_dtype(&self) -> Result<Dtype, Box<dyn Error>> {
        let mut code = self
            .dtype
            .replace("float8_e4m3fn", "F8_E4M3")
            .replace("E4M3uz", "E4M3FNUZ");
        for (word, letters) in [
            ("float8", "F8"),
            ("m0fnu", "M0"),
            ("bfloat", "BF"),
            ("float", "F"),
            ("uint", "U"),
            ("int", "I"),
            ("complex", "C"),
        ] {
            code = code.replace(word, letters);
        }
        Ok(serde_json::from_value(code.to_uppercase().into())?)
    }

    /// Each element of the box: its flat position in the whole tensor, and in the stored one.
    fn positions(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.element_extent.iter().product()).map(|mut rest: usize| {
            let (mut global, mut stored) = (0, self.view.as_ref().map_or(0, |view| view.offset));
            let (mut global_stride, mut local_stride) = (1, 1);
            for axis in (0..self.global_shape.len()).rev() {
                let index = rest % self.element_extent[axis];
                rest /= self.element_extent[axis];
                global += (self.element_offset[axis] + index) * global_stride;
                stored += (self.padding.before[axis] + index)
                    * self
                        .view
                        .as_ref()
                        .map_or(local_stride, |view| view.strides[axis]);
                global_stride *= self.global_shape[axis];
                local_stride *= self.local_shape[axis];
            }
            (global, stored)
        })
    }
}

/// Each element of a whole tensor: its bytes, and the fragment that gave them.
type Whole<'a> = Vec<Option<(&'a [u8], &'a Fragment)>>;

fn assemble<'a>(
    job: &'a Job,
    files: &'a BTreeMap<&String, Vec<u8>>,
) -> Result<BTreeMap<&'a String, Whole<'a>>, Box<dyn Error>> {
    let mut tensors: BTreeMap<&String, Whole> = BTreeMap::new();
    for fragment in &job.fragments {
        let name = &fragment.logical_tensor_id;
        let stored = SafeTensors::deserialize(&files[&fragment.payload_file])?
            .tensor(&fragment.payload_key)?;
        if stored.shape() != fragment.stored_shape() || stored.dtype() != fragment.stored_dtype()? {
            return Err(format!("a payload of {name} has the wrong shape or dtype").into());
        }
        let whole = tensors
            .entry(name)
            .or_insert_with(|| vec![None; fragment.global_shape.iter().product()]);
        let width = stored.dtype().bitsize() / 8;
        let place = |of: &'a Fragment| {
            Some((
                of.replica.as_ref()?.group_id.as_ref()?,
                &of.element_offset,
                &of.element_extent,
            ))
        };
        for (global, at) in fragment.positions() {
            let bytes = &stored.data()[at * width..][..width];
            match whole[global].replace((bytes, fragment)) {
                Some((_, other)) if place(other).is_none() || place(other) != place(fragment) => {
                    return Err(format!("boxes of {name} overlap").into());
                }
                Some((earlier, _)) if earlier != bytes => {
                    return Err(format!("replicas of {name} differ").into());
                }
                _ => {}
            }
        }
    }
    let mut ties = BTreeMap::new();
    for fragment in &job.fragments {
        let name = &fragment.logical_tensor_id;
        let values: Option<Vec<&[u8]>> = tensors[name]
            .iter()
            .map(|element| element.map(|(bytes, _)| bytes))
            .collect();
        let values = values.ok_or(format!("{name} has a gap"))?;
        if fragment
            .tie_group_id
            .as_ref()
            .is_some_and(|tie| *ties.entry(tie).or_insert(values.clone()) != values)
        {
            return Err(format!("{name} differs from a tensor that it is tied to").into());
        }
    }
    Ok(tensors)
}

fn reshard(source: &Path, output: &Path) -> Result<(), Box<dyn Error>> {
    let job: Job = serde_json::from_slice(&fs::read(source.join("job.json"))?)?;
    let mut files = BTreeMap::new();
    for fragment in &job.fragments {
        files.insert(
            &fragment.payload_file,
            fs::read(source.join(&fragment.payload_file))?,
        );
    }
    let tensors = assemble(&job, &files)?;

    let mut outputs: BTreeMap<&String, BTreeMap<&String, (&Fragment, Vec<u8>)>> = BTreeMap::new();
    for fragment in &job.target.fragments {
        let width = fragment.stored_dtype()?.bitsize() / 8;
        // Starting from zeros is what makes the padding zero.
        let zeros = || {
            (
                fragment,
                vec![0; fragment.stored_shape().iter().product::<usize>() * width],
            )
        };
        let (_, stored) = outputs
            .entry(&fragment.payload_file)
            .or_default()
            .entry(&fragment.payload_key)
            .or_insert_with(zeros);
        for (global, at) in fragment.positions() {
            let (bytes, _) = tensors[&fragment.logical_tensor_id][global]
                .ok_or("the target asks for a missing element")?;
            stored[at * width..][..width].copy_from_slice(bytes);
        }
    }
    for (file, payloads) in &outputs {
        let mut views = Vec::new();
        for (key, (fragment, bytes)) in payloads {
            views.push((
                key,
                TensorView::new(
                    fragment.stored_dtype()?,
                    fragment.stored_shape().to_vec(),
                    bytes,
                )?,
            ));
        }
        fs::write(output.join(file), safetensors::serialize(views, None)?)?;
    }
    Ok(())
}

/// Exit status 0 is done and 1 a rejection. 77 would be unsupported, and a panic is a crash.
fn main() -> Result<(), Box<dyn Error>> {
    match &env::args_os().collect::<Vec<_>>()[..] {
        [_, source, output] => reshard(Path::new(source), Path::new(output)),
        _ => Err("usage: my-resharder SOURCE OUTPUT".into()),
    }
}
