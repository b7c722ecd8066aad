//! Lists the files under `data/`, so that a new description needs no change to the code.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=data");
    let mut code = String::new();
    for folder in ["architectures", "parts", "conventions"] {
        let mut names = Vec::new();
        for entry in fs::read_dir(Path::new("data").join(folder))? {
            let file = entry?.file_name().to_string_lossy().into_owned();
            names.extend(file.strip_suffix(".toml").map(str::to_owned));
        }
        names.sort();
        let constant = folder.to_uppercase();
        writeln!(code, "const {constant}: &[(&str, &str)] = &[")?;
        for name in names {
            let path = format!("/data/{folder}/{name}.toml");
            let text = format!("include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), {path:?}))");
            writeln!(code, "    ({name:?}, {text}),")?;
        }
        writeln!(code, "];")?;
    }
    fs::write(Path::new(&env::var("OUT_DIR")?).join("data.rs"), code)?;
    Ok(())
}
