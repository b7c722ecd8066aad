//! Internal to reshardcheck: validation and the reference resharder.
