//! Lists the items, and judges each one that pytest runs.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use reshardcheck_report::{Baseline, BaselineError, CaseReport, TestResult};
use reshardcheck_runner::{Options, RunError, Runner};

use super::channel::{FromPlugin, PluginChannel, ToPlugin, out_of_turn};
use super::driver::PytestDriver;
use super::items::{ItemResult, TestItem};
use super::lookahead::Lookahead;
use crate::run::{ConverterOptions, SetupError, make_scratch};
use crate::selection::{Chosen, Selection};

/// What one call of `conformance` asks for.
pub struct HostPlan {
    pub selection: Selection,
    pub terms: ConverterOptions,
    pub baseline: Option<PathBuf>,
    pub updates_baseline: bool,
    pub keep: Option<PathBuf>,
    pub scratch: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum HostError {
    #[error(transparent)]
    Channel(#[from] io::Error),
    #[error(transparent)]
    Baseline(#[from] BaselineError),
    #[error(transparent)]
    Setup(#[from] SetupError),
    #[error(transparent)]
    Run(#[from] RunError),
}

struct HostService<'a> {
    plan: &'a HostPlan,
    runner: Runner,
    lookahead: Lookahead<'a>,
    /// None while it is being updated.
    baseline: Option<Baseline>,
    /// Items that fail without being run, and why: broken cases, and ids that only the baseline has.
    unrunnable: BTreeMap<String, &'a str>,
    /// For the update.
    recorded: Vec<CaseReport>,
}

impl HostPlan {
    /// Returns when the plugin has no more to ask.
    pub fn serve(&self, channel: PluginChannel) -> Result<(), HostError> {
        let mut service = HostService::new(self, channel)?;
        let served = service.answer(channel);
        if let Some(path) = self
            .baseline_to_update()
            .filter(|_| !service.recorded.is_empty())
        {
            Baseline::update(path, &service.recorded)?;
        }
        served
    }

    fn baseline_to_update(&self) -> Option<&PathBuf> {
        self.baseline.as_ref().filter(|_| self.updates_baseline)
    }

    fn baseline_to_keep_to(&self) -> Result<Option<Baseline>, BaselineError> {
        match &self.baseline {
            None => Ok(None),
            // One that cannot be read fails now, not after the run.
            Some(path) if self.updates_baseline => Baseline::read_or_new(path).map(|_| None),
            Some(path) => Baseline::read(path).map(Some),
        }
    }

    fn start_runner(&self, channel: PluginChannel) -> Result<Runner, SetupError> {
        let largest = self.selection.cases.iter().map(Chosen::scratch_bytes).max();
        let scratch = make_scratch(
            self.keep.as_deref(),
            self.scratch.as_deref(),
            largest.unwrap_or(0),
        )?;
        let options = Options {
            keep: self.keep.clone(),
            ..self.terms.options()
        };
        Ok(Runner::new(
            Box::new(PytestDriver(channel)),
            scratch,
            options,
        ))
    }
}

impl<'a> HostService<'a> {
    fn new(plan: &'a HostPlan, channel: PluginChannel) -> Result<Self, HostError> {
        let baseline = plan.baseline_to_keep_to()?;
        let mut unrunnable = BTreeMap::new();
        if let Some(baseline) = &baseline {
            for id in baseline.unknown_ids(|id| plan.selection.knows(id)) {
                unrunnable.insert(id, TestResult::UNKNOWN_ID);
            }
        }
        for case in &plan.selection.broken {
            unrunnable.insert(case.id.clone(), &case.message);
        }
        Ok(Self {
            plan,
            runner: plan.start_runner(channel)?,
            lookahead: Lookahead::new(&plan.selection.cases),
            baseline,
            unrunnable,
            recorded: Vec::new(),
        })
    }

    fn answer(&mut self, channel: PluginChannel) -> Result<(), HostError> {
        channel.send(&self.listing())?;
        loop {
            match channel.receive()? {
                FromPlugin::Judge(id) => channel.send(&ToPlugin::Result(self.judge(&id)?))?,
                FromPlugin::Quit => return Ok(()),
                _ => return Err(out_of_turn().into()),
            }
        }
    }

    fn listing(&self) -> ToPlugin<'static> {
        let selection = &self.plan.selection;
        let cases = selection.cases.iter();
        let mut items: Vec<_> = cases
            .map(|case| TestItem::of(case, self.baseline.as_ref()))
            .collect();
        items.extend(self.unrunnable.keys().map(|id| TestItem::bare(id)));
        let warnings = selection.warnings.iter().map(ToString::to_string).collect();
        ToPlugin::Cases { items, warnings }
    }

    fn judge(&mut self, id: &str) -> Result<ItemResult, RunError> {
        let cases = &self.plan.selection.cases;
        let Some(place) = cases.iter().position(|case| case.id == id) else {
            let why = self.unrunnable.get(id).copied();
            return Ok(ItemResult::failed(
                why.unwrap_or("the case is no longer there"),
            ));
        };
        let prepared = self.lookahead.prepare(place, self.runner.scratch())?;
        let outcome = if cases[place].is_damaged() {
            self.runner.run(&prepared.case)?
        } else {
            // `run` would not call the backend for a case that has been a control, and pytest must see that call.
            self.runner.run_after(&[], &prepared.case)?
        };
        if self.plan.baseline_to_update().is_none() {
            return Ok(ItemResult::of(&outcome, self.baseline.as_ref()));
        }
        let result = ItemResult::recorded(&outcome);
        self.recorded.push(outcome.report);
        Ok(result)
    }
}
