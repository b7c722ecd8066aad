//! Internal to reshardcheck: stages jobs, calls backends, judges and reports.
