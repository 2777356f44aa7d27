fn main() -> std::process::ExitCode {
    sternpost::main()
}
