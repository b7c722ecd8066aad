//! Writes a case's source as a real format, damage included, so that a converter can be tested as it is.
//!
//! Each format first makes a plan from the case's records and the headers of its files. Only a plan that
//! holds the case, and shows its damage if it has any, is written.

mod arranged;
mod chunks;
mod copies;
mod dcp;
mod earlier_export;
mod error;
mod format;
mod fsdp;
mod hf;
mod megatron;
mod meta;
mod model_files;
mod output;
mod shards;
mod source;
mod tensor;
mod zero;

use std::path::Path;

use reshardcheck_case::{Case, Suite, Surroundings};
use reshardcheck_core::Detail;
use reshardcheck_support::SystemError;
use reshardcheck_support::files::require_space;

use self::dcp::{DcpPlan, ShardedSafetensorsPlan};

pub use self::earlier_export::{is_from_earlier_export, write_earlier_export};
pub use self::error::{NestError, StagingError, Unfit};
pub use self::format::SourceFormat;
use self::fsdp::FsdpPlan;
use self::hf::HfPlan;
use self::megatron::{MegatronDistPlan, MegatronRanksPlan, shift_norms};
use self::meta::MetaPlan;
pub use self::model_files::write_model_files;
use self::output::StagingPlan;
use self::shards::JobShards;
use self::source::StagedSource;
use self::zero::ZeroPlan;

/// The training step that a staged checkpoint is saved at.
const STEP: u64 = 1;

/// The format that cases are staged in, with its options.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Staging {
    format: SourceFormat,
    nest: Option<String>,
}

impl Staging {
    /// Checks the options. `nest` is the top-level key of the state dict that a DCP's tensors go under.
    pub fn new(format: SourceFormat, nest: Option<String>) -> Result<Self, NestError> {
        match nest.as_deref() {
            Some(_) if format != SourceFormat::Dcp => Err(NestError::NotDcp(format)),
            Some(key) if key.split('.').any(str::is_empty) => Err(NestError::EmptyKey),
            _ => Ok(Self { format, nest }),
        }
    }

    pub fn format(&self) -> SourceFormat {
        self.format
    }

    pub fn nest(&self) -> Option<&str> {
        self.nest.as_deref()
    }

    /// Whether the format holds the case, by its records alone. [`Self::write`] may still find that the
    /// damage of a damaged case does not show.
    pub fn admits(&self, case: &Case) -> Result<(), Unfit> {
        let source = self.source(case)?;
        self.plan(&source, &JobShards::default(), STEP).map(drop)
    }

    /// Writes the case, whose shard files are in the folder `job`, into the empty folder `into`.
    pub fn write(&self, case: &Case, job: &Path, into: &Path) -> Result<(), StagingError> {
        let source = self.source(case)?;
        let damage = case.expect.as_ref().map(|expect| expect.detail);
        let mut shards = JobShards::read(job, &case.fragments)?;
        if damage == Some(Detail::ReplicaDigestMismatch) {
            let failed = SystemError::io("read", job);
            shards.compare_copies(&case.fragments).map_err(failed)?;
        }
        if matches!(
            self.format,
            SourceFormat::Megatron | SourceFormat::MegatronDist
        ) {
            shift_norms(source.arranged()?, &mut shards);
        }
        let plan = self.plan(&source, &shards, STEP)?;
        if let Some(detail) = damage.filter(|_| !plan.shows_damage()) {
            return Err(Unfit::NoTrace(detail).into());
        }
        require_space(into, tensor_bytes(case))?;
        let surroundings = case.model.as_ref().and_then(|model| model.surroundings);
        if surroundings == Some(Surroundings::NewerStep) && self.has_steps() {
            // The newer step's weights are zeros. It is written first, so that the tracker names the other.
            self.plan(&source, &JobShards::default(), STEP + 1)?
                .write(into)?;
        }
        plan.write(into)?;
        if let Some(config) = case.staged_config() {
            write_model_files(config, into)?;
        }
        Ok(())
    }

    /// Whether the format keeps each step in a folder of its own, with a file that names the one to load.
    fn has_steps(&self) -> bool {
        matches!(
            self.format,
            SourceFormat::Megatron | SourceFormat::MegatronDist | SourceFormat::Zero
        )
    }

    fn source<'a>(&self, case: &'a Case) -> Result<StagedSource<'a>, Unfit> {
        if let Some(expect) = &case.expect
            && Suite::of_refusal(expect.detail) != Some(Suite::Refuse)
        {
            return Err(Unfit::ManifestDamage(expect.detail));
        }
        StagedSource::of(case, self.format)
    }

    fn plan<'a>(
        &'a self,
        source: &'a StagedSource,
        shards: &'a JobShards,
        step: u64,
    ) -> Result<Box<dyn StagingPlan + 'a>, Unfit> {
        let fragments = source.fragments();
        Ok(match self.format {
            SourceFormat::Dcp => {
                let mut plan = DcpPlan::new(fragments, shards)?;
                plan.nest = self.nest();
                Box::new(plan)
            }
            SourceFormat::DcpSafetensors => {
                Box::new(ShardedSafetensorsPlan::new(fragments, shards)?)
            }
            SourceFormat::Zero => Box::new(ZeroPlan::new(source.case, shards, step)?),
            SourceFormat::Hf => Box::new(HfPlan::new(source, shards)?),
            SourceFormat::Fsdp => Box::new(FsdpPlan::new(source.case, fragments, shards)?),
            SourceFormat::Megatron => {
                Box::new(MegatronRanksPlan::new(source.arranged()?, shards, step)?)
            }
            SourceFormat::MegatronDist => {
                let case = source.arranged()?;
                Box::new(MegatronDistPlan::new(
                    case,
                    fragments,
                    source.lacks_tensor(),
                    shards,
                    step,
                )?)
            }
            SourceFormat::Meta => {
                let case = source.arranged()?;
                Box::new(MetaPlan { case, shards })
            }
        })
    }
}

fn tensor_bytes(case: &Case) -> u64 {
    let sizes = case.oracles.iter().map(|oracle| {
        let width = oracle.dtype.width() as u64;
        oracle
            .shape
            .iter()
            .copied()
            .fold(width, u64::saturating_mul)
    });
    sizes.fold(0, u64::saturating_add)
}
