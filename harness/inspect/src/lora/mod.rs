//! LoRA adapters as PEFT saves them: whether one will load and act, and whether a model has it merged in.

mod adapter;
mod base;
mod config;
mod config_file;
mod diagnosis;
mod keys;
mod merge;
mod patterns;
mod problem;
mod targets;

pub(crate) use adapter::{Adapter, AdapterTensors};
pub(crate) use base::BaseModel;
pub(crate) use config::AdapterConfig;
pub(crate) use config_file::ADAPTER_CONFIG_FILE;
pub(crate) use config_file::AdapterConfigError;
pub(crate) use diagnosis::MergeFault;
pub(crate) use merge::Update;
pub(crate) use problem::{AdapterProblem, ProblemKind};
