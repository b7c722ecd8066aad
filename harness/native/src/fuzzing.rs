//! The parsers, on bytes in memory, for the fuzz targets.

use reshardcheck_format::{Error, Limits};

use crate::builder::Builder;
use crate::dcp::Metadata;
use crate::folder::Shard;
use crate::pickle::{Pickle, Value};
use crate::window::Window;
use crate::zero::{ModelState, OptimizerState};
use crate::{Opened, torch};

/// Parses a pickle and reads it as each kind of metadata. Succeeds if it is a DCP `.metadata`.
pub fn pickle(bytes: &[u8], limits: Limits) -> Result<(), Error> {
    let pickle = Pickle::parse(bytes, limits)?;
    let no_storages = torch::Archive::default();
    drop(torch::read_state_dict(pickle.root(), &no_storages));
    read_as_zero_states(pickle.root(), &no_storages);
    Metadata::from_pickle(pickle.root(), limits)?;
    Ok(())
}

/// Reads a `torch.save` file.
pub fn torch_save(bytes: &[u8], limits: Limits) -> Result<Opened, Error> {
    let (found, archive) = torch::load(&mut Window::of_bytes(bytes), limits, |root, archive| {
        read_as_zero_states(root, archive);
        torch::read_state_dict(root, archive)
    })?;
    let mut builder = Builder::new(limits);
    let file = builder.add_file(&Shard::at("input.pt".as_ref()), 0);
    builder.add_checksums(file, &archive);
    for (name, stored) in &found.tensors {
        builder.add_whole(name, file, stored)?;
    }
    builder.skipped = found.skipped;
    builder.finish("torch.save")
}

fn read_as_zero_states(root: Value, archive: &torch::Archive) {
    drop((
        ModelState::read(root, archive),
        OptimizerState::read(root, archive),
    ));
}
