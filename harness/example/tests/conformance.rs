fn main() -> std::process::ExitCode {
    reshardcheck::Tests::new(reshardcheck_example::ElementCopier).run()
}
