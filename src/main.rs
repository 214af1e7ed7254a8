#[tokio::main]
async fn main() {
    // Not a return: that would wait for Kafka calls that are still running into their timeouts.
    std::process::exit(tailrace::cli::main().await.into());
}
