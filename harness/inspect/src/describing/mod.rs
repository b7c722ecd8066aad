//! Finds the description of a model: the user's own file, a built-in family, or a listing read from transformers.

mod cache;
mod error;
mod interpreter;
mod process;
mod request;
mod transformers;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use reshardcheck_formats::Opened;
use reshardcheck_formats::model_view::{ModelView, UnaccountedReason};
use reshardcheck_models::configs::parse_python_json;
use reshardcheck_models::listing::{Listing, refuse_absurd_sizes};
use reshardcheck_models::name_guesses::{is_buffer, is_quantisation_data, unwrapped};
use reshardcheck_models::{Description, ModelConfig, ModelError};
use reshardcheck_support::files::read_text;
use serde::de::DeserializeOwned;

pub use self::error::{DescribeError, PythonFault, Unavailable};
pub use self::request::ConfigToDescribe;
use self::request::{Reply, Task};
use self::transformers::Transformers;

/// The time that Python gets for one answer by default. A cold import from a network disk can take a minute.
pub const DEFAULT_PYTHON_SECONDS: u64 = 120;
const LARGEST_DESCRIPTION: u64 = 64 << 20;

/// Where descriptions may come from, as the user's flags say.
#[derive(Clone, Debug)]
pub struct DescribeOptions {
    /// The user's own description, which replaces the other sources.
    pub file: Option<PathBuf>,
    /// Whether transformers may run the code that lies beside a config.
    pub trusts_remote_code: bool,
    pub time_limit: Duration,
}

/// Gives each config its description. Its clones share one Python process, which starts when it is first needed.
#[derive(Clone)]
pub struct Describer {
    own: Option<Arc<Description>>,
    /// `None` if Python may not be started.
    transformers: Option<Arc<Transformers>>,
}

impl Default for Describer {
    fn default() -> Self {
        let time_limit = Duration::from_secs(DEFAULT_PYTHON_SECONDS);
        Self {
            own: None,
            transformers: Some(Arc::new(Transformers::new(false, time_limit))),
        }
    }
}

impl Describer {
    /// Fails if the user's file cannot be read, or is malformed.
    pub fn new(options: &DescribeOptions) -> Result<Self, ModelError> {
        let mut own = None;
        if let Some(file) = &options.file {
            let text = read_text(file, LARGEST_DESCRIPTION, "a description")?;
            own = Some(Description::parse(&text, &file.display().to_string())?);
        }
        let transformers = Transformers::new(options.trusts_remote_code, options.time_limit);
        Ok(Self {
            own,
            transformers: Some(Arc::new(transformers)),
        })
    }

    /// Returns a describer that knows only the user's file and the built-in families.
    pub(crate) fn without_python(&self) -> Self {
        Self {
            own: self.own.clone(),
            transformers: None,
        }
    }

    /// Returns the model of a config.
    pub fn describe(&self, config: ConfigToDescribe) -> Result<ModelConfig, DescribeError> {
        match self.described_in_rust(config)? {
            Some(model) => Ok(model),
            None => self.listed(config, HashMap::new()),
        }
    }

    /// Returns the model of a config, with every name in `stored` that transformers would load.
    ///
    /// A listing has the names that transformers writes today. It also loads older and mixed spellings, by
    /// rules that only it can apply, so it is asked about the names that would otherwise raise an alarm.
    pub fn describe_stored(
        &self,
        config: ConfigToDescribe,
        stored: &Opened,
    ) -> Result<ModelConfig, DescribeError> {
        if let Some(model) = self.described_in_rust(config)? {
            return Ok(model);
        }
        let model = self.listed(config, HashMap::new())?;
        let names = unknown_names(&model, stored);
        if names.is_empty() {
            return Ok(model);
        }
        drop(model);
        let reply = self.ask(Task::Rename, config, &names)?;
        self.listed(config, json_in(&reply.text)?)
    }

    /// Returns the text of a config's description, for a user to start from.
    pub fn text_for(&self, config: ConfigToDescribe) -> Result<String, DescribeError> {
        match self.described_in_rust(config)? {
            Some(model) => {
                let built_in = || Description::built_in_text(model.model_type());
                let text = model.description().text().or_else(built_in);
                Ok(text.unwrap_or_default().to_owned())
            }
            None => Ok(self.ask(Task::List, config, &[])?.text),
        }
    }

    /// Returns a model that can be made into a case. A family shrinks later, to fit its ranks. A listing fits
    /// only one config, so transformers shrinks that config now.
    pub fn describe_for_case(
        &self,
        config: ConfigToDescribe,
    ) -> Result<ModelConfig, DescribeError> {
        if let Some(model) = self.described_in_rust(config)? {
            return Ok(model);
        }
        let reply = self.ask(Task::Shrink, config, &[])?;
        let tiny = ConfigToDescribe {
            json: &json_in(&reply.text)?,
            ..config
        };
        self.listed(tiny, HashMap::new())
    }

    /// Returns `None` if only transformers can describe the config.
    fn described_in_rust(
        &self,
        config: ConfigToDescribe,
    ) -> Result<Option<ModelConfig>, DescribeError> {
        if let Some(own) = &self.own {
            if config.model_type() != own.model_type() {
                return Err(DescribeError::OtherModelType {
                    described: own.model_type(),
                    found: config.model_type().to_owned(),
                });
            }
            return Ok(Some(ModelConfig::described(config.json, own.clone())?));
        }
        if self
            .transformers
            .as_ref()
            .is_some_and(|it| it.runs_code_of(config))
        {
            return Ok(None);
        }
        match ModelConfig::parse(config.json) {
            Ok(model) => Ok(Some(model)),
            Err(ModelError::UnknownModelType { .. }) => Ok(None),
            Err(ModelError::NoModelType { .. }) => Err(Unavailable::NoModelType.into()),
            Err(other) => Err(other.into()),
        }
    }

    fn ask(
        &self,
        task: Task,
        config: ConfigToDescribe,
        names: &[String],
    ) -> Result<Reply, DescribeError> {
        refuse_absurd_sizes(config.json)?;
        match &self.transformers {
            Some(transformers) => transformers.ask(task, config, names),
            None => Err(Unavailable::NoPython(config.model_type().to_owned()).into()),
        }
    }

    fn listed(
        &self,
        config: ConfigToDescribe,
        renames: HashMap<String, String>,
    ) -> Result<ModelConfig, DescribeError> {
        let reply = self.ask(Task::List, config, &[])?;
        let mut listing = Listing::parse(&reply.text, "the listing from transformers")?;
        listing.set_reading(reply.read_as, renames);
        let description = Description::of_listing(listing, reply.text);
        Ok(ModelConfig::described(config.json, description)?)
    }
}

/// Returns the stored names that the model does not know, if they could be those of the tensors that it misses.
fn unknown_names(model: &ModelConfig, stored: &Opened) -> Vec<String> {
    let Ok(view) = ModelView::of(stored, model, None) else {
        return Vec::new();
    };
    let mut names = Vec::new();
    for tensor in view.unaccounted.iter().filter(|_| !view.missing.is_empty()) {
        let name = unwrapped(&tensor.name);
        if matches!(tensor.reason, UnaccountedReason::NoRule(_))
            && !is_buffer(&name)
            && !is_quantisation_data(&name)
        {
            names.push(name.strip_prefix(&view.prefix).unwrap_or(&name).to_owned());
        }
    }
    names.sort();
    names
}

fn json_in<T: DeserializeOwned>(text: &str) -> Result<T, DescribeError> {
    parse_python_json(text).map_err(|cause| DescribeError::Python {
        interpreter: "Python".to_owned(),
        fault: PythonFault::BadReply(cause),
    })
}
