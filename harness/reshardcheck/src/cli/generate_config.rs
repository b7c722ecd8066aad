//! `reshardcheck generate --config`: a case of a user's own architecture.
