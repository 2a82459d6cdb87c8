#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    myrmex_support::terminal::report_exit_status(myrmex_node::cli::main(), myrmex_net::format_error_chain)
}
