//! Describes the changes of dtype and name that a converter is meant to make.

use std::collections::HashMap;

use reshardcheck_core::Dtype;

use crate::{Cast, Rename};

/// The changes that `--cast` and `--rename` ask for. The default changes nothing.
#[derive(Clone, Debug, Default)]
pub struct Conversion {
    pub cast: Option<Cast>,
    pub renames: Vec<Rename>,
}

impl Conversion {
    pub fn name_of(&self, name: &str) -> String {
        Rename::apply_all(&self.renames, name)
    }

    pub fn dtype_of(&self, dtype: Dtype) -> Dtype {
        self.cast.map_or(dtype, |cast| cast.applied_to(dtype))
    }

    /// Returns two of `names` that the renames would give the same name, if there are any.
    pub fn collision<'n>(&self, names: impl IntoIterator<Item = &'n str>) -> Option<[&'n str; 2]> {
        let mut earlier = HashMap::new();
        let mut names = names.into_iter();
        names.find_map(|name| Some([earlier.insert(self.name_of(name), name)?, name]))
    }

    /// Returns the flags that ask for this conversion, quoted for a shell.
    pub fn as_flags(&self) -> String {
        let cast = self.cast.map(|cast| format!("--cast {cast}"));
        let renames = self.renames.iter().map(Rename::as_flag);
        cast.into_iter()
            .chain(renames)
            .collect::<Vec<_>>()
            .join(" ")
    }
}
