//! Every `case.json` under `cases/`, as a test of the reference backend.

fn main() -> std::process::ExitCode {
    let cases = concat!(env!("CARGO_MANIFEST_DIR"), "/../../cases");
    reshardcheck::Tests::new(reshardcheck::Reference)
        .cases(cases)
        .with_manifest_suite()
        .run()
}
