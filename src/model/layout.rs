//! Puts each command that a message asks for on a line of its own, so that a line can be pasted as it is.
//!
//! Messages are written as prose, with a command in backticks after a verb such as "run". They stay so while they are
//! joined and wrapped, and are laid out only where a person gets to see them.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// A command ends at the first backtick outside the shell's quotes. A DBA's statements end with their line.
static COMMAND: LazyLock<Regex> = LazyLock::new(|| {
    let shell =
        r"(?<verb>\b(?:[Rr]un|[Ss]ee|[Ss]tart)) `(?<shell>(?:tailrace|kafka-)(?:\\'|'[^']*'|[^`'])*)`(?:[.,] ?| )?";
    Regex::new(&format!(r"{shell}(?<end>\n)?|\bDBA run: (?<sql>.*(?:\n *EXEC .*)*)")).expect("the pattern is valid")
});

pub fn commands_on_own_lines(message: &str) -> String {
    if !message.contains('`') && !message.contains("DBA run: ") {
        return message.to_owned();
    }
    let lay_out = |found: &Captures<'_>| {
        let whole = found.get_match();
        let line = message[..whole.start()].rsplit('\n').next().unwrap_or_default();
        let indent = " ".repeat((line.len() - line.trim_start().len()).max(2));
        if let Some(statements) = found.name("sql") {
            return statements
                .as_str()
                .lines()
                .fold("DBA run:".to_owned(), |text, it| format!("{text}\n{indent}  {}", it.trim()));
        }
        let rest = match found.name("end") {
            Some(_) => "\n".to_owned(),
            None if whole.end() == message.len() => String::new(),
            None => format!("\n{indent}"),
        };
        format!("{}:\n{indent}  {}{rest}", &found["verb"], &found["shell"])
    };
    COMMAND.replace_all(message, lay_out).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_gets_a_line_with_nothing_else_on_it() {
        for (message, expected) in [
            ("To reload it, run `tailrace snapshot dbo.a`", "To reload it, run:\n    tailrace snapshot dbo.a"),
            (
                "Run `tailrace replay 'a`'\\''b'`. Or run `tailrace rebind`, and restart",
                "Run:\n    tailrace replay 'a`'\\''b'\n  Or run:\n    tailrace rebind\n  and restart",
            ),
            ("See `tailrace status`.\nNext", "See:\n    tailrace status\nNext"),
            ("a. Have a DBA run: EXEC x;\nEXEC y;\n  Or not", "a. Have a DBA run:\n    EXEC x;\n    EXEC y;\n  Or not"),
            ("the column `tailrace` and `verify`", "the column `tailrace` and `verify`"),
        ] {
            assert_eq!(commands_on_own_lines(message), expected);
            assert_eq!(commands_on_own_lines(expected), expected);
        }
    }
}
