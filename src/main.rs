fn main() -> std::process::ExitCode {
    acp_conform::cli::main()
}
