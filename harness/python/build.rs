// On stable Rust, `include_dir!` does not notice a file that is added.
fn main() {
    println!("cargo::rerun-if-changed=kit");
}
