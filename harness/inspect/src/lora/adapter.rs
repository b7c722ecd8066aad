//! Sorts an adapter's tensors by module, and holds them to its config.

use std::collections::BTreeMap;

use reshardcheck_compare::TensorValues;
use reshardcheck_compare::quantised::to_floats;
use reshardcheck_models::name_guesses::is_head;
use reshardcheck_support::SystemError;

use super::config::AdapterConfig;
use super::keys::{Factor, Key, parse_key};
use super::patterns::ends_with_parts;
use super::problem::{AdapterProblem, ProblemKind, Problems};

pub(crate) struct Adapter<'a> {
    pub(crate) config: &'a AdapterConfig,
    pub(crate) modules: BTreeMap<&'a str, AdapterTensors<'a>>,
    /// The tensors that take the place of the base's, by their names in the model.
    pub(crate) replacements: BTreeMap<String, &'a TensorValues<'a>>,
    /// The keys that PEFT passes over, each with the reason.
    ignored: Vec<(ProblemKind, &'a str)>,
}

/// The tensors that LoRA adds to one module.
#[derive(Clone, Copy, Default)]
pub(crate) struct AdapterTensors<'a> {
    pub(super) a: Option<&'a TensorValues<'a>>,
    pub(super) b: Option<&'a TensorValues<'a>>,
    pub(crate) bias: Option<&'a TensorValues<'a>>,
    magnitude: Option<&'a TensorValues<'a>>,
    pub(super) is_embedding: bool,
}

impl<'a> Adapter<'a> {
    pub(crate) fn new(config: &'a AdapterConfig, tensors: &'a [TensorValues<'a>]) -> Self {
        let mut adapter = Self {
            config,
            modules: BTreeMap::new(),
            replacements: BTreeMap::new(),
            ignored: Vec::new(),
        };
        for tensor in tensors {
            match parse_key(tensor.name()) {
                Key::Factor { module, factor } => adapter
                    .modules
                    .entry(module)
                    .or_default()
                    .set(factor, tensor),
                Key::Replacement(name) => drop(adapter.replacements.insert(name, tensor)),
                Key::Misprefixed => adapter
                    .ignored
                    .push((ProblemKind::Misprefixed, tensor.name())),
                Key::Misnamed => adapter.ignored.push((ProblemKind::Misnamed, tensor.name())),
                Key::Other => {}
            }
        }
        adapter
    }

    /// What the names and shapes show without the base.
    pub(super) fn add_own_problems(&self, problems: &mut Problems) {
        for (kind, key) in &self.ignored {
            problems.add(*kind, key);
        }
        if let (true, Some(other)) = (
            self.modules.is_empty() && self.ignored.is_empty(),
            self.replacements.values().next(),
        ) {
            problems.add(ProblemKind::NoMatrices, other.name());
        }
        for (module, tensors) in &self.modules {
            self.check_module(module, tensors, problems);
        }
        for tensor in self
            .replacements
            .values()
            .filter(|tensor| tensor.elements() == 0)
        {
            problems.add_misshapen(ProblemKind::Empty, tensor.name(), tensor.shape(), &[]);
        }
        if self
            .modules
            .keys()
            .all(|module| self.config.alpha_of(module) == 0.0)
        {
            for module in self.modules.keys() {
                problems.add(ProblemKind::ZeroScale, module);
            }
        }
    }

    /// Whether some keys are unreadable, so that what seems to be absent may be among them.
    pub(super) fn has_ignored_keys(&self) -> bool {
        !self.ignored.is_empty()
    }

    /// Whether the matrices are those of a bare parameter in the module, such as a stack of experts.
    pub(super) fn is_of_parameter(&self, module: &str) -> bool {
        let module = module.trim_end_matches(".base_layer");
        let holds = |parameter: &String| match parameter.rsplit_once('.') {
            Some((owner, _)) => ends_with_parts(module, owner),
            None => self.config.targets(module) != Some(true),
        };
        self.config.target_parameters.iter().any(holds)
    }

    fn check_module(&self, module: &str, tensors: &AdapterTensors, problems: &mut Problems) {
        let config = self.config;
        let is_of_parameter = self.is_of_parameter(module);
        let is_tied_head = config.ties_head && is_head(&format!("{module}.weight"));
        let has_unused = tensors.magnitude.is_some() && !config.has_option("use_dora")
            || tensors.bias.is_some() && !config.has_option("lora_bias");
        if has_unused || config.targets(module) == Some(false) && !is_of_parameter && !is_tied_head
        {
            problems.add(ProblemKind::NotTargeted, module);
        }
        let lacks_one = tensors.magnitude.is_none() && config.has_option("use_dora")
            || tensors.bias.is_none() && config.has_option("lora_bias") && !tensors.is_embedding;
        let (Some(a), Some(b), false) = (tensors.a, tensors.b, lacks_one) else {
            problems.add(ProblemKind::Unpaired, module);
            return;
        };
        let mut are_matrices = true;
        for tensor in [a, b]
            .into_iter()
            .filter(|tensor| tensor.elements() == 0 || tensor.shape().len() < 2)
        {
            let kind = if tensor.elements() == 0 {
                ProblemKind::Empty
            } else {
                ProblemKind::Flat
            };
            problems.add_misshapen(kind, tensor.name(), tensor.shape(), &[]);
            are_matrices = false;
        }
        if !are_matrices {
            return;
        }
        // A stack of experts has the rank once for each expert, and only the model knows how many there are.
        let rank = if is_of_parameter {
            b.shape()[1]
        } else {
            config.rank_of(module)
        };
        for (tensor, axis) in [(a, 0), (b, 1)] {
            let mut expected = tensor.shape().to_vec();
            expected[axis] = rank;
            if expected != tensor.shape() {
                let is_share = axis == 0 && a.shape()[0] < rank && b.shape()[1] == rank;
                let kind = if is_share {
                    ProblemKind::OneRanksRows
                } else {
                    ProblemKind::OtherRank
                };
                problems.add_misshapen(kind, tensor.name(), tensor.shape(), &expected);
            }
        }
    }

    /// Reads the matrices, and reports if no module has two that are not all zeros.
    pub(crate) fn zero_update(&self) -> Result<Option<AdapterProblem>, SystemError> {
        let mut problems = Problems::default();
        for (module, tensors) in &self.modules {
            let (Some(a), Some(b)) = (tensors.a, tensors.b) else {
                return Ok(None);
            };
            if a.elements() == 0 || b.elements() == 0 || !is_zero(b)? && !is_zero(a)? {
                return Ok(None);
            }
            problems.add(ProblemKind::ZeroUpdate, module);
        }
        Ok(problems.into_vec().pop())
    }
}

impl<'a> AdapterTensors<'a> {
    fn set(&mut self, factor: Factor, tensor: &'a TensorValues<'a>) {
        self.is_embedding |= matches!(factor, Factor::EmbeddingA | Factor::EmbeddingB);
        let slot = match factor {
            Factor::A | Factor::EmbeddingA => &mut self.a,
            Factor::B | Factor::EmbeddingB => &mut self.b,
            Factor::Bias => &mut self.bias,
            Factor::Magnitude => &mut self.magnitude,
        };
        *slot = Some(tensor);
    }

    /// The shape of the weight that the two matrices make. `None` unless they are matrices that fit each other.
    pub(super) fn weight_shape(&self, is_transposed: bool) -> Option<Vec<u64>> {
        let ([rank, inputs @ ..], [outputs, same_rank, ..]) = (self.a?.shape(), self.b?.shape())
        else {
            return None;
        };
        let mut shape = [&[*outputs], inputs].concat();
        if is_transposed {
            shape.reverse();
        }
        (rank == same_rank && self.b?.elements() == outputs * rank && shape.len() > 1)
            .then_some(shape)
    }
}

fn is_zero(tensor: &TensorValues) -> Result<bool, SystemError> {
    let mut numbers = Vec::new();
    let mut is_zero = true;
    tensor.scan(|_, bytes| {
        to_floats(tensor.dtype(), bytes, &mut numbers);
        is_zero &= numbers.iter().all(|number| *number == 0.0);
    })?;
    Ok(is_zero)
}
