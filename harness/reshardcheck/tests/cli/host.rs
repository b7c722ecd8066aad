//! The protocol that the pytest plugin speaks.
