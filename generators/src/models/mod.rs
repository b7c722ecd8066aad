//! Cases whose tensors are a real architecture's, stored as a framework stores them.

use crate::recipe::Recipe;

/// The `models` suite.
pub fn catalog() -> Vec<Recipe> {
    Vec::new()
}
