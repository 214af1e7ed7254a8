//! The values of `rename` and `add_columns`.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de::Error};

use crate::{
    lexer::{self, Kind, Syntax},
    model::identifier::same_name,
};

/// SQL Server's limit, in UTF-16 code units.
const LONGEST_NAME: usize = 128;
/// With any of these, a value would change while its row does not, and no event would carry the new one.
const NOT_OF_THE_ROW: [&str; 12] = [
    "SELECT",
    "OVER",
    "GETDATE",
    "GETUTCDATE",
    "SYSDATETIME",
    "SYSUTCDATETIME",
    "SYSDATETIMEOFFSET",
    "CURRENT_TIMESTAMP",
    "CURRENT_DATE",
    "NEWID",
    "RAND",
    "CRYPT_GEN_RANDOM",
];

/// A text for each of some columns. Names that differ only in case are the same column.
pub type ByColumn = BTreeMap<String, String>;

/// Lays the keys of a later entry over those of the earlier ones.
pub(super) fn overlay(earlier: &mut ByColumn, later: &ByColumn) {
    earlier.retain(|old, _| !later.keys().any(|new| same_name(old, new)));
    earlier.extend(later.clone());
}

pub(super) fn renames<'de, D: Deserializer<'de>>(input: D) -> Result<ByColumn, D::Error> {
    let renames = ByColumn::deserialize(input)?;
    check_names(renames.keys()).and_then(|()| check_names(renames.values())).map_err(D::Error::custom)?;
    Ok(renames)
}

pub(super) fn expressions<'de, D: Deserializer<'de>>(input: D) -> Result<ByColumn, D::Error> {
    let expressions = ByColumn::deserialize(input)?;
    check_names(expressions.keys()).map_err(D::Error::custom)?;
    match expressions.iter().find_map(|(name, text)| Some((name, expression_mistake(text)?))) {
        Some((name, mistake)) => Err(D::Error::custom(format!("the expression for `{name}` {mistake}"))),
        None => Ok(expressions),
    }
}

fn check_names<'a>(names: impl Iterator<Item = &'a String>) -> Result<(), String> {
    let mut seen: Vec<&String> = Vec::new();
    for name in names {
        if name.trim() != name || !(1..=LONGEST_NAME).contains(&name.encode_utf16().count()) {
            return Err(format!(
                "`{name}` is no column name: one has 1 to {LONGEST_NAME} characters, and no space around them"
            ));
        }
        if seen.iter().any(|other| same_name(other, name)) {
            return Err(format!("two columns have the name `{name}`"));
        }
        seen.push(name);
    }
    Ok(())
}

/// The text is put in parentheses inside our own statements, so it must not be able to leave them.
fn expression_mistake(text: &str) -> Option<String> {
    let tokens: Vec<_> = lexer::with_depth(text, Syntax::TSQL).collect();
    let is_balanced = tokens.iter().all(|(token, depth)| *depth >= 0 && token.kind != Kind::Unclosed)
        && tokens.last().is_some_and(|(token, depth)| *depth == 0 && !token.is("("));
    if !is_balanced || tokens.iter().any(|(token, depth)| token.is(";") || *depth == 0 && token.is(",")) {
        return Some("is not one T-SQL expression. Text needs quotes of its own, as in \"'north'\"".to_owned());
    }
    let (word, _) = tokens.iter().find(|(token, _)| token.is_any(&NOT_OF_THE_ROW) || token.text.starts_with('@'))?;
    Some(format!(
        "uses {}, so its value can change while the row does not. Use only the row's columns, or a `query`",
        word.text
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expression_stays_in_its_parentheses_and_depends_on_the_row_alone() {
        for text in ["'north'", "Net * 1.2 -- tax", "CONCAT(a, ';', [select])", "TRIM('x' FROM a)", "DB_NAME()"] {
            assert_eq!(expression_mistake(text), None, "{text}");
        }
        for text in ["", "a) + (b", "(a", "'a", "a /*", "1; DROP TABLE t", "a, b", "getdate()", "(SELECT 1)", "@@SPID"]
        {
            assert!(expression_mistake(text).is_some(), "{text}");
        }
    }
}
