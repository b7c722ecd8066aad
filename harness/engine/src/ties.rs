//! Checks that each tie group has two or more tensors, with the same dtype, shape and bytes.

use std::collections::{BTreeMap, HashMap};

use reshardcheck_core::{Detail, Digest, LogicalTensor, Refusal};
use reshardcheck_support::text::quoted;

use crate::assembly::TensorAssembly;

/// The digests of whole tensors, by their position in the list of assemblies.
pub(crate) type TensorDigests = HashMap<usize, Digest>;

struct TieMember<'a> {
    position: usize,
    tensor: &'a LogicalTensor,
}

pub(crate) struct TieGroups<'a>(BTreeMap<&'a str, Vec<TieMember<'a>>>);

impl<'a> TieGroups<'a> {
    pub(crate) fn of(assemblies: &[TensorAssembly<'a>]) -> Self {
        let mut ties: BTreeMap<&str, Vec<TieMember>> = BTreeMap::new();
        for (position, &TensorAssembly { tensor, .. }) in assemblies.iter().enumerate() {
            if let Some(id) = &tensor.tie_group {
                ties.entry(id)
                    .or_default()
                    .push(TieMember { position, tensor });
            }
        }
        Self(ties)
    }

    /// Returns the faults that show without reading any tensor.
    pub(crate) fn declaration_faults(&self) -> Vec<Refusal> {
        let mut faults = Vec::new();
        for (id, members) in &self.0 {
            if let [alone] = members.as_slice() {
                let name = &alone.tensor.name;
                let why = format!("tie group {} has only tensor {}", quoted(id), quoted(name));
                faults.push(Detail::TieGroupMemberMissing.because(why).of_tensor(name));
            }
        }
        faults.extend(
            self.mismatches_in(Detail::TieGroupMetadataMismatch, |member| {
                Some(format!("{} {:?}", member.tensor.dtype, member.tensor.shape))
            }),
        );
        faults
    }

    /// Returns a fault for each group whose digests differ. Tensors without a digest are not
    /// compared.
    pub(crate) fn content_faults(&self, digests: &TensorDigests) -> Vec<Refusal> {
        self.mismatches_in(Detail::TieGroupContentMismatch, |member| {
            digests.get(&member.position).map(Digest::to_string)
        })
    }

    /// Returns a fault for each group whose members differ in `property`.
    fn mismatches_in(
        &self,
        detail: Detail,
        property: impl Fn(&TieMember) -> Option<String>,
    ) -> Vec<Refusal> {
        let mut faults = Vec::new();
        for (id, members) in &self.0 {
            let mut known = members
                .iter()
                .filter_map(|member| Some((&member.tensor.name, property(member)?)));
            if let Some((first, ours)) = known.next()
                && let Some((other, theirs)) = known.find(|(_, theirs)| *theirs != ours)
            {
                let why = format!(
                    "in tie group {}, tensor {} is {ours} but tensor {} is {theirs}",
                    quoted(id),
                    quoted(first),
                    quoted(other)
                );
                faults.push(detail.because(why).of_tensor(first).of_tensor(other));
            }
        }
        faults
    }
}
