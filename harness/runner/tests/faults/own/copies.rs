//! Faults in which a comparison of replicas or tied tensors misses a difference.

use reshardcheck_core::Dtype;

use crate::fault::{Fault, replicas_agree, ties_agree};
use crate::loaded_job::FragmentValues;
use crate::resharder::SOUND;
use crate::steps::{equal_as_numbers, replicas_by, ties_by};

pub(super) const FAULTS: &[Fault] = &[
    replicas_agree("only-two-replicas-compared", first_agree::<2>),
    replicas_agree("replicas-in-a-32-bit-mask", first_agree::<32>),
    replicas_agree("replicas-counted-in-8-bits", count_in_a_byte)
        .caught_by("bad-replica-last-bit-replicas-260"),
    replicas_agree("only-outer-replicas-compared", |members| {
        members[0].values == members[members.len() - 1].values
    }),
    replicas_agree("replicas-settled-by-majority", has_a_majority),
    replicas_agree("replicas-compared-by-declared-digest", digests_agree),
    replicas_agree("replicas-compared-with-tolerance", |members| {
        replicas_by(members, are_close)
    }),
    replicas_agree("replicas-equal-as-bits-or-numbers", |members| {
        replicas_by(members, equal_as_bits_or_numbers)
    }),
    replicas_agree("replica-nans-all-equal", |members| {
        replicas_by(members, equal_but_for_nans)
    }),
    replicas_agree("replicas-compared-by-sum", |members| {
        replicas_by(members, equal_sums)
    }),
    replicas_agree("replicas-compared-by-whole-words", |members| {
        replicas_by(members, equal_in_whole_words)
    }),
    replicas_agree("replicas-compared-by-xor", |members| {
        replicas_by(members, equal_xors)
    }),
    replicas_agree("replicas-compared-by-first-64-kib", |members| {
        replicas_by(members, equal_heads)
    })
    .caught_by("bad-replica-last-bit-large"),
    replicas_agree("replicas-compared-by-sample", |members| {
        replicas_by(members, equal_samples)
    })
    .caught_by("bad-replica-unsampled-replicas-past-256-kib"),
    replicas_agree("replicas-judged-by-last-window", |members| {
        replicas_by(members, equal_last_windows)
    })
    .caught_by("bad-replica-unsampled-replicas-float32-matrix"),
    ties_agree("ties-not-compared", |_| true),
    ties_agree("only-two-tied-tensors-compared", |members| {
        members[0] == members[1]
    }),
    ties_agree("ties-compared-as-numbers", |members| {
        ties_by(members, equal_as_numbers)
    }),
    ties_agree("ties-compared-with-tolerance", |members| {
        ties_by(members, are_close)
    }),
    ties_agree("ties-compared-by-sum", |members| {
        ties_by(members, equal_sums)
    }),
    ties_agree("ties-compared-by-first-element", |members| {
        ties_by(members, |_, a, b| a.first() == b.first())
    }),
    ties_agree("ties-compared-by-whole-words", |members| {
        ties_by(members, equal_in_whole_words)
    }),
    ties_agree("ties-compared-by-sample", |members| {
        ties_by(members, equal_samples)
    })
    .caught_by("bad-tie-unsampled-tied-past-256-kib"),
];

fn first_agree<const COUNT: u64>(members: &[&FragmentValues]) -> bool {
    let mut first = members.to_vec();
    first.retain(|member| member.fragment.replica.member_index < COUNT);
    (SOUND.replicas_agree)(&first)
}

fn count_in_a_byte(members: &[&FragmentValues]) -> bool {
    (SOUND.replicas_agree)(&members[..members.len() % 256])
}

fn has_a_majority(members: &[&FragmentValues]) -> bool {
    let votes = |one: &FragmentValues| {
        members
            .iter()
            .filter(|other| other.values == one.values)
            .count()
    };
    members.iter().any(|one| 2 * votes(one) > members.len())
}

fn digests_agree(members: &[&FragmentValues]) -> bool {
    let first = members[0].fragment.fragment_digest;
    members
        .iter()
        .all(|member| member.fragment.fragment_digest == first)
}

/// Returns whether each pair of elements has the same bits, or has numbers that `pass` accepts.
fn equal_or(dtype: Dtype, a: &[u64], b: &[u64], pass: fn(f64, f64) -> bool) -> bool {
    a.iter()
        .zip(b)
        .all(|(&a, &b)| a == b || pass(dtype.number(a), dtype.number(b)))
}

fn are_close(dtype: Dtype, a: &[u64], b: &[u64]) -> bool {
    equal_or(dtype, a, b, |a, b| (a - b).abs() <= 1e-5 * b.abs())
}

fn equal_as_bits_or_numbers(dtype: Dtype, a: &[u64], b: &[u64]) -> bool {
    equal_or(dtype, a, b, |a, b| a == b)
}

fn equal_but_for_nans(dtype: Dtype, a: &[u64], b: &[u64]) -> bool {
    equal_or(dtype, a, b, |a, b| a.is_nan() && b.is_nan())
}

fn equal_sums(_: Dtype, a: &[u64], b: &[u64]) -> bool {
    let sum = |values: &[u64]| {
        values
            .iter()
            .fold(0, |sum: u64, &bits| sum.wrapping_add(bits))
    };
    sum(a) == sum(b)
}

fn equal_xors(_: Dtype, a: &[u64], b: &[u64]) -> bool {
    a.iter().chain(b).fold(0, |xor, bits| xor ^ bits) == 0
}

fn equal_in_whole_words(dtype: Dtype, a: &[u64], b: &[u64]) -> bool {
    let len = a.len() * dtype.width() / 8 * 8 / dtype.width();
    a[..len] == b[..len]
}

fn equal_heads(dtype: Dtype, a: &[u64], b: &[u64]) -> bool {
    let len = a.len().min((1 << 16) / dtype.width());
    a[..len] == b[..len]
}

/// Compares only the first and last thousand elements, and a thousand more at even steps.
fn equal_samples(_: Dtype, a: &[u64], b: &[u64]) -> bool {
    let len = a.len();
    let ends = (0..len.min(1000)).chain(len.saturating_sub(1000)..len);
    let mut sample = ends.chain((0..len).step_by(len / 1000 + 1));
    sample.all(|at| a[at] == b[at])
}

/// Compares only the last window, as if each window's result overwrote the one before.
fn equal_last_windows(dtype: Dtype, a: &[u64], b: &[u64]) -> bool {
    let window = (1 << 20) / dtype.width();
    a.chunks(window).next_back() == b.chunks(window).next_back()
}
