//! Describes the changes of dtype and name that a converter is meant to make.

use std::collections::HashMap;

use regex_lite::Regex;
use reshardcheck_core::Dtype;

use crate::{Cast, Rename};

/// The changes that `--cast` and `--rename` ask for. The default changes nothing.
#[derive(Clone, Debug, Default)]
pub struct Conversion {
    pub cast: Option<Cast>,
    pub cast_scope: CastScope,
    pub renames: Vec<Rename>,
}

/// The tensors that a cast applies to, by their names before any rename. The default is all of them.
#[derive(Clone, Debug, Default)]
pub struct CastScope {
    /// If this list is not empty, a name must match one of its patterns.
    pub only: Vec<Regex>,
    /// A name must match none of these patterns.
    pub except: Vec<Regex>,
}

impl CastScope {
    fn has(&self, name: &str) -> bool {
        let matches = |patterns: &[Regex]| patterns.iter().any(|pattern| pattern.is_match(name));
        (self.only.is_empty() || matches(&self.only)) && !matches(&self.except)
    }
}

impl Conversion {
    pub fn name_of(&self, name: &str) -> String {
        Rename::apply_all(&self.renames, name)
    }

    /// Returns the dtype that the tensor `name` should have after the conversion, if it had `dtype` before.
    pub fn dtype_of(&self, name: &str, dtype: Dtype) -> Dtype {
        match self.cast {
            Some(cast) if self.cast_scope.has(name) => cast.applied_to(dtype),
            _ => dtype,
        }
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
