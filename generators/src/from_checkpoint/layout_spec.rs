//! Parses a layout as the user writes it, such as `tp=2,dp=2`.

use std::str::FromStr;

use reshardcheck_models::name_guesses::{expert_number, layer_number};

use super::sharding::ShardedTensor;
use crate::layout::{Layout, Placement, Scheme, chunk, flat, mesh, only, rule};

const MAX_RANKS: u64 = 65_536;
const FORMS: &str = "write tp=4, a list such as tp=2,dp=2 over the axes tp, dp, fsdp, pp and ep, or one of zero1=N, zero2=N, zero3=N and fsdp1=N";

/// A layout as the user gave it on the command line.
#[derive(Clone, Debug)]
pub struct LayoutSpec {
    text: String,
    axes: Vec<AxisSpec>,
}

#[derive(Clone, Debug)]
struct AxisSpec {
    name: String,
    parallelism: Parallelism,
    size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Parallelism {
    Tensor,
    /// `dp` replicates every tensor here. In a model's `Arrangement`, `dp` shards as `fsdp` does.
    ReplicatedData,
    /// `fsdp` cuts every tensor on its first axis.
    ShardedData,
    Pipeline,
    Expert,
    Flat(Scheme),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadLayoutSpec {
    #[error("{0:?} has no size; {FORMS}")]
    NoSize(String),
    #[error("the size of {0} is not 1 or more")]
    BadSize(String),
    #[error("{0} is given twice")]
    Repeated(String),
    #[error("{0:?} is not an axis; {FORMS}")]
    UnknownAxis(String),
    #[error("a flat layout stands alone; {FORMS}")]
    FlatAmongOthers,
    #[error("that is more than {MAX_RANKS} ranks")]
    TooManyRanks,
}

impl FromStr for AxisSpec {
    type Err = BadLayoutSpec;

    fn from_str(text: &str) -> Result<Self, BadLayoutSpec> {
        let Some((name, size)) = text.split_once('=') else {
            return Err(BadLayoutSpec::NoSize(text.to_owned()));
        };
        let name = name.trim().to_lowercase();
        let Ok(size @ 1..) = size.trim().parse::<u64>() else {
            return Err(BadLayoutSpec::BadSize(name));
        };
        let parallelism = match name.as_str() {
            "tp" => Parallelism::Tensor,
            "dp" => Parallelism::ReplicatedData,
            "fsdp" => Parallelism::ShardedData,
            "pp" => Parallelism::Pipeline,
            "ep" => Parallelism::Expert,
            "zero1" => Parallelism::Flat(Scheme::Zero1),
            "zero2" => Parallelism::Flat(Scheme::Zero2),
            "zero3" => Parallelism::Flat(Scheme::Zero3),
            "fsdp1" => Parallelism::Flat(Scheme::Fsdp1),
            _ => return Err(BadLayoutSpec::UnknownAxis(name)),
        };
        Ok(Self {
            name,
            parallelism,
            size,
        })
    }
}

impl FromStr for LayoutSpec {
    type Err = BadLayoutSpec;

    fn from_str(text: &str) -> Result<Self, BadLayoutSpec> {
        let mut axes: Vec<AxisSpec> = Vec::new();
        let mut ranks = 1u64;
        for part in text.split(',') {
            let axis: AxisSpec = part.parse()?;
            if axes.iter().any(|earlier| earlier.name == axis.name) {
                return Err(BadLayoutSpec::Repeated(axis.name));
            }
            ranks = ranks.saturating_mul(axis.size);
            axes.push(axis);
        }
        let has_flat = axes
            .iter()
            .any(|axis| matches!(axis.parallelism, Parallelism::Flat(_)));
        if has_flat && axes.len() > 1 {
            return Err(BadLayoutSpec::FlatAmongOthers);
        }
        if ranks > MAX_RANKS {
            return Err(BadLayoutSpec::TooManyRanks);
        }
        let text = text.to_owned();
        Ok(Self { text, axes })
    }
}

/// Returns the number of the expert that a tensor belongs to, or of its layer if `is_expert` is false.
fn number_in(name: &str, is_expert: bool) -> Option<u64> {
    if is_expert {
        expert_number(name)
    } else {
        layer_number(name)
    }
}

/// Assigns numbered layers or experts to ranks in consecutive blocks.
struct BlockAssignment {
    is_expert: bool,
    /// The number of layers or experts, which is one more than the highest number.
    count: u64,
}

impl BlockAssignment {
    fn new(all: &[ShardedTensor], is_expert: bool) -> Self {
        let numbers = all
            .iter()
            .filter_map(|sharded| number_in(&sharded.tensor.name, is_expert));
        let count = numbers.max().unwrap_or(0) + 1;
        Self { is_expert, count }
    }

    fn owner(&self, name: &str, ranks: u64) -> Option<Placement> {
        Some(only(number_in(name, self.is_expert)? * ranks / self.count))
    }
}

impl LayoutSpec {
    pub(super) fn text(&self) -> &str {
        &self.text
    }

    /// Returns the number of pieces that this layout cuts axis `dim` of a tensor into.
    pub(super) fn pieces_along(&self, sharded: &ShardedTensor, dim: usize) -> u64 {
        let cuts = |axis: &&AxisSpec| match axis.parallelism {
            Parallelism::Tensor => sharded.tp_axis == Some(dim),
            Parallelism::ShardedData | Parallelism::Flat(_) => dim == 0,
            Parallelism::ReplicatedData | Parallelism::Pipeline | Parallelism::Expert => false,
        };
        self.axes
            .iter()
            .filter(cuts)
            .map(|axis| axis.size)
            .product()
    }

    pub(super) fn layout(&self, all: &[ShardedTensor]) -> Layout {
        if let Parallelism::Flat(scheme) = self.axes[0].parallelism {
            return flat(scheme, self.axes[0].size).into();
        }
        let layers = BlockAssignment::new(all, false);
        let experts = BlockAssignment::new(all, true);
        let axes = self.axes.iter().map(|axis| (axis.name.as_str(), axis.size));
        let mut mesh = mesh(axes, Placement::Replicate);
        for ShardedTensor {
            tensor, tp_axis, ..
        } in all
        {
            let mut placements = Vec::new();
            for axis in &self.axes {
                let placement = match axis.parallelism {
                    Parallelism::Tensor => tp_axis.map(chunk),
                    Parallelism::ShardedData => Some(chunk(0)),
                    Parallelism::Pipeline => {
                        layers.owner(&tensor.name, axis.size).or(Some(only(0)))
                    }
                    Parallelism::Expert => experts.owner(&tensor.name, axis.size),
                    Parallelism::ReplicatedData | Parallelism::Flat(_) => None,
                };
                placements.push(placement.unwrap_or(Placement::Replicate));
            }
            mesh = mesh.place(&tensor.name, rule(placements));
        }
        mesh.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_and_spaces_do_not_matter_and_each_mistake_is_named() {
        assert_eq!(" TP = 2, dp=3".parse::<LayoutSpec>().unwrap().axes.len(), 2);
        let mistakes = [
            ("tp", BadLayoutSpec::NoSize("tp".into())),
            ("tp=0", BadLayoutSpec::BadSize("tp".into())),
            ("tp=2,tp=2", BadLayoutSpec::Repeated("tp".into())),
            ("cp=2", BadLayoutSpec::UnknownAxis("cp".into())),
            ("zero3=2,tp=2", BadLayoutSpec::FlatAmongOthers),
            ("tp=300,dp=300", BadLayoutSpec::TooManyRanks),
        ];
        for (text, mistake) in mistakes {
            assert_eq!(text.parse::<LayoutSpec>().unwrap_err(), mistake);
        }
    }
}
