//! Fills in the placeholders of a command, such as `{source}`.

use std::ffi::OsString;

use reshardcheck_models::{Arrangement, Convention};

use crate::driver::interface::JobCall;

const FOLDERS: [&str; 3] = ["source", "output", "job"];
const SIZES: [&str; 6] = ["tp", "pp", "vpp", "ep", "etp", "dp"];

/// Replaces placeholders in one pass, so that a path that itself has `{output}` in it stays as it is.
pub(super) fn fill(word: &str, job: &JobCall) -> OsString {
    let mut pieces = word.split('{');
    let mut filled = OsString::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let known = piece
            .split_once('}')
            .and_then(|(name, rest)| Some((value_of(name, job)?, rest)));
        let (value, rest) = known.unwrap_or(("{".into(), piece));
        filled.push(value);
        filled.push(rest);
    }
    filled
}

/// Tells whether a word differs from job to job.
pub(super) fn has_placeholder(word: &str) -> bool {
    let has = |name: &str| word.contains(&format!("{{{name}}}"));
    FOLDERS.into_iter().any(has)
        || SIZES
            .into_iter()
            .any(|size| has(size) || has(&format!("source_{size}")))
}

fn value_of(placeholder: &str, job: &JobCall) -> Option<OsString> {
    match placeholder {
        "source" => return Some(job.source.clone().into()),
        "output" => return Some(job.output.clone().into()),
        "job" => return Some(job.folder.clone().into()),
        _ => {}
    }
    let (size, side) = match placeholder.strip_prefix("source_") {
        Some(size) => (size, job.model.map(|model| &model.source)),
        None => (placeholder, job.model.map(|model| &model.target)),
    };
    let whole = Arrangement::whole(Convention::Hf);
    let side = side.unwrap_or(&whole);
    let sizes = [side.tp, side.pp, side.vpp, side.ep, side.etp, side.dp];
    let position = SIZES.iter().position(|&name| name == size)?;
    Some(sizes[position].to_string().into())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use reshardcheck_case::Model;

    use super::*;

    fn filled(word: &str, model: Option<&Model>) -> OsString {
        let job = JobCall {
            case: "",
            folder: "/".into(),
            source: "/in/{output}".into(),
            output: "/out".into(),
            model,
            timeout: Duration::ZERO,
        };
        fill(word, &job)
    }

    #[test]
    fn only_placeholders_are_replaced_and_only_once() {
        assert_eq!(filled("{source}:{output}/x", None), "/in/{output}:/out/x");
        assert_eq!(filled("{{output}} {a} {} {", None), "{/out} {a} {} {");
    }

    #[test]
    fn sizes_are_those_of_the_target_unless_the_source_is_named() {
        let model = serde_json::from_str(
            r#"{"config": {}, "source": {"convention": "vllm", "tp": 8},
                "target": {"convention": "megatron", "tp": 2, "pp": 3, "ep": 4}}"#,
        );
        let model = model.unwrap();
        assert_eq!(filled("{tp},{pp},{ep}", Some(&model)), "2,3,4");
        assert_eq!(
            filled("{source_tp},{source_pp},{source_x}", Some(&model)),
            "8,1,{source_x}"
        );
        assert_eq!(filled("{tp},{pp},{ep}", None), "1,1,1");
    }
}
