fn main() -> std::process::ExitCode {
    reshardcheck::__main()
}
