//! The flags that select and rename the tensors of a checkpoint.
