//! Writes cases to disk: the corpus, and cases of a user's own model.
