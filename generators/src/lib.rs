//! Internal to reshardcheck: layout recipes, values, damage and the catalog of cases.
