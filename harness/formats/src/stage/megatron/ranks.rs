//! Stages Megatron's rank files, `mp_rank_TT[_PPP][_EEE]/model_optim_rng.pt`.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::Path;

use reshardcheck_support::SystemError;

use super::common::{EXTRA_STATE, common_entries, key_in_stage, linear_of, start_iteration};
use crate::pickle::Literal;
use crate::stage::arranged::{ArrangedCase, ArrangedRank};
use crate::stage::error::Unfit;
use crate::stage::output::{StagingPlan, write_file};
use crate::stage::shards::{FileState, JobShards};
use crate::torch::Saver;

pub(crate) struct MegatronRanksPlan<'a> {
    case: &'a ArrangedCase<'a>,
    shards: &'a JobShards,
    step: u64,
}

impl<'a> MegatronRanksPlan<'a> {
    pub(in crate::stage) fn new(
        case: &'a ArrangedCase,
        shards: &'a JobShards,
        step: u64,
    ) -> Result<Self, Unfit> {
        let plan = Self { case, shards, step };
        let folders: HashSet<String> = case.ranks.iter().map(|it| plan.folder_of(it)).collect();
        if folders.len() < case.ranks.len() {
            return Err(Unfit::RankNamesCollide);
        }
        Ok(plan)
    }

    fn folder_of(&self, rank: &ArrangedRank) -> String {
        let sizes = &self.case.model.source;
        let mut name = format!("mp_rank_{:02}", rank.place.tp);
        for (index, size) in [(rank.place.pp, sizes.pp), (rank.place.ep, sizes.ep)] {
            if size > 1 {
                name += &format!("_{index:03}");
            }
        }
        name
    }

    fn write_rank(
        &self,
        rank: &ArrangedRank,
        common: &[(Literal, Literal)],
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let mut saver = Saver::default();
        let mut entries = common.to_vec();
        let stages = self.case.model.source.vpp;
        for stage in 0..stages {
            let name = match stages {
                1 => Literal::text("model"),
                _ => Literal::Text(format!("model{stage}")),
            };
            entries.push((name, self.state_dict(rank, stage, &mut saver)));
        }
        saver.finish(&Literal::Dict(entries), out)
    }

    fn state_dict(&self, rank: &ArrangedRank, stage: u64, saver: &mut Saver<'a>) -> Literal {
        let extra_state = |module| {
            (
                Literal::Text(format!("{module}.{EXTRA_STATE}")),
                Literal::None,
            )
        };
        let mut entries = Vec::new();
        let tensors = rank.tensors.iter();
        let tensors: Vec<_> = tensors
            .filter(|it| it.expected.virtual_stage == stage)
            .filter_map(|it| {
                Some((
                    key_in_stage(&it.expected),
                    self.shards.payload(it.piece()?)?,
                ))
            })
            .collect();
        // A linear's extra state follows its last tensor.
        let mut is_last = vec![false; tensors.len()];
        let mut seen = HashSet::new();
        for (is_last, (key, _)) in is_last.iter_mut().zip(&tensors).rev() {
            *is_last = seen.insert(linear_of(key));
        }
        for ((key, payload), is_last) in tensors.into_iter().zip(is_last) {
            entries.push((Literal::text(key), payload.save(saver)));
            entries.extend(linear_of(key).filter(|_| is_last).map(extra_state));
        }
        // The head has one even where it borrows the embedding's weight.
        let sizes = &self.case.model.source;
        if rank.place.pp + 1 == sizes.pp && stage + 1 == sizes.vpp {
            let is_in_wrapper = rank
                .tensors
                .iter()
                .any(|it| it.expected.key.contains("language_model."));
            entries.push(extra_state(if is_in_wrapper {
                "language_model.output_layer"
            } else {
                "output_layer"
            }));
        }
        Literal::OrderedDict(entries)
    }
}

impl StagingPlan for MegatronRanksPlan<'_> {
    fn shows_damage(&self) -> bool {
        self.case.has_damaged_rank(self.shards)
    }

    fn write(&self, folder: &Path) -> Result<(), SystemError> {
        let iteration = start_iteration(folder, self.step)?;
        let common = common_entries(self.case, "torch", self.step);
        for rank in &self.case.ranks {
            let state = rank.state(self.shards);
            if state != FileState::Missing {
                let path = iteration
                    .join(self.folder_of(rank))
                    .join("model_optim_rng.pt");
                write_file(&path, state, |out| self.write_rank(rank, &common, out))?;
            }
        }
        Ok(())
    }
}
