//! Finds quantised weights that have lost their scales.

use reshardcheck_core::{Dtype, LogicalTensor};
use reshardcheck_models::name_guesses;
use reshardcheck_support::text::counted;

use super::finding::{CheckCause, CheckFinding};
use super::table::WeightTable;
use crate::wording::name_patterns;

/// Returns a finding for the quantised weights without scales. A model can also be cast to 8 bits with no
/// scales at all, so some scales must be there, or be promised by the config or by a packed weight's name.
pub(super) fn unscaled(
    weights: &WeightTable,
    config_promises_scales: bool,
) -> Option<CheckFinding> {
    let quantised = weights.iter().filter(|tensor| is_quantised(tensor));
    let (scaled, unscaled): (Vec<_>, Vec<_>) = quantised.partition(|it| has_scale(it, weights));
    let are_scales_used = config_promises_scales || !scaled.is_empty();
    let lacking = unscaled
        .into_iter()
        .filter(|it| are_scales_used || is_packed(it));
    let lacking: Vec<&str> = lacking.map(|tensor| &*tensor.name).collect();
    if lacking.is_empty() {
        return None;
    }
    let count = counted(lacking.len(), "quantised weight");
    let message = format!("no scales for {count}: {}", name_patterns(&lacking));
    Some(
        CheckCause::ScalesMissing
            .because(message)
            .of_tensors(&lacking),
    )
}

fn is_packed(tensor: &LogicalTensor) -> bool {
    name_guesses::is_packed_weight(&tensor.name)
}

fn is_quantised(tensor: &LogicalTensor) -> bool {
    let name = &tensor.name;
    let is_narrow_float = tensor.dtype.is_float() && tensor.dtype.width() == 1
        || tensor.dtype == Dtype::Float4E2m1fnX2;
    let is_integer_weight = tensor.dtype.is_integer() && name.ends_with(".weight");
    tensor.shape.len() >= 2
        && (is_narrow_float || is_integer_weight || is_packed(tensor))
        && !name_guesses::is_quantisation_data(name)
        && !name_guesses::is_buffer(name)
}

fn has_scale(tensor: &LogicalTensor, weights: &WeightTable) -> bool {
    let stem = name_guesses::scale_stem(&tensor.name);
    weights.endings(stem).any(name_guesses::is_weight_scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lacking(stored: &[(&str, Dtype)]) -> Vec<String> {
        let tensor = |&(name, dtype): &(&str, Dtype)| LogicalTensor::new(name, dtype, &[4, 4]);
        let tensors: Vec<_> = stored.iter().map(tensor).collect();
        unscaled(&WeightTable::of(&tensors), false).map_or(Vec::new(), |it| it.tensors)
    }

    #[test]
    fn each_quantisers_scales_are_known() {
        for (weight, dtype, scale) in [
            ("up.weight", Dtype::Float8E4m3fn, "up.weight_scale_inv"),
            ("up.weight", Dtype::Float8E4m3fn, "up.scale_weight"),
            ("up.weight", Dtype::Uint8, "up.weight.absmax"),
            ("up.weight", Dtype::Int8, "up.SCB"),
            ("up.weight", Dtype::Uint32, "up.scales"),
            ("up.qweight", Dtype::Int32, "up.scales"),
            ("up.weight_packed", Dtype::Int32, "up.weight_scale"),
            ("up.weight._data", Dtype::Float8E4m3fn, "up.weight._scale"),
            ("e.down_proj_blocks", Dtype::Uint8, "e.down_proj_scales"),
            ("e.down_proj", Dtype::Float8E4m3fn, "e.down_proj_scale_inv"),
        ] {
            let other = [
                ("b.weight", Dtype::Float8E5m2),
                ("b.weight_scale", Dtype::Float8E4m3fn),
            ];
            let mut stored = vec![(weight, dtype), ("up.input_scale", Dtype::Float32)];
            stored.extend(other);
            assert_eq!(lacking(&stored), [weight]);
            stored.push((scale, Dtype::Float32));
            assert!(lacking(&stored).is_empty(), "{scale}");
        }
    }

    #[test]
    fn a_plain_cast_needs_none() {
        assert!(lacking(&[("up.weight", Dtype::Float8E4m3fn)]).is_empty());
        assert_eq!(lacking(&[("up.qweight", Dtype::Int32)]), ["up.qweight"]);
    }
}
