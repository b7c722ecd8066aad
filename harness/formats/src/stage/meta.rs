//! Stages a model case as Meta released Llama: `consolidated.NN.pth`, `params.json` and `tokenizer.model`.

use std::io::{self, Write};
use std::path::Path;

use reshardcheck_models::settings::meta_params;
use reshardcheck_models::{Size, Variant};
use reshardcheck_support::SystemError;

use super::arranged::{ArrangedCase, ArrangedRank};
use super::model_files::{SPECIAL_TOKENS, tokens};
use super::output::{StagingPlan, write_bytes, write_file, write_json};
use super::shards::JobShards;
use crate::pickle::Literal;
use crate::torch::Saver;

/// The tokens that every tiktoken file has, since it needs them to encode any text.
const SINGLE_BYTES: u64 = 256;
/// The special tokens that Meta's loader adds to those of a tiktoken file.
const RESERVED_TOKENS: u64 = 256;

pub(super) struct MetaPlan<'a> {
    pub(super) case: &'a ArrangedCase<'a>,
    pub(super) shards: &'a JobShards,
}

impl MetaPlan<'_> {
    fn write_rank(&self, rank: &ArrangedRank, out: &mut dyn Write) -> io::Result<()> {
        let mut saver = Saver::default();
        let mut entries = Vec::new();
        for tensor in &rank.tensors {
            if let Some(payload) = tensor.piece().and_then(|it| self.shards.payload(it)) {
                entries.push((
                    Literal::text(&tensor.expected.key),
                    payload.save(&mut saver),
                ));
            }
        }
        saver.finish(&Literal::Dict(entries), out)
    }
}

impl StagingPlan for MetaPlan<'_> {
    fn shows_damage(&self) -> bool {
        self.case.has_damaged_rank(self.shards)
    }

    fn write(&self, folder: &Path) -> Result<(), SystemError> {
        for rank in &self.case.ranks {
            let path = folder.join(format!("consolidated.{:02}.pth", rank.place.tp));
            write_file(&path, rank.state(self.shards), |out| {
                self.write_rank(rank, out)
            })?;
        }
        let config = &self.case.config;
        let params = meta_params(config, &self.case.model.source);
        write_json(&folder.join("params.json"), &params.into())?;
        let vocab_size = config.size(Size::Vocabulary);
        let source = &self.case.model.source;
        // One file shows no layout, so it gets the only kind of tokenizer that can be as small as its vocabulary.
        let is_too_small = source.tp == 1 && vocab_size < SINGLE_BYTES + RESERVED_TOKENS;
        let tokenizer = if source.has(Variant::Llama2) || is_too_small {
            sentencepiece_model(vocab_size)
        } else {
            tiktoken_model(vocab_size)
        };
        write_bytes(&folder.join("tokenizer.model"), tokenizer)
    }
}

/// Lists tokens as Llama 3's tiktoken file does: on each line a token's bytes in Base64, and its rank.
fn tiktoken_model(vocab_size: u64) -> Vec<u8> {
    const BASE64: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    let mut text = Vec::new();
    let count = vocab_size.saturating_sub(RESERVED_TOKENS);
    for rank in 0..count.clamp(SINGLE_BYTES, 1 << 24) as u32 {
        // A token is its rank's own bytes without the leading zeros, so all the tokens differ.
        let length = (4 - rank.leading_zeros() / 8).max(1);
        let bits = rank << (8 * (3 - length));
        for position in 0..4 {
            let digit = BASE64[(bits >> (18 - 6 * position)) as usize % 64];
            text.push(if position <= length { digit } else { b'=' });
        }
        text.extend(format!(" {rank}\n").bytes());
    }
    text
}

/// Encodes the tokens of `tokenizer.json` as SentencePiece's `ModelProto`. Every message is under 128 bytes, so
/// each length is one byte.
fn sentencepiece_model(vocab_size: u64) -> Vec<u8> {
    const NORMAL: u8 = 1;
    const UNKNOWN: u8 = 2;
    const CONTROL: u8 = 3;
    const BPE: u8 = 2;
    let number = |field: u8, value: u8| vec![field << 3, value];
    let message = |field: u8, bytes: &[u8]| [&[field << 3 | 2, bytes.len() as u8], bytes].concat();
    let mut model = Vec::new();
    for (id, token) in tokens(vocab_size).enumerate() {
        let kind = match id {
            0 => UNKNOWN,
            _ if id < SPECIAL_TOKENS.len() => CONTROL,
            _ => NORMAL,
        };
        let piece = [message(1, token.as_bytes()), number(3, kind)].concat();
        model.extend(message(1, &piece));
    }
    let trainer = number(3, BPE);
    model.extend(message(2, &trainer));
    model
}
