//! Copies the kit for `include_dir!`, which cannot leave out the caches that Python's tools put in it.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use walkdir::{DirEntry, WalkDir};

fn is_source(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    name != "__pycache__" && !name.starts_with('.')
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=kit");
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo did not set OUT_DIR")?);
    if out.join("kit").exists() {
        fs::remove_dir_all(out.join("kit"))?;
    }
    for entry in WalkDir::new("kit").into_iter().filter_entry(is_source) {
        let entry = entry?;
        let copy = out.join(entry.path());
        if entry.file_type().is_dir() {
            fs::create_dir(copy)?;
        } else {
            fs::write(copy, fs::read(entry.path())?)?;
        }
    }
    Ok(())
}
