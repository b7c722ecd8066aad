//! Lists the test items, and judges each one that pytest runs.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use reshardcheck_report::TestResult;
use reshardcheck_runner::{Options, RunError, Runner};

use super::channel::{FromPlugin, PluginChannel, ToPlugin, out_of_turn};
use super::driver::PytestDriver;
use super::items::{ItemResult, TestItem};
use super::prefetch::CasePrefetcher;
use crate::run::{
    BaselineFile, ConformanceRun, ConverterOptions, FinishError, ProcessChoice, RunExtent,
    SetupError, make_scratch,
};
use crate::selection::Selection;

/// What one call of `conformance` in Python asks for.
pub struct PytestPlan {
    pub selection: Selection,
    pub converter: ConverterOptions,
    pub extent: RunExtent,
    pub keep: Option<PathBuf>,
    pub scratch: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum PytestError {
    #[error(transparent)]
    Channel(#[from] io::Error),
    #[error(transparent)]
    Finish(#[from] FinishError),
    #[error(transparent)]
    Setup(#[from] SetupError),
    #[error(transparent)]
    Run(#[from] RunError),
}

struct PytestServer<'a> {
    selection: &'a Selection,
    run: ConformanceRun,
    prefetcher: CasePrefetcher<'a>,
    /// The items that fail without being run, with their reasons: broken cases, and ids that only the baseline has.
    unrunnable: BTreeMap<String, &'a str>,
}

impl PytestPlan {
    /// Answers the plugin until it has no more to ask.
    pub fn serve(
        &self,
        channel: PluginChannel,
        baseline: Option<BaselineFile>,
    ) -> Result<(), PytestError> {
        let run = ConformanceRun::new(
            self.selection.corpus(),
            self.start_runner(channel)?,
            baseline,
        );
        let mut server = PytestServer::new(&self.selection, run);
        let served = server.answer(channel);
        match server.run.finish(self.extent) {
            // The plugin fails such a run itself, because under pytest-xdist only it sees every case.
            Ok(()) | Err(FinishError::NothingChecked { .. }) => served,
            Err(error) => Err(error.into()),
        }
    }

    fn start_runner(&self, channel: PluginChannel) -> Result<Runner, SetupError> {
        let scratch = make_scratch(
            self.keep.as_deref(),
            self.scratch.as_deref(),
            self.selection.scratch_bytes(),
        )?;
        let options = Options {
            keep: self.keep.clone(),
            ..self.converter.options()
        };
        Ok(Runner::new(
            Box::new(PytestDriver(channel)),
            scratch,
            options,
        ))
    }
}

impl<'a> PytestServer<'a> {
    fn new(selection: &'a Selection, run: ConformanceRun) -> Self {
        let mut unrunnable = BTreeMap::new();
        if !run.is_updating_baseline() {
            for id in run.unknown_baseline_ids() {
                unrunnable.insert(id, TestResult::UNKNOWN_ID);
            }
        }
        for case in &selection.broken {
            unrunnable.insert(case.id.clone(), &case.message);
        }
        Self {
            selection,
            run,
            prefetcher: CasePrefetcher::new(&selection.cases),
            unrunnable,
        }
    }

    fn answer(&mut self, channel: PluginChannel) -> Result<(), PytestError> {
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
        // During an update, no item is expected to fail as the old baseline says.
        let baseline = if self.run.is_updating_baseline() {
            None
        } else {
            self.run.baseline()
        };
        let cases = self.selection.cases.iter();
        let mut items: Vec<_> = cases
            .map(|case| TestItem::of(case, baseline.as_ref()))
            .collect();
        items.extend(self.unrunnable.keys().map(|id| TestItem::bare(id)));
        let warnings = self
            .selection
            .warnings
            .iter()
            .map(ToString::to_string)
            .collect();
        ToPlugin::Cases { items, warnings }
    }

    fn judge(&mut self, id: &str) -> Result<ItemResult, RunError> {
        let cases = &self.selection.cases;
        let Some(position) = cases.iter().position(|case| case.id == id) else {
            let why = self.unrunnable.get(id).copied();
            return Ok(ItemResult::failed(
                why.unwrap_or("the case is no longer there"),
            ));
        };
        let prepared = self
            .prefetcher
            .prepare(position, self.run.runner().scratch())?;
        // A sound case may have run before as a control, but pytest must see a call of the backend in its own item.
        let process = if cases[position].is_damaged() {
            ProcessChoice::Any
        } else {
            ProcessChoice::NewAfter(&[])
        };
        let outcome = self.run.judge(&prepared, process)?;
        if self.run.is_updating_baseline() {
            return Ok(ItemResult::recorded(&outcome));
        }
        Ok(ItemResult::of(
            &outcome,
            self.run.test_result(&outcome.report),
        ))
    }
}
