//! Reading remedies out of the product's messages, as a person would.

use fastrand::Rng;
use regex::{Captures, Regex};

use super::pick;

#[derive(Clone, Debug, PartialEq)]
pub enum Remedy {
    /// The arguments of a `tailrace` command.
    Command(String),
    /// For the source's administrator.
    Sql(String),
    /// For this table, set `adopt = true`.
    Adopt(String),
    /// Drop this table's target.
    DropTarget(String),
}

/// These only show something, or leave the target behind on purpose.
const NO_REMEDIES: [&str; 5] = ["status", "check", "ddl list", "ddl skip", "tail"];
const BEFORE_SQL: &str = "DBA run: ";

/// Puts each command back into the sentence that asks for it, so that a line has all that is said of one problem.
fn as_sentences(message: &str) -> String {
    let commands = Regex::new(r":\n +(tailrace .*)(\n +(dbo\.)?)?").unwrap();
    let inline = |found: &Captures| format!(" `{}` {}", &found[1], if found.get(3).is_some() { "\ndbo." } else { "" });
    let statements = Regex::new(r"DBA run( this in \w+)?:\n +").unwrap();
    statements.replace_all(&commands.replace_all(message, inline), BEFORE_SQL).into_owned()
}

/// All that the message asks for, in order. Of commands that it offers with "or", any one must do.
pub fn read(message: &str, rng: &mut Rng) -> Vec<Remedy> {
    let message = as_sentences(message);
    let (mut remedies, mut lines) = (Vec::new(), message.lines().peekable());
    while let Some(line) = lines.next() {
        if let Some((_, first)) = line.split_once(BEFORE_SQL) {
            let more = std::iter::from_fn(|| lines.next_if(|line| line.trim_start().starts_with("EXEC ")));
            remedies.push(Remedy::Sql(std::iter::once(first).chain(more).collect::<Vec<_>>().join(" ")));
        }
        remedies.extend(about_the_target(line, rng));
        remedies.extend(steps(line).iter().map(|choices| Remedy::Command(pick(rng, choices).to_owned())));
    }
    let mut distinct = Vec::new();
    for remedy in remedies {
        if !distinct.contains(&remedy) {
            distinct.push(remedy);
        }
    }
    distinct
}

fn about_the_target(line: &str, rng: &mut Rng) -> Option<Remedy> {
    let table = line.split([' ', ':']).find(|word| word.starts_with("dbo."))?.to_owned();
    let offers = [
        ("adopt = true", Remedy::Adopt(table.clone())),
        ("drop the target", Remedy::DropTarget(table.clone())),
        ("drop that table", Remedy::DropTarget(table)),
    ];
    let offers: Vec<_> = offers.into_iter().filter(|(words, _)| line.contains(words)).collect();
    rng.choice(offers).map(|(_, remedy)| remedy)
}

/// The commands of a line. Each step has one, or several to choose from.
fn steps(line: &str) -> Vec<Vec<&str>> {
    let (mut steps, parts) = (Vec::<Vec<&str>>::new(), line.split('`').collect::<Vec<_>>());
    let alone = [["", line.trim()]];
    for [before, quoted] in if parts.len() == 1 { &alone } else { parts.as_chunks().0 } {
        let Some(command) = quoted.strip_prefix("tailrace ") else { continue };
        match steps.last_mut() {
            _ if NO_REMEDIES.iter().any(|start| command.starts_with(start)) => {}
            Some(choices) if before.to_lowercase().contains(" or ") => choices.push(command),
            _ => steps.push(vec![command]),
        }
    }
    steps
}
