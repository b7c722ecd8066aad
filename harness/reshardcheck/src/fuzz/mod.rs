//! Draws random cases, and shrinks those that fail.
