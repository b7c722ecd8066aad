//! Picks a few dozen cases that catch the most kinds of bug, for `--quick`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_case::Model;
use reshardcheck_generators::QUICK;
use reshardcheck_models::Arrangement;

use super::selected_case::SelectedCase;

/// At most this many cases are added to those of the fixed list.
const ADDED_CASES: usize = 36;
/// Each feature is wanted in this many cases, because a single case may happen to hide a bug.
const CASES_PER_FEATURE: usize = 2;

/// Returns the cases of the fixed list, and others with the features that those lack.
pub(super) fn pick(cases: Vec<SelectedCase>) -> Vec<SelectedCase> {
    let (mut picked, mut others): (Vec<_>, Vec<_>) = cases
        .into_iter()
        .partition(|case| QUICK.contains(&&*case.id));
    others.sort_by_cached_key(|case| (case.is_heavy(), case.tensor_bytes()));
    let had: Vec<_> = picked.iter().map(traits_of).collect();
    let offered: Vec<_> = others.iter().map(traits_of).collect();
    picked.extend(
        cover(&had, &offered)
            .into_iter()
            .map(|position| others[position].clone()),
    );
    picked.sort_by(|a, b| a.id.cmp(&b.id));
    picked
}

/// Chooses positions in `offered`, each time taking the first set that has the most of what is still wanted.
fn cover(had: &[BTreeSet<String>], offered: &[BTreeSet<String>]) -> BTreeSet<usize> {
    let mut counts: BTreeMap<&String, usize> = BTreeMap::new();
    for name in had.iter().flatten() {
        *counts.entry(name).or_default() += 1;
    }
    let mut taken = BTreeSet::new();
    while taken.len() < ADDED_CASES {
        let want = |name| CASES_PER_FEATURE.saturating_sub(counts.get(name).copied().unwrap_or(0));
        let gain = |position: usize| offered[position].iter().map(want).sum::<usize>();
        let left = (0..offered.len()).filter(|position| !taken.contains(position));
        let best = left.min_by_key(|&position| Reverse(gain(position)));
        let Some(best) = best.filter(|&position| gain(position) > 0) else {
            break;
        };
        taken.insert(best);
        for name in &offered[best] {
            *counts.entry(name).or_default() += 1;
        }
    }
    taken
}

/// Returns a case's features and the traits of its model. A damaged case has only its damage, since its output is not
/// judged.
fn traits_of(case: &SelectedCase) -> BTreeSet<String> {
    if let Some(expect) = &case.record().expect {
        return [expect.detail.to_string()].into();
    }
    let of_model = case.record().model.iter().flat_map(traits_of_model);
    case.features.iter().cloned().chain(of_model).collect()
}

fn traits_of_model(model: &Model) -> Vec<String> {
    let mut traits = traits_of_side("from", &model.source);
    traits.extend(traits_of_side("to", &model.target));
    traits.extend(model.config.get("model_type").map(ToString::to_string));
    traits
}

fn traits_of_side(side: &str, arrangement: &Arrangement) -> Vec<String> {
    let Arrangement {
        convention,
        tp,
        pp,
        vpp,
        ep,
        etp,
        dp,
        variants,
        ..
    } = arrangement;
    let sizes = [
        ("tp", tp),
        ("pp", pp),
        ("vpp", vpp),
        ("ep", ep),
        ("etp", etp),
        ("dp", dp),
    ];
    let name = |(axis, size): (&str, &u64)| format!("{side} {convention} {axis} {}", *size > 1);
    let variants = variants.iter().map(|variant| format!("{side} {variant:?}"));
    sizes.into_iter().map(name).chain(variants).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sets(cases: &[&str]) -> Vec<BTreeSet<String>> {
        let set = |case: &&str| case.split(' ').map(str::to_owned).collect();
        cases.iter().map(set).collect()
    }

    #[test]
    fn only_cases_that_bring_something_are_added() {
        let had = sets(&["flat", "flat padding"]);
        let offered = sets(&[
            "flat",
            "padding",
            "many_ranks",
            "many_ranks padding",
            "many_ranks",
        ]);
        assert_eq!(cover(&had, &offered), [2, 3].into());
    }
}
