fn main() -> std::process::ExitCode {
    fsage::main()
}
