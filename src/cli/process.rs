//! Printing a command's result, and ending the process.

use std::{
    fmt::Display,
    io::{self, Write},
};

use crate::model::layout::commands_on_own_lines;

/// Prints a line on stdout. Unlike `println!`, it does not panic when the reader has gone, as `head` does early.
pub fn print(text: impl Display) {
    let _ = writeln!(io::stdout(), "{text}");
}

/// Prints text for people to read, as opposed to data or a script.
pub fn explain(text: &str) {
    print(commands_on_own_lines(text));
}

/// Ends the process at once. librdkafka's threads may still be waiting on timeouts. Returning from `main` would wait
/// for them, and a normal exit would free OpenSSL's state while they use it.
pub fn exit(code: u8) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code.into()) }
}
