//! Internal to reshardcheck: real checkpoint formats, read as fragments and written from them.
