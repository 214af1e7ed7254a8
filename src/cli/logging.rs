//! Sets up logging to standard error.

use std::io::{self, IsTerminal, Write};

use clap::{Args, ValueEnum};
use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::{
    model::{Error, layout::commands_on_own_lines},
    ops,
};

#[derive(Args, Clone, Copy)]
pub struct Arguments {
    /// Also log debug messages, including those of the Kafka client
    #[arg(short, long, global = true)]
    verbose: bool,
    /// The format of the log lines on stderr
    #[arg(long, global = true, value_enum, value_name = "FORMAT", default_value_t = Format::Text)]
    log_format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn start(arguments: &Arguments) {
    // Only Tailrace's own events are logged, because libraries may log tokens and row values.
    let ours = Targets::new().with_target("tailrace", if arguments.verbose { Level::DEBUG } else { Level::INFO });
    let lines = tracing_subscriber::fmt::layer().with_target(false);
    let lines = match arguments.log_format {
        Format::Text => lines.with_ansi(io::stderr().is_terminal()).with_writer(|| ops::LogWriter::Text).boxed(),
        Format::Json => lines.json().flatten_event(true).with_writer(|| ops::LogWriter::Json).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(ours).init();
}

/// Prints the error with which a command failed.
pub fn fail(arguments: &Arguments, error: &Error) {
    match arguments.log_format {
        Format::Text => _ = writeln!(io::stderr(), "error: {}", commands_on_own_lines(&error.message)),
        Format::Json => tracing::error!(exit_code = error.exit_code(), "{error}"),
    }
}
