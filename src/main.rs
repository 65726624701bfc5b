//! The `shardfs` command.

fn main() -> std::process::ExitCode {
    shardfs::run()
}
