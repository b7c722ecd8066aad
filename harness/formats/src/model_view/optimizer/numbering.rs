//! Finds the parameters that an optimizer knows only by number. PyTorch numbers them in the order in
//! which its groups were given, so the order depends on the program that built the optimizer.

use std::collections::HashMap;

use reshardcheck_core::{Checkpoint, Limits};
use reshardcheck_models::name_guesses::{is_buffer, unwrapped};
use reshardcheck_models::{ModelConfig, Size};
use reshardcheck_support::text::{counted, quoted};

use super::error::OptimizerError;
use super::module_order::{Parameter, has_weight_decay, named_parameters};
use crate::error::OpenError;
use crate::folder::NamedFile;
use crate::part::Part;
use crate::pickle::Pickled;
use crate::torch;

/// A parameter's name, with its shape unless the optimizer itself records the name.
type NameAndShape = (String, Option<Vec<u64>>);

/// One of the optimizer's `param_groups`.
struct Group {
    numbers: Vec<u64>,
    /// The parameters' names, which PyTorch records if the optimizer was given them.
    names: Option<Vec<String>>,
}

/// What can tell which parameter has which number.
pub(super) struct Numbering<'a> {
    pub(super) optimizer: &'a Part,
    /// The keys that lead to the optimizer's state dict in its file.
    pub(super) prefix: &'a str,
    pub(super) model: &'a Checkpoint,
    /// Whether the model is in verl's rank files, which keep its tensors in the order of its modules.
    pub(super) is_in_rank_files: bool,
    pub(super) config: Option<&'a ModelConfig>,
    /// The shape of the moments of each number that has any.
    pub(super) shapes: HashMap<u64, &'a [u64]>,
    pub(super) limits: Limits,
}

fn unknown<T>(why: impl Into<String>) -> Result<T, OptimizerError> {
    Err(OptimizerError::UnknownOrder(why.into()))
}

impl Numbering<'_> {
    /// Returns the parameter of each number.
    pub(super) fn parameters(&self) -> Result<HashMap<u64, NameAndShape>, OptimizerError> {
        let groups = self.read_groups()?;
        let numbers = groups
            .iter()
            .flat_map(|group| group.numbers.iter().copied());
        let names: Option<Vec<&Vec<String>>> = groups.iter().map(|it| it.names.as_ref()).collect();
        if let Some(names) = names {
            return Ok(numbers
                .zip(names.into_iter().flatten().map(|name| (name.clone(), None)))
                .collect());
        }
        let parameters = if self.optimizer.folder.has("trainer_state.json") {
            self.in_trainers_order(&groups)?
        } else if self.is_in_rank_files && self.optimizer.name.contains("optim_world_size_") {
            self.in_verls_order(&groups)?
        } else {
            return unknown("neither Trainer nor verl saved it, and it has no param_names");
        };
        Ok(numbers
            .zip(parameters.into_iter().map(|it| (it.name, Some(it.shape))))
            .collect())
    }

    fn read_groups(&self) -> Result<Vec<Group>, OptimizerError> {
        let first = self.optimizer.files.first().map(|path| NamedFile::at(path));
        let Some(file) = first.filter(torch::is_torch_save) else {
            return unknown("it was not saved by Trainer or verl");
        };
        let path: Vec<&str> = self
            .prefix
            .split_terminator('.')
            .chain(["param_groups"])
            .collect();
        let loaded = torch::load_file(&file, self.limits, |root, _| {
            Ok(groups_of(root.get_path(&path)))
        });
        match loaded.map_err(OpenError::from)?.found {
            Some(groups) if !groups.is_empty() => Ok(groups),
            _ => unknown("it has no valid param_groups"),
        }
    }

    /// Trainer makes one group of the parameters that have weight decay, and then one of the others.
    fn in_trainers_order(&self, groups: &[Group]) -> Result<Vec<Parameter>, OptimizerError> {
        let Some((config, parameters)) =
            self.config.and_then(|it| Some((it, named_parameters(it)?)))
        else {
            let family = self
                .config
                .map_or("this model".to_owned(), |it| quoted(it.model_type()));
            return unknown(format!("the order of the modules of {family} is not known"));
        };
        let (mut parameters, exempt): (Vec<_>, Vec<_>) = parameters
            .into_iter()
            .partition(|it| has_weight_decay(&it.name));
        let sizes: Vec<usize> = groups.iter().map(|group| group.numbers.len()).collect();
        let expected = [parameters.len(), exempt.len()];
        if sizes != expected {
            return unknown(format!(
                "its groups have {sizes:?} parameters, but Trainer's own would have {expected:?}; \
                 some were frozen, or the optimizer was built in another way"
            ));
        }
        parameters.extend(exempt);
        if config.size(Size::Experts) > 0 && self.has_shapes_in_other_order(&parameters) {
            return unknown(
                "another release of transformers orders the router and the experts differently",
            );
        }
        Ok(parameters)
    }

    fn has_shapes_in_other_order(&self, parameters: &[Parameter]) -> bool {
        let pairs = (0..)
            .zip(parameters)
            .filter_map(|(number, it)| Some((*self.shapes.get(&number)?, &it.shape[..])));
        let (mut found, mut expected): (Vec<_>, Vec<_>) = pairs.unzip();
        let is_in_order = found == expected;
        found.sort_unstable();
        expected.sort_unstable();
        !is_in_order && found == expected
    }

    /// verl gives the optimizer all of the module's parameters, which its model files keep in order.
    fn in_verls_order(&self, groups: &[Group]) -> Result<Vec<Parameter>, OptimizerError> {
        let [Group { numbers, .. }] = groups else {
            return unknown(format!(
                "it has {}, and verl makes one",
                counted(groups.len(), "group")
            ));
        };
        let weights = self.config.map_or(&[][..], ModelConfig::weights);
        let buffers: Vec<&str> = weights
            .iter()
            .filter(|it| it.is_buffer())
            .map(|it| &*it.name)
            .collect();
        let mut parameters = Vec::new();
        for tensor in &self.model.tensors {
            let name = unwrapped(&tensor.name);
            if !is_buffer(&name) && !buffers.contains(&name.as_str()) {
                let shape = tensor.shape.clone();
                parameters.push(Parameter { name, shape });
            }
        }
        // A tied head is in the state dict, but is no parameter of its own.
        let is_tied_head = |last: &Parameter| {
            let is_tied = self.config.is_none_or(ModelConfig::is_tied);
            is_tied && last.name.ends_with("lm_head.weight")
        };
        if parameters.len() == numbers.len() + 1 && parameters.last().is_some_and(is_tied_head) {
            parameters.pop();
        }
        if parameters.len() != numbers.len() {
            let found = counted(numbers.len(), "parameter");
            return unknown(format!(
                "it has {found}, but the model has {}",
                parameters.len()
            ));
        }
        Ok(parameters)
    }
}

fn groups_of(list: Option<Pickled>) -> Option<Vec<Group>> {
    // Every parameter takes bytes of its own in an honest pickle, so shared references cannot unfold.
    let mut bytes_left = 8 * list?.pickle_len() as usize;
    let mut groups = Vec::new();
    for group in list?.items()? {
        let numbers = group.field("params")?.items()?;
        bytes_left = bytes_left.checked_sub(8 * numbers.len())?;
        let numbers: Vec<u64> = numbers.map(Pickled::count).collect::<Option<_>>()?;
        let mut names = Vec::new();
        for name in group
            .field("param_names")
            .and_then(Pickled::items)
            .into_iter()
            .flatten()
        {
            let name = name.text()?;
            bytes_left = bytes_left.checked_sub(name.len() + 1)?;
            names.push(name.to_owned());
        }
        let names = (names.len() == numbers.len()).then_some(names);
        groups.push(Group { numbers, names });
    }
    Some(groups)
}
