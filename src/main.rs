fn main() -> std::process::ExitCode {
    agentproxy::main()
}
