//! Describes the corpus as the generator would write it to disk.

use rayon::prelude::*;
use reshardcheck_case::{CASE_FILE, CaseFiles};
use reshardcheck_generators::{Recipe, catalog};
use serde::Deserialize;

use crate::index::{Index, IndexedCase, IndexedFile};

/// No generated file is larger, so a larger one need not be read to know that it differs.
pub(super) const LARGEST_FILE: u64 = 64 << 20;

pub struct GeneratedCorpus {
    pub(super) index: Index,
    /// The recipes, in the order of the index. A case is made again when its bytes are needed, since all of them would
    /// fill a gigabyte.
    pub(super) recipes: Vec<Recipe>,
}

#[derive(Deserialize)]
struct Described {
    description: Option<String>,
}

impl GeneratedCorpus {
    /// Lists the cases of `cases/`. With `is_complete`, it also lists those that are otherwise made at run time.
    pub fn new(is_complete: bool) -> Self {
        let mut recipes = catalog();
        recipes.retain(|recipe| is_complete || recipe.is_committed());
        let index = Index::new(recipes.par_iter().map(indexed).collect());
        Self { index, recipes }
    }

    pub fn cases(&self) -> usize {
        self.recipes.len()
    }
}

pub(super) fn files_of(recipe: &Recipe) -> CaseFiles {
    recipe
        .build()
        .expect("the catalog's damage has something to act on")
}

fn indexed(recipe: &Recipe) -> IndexedCase {
    let files = files_of(recipe);
    let described = serde_json::from_slice::<Described>(&files[CASE_FILE]);
    let has_description = described.is_ok_and(|case| case.description.is_some());
    IndexedCase {
        id: recipe.id.clone(),
        path: format!("{}/{}", recipe.family, recipe.id),
        description: (!has_description).then(|| recipe.description.clone()),
        files: files
            .iter()
            .map(|(name, bytes)| (name.clone(), IndexedFile::of(bytes)))
            .collect(),
    }
}
