//! GGUF files that these tests write by hand, whole and damaged.

use crate::TestFolder;

const WIDTH: u64 = 32;
const F32: u32 = 0;
const Q8_0: u32 = 8;
const IQ4_NL: u32 = 20;
const TENSOR_COUNT_AT: usize = 8;
const KEY_COUNT_AT: usize = 16;

/// A Llama of one layer, in which every size is [`WIDTH`].
struct TinyGguf {
    architecture: &'static str,
    counts: Vec<(&'static str, u32)>,
    tensors: Vec<&'static str>,
    /// The number of the matrices' type.
    stored_type: u32,
    /// The scale of a quantised block. Only 1/64 gives the values of the float32 file.
    scale: f32,
}

fn push_text(bytes: &mut Vec<u8>, text: &str) {
    bytes.extend((text.len() as u64).to_le_bytes());
    bytes.extend(text.as_bytes());
}

impl TinyGguf {
    fn new(stored_type: u32) -> Self {
        let tensors = "token_embd output_norm blk.0.attn_norm blk.0.attn_q blk.0.attn_k blk.0.attn_v \
            blk.0.attn_output blk.0.ffn_norm blk.0.ffn_gate blk.0.ffn_up blk.0.ffn_down";
        Self {
            architecture: "llama",
            counts: vec![
                ("block_count", 1),
                ("context_length", 8),
                ("embedding_length", 32),
                ("feed_forward_length", 32),
                ("attention.head_count", 2),
            ],
            tensors: tensors.split(' ').collect(),
            stored_type,
            scale: 1.0 / 64.0,
        }
    }

    fn bytes(&self) -> Vec<u8> {
        let mut bytes = b"GGUF\x03\0\0\0".to_vec();
        bytes.extend((self.tensors.len() as u64).to_le_bytes());
        bytes.extend((self.counts.len() as u64 + 2).to_le_bytes());
        push_text(&mut bytes, "general.architecture");
        bytes.extend(8u32.to_le_bytes());
        push_text(&mut bytes, self.architecture);
        let counts = self.counts.iter().map(|&(key, count)| (key, 4u32, count));
        for (key, kind, bits) in
            counts.chain([("attention.layer_norm_rms_epsilon", 6, 1e-5f32.to_bits())])
        {
            push_text(&mut bytes, &format!("{}.{key}", self.architecture));
            bytes.extend([kind, bits].map(u32::to_le_bytes).concat());
        }

        let mut data = Vec::new();
        for (name, seed) in self.tensors.iter().zip(1..) {
            let (axes, stored_type) = if name.ends_with("norm") {
                (1, F32)
            } else {
                (2, self.stored_type)
            };
            push_text(&mut bytes, &format!("{name}.weight"));
            bytes.extend(u32::to_le_bytes(axes));
            bytes.extend(WIDTH.to_le_bytes().repeat(axes as usize));
            bytes.extend(stored_type.to_le_bytes());
            bytes.extend((data.len() as u64).to_le_bytes());
            for row in 0..WIDTH.pow(axes - 1) {
                data.extend(self.row(seed * WIDTH + row, stored_type));
            }
        }
        bytes.resize(bytes.len().next_multiple_of(32), 0);
        [bytes, data].concat()
    }

    fn row(&self, seed: u64, stored_type: u32) -> Vec<u8> {
        let code = |at: u64| {
            ((seed * WIDTH + at)
                .pow(2)
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                >> 56) as i8
                | 1
        };
        let codes = (0..WIDTH).map(code);
        let scale = half::f16::from_f32(self.scale).to_le_bytes().into_iter();
        match stored_type {
            F32 => codes
                .flat_map(|code| (f32::from(code) / 64.0).to_le_bytes())
                .collect(),
            Q8_0 => scale.chain(codes.map(|code| code as u8)).collect(),
            _ => scale.chain([0x5a; 16]).collect(),
        }
    }
}

fn folder_with_both() -> TestFolder {
    let work = TestFolder::new();
    work.write("full.gguf", TinyGguf::new(F32).bytes());
    work.write("q8.gguf", TinyGguf::new(Q8_0).bytes());
    work
}

#[test]
fn a_quantised_file_is_compared_only_when_asked() {
    let work = folder_with_both();
    work.sh("rc check q8.gguf --strict && rc digest q8.gguf")
        .exits(0);
    work.sh("rc diff full.gguf q8.gguf")
        .exits(1)
        .prints("8 weights would be dequantised");
    work.sh("rc diff full.gguf q8.gguf --model --allow-cast")
        .exits(0)
        .prints("8 of the equal are quantised");

    let doubled = TinyGguf {
        scale: 1.0 / 32.0,
        ..TinyGguf::new(Q8_0)
    };
    work.write("doubled.gguf", doubled.bytes());
    work.sh("rc diff full.gguf doubled.gguf --model --allow-cast")
        .exits(1)
        .prints("8 different");
}

#[test]
fn a_type_without_a_bound_is_read_but_not_compared() {
    let work = folder_with_both();
    work.write("iq4.gguf", TinyGguf::new(IQ4_NL).bytes());
    work.sh("rc check iq4.gguf && rc diff --model iq4.gguf iq4.gguf")
        .exits(0);
    work.sh("rc diff full.gguf iq4.gguf --model --allow-cast")
        .exits(2)
        .complains("IQ4_NL");
}

#[test]
fn only_an_unquantised_file_is_exported_as_a_model() {
    let work = folder_with_both();
    work.sh("rc reshard --model q8.gguf refused")
        .exits(2)
        .complains("Q8_0");
    work.sh("rc reshard --model full.gguf hf && rc diff --model --allow-cast hf q8.gguf")
        .exits(0)
        .prints("the configs agree");
}

#[test]
fn the_metadata_is_the_config_whatever_lies_beside_it() {
    let work = folder_with_both();
    work.sh("rc reshard --model full.gguf hf").exits(0);
    let mut longer = TinyGguf::new(Q8_0);
    longer.counts[1].1 = 16;
    longer.counts.push(("rope.freq_base", 500));
    work.write("hf/longer.gguf", longer.bytes());
    work.sh("rc diff --model --allow-cast hf hf/longer.gguf")
        .exits(1)
        .prints("rope_theta");
}

#[test]
fn check_holds_the_tensors_to_the_metadata() {
    let work = TestFolder::new();
    let check = |change: fn(&mut TinyGguf)| {
        let mut file = TinyGguf::new(Q8_0);
        change(&mut file);
        work.write("model.gguf", file.bytes());
        work.sh("rc check model.gguf")
    };
    check(|file| file.tensors.truncate(10))
        .exits(1)
        .prints("down_proj");
    check(|file| file.counts[3].1 = 64)
        .exits(1)
        .prints("[64, 32]");
    check(|file| file.counts.truncate(4))
        .exits(1)
        .prints("llama.attention.head_count");
    check(|file| file.scale = f32::NAN).exits(1).prints("NaN");
    check(|file| file.architecture = "novel")
        .exits(0)
        .prints("novel");
}

#[test]
fn a_file_that_is_cut_short_is_refused() {
    let work = TestFolder::new();
    let bytes = TinyGguf::new(Q8_0).bytes();
    for len in [0, 3, 20, 60, 400, 900, bytes.len() - 1] {
        work.write("cut.gguf", &bytes[..len]);
        work.sh("rc check cut.gguf").exits(1).prints("truncated");
    }
}

#[test]
fn absurd_counts_and_offsets_are_refused() {
    let work = TestFolder::new();
    let bytes = TinyGguf::new(Q8_0).bytes();
    let name = b"token_embd.weight";
    let shape_at = bytes.windows(name.len()).position(|it| it == name).unwrap() + name.len() + 4;
    let offset_at = shape_at + 20;
    for (at, value, words) in [
        (TENSOR_COUNT_AT, u64::MAX, "tensors, more than a file"),
        (KEY_COUNT_AT, 1 << 40, "keys, and the limit"),
        (KEY_COUNT_AT + 8, 1 << 60, "the name at byte 24"),
        (shape_at, 1 << 62, "too many elements"),
        (shape_at, 33, "whole blocks of 32"),
        (offset_at, u64::MAX - 31, "the file has only"),
        (offset_at, 1, "no multiple of 32"),
        (offset_at, 32, "overlaps"),
    ] {
        let mut damaged = bytes.clone();
        damaged[at..at + 8].copy_from_slice(&value.to_le_bytes());
        work.write("damaged.gguf", damaged);
        work.sh("rc check damaged.gguf").exits(1).prints(words);
    }
}

#[test]
fn a_set_that_lacks_a_file_is_refused() {
    let work = TestFolder::new();
    work.write("model-00001-of-00002.gguf", TinyGguf::new(Q8_0).bytes());
    work.sh("rc check .")
        .exits(1)
        .prints("model-00002-of-00002.gguf");
}
