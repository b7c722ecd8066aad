//! Folders with parts, as the commands read them.
