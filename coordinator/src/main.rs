#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    myrmex_node::terminal::report_exit_status(myrmex::cli::main())
}
