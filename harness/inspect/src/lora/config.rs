//! Reads `adapter_config.json`, and answers as PEFT does which modules it covers, at which rank and scale.

use std::path::Path;

use fancy_regex::Regex;
use reshardcheck_models::configs::{parse_python_json, read_config_text};
use reshardcheck_support::text::quoted;
use serde_json::{Map, Value};

use super::config_file::{AdapterConfigError, OneOrMany, OrderedNumbers, SavedConfig};
use super::patterns::{ModuleChoice, compile, first_match, lies_in};

/// The options under which the merged weight is not the base's plus a scaled product of two matrices.
#[rustfmt::skip]
const OTHER_MERGES: &[&str] = &[
    "use_dora", "use_qalora", "target_parameters", "trainable_token_indices", "layer_replication",
    "alora_invocation_tokens", "use_bdlora", "arrow_config", "kasa_config", "monteclora_config",
];
/// The options under which even the matrices have other shapes or names.
const OTHER_SHAPES: &[&str] = &[
    "use_qalora",
    "use_bdlora",
    "arrow_config",
    "kasa_config",
    "monteclora_config",
];
/// These initialisations change the base's weights, and PEFT does so again when it loads the adapter.
const BASE_CHANGING_INITS: &[&str] = &["pissa", "corda", "astra", "olora", "loftq", "lora_ga"];

pub(crate) struct AdapterConfig {
    rank: u64,
    alpha: f64,
    uses_rslora: bool,
    ranks: Vec<(Regex, f64)>,
    alphas: Vec<(Regex, f64)>,
    /// `None` where PEFT chooses the modules itself, by the architecture or by their type.
    targets: Option<ModuleChoice>,
    excluded: Option<ModuleChoice>,
    /// The layers that are adapted, and the patterns that find a module's layer. No layers stands for all.
    layers: (Vec<u64>, Vec<Regex>),
    pub(super) modules_to_save: Vec<String>,
    pub(super) target_parameters: Vec<String>,
    /// Whether the head shares the embedding's adapter.
    pub(crate) ties_head: bool,
    fields: Map<String, Value>,
}

impl AdapterConfig {
    /// Fails with [`AdapterConfigError::Unsupported`] if the adapter's tensors are not LoRA's matrices.
    pub(crate) fn read(file: &Path) -> Result<Self, AdapterConfigError> {
        let text = read_config_text(file)?;
        let fields: Map<String, Value> = parse_python_json(&text)?;
        let kind = fields.get("peft_type").and_then(Value::as_str);
        let kind = kind
            .ok_or_else(|| <serde_json::Error as serde::de::Error>::missing_field("peft_type"))?;
        if kind != "LORA" {
            return Err(AdapterConfigError::Unsupported(format!(
                "peft_type {}",
                quoted(kind)
            )));
        }
        if let Some(option) = first_set(&fields, OTHER_SHAPES) {
            return Err(AdapterConfigError::Unsupported(option.to_owned()));
        }
        let saved: SavedConfig = parse_python_json(&text)?;
        let by_ending = |numbers: Option<OrderedNumbers>| -> Result<Vec<_>, AdapterConfigError> {
            let entries = numbers.unwrap_or_default().0.into_iter();
            entries
                .map(|(pattern, number)| Ok((compile(r"^(.*\.)?(", &pattern, ")$")?, number)))
                .collect()
        };
        let layer_lists = saved.layers_pattern.map_or(Vec::new(), OneOrMany::into_vec);
        let layer_finders = match &*layer_lists {
            [] => vec![compile(r"^.*?\.", "[^.]*", r"\.(?P<layer>\d+)\.")?],
            lists => lists
                .iter()
                .map(|list| compile(r"^(?:.*?\.)??", list, r"\.(?P<layer>\d+)\."))
                .collect::<Result<_, _>>()?,
        };
        let targets = saved
            .target_modules
            .filter(|it| !matches!(it, OneOrMany::One(word) if word == "all-linear"));
        Ok(Self {
            rank: saved.r.unwrap_or(8),
            alpha: saved.lora_alpha.unwrap_or(8.0),
            uses_rslora: saved.use_rslora.unwrap_or(false),
            ranks: by_ending(saved.rank_pattern)?,
            alphas: by_ending(saved.alpha_pattern)?,
            targets: targets.map(ModuleChoice::new).transpose()?,
            excluded: saved.exclude_modules.map(ModuleChoice::new).transpose()?,
            layers: (
                saved
                    .layers_to_transform
                    .map_or(Vec::new(), OneOrMany::into_vec),
                layer_finders,
            ),
            modules_to_save: saved.modules_to_save.unwrap_or_default(),
            target_parameters: saved.target_parameters.unwrap_or_default(),
            ties_head: saved.ensure_weight_tying.unwrap_or(false),
            fields,
        })
    }

    /// Fails unless merging adds a scaled product of two matrices to each of the base's weights.
    pub(crate) fn require_plain_merge(&self) -> Result<(), AdapterConfigError> {
        if let Some(option) = first_set(&self.fields, OTHER_MERGES) {
            return Err(AdapterConfigError::Unsupported(option.to_owned()));
        }
        let init = self
            .fields
            .get("init_lora_weights")
            .and_then(Value::as_str)
            .unwrap_or_default();
        if BASE_CHANGING_INITS
            .iter()
            .any(|name| init.to_lowercase().starts_with(name))
        {
            return Err(AdapterConfigError::Unsupported(format!(
                "init_lora_weights {}",
                quoted(init)
            )));
        }
        Ok(())
    }

    pub(super) fn has_option(&self, name: &'static str) -> bool {
        first_set(&self.fields, &[name]).is_some()
    }

    /// Whether the adapter was made for a model without a head, whose names lack their first part.
    pub(super) fn may_lack_head(&self) -> bool {
        self.fields
            .get("task_type")
            .is_none_or(|task| task.is_null() || task == "FEATURE_EXTRACTION")
    }

    pub(super) fn rank_of(&self, module: &str) -> u64 {
        first_match(&self.ranks, module).map_or(self.rank, |rank| rank as u64)
    }

    pub(super) fn alpha_of(&self, module: &str) -> f64 {
        first_match(&self.alphas, module).unwrap_or(self.alpha)
    }

    pub(super) fn scale_of(&self, module: &str) -> f64 {
        let rank = self.rank_of(module) as f64;
        self.alpha_of(module) / if self.uses_rslora { rank.sqrt() } else { rank }
    }

    /// The scales that a merge gets by overlooking or misreading part of the config.
    pub(super) fn mistaken_scales(&self, module: &str) -> Vec<f64> {
        let mut scales = vec![1.0];
        for alpha in [self.alpha_of(module), self.alpha] {
            for rank in [self.rank_of(module) as f64, self.rank as f64] {
                scales.extend([alpha / rank, alpha / rank.sqrt(), alpha, rank / alpha]);
            }
        }
        scales
    }

    /// The names in `target_modules`, if that is a list.
    pub(super) fn target_names(&self) -> &[String] {
        match &self.targets {
            Some(ModuleChoice::Endings(names)) => names,
            _ => &[],
        }
    }

    /// Whether PEFT gives the module LoRA matrices. `None` if only the model could tell.
    pub(super) fn targets(&self, module: &str) -> Option<bool> {
        let is_saved_whole = self
            .modules_to_save
            .iter()
            .any(|name| lies_in(module, name));
        if is_saved_whole
            || self
                .excluded
                .as_ref()
                .is_some_and(|choice| choice.covers(module))
        {
            return Some(false);
        }
        let choice = self.targets.as_ref()?;
        let (layers, finders) = &self.layers;
        let is_named_in_full = self.target_names().iter().any(|name| name == module);
        if layers.is_empty() || is_named_in_full || matches!(choice, ModuleChoice::Pattern(_)) {
            return Some(choice.covers(module));
        }
        let layer = finders.iter().find_map(|finder| {
            finder
                .captures(module)
                .ok()??
                .name("layer")?
                .as_str()
                .parse()
                .ok()
        });
        Some(choice.covers(module) && layer.is_some_and(|layer| layers.contains(&layer)))
    }
}

fn first_set(fields: &Map<String, Value>, options: &[&'static str]) -> Option<&'static str> {
    let is_set = |value: &Value| {
        !value.is_null() && *value != false && value.as_array().is_none_or(|it| !it.is_empty())
    };
    options
        .iter()
        .copied()
        .find(|option| fields.get(*option).is_some_and(is_set))
}
