//! Finds the parameters that an optimizer knows only by number. PyTorch numbers them in the order in
//! which its groups were given, so the order depends on the program that built the optimizer.

use std::collections::HashMap;

use reshardcheck_core::{Checkpoint, Limits};
use reshardcheck_models::name_guesses::{is_buffer, unwrapped};
use reshardcheck_models::{ModelConfig, NamedParameter, Size};
use reshardcheck_support::text::{counted, quoted};

use super::error::OptimizerError;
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
        } else if self.is_verls() {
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
    fn in_trainers_order(&self, groups: &[Group]) -> Result<Vec<NamedParameter>, OptimizerError> {
        let Some((config, parameters)) = self
            .config
            .and_then(|it| Some((it, it.named_parameters()?)))
        else {
            let family = self
                .config
                .map_or("this model".to_owned(), |it| quoted(it.model_type()));
            return unknown(format!("the order of the modules of {family} is not known"));
        };
        let (decayed, exempt): (Vec<_>, Vec<_>) = parameters
            .into_iter()
            .partition(|it| config.has_weight_decay(&it.name));
        let sizes: Vec<usize> = groups.iter().map(|group| group.numbers.len()).collect();
        let expected = [decayed.len(), exempt.len()];
        let trained = match groups {
            [first, second] => self
                .trained_among(decayed, first)
                .zip(self.trained_among(exempt, second)),
            _ => None,
        };
        let Some((mut parameters, exempt)) = trained else {
            return unknown(format!(
                "its groups have {sizes:?} parameters, but Trainer's own would have {expected:?}; \
                 the shapes do not show which were frozen, or the optimizer was built in another way"
            ));
        };
        parameters.extend(exempt);
        if config.size(Size::Experts) > 0 && self.has_shapes_in_other_order(&parameters) {
            return unknown(
                "another release of transformers orders the router and the experts differently",
            );
        }
        Ok(parameters)
    }

    /// Returns the parameters that a group has, since Trainer leaves out the frozen ones. It gives `None` unless
    /// exactly one choice of them has the shapes of the group's moments.
    fn trained_among(
        &self,
        all: Vec<NamedParameter>,
        group: &Group,
    ) -> Option<Vec<NamedParameter>> {
        if all.len() == group.numbers.len() {
            return Some(all);
        }
        let fits = |number: &u64, parameter: &NamedParameter| {
            self.shapes
                .get(number)
                .is_none_or(|shape| *shape == parameter.shape)
        };
        let mut rest = all.iter().enumerate();
        let earliest = group
            .numbers
            .iter()
            .map(|number| rest.find(|(_, it)| fits(number, it)));
        let earliest: Vec<_> = earliest.collect::<Option<_>>()?;
        let mut rest = all.iter().enumerate();
        for (number, (position, _)) in group.numbers.iter().zip(&earliest).rev() {
            let (latest, _) = rest.rfind(|(_, it)| fits(number, it))?;
            (latest == *position).then_some(())?;
        }
        Some(earliest.into_iter().map(|(_, it)| it.clone()).collect())
    }

    fn has_shapes_in_other_order(&self, parameters: &[NamedParameter]) -> bool {
        let pairs = (0..)
            .zip(parameters)
            .filter_map(|(number, it)| Some((*self.shapes.get(&number)?, &it.shape[..])));
        let (mut found, mut expected): (Vec<_>, Vec<_>) = pairs.unzip();
        let is_in_order = found == expected;
        found.sort_unstable();
        expected.sort_unstable();
        !is_in_order && found == expected
    }

    fn is_verls(&self) -> bool {
        self.is_in_rank_files && self.optimizer.name.contains("optim_world_size_")
    }

    /// Returns the model's parameters, and the number of flat parameters that FSDP1 made of them.
    pub(super) fn under_fsdp1(&self) -> Result<(Vec<NamedParameter>, usize), OptimizerError> {
        if !self.is_verls() {
            let why = "each rank saved its own tensors, and they are not in verl's files";
            return Err(OptimizerError::FlatBuffers(why.to_owned()));
        }
        let count = only_group(&self.read_groups()?)?.numbers.len();
        let mut parameters = self.in_rank_files();
        if self.config.is_some_and(ModelConfig::is_tied) && self.ends_in_tied_head(&parameters) {
            parameters.pop();
        }
        Ok((parameters, count))
    }

    /// verl gives the optimizer all of the module's parameters.
    fn in_verls_order(&self, groups: &[Group]) -> Result<Vec<NamedParameter>, OptimizerError> {
        let count = only_group(groups)?.numbers.len();
        let mut parameters = self.in_rank_files();
        if parameters.len() == count + 1 && self.ends_in_tied_head(&parameters) {
            parameters.pop();
        }
        if parameters.len() != count {
            let found = counted(count, "parameter");
            return unknown(format!(
                "it has {found}, but the model has {}",
                parameters.len()
            ));
        }
        Ok(parameters)
    }

    /// Lists the model's tensors that are no buffers. Rank files keep them in the order of the modules.
    fn in_rank_files(&self) -> Vec<NamedParameter> {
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
                parameters.push(NamedParameter { name, shape });
            }
        }
        parameters
    }

    /// A tied head is in the state dict, but is no parameter of its own.
    fn ends_in_tied_head(&self, parameters: &[NamedParameter]) -> bool {
        let is_head = |last: &NamedParameter| last.name.ends_with("lm_head.weight");
        self.config.is_none_or(ModelConfig::is_tied) && parameters.last().is_some_and(is_head)
    }
}

fn only_group(groups: &[Group]) -> Result<&Group, OptimizerError> {
    match groups {
        [group] => Ok(group),
        _ => unknown(format!(
            "it has {}, and verl makes one",
            counted(groups.len(), "group")
        )),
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
