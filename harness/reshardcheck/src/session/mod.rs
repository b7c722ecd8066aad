//! Sets a backend up for a run: its driver, its formats and its scratch folder.
