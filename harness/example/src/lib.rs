//! A small resharder that copies element by element, and declines what it cannot check.
//! `tests/conformance.rs` runs the corpus against it; the cases that it declines show as ignored.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;

use reshardcheck::{Backend, Failure, Job, Manifest, StoredRegion};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

pub struct ElementCopier;

/// Each tensor's elements, with `None` for those that no shard has given yet.
type Tensors<'a> = BTreeMap<&'a str, Vec<Option<[u8; 4]>>>;

impl Backend for ElementCopier {
    fn reshard(&self, job: &Job) -> Result<(), Failure> {
        let manifest = job.manifest()?;
        for fragment in &manifest.fragments {
            if fragment.replica_group_id.is_some() || fragment.tie_group_id.is_some() {
                return Err(Failure::unsupported("no replicas or ties"));
            }
        }
        let is_small = manifest
            .targets
            .iter()
            .all(|target| count(&target.global_shape) < 1 << 12);
        if !is_small
            || manifest
                .targets
                .iter()
                .any(|target| target.dtype != "float32")
        {
            return Err(Failure::unsupported("only small float32 tensors"));
        }
        write(job, &manifest, &read(job, &manifest)?)
    }
}

fn read<'a>(job: &Job, manifest: &'a Manifest) -> Result<Tensors<'a>, Failure> {
    let mut tensors = Tensors::new();
    for region in manifest.fragments.iter().map(|fragment| &fragment.region) {
        let file = match fs::read(job.source().join(&region.payload_file)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Err(Failure::rejected("a shard is missing"));
            }
            // Any other error says nothing about the source, and `?` makes it a crash.
            other => other?,
        };
        let payload = SafeTensors::deserialize(&file)
            .and_then(|file| file.tensor(&region.payload_key))
            .map_err(Failure::rejected)?;
        if payload.dtype() != Dtype::F32 || payload.shape() != sizes(&region.payload_shape) {
            return Err(Failure::rejected("a payload is not as its fragment says"));
        }
        let (elements, _) = payload.data().as_chunks();
        let whole = tensors
            .entry(&region.logical_tensor_id)
            .or_insert_with(|| vec![None; count(&region.global_shape)]);
        for at in positions(region) {
            if whole[at.global].replace(elements[at.stored]).is_some() {
                return Err(Failure::rejected("two fragments overlap"));
            }
        }
    }
    if tensors.values().flatten().any(Option::is_none) {
        return Err(Failure::rejected("the fragments leave a gap"));
    }
    Ok(tensors)
}

fn write(job: &Job, manifest: &Manifest, tensors: &Tensors) -> Result<(), Failure> {
    let mut files: BTreeMap<&str, BTreeMap<&str, Vec<&StoredRegion>>> = BTreeMap::new();
    for target in &manifest.targets {
        let payloads = files.entry(&target.payload_file).or_default();
        payloads
            .entry(&target.payload_key)
            .or_default()
            .push(target);
    }
    for (name, payloads) in files {
        let contents = payloads.values().map(|targets| payload(targets, tensors));
        let contents = contents.collect::<Result<Vec<_>, _>>()?;
        let mut views = Vec::new();
        for ((key, targets), content) in payloads.iter().zip(&contents) {
            let shape = sizes(&targets[0].payload_shape);
            views.push((
                key,
                TensorView::new(Dtype::F32, shape, content.as_flattened())?,
            ));
        }
        fs::write(
            job.output().join(name),
            safetensors::serialize(views, None)?,
        )?;
    }
    Ok(())
}

fn payload(targets: &[&StoredRegion], tensors: &Tensors) -> Result<Vec<[u8; 4]>, Failure> {
    let mut elements = vec![[0; 4]; count(&targets[0].payload_shape)];
    for target in targets {
        let whole = tensors.get(&*target.logical_tensor_id);
        let whole = whole.ok_or_else(|| Failure::rejected("a tensor is missing"))?;
        for at in positions(target) {
            elements[at.stored] = whole[at.global].unwrap_or_default();
        }
    }
    Ok(elements)
}

/// Where one element is, in the flattened whole tensor and in the flattened payload.
struct ElementPosition {
    global: usize,
    stored: usize,
}

fn positions(region: &StoredRegion) -> impl Iterator<Item = ElementPosition> {
    (0..count(&region.element_extent) as u64).map(|mut number| {
        let mut global = 0;
        let mut stored = region.payload_offset;
        let mut global_stride = 1;
        for axis in (0..region.global_shape.len()).rev() {
            let index = number % region.element_extent[axis];
            number /= region.element_extent[axis];
            global += (region.element_offset[axis] + index) * global_stride;
            stored += (region.padding_before[axis] + index) * region.payload_strides[axis];
            global_stride *= region.global_shape[axis];
        }
        ElementPosition {
            global: global as usize,
            stored: stored as usize,
        }
    })
}

fn count(shape: &[u64]) -> usize {
    shape.iter().product::<u64>() as usize
}

fn sizes(shape: &[u64]) -> Vec<usize> {
    shape.iter().map(|&size| size as usize).collect()
}
