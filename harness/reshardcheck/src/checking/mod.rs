//! Whether a checkpoint folder can be loaded and resumed.
