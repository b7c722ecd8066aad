//! A job with a `flat` layout as a DeepSpeed ZeRO checkpoint.

use std::collections::{BTreeMap, HashSet};
use std::io;

use reshardcheck_format::{Dtype, Fragment, Piece, Role, row_major_strides};
use reshardcheck_support::text::quoted;

use super::hint::{FlatGroup, FlatLayout};
use super::source::{Data, FileState, Source};
use super::{Rendered, Stop, unsupported};
use crate::pickle::Literal;
use crate::torch::{Saver, size_literal};
use crate::zero::{LATEST_FILE, Stage, model_file, optimizer_file};

const STEP_FOLDER: &str = "global_step1";
/// The release whose files these imitate.
const DEEPSPEED_VERSION: &str = "0.20.3";

/// A tensor in no group: a buffer or a frozen parameter.
struct Loose {
    role: Role,
    data: Data,
}

struct Writer<'a> {
    source: &'a Source,
    layout: FlatLayout<'a>,
    loose: BTreeMap<&'a str, Loose>,
}

pub(super) fn render(source: &Source) -> Result<Rendered, Stop> {
    let layout = FlatLayout::of(source)?;
    let writer = Writer {
        source,
        loose: loose_tensors(source, &layout)?,
        layout,
    };
    let mut rendered = Rendered {
        files: vec![(LATEST_FILE.to_owned(), STEP_FOLDER.into())],
        shows_damage: false,
    };
    let mut add = |name: String, bytes| {
        rendered
            .files
            .push((format!("{STEP_FOLDER}/{name}"), bytes))
    };
    let is_zero3 = writer.layout.stage == Stage::Three;
    for rank in 0..writer.layout.ranks {
        if is_zero3 || rank == 0 {
            add(
                model_file(is_zero3.then_some(rank)),
                writer.model_states(rank)?,
            );
        }
        if let Some(bytes) = writer.state_of(rank).apply(writer.optimizer_states(rank)?) {
            add(optimizer_file(rank), bytes);
        }
    }
    rendered.shows_damage = (0..writer.layout.ranks).any(|rank| writer.shows_damage(rank));
    Ok(rendered)
}

/// The format keeps one copy of each, so damage to one of several leaves no trace.
fn loose_tensors<'a>(
    source: &'a Source,
    layout: &FlatLayout,
) -> Result<BTreeMap<&'a str, Loose>, Stop> {
    let parameters = layout.groups.iter().flat_map(|group| &group.parameters);
    let grouped: HashSet<&String> = parameters
        .map(|(piece, _)| &piece.logical_tensor_id)
        .collect();
    let mut copies: BTreeMap<&str, Vec<&Fragment>> = BTreeMap::new();
    for fragment in &source.job.fragments {
        let name = &fragment.piece.logical_tensor_id;
        if !grouped.contains(name) && !layout.aliases.contains_key(name) {
            copies.entry(name).or_default().push(fragment);
        }
    }
    let choose = |(name, copies): (&'a str, Vec<&Fragment>)| {
        let is_usable = |piece: &Piece| {
            piece.element_extent == piece.global_shape && source.fault(piece).is_none()
        };
        let copy = copies.iter().find(|copy| is_usable(&copy.piece));
        let Some((role, data)) =
            copy.and_then(|copy| Some((copy.role, source.boxed(&copy.piece)?)))
        else {
            return Err(unsupported(format!(
                "{} is in no group, and no rank holds it whole",
                quoted(name)
            )));
        };
        if data.dtype.is_float() && data.dtype != Dtype::Float32 {
            return Err(unsupported(format!(
                "{} is {}, which ZeRO converters cast by design",
                quoted(name),
                data.dtype
            )));
        }
        Ok((name, Loose { role, data }))
    };
    copies.into_iter().map(choose).collect()
}

fn save(saver: &mut Saver, data: Data) -> Literal {
    saver.tensor(
        data.dtype,
        &data.shape,
        &row_major_strides(&data.shape),
        data.bytes,
    )
}

/// A rank's part of a frozen parameter under ZeRO-3.
fn zero3_piece(whole: &Data, rank: u64, ranks: u64) -> Data {
    let width = whole.dtype.width();
    let len = (whole.bytes.len() / width).div_ceil(ranks as usize);
    let mut bytes: Vec<u8> = whole
        .bytes
        .iter()
        .copied()
        .skip(rank as usize * len * width)
        .take(len * width)
        .collect();
    bytes.resize(len * width, 0);
    Data {
        dtype: whole.dtype,
        shape: vec![len as u64],
        bytes,
    }
}

impl Writer<'_> {
    fn buffers_of(&self, rank: u64) -> impl Iterator<Item = (&FlatGroup<'_>, &Piece)> {
        self.layout
            .groups
            .iter()
            .map(move |group| (group, group.buffers[rank as usize]))
    }

    fn state_of(&self, rank: u64) -> FileState {
        let mut states = self
            .buffers_of(rank)
            .map(|(_, buffer)| self.source.state(buffer));
        states
            .find(|&state| state != FileState::Whole)
            .unwrap_or(FileState::Whole)
    }

    /// A converter has no need to look at a buffer that is all padding, nor to mind padding that is kept.
    fn shows_damage(&self, rank: u64) -> bool {
        self.buffers_of(rank).filter(|(group, _)| group.layout.runs(rank).next().is_some()).any(
            |(group, buffer)| {
                let is_odd = |data: Data| {
                    !matches!(data.shape[..], [len] if group.layout.stored_lengths(rank).contains(&len))
                    // On one rank, another dtype is a legitimate choice of master weights.
                    || data.dtype != Dtype::Float32 && self.layout.ranks > 1
                };
                self.state_of(rank) != FileState::Whole || self.source.payload(buffer).is_none_or(is_odd)
            },
        )
    }

    fn optimizer_states(&self, rank: u64) -> io::Result<Vec<u8>> {
        let (layout, mut saver) = (&self.layout, Saver::default());
        let buffers = self
            .buffers_of(rank)
            .filter_map(|(_, buffer)| self.source.payload(buffer));
        let buffers = Literal::List(buffers.map(|data| save(&mut saver, data)).collect());
        let for_groups = |value: &dyn Fn(&FlatGroup) -> Literal| {
            Literal::List(layout.groups.iter().map(value).collect())
        };
        let mut state = vec![("zero_stage", Literal::Int(layout.stage as u64))];
        if layout.stage == Stage::Three {
            state.extend([
                ("partition_count", Literal::Int(layout.ranks)),
                ("fp32_flat_groups", buffers),
            ]);
        } else {
            let stripped = |group: &FlatGroup| {
                group.layout.partition() - group.layout.stored_lengths(rank).start()
            };
            let paddings = |group: &FlatGroup| {
                group
                    .parameters
                    .iter()
                    .map(|&(_, after)| Literal::Int(after))
                    .collect()
            };
            state.extend([
                (
                    "partition_count",
                    for_groups(&|_| Literal::Int(layout.ranks)),
                ),
                ("single_partition_of_fp32_groups", buffers),
                (
                    "group_paddings",
                    for_groups(&|group| Literal::Int(stripped(group))),
                ),
                (
                    "param_alignment_paddings",
                    for_groups(&|group| Literal::List(paddings(group))),
                ),
            ]);
        }
        let version = Literal::text(DEEPSPEED_VERSION);
        saver.finish(&Literal::record([
            ("optimizer_state_dict", Literal::record(state)),
            ("ds_version", version),
        ]))
    }

    /// The module leaves out the trained parameters: a whole copy would hand the converter its answer.
    fn model_states(&self, rank: u64) -> io::Result<Vec<u8>> {
        let (layout, mut saver) = (&self.layout, Saver::default());
        let (mut module, mut buffer_names, mut shapes, mut fragments) =
            (vec![], vec![], vec![], vec![]);
        for (&name, Loose { role, data }) in &self.loose {
            let name = Literal::text(name);
            if *role == Role::Parameter && layout.stage == Stage::Three {
                shapes.push((name.clone(), size_literal(&data.shape)));
                fragments.push((
                    name,
                    save(&mut saver, zero3_piece(data, rank, layout.ranks)),
                ));
                continue;
            }
            let tensor = save(&mut saver, data.clone());
            module.push((name.clone(), tensor.clone()));
            if *role == Role::Parameter {
                shapes.push((name.clone(), size_literal(&data.shape)));
                fragments.push((name, tensor));
            } else {
                buffer_names.push(name);
            }
        }
        // Under ZeRO-1 DeepSpeed keeps frozen parameters in the module alone.
        let frozen = |entries| {
            if layout.stage == Stage::One {
                Literal::None
            } else {
                Literal::OrderedDict(entries)
            }
        };
        let group_shapes = |group: &FlatGroup| {
            let entry = |&(piece, _): &(&Piece, u64)| {
                (
                    Literal::text(&piece.logical_tensor_id),
                    size_literal(&piece.global_shape),
                )
            };
            Literal::OrderedDict(group.parameters.iter().map(entry).collect())
        };
        let aliases = layout.aliases.iter().filter(|_| rank == 0);
        saver.finish(&Literal::record([
            ("module", Literal::OrderedDict(module)),
            ("buffer_names", Literal::List(buffer_names)),
            (
                "param_shapes",
                Literal::List(layout.groups.iter().map(group_shapes).collect()),
            ),
            ("frozen_param_shapes", frozen(shapes)),
            ("frozen_param_fragments", frozen(fragments)),
            (
                "shared_params",
                Literal::record(
                    aliases.map(|(alias, source)| (alias.as_str(), Literal::text(source))),
                ),
            ),
            ("global_steps", Literal::Int(1)),
            ("dp_world_size", Literal::Int(layout.ranks)),
            ("mp_world_size", Literal::Int(1)),
            ("ds_version", Literal::text(DEEPSPEED_VERSION)),
        ]))
    }
}
