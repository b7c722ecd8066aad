//! Compares the parallel sizes of a converter's output with the target's.

use std::fmt;

use reshardcheck_formats::Opened;
use reshardcheck_models::{Arrangement, Convention, spread_layers};

/// A parallel size of an output that is not the target's.
pub(super) struct WrongSize {
    name: &'static str,
    /// The size, or for `layers` the number of layers in each stage.
    found: Vec<u64>,
    expected: Vec<u64>,
}

impl fmt::Display for WrongSize {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name;
        let [found, expected] = [&self.found, &self.expected].map(|counts| {
            let counts: Vec<String> = counts.iter().map(u64::to_string).collect();
            counts.join("+")
        });
        write!(
            formatter,
            "the output has {name} {found}, but the target has {name} {expected}"
        )
    }
}

/// Checks each size that a command is told, and the spread of layers that the number of stages implies.
pub(super) fn wrong_sizes(
    opened: &Opened,
    has_experts: bool,
    target: &Arrangement,
) -> Vec<WrongSize> {
    let whole = Arrangement::whole(target.convention);
    let found = match (&opened.sizes, target.convention) {
        (Some(sizes), _) => sizes,
        // transformers cuts as it loads, and a DCP such as torch_dist loads at any sizes.
        (None, Convention::Hf | Convention::Torchtitan) => return Vec::new(),
        (None, Convention::Megatron) if opened.loads_at_any_sizes => return Vec::new(),
        (None, _) => &whole,
    };
    let mut sizes = vec![
        ("tp", vec![found.tp], vec![target.tp]),
        ("pp", vec![found.pp], vec![target.pp]),
        ("vpp", vec![found.vpp], vec![target.vpp]),
        ("ep", vec![found.ep], vec![target.ep]),
    ];
    // In the other conventions `etp` follows from `tp` and `ep`.
    if target.convention == Convention::Megatron && has_experts {
        sizes.push(("etp", vec![found.etp], vec![target.etp]));
    }
    if found.pp == target.pp && !found.layers.is_empty() && target.layers.is_empty() {
        let usual = spread_layers(found.layers.iter().sum(), target.pp);
        sizes.push(("layers", found.layers.clone(), usual));
    }
    let all = sizes.into_iter().map(|(name, found, expected)| WrongSize {
        name,
        found,
        expected,
    });
    all.filter(|size| size.found != size.expected).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spare_layers_on_the_wrong_stage_are_a_wrong_size() {
        let target = "vllm:pp=3".parse().unwrap();
        let wrong = |sizes: &str| {
            let opened = Opened {
                sizes: sizes.parse().ok(),
                ..Opened::default()
            };
            wrong_sizes(&opened, false, &target)
                .first()
                .map(WrongSize::to_string)
        };
        assert_eq!(wrong("vllm:pp=3,layers=1+2+1"), None);
        let message = "the output has layers 1+1+2, but the target has layers 1+2+1";
        assert_eq!(wrong("vllm:pp=3,layers=1+1+2").unwrap(), message);
    }
}
