//! Lists the Python kit's files, so that the binary can carry them.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs, io};

fn list(folder: &Path, prefix: &str, entries: &mut Vec<String>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
        if entry.path().is_dir() {
            list(&entry.path(), &format!("{name}/"), entries)?;
        } else if name.ends_with(".py") {
            entries.push(name);
        }
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=python");
    let mut names = Vec::new();
    list(Path::new("python"), "", &mut names)?;
    names.sort();
    let mut table = String::from("&[");
    for name in names {
        writeln!(
            table,
            r#"({name:?}, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/python/", {name:?}))),"#
        )?;
    }
    Ok(fs::write(
        Path::new(&env::var("OUT_DIR")?).join("kit.rs"),
        table + "]",
    )?)
}
