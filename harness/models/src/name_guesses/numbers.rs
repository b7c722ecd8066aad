//! Finds the numbers of layers and experts in a name.

/// Returns the number that one component of a name spells, if it is all digits.
pub fn number_in(component: &str) -> Option<u64> {
    if !component.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    component.parse::<u32>().ok().map(u64::from)
}

/// Returns whether a module's name says that its numbered children are a model's repeated layers.
pub fn is_layer_list(component: &str) -> bool {
    ["layer", "h", "block", "blk"].contains(&component)
        || component.ends_with("layers")
        || component.ends_with("blocks")
}

/// Returns whether a module's name says that its numbered children are experts.
pub fn is_expert_list(component: &str) -> bool {
    component.ends_with("experts")
}

/// Returns the first number in a name that is not an expert's.
pub fn layer_number(name: &str) -> Option<u64> {
    first_number_after(name, |parent| !is_expert_list(parent))
}

/// Returns the number of the expert that a tensor belongs to.
pub fn expert_number(name: &str) -> Option<u64> {
    first_number_after(name, is_expert_list)
}

fn first_number_after(name: &str, is_wanted_parent: impl Fn(&str) -> bool) -> Option<u64> {
    let pairs = name.split('.').zip(name.split('.').skip(1));
    pairs
        .filter(|(parent, _)| is_wanted_parent(parent))
        .find_map(|(_, child)| number_in(child))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layers_and_experts_have_their_own_numbers() {
        let name = "model.layers.12.mlp.experts.7.weight";
        assert_eq!(layer_number(name), Some(12));
        assert_eq!(expert_number(name), Some(7));
        assert_eq!(layer_number("lm_head.weight"), None);
    }
}
