//! No wrong backend passes, and no right one is blamed.
