//! Parses a DDL rule, and points at the word that is wrong.
//!
//! ```text
//! rule   = DDL clause...
//! clause = (INCLUDE | EXCLUDE) [ALL] [OPTYPE list] [OBJNAME pattern] [NOSQL] [EVENTACTIONS list]
//! ```

use std::str::FromStr;

use super::{Actions, Clause, Level, Outcome, Rule};
use crate::model::{Pattern, change::Change, error::did_you_mean};

/// Keywords that GoldenGate has and Tailrace does not. They get a more helpful error than a typo does.
const GOLDENGATE_ONLY: [&str; 29] = [
    "MAPPED",
    "UNMAPPED",
    "OTHER",
    "OBJTYPE",
    "INSTR",
    "INSTRCOMMENTS",
    "INSTRWORDS",
    "INSTRCOMMENTSWORDS",
    "STAYMETADATA",
    "SOURCECATALOG",
    "ALLCATALOGS",
    "ALLOWEMPTYOBJECT",
    "ALLOWEMPTYOWNER",
    "FORCESTOP",
    "ABORT",
    "DISCARD",
    "ROLLOVER",
    "SHELL",
    "TRACE",
    "CHECKPOINT",
    "CP",
    "SYNC",
    "TRANSACTION",
    "RECORD",
    "CREATE",
    "GRANT",
    "REVOKE",
    "COMMENT",
    "INCLUDEVENT",
];

struct Parser<'a> {
    rule: &'a str,
    /// The byte range of the word that was last consumed.
    start: usize,
    end: usize,
}

impl<'a> Parser<'a> {
    /// The next word or punctuation mark; empty at the end. Brackets and quotes hold a word together.
    fn take(&mut self) -> &'a str {
        let rest = self.rule[self.end..].trim_start();
        self.start = self.rule.len() - rest.len();
        let mut closing = None;
        let mut length = 0;
        for c in rest.chars() {
            match (closing, c) {
                (Some(close), _) if c == close => closing = None,
                (Some(_), _) => {}
                (None, '[') => closing = Some(']'),
                (None, '"' | '\'') => closing = Some(c),
                (None, '(' | ')' | ',') if length == 0 => {
                    length = 1;
                    break;
                }
                (None, _) if c.is_whitespace() || "(),".contains(c) => break,
                (None, _) => {}
            }
            length += c.len_utf8();
        }
        self.end = self.start + length;
        &rest[..length]
    }

    fn accept(&mut self, keyword: &str) -> bool {
        let before = (self.start, self.end);
        let found = self.take().eq_ignore_ascii_case(keyword);
        if !found {
            (self.start, self.end) = before;
        }
        found
    }

    fn keyword(&mut self, choices: &[&'static str]) -> Result<&'static str, String> {
        let word = self.take().trim_matches('\'');
        if let Some(choice) = choices.iter().find(|choice| choice.eq_ignore_ascii_case(word)) {
            return Ok(choice);
        }
        let expected = choices.join(", ");
        Err(self.mistake(&if word.is_empty() {
            format!("the rule ends too soon. Expected one of: {expected}")
        } else if GOLDENGATE_ONLY.contains(&word.to_uppercase().as_str()) {
            format!("`{word}` is a GoldenGate word that Tailrace does not have. Expected one of: {expected}")
        } else {
            format!("`{word}` does not belong here.{} Expected one of: {expected}", did_you_mean(word, choices))
        }))
    }

    /// Formats an error: the problem, then the rule with carets under the word that was last consumed.
    fn mistake(&self, problem: &str) -> String {
        let indent = " ".repeat(self.rule[..self.start].chars().count());
        let carets = "^".repeat(self.rule[self.start..self.end].chars().count().max(1));
        format!("{problem}\n    {}\n    {indent}{carets}", self.rule.replace(char::is_whitespace, " "))
    }

    /// One item, or several in parentheses.
    fn list(&mut self, mut item: impl FnMut(&mut Self) -> Result<(), String>) -> Result<(), String> {
        let several = self.accept("(");
        item(self)?;
        while several && self.keyword(&[",", ")"])? == "," {
            item(self)?;
        }
        Ok(())
    }

    fn changes(&mut self, changes: &mut Vec<Change>) -> Result<(), String> {
        let choices: Vec<&str> = ["ALTER"].into_iter().chain(Change::NAMES.map(|(name, _)| name)).collect();
        let word = self.keyword(&choices)?;
        let named =
            Change::NAMES.into_iter().filter(|(name, change)| *name == word || word == "ALTER" && change.is_alter());
        changes.extend(named.map(|(_, change)| change));
        Ok(())
    }

    fn action(&mut self, actions: &mut Actions) -> Result<(), String> {
        let outcome = match self.keyword(&["LOG", "REPORT", "STOP", "SUSPEND", "APPLY", "IGNORE"])? {
            "LOG" => {
                let warning = !self.accept("INFO") && self.accept("WARNING");
                actions.log = Some(if warning { Level::Warning } else { Level::Info });
                return Ok(());
            }
            "REPORT" => {
                actions.report = true;
                return Ok(());
            }
            "STOP" => Outcome::Stop,
            "SUSPEND" => Outcome::Suspend,
            "APPLY" => Outcome::Apply,
            _ => Outcome::Ignore,
        };
        match actions.outcome.replace(outcome) {
            Some(other) if other != outcome => {
                Err(self.mistake("a clause takes only one of STOP, SUSPEND, APPLY and IGNORE"))
            }
            _ => Ok(()),
        }
    }

    fn pattern(&mut self) -> Result<Pattern, String> {
        let word = self.take().trim_matches('\'');
        // Accept `"Sales.*"` as well as `"Sales"."Order"`: both are common in GoldenGate's files.
        let whole = word.strip_prefix('"').and_then(|word| word.strip_suffix('"')).filter(|inner| !inner.contains('"'));
        whole.unwrap_or(word).parse().map_err(|problem: String| self.mistake(&problem))
    }
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(rule: &str) -> Result<Rule, String> {
        let mut parser = Parser { rule: rule.trim(), start: 0, end: 0 };
        parser.keyword(&["DDL"])?;
        let exclude = parser.keyword(&["INCLUDE", "EXCLUDE"])? == "EXCLUDE";
        let mut clauses = vec![Clause { exclude, ..Clause::default() }];
        while parser.end < parser.rule.len() {
            let clause = clauses.last_mut().expect("there is a first clause");
            match parser.keyword(&["INCLUDE", "EXCLUDE", "ALL", "OPTYPE", "OBJNAME", "NOSQL", "EVENTACTIONS"])? {
                "ALL" => {}
                "NOSQL" => clause.only_without_sql = true,
                "OPTYPE" => parser.list(|parser| parser.changes(clause.changes.get_or_insert_default()))?,
                "OBJNAME" if clause.tables.is_some() => {
                    return Err(parser.mistake("a clause takes one OBJNAME. Start another with INCLUDE or EXCLUDE"));
                }
                "OBJNAME" => clause.tables = Some(parser.pattern()?),
                "EVENTACTIONS" if clause.exclude => {
                    return Err(parser.mistake("an EXCLUDE takes no actions. Put EVENTACTIONS in an INCLUDE clause"));
                }
                "EVENTACTIONS" => parser.list(|parser| parser.action(&mut clause.actions))?,
                word => clauses.push(Clause { exclude: word == "EXCLUDE", ..Clause::default() }),
            }
        }
        if clauses.iter().all(|clause| clause.exclude) {
            return Err(format!(
                "`{}` has no INCLUDE, so it can match nothing. Add INCLUDE ALL EVENTACTIONS (...)",
                parser.rule
            ));
        }
        Ok(Rule(clauses))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_gets_a_caret_under_its_word() {
        let mistake = "DDL INCLUDE ALL EVENTACTIONS (REPORT, STPO)".parse::<Rule>().unwrap_err();
        let lines: Vec<&str> = mistake.lines().collect();
        assert!(lines[0].contains("Did you mean `STOP`?"), "{mistake}");
        assert_eq!(lines[1].find("STPO"), lines[2].find("^^^^"));
        assert!("DDL INCLUDE MAPPED".parse::<Rule>().unwrap_err().contains("GoldenGate"));
    }

    #[test]
    fn any_soup_of_words_parses_or_is_refused_without_a_panic() {
        let words = [
            "INCLUDE",
            "EXCLUDE",
            "ALL",
            "OPTYPE",
            "OBJNAME",
            "EVENTACTIONS",
            "(",
            ")",
            ",",
            "STOP",
            "LOG",
            "ALTER",
            "a.*",
            "[",
            "\"",
            "é",
        ];
        let mut rng = fastrand::Rng::with_seed(6);
        let parsed = (0..20_000).filter(|_| {
            let tail: Vec<&str> = (0..rng.usize(..6)).map(|_| rng.choice(words).unwrap()).collect();
            format!("DDL INCLUDE {}", tail.join(rng.choice([" ", ""]).unwrap())).parse::<Rule>().is_ok()
        });
        assert!((1000..19_000).contains(&parsed.count()));
    }
}
