//! Finds which columns an `ALTER TABLE` statement in CDC's DDL history adds, drops or alters.
//!
//! The catalog says how the columns ended up. The statement's text is needed only to tell at which point in the stream
//! each difference arose.

use super::{
    capture::{CaptureInstance, DdlRecord},
    catalog::LiveTable,
};
use crate::{
    lexer::{self, Syntax, Token},
    model::{Lsn, identifier::same_name},
};

#[derive(Debug, Default, PartialEq)]
pub struct Touched {
    pub added: Vec<String>,
    pub dropped: Vec<String>,
    pub altered: Vec<String>,
    /// The statement adds or removes rows without recording changes: a partition switch or a truncate.
    pub moved_rows: bool,
    /// The server has not recorded the statement's text, so it may have done any of the above.
    pub is_unknown: bool,
}

/// The ids of the columns that were added by statements up to the LSN `through`, and that still exist.
pub fn added_columns(live: &LiveTable, instance: &CaptureInstance, history: &[DdlRecord], through: Lsn) -> Vec<i32> {
    let mut added: Vec<(Lsn, String)> = Vec::new();
    for record in history {
        let touched = touched(&record.statement);
        added.retain(|(_, name)| !touched.dropped.iter().any(|dropped| same_name(dropped, name)));
        added.extend(touched.added.into_iter().map(|name| (record.lsn, name)));
    }
    let is_added = |name: &str| added.iter().any(|(_, added)| same_name(added, name));
    // The history does not record renames. Column ids only grow, so an added name that no column has any more is
    // matched with the newest unexplained column.
    let newest_captured = instance.columns.iter().map(|(id, _)| *id).max();
    let mut renamed =
        live.own_columns().rev().filter(|column| Some(column.id) > newest_captured && !is_added(&column.name));
    let mut id_of = |name: &str| {
        live.columns
            .iter()
            .find(|column| same_name(name, &column.name))
            .or_else(|| renamed.next())
            .map(|column| column.id)
    };
    let mut ids: Vec<i32> =
        added.iter().rev().filter_map(|(lsn, name)| id_of(name).filter(|_| *lsn <= through)).collect();
    if history.iter().any(|record| may_add_any(record) && record.lsn <= through) {
        ids.extend(renamed.map(|column| column.id));
    }
    ids
}

/// Whether the statement was recorded without its text, and so may have added any column that is newer than the
/// captured ones.
pub fn may_add_any(record: &DdlRecord) -> bool {
    record.statement.is_empty() && !record.retyped
}

pub fn touched(statement: &str) -> Touched {
    let mut touched = Touched::default();
    let tokens: Vec<Token> =
        lexer::with_depth(statement, Syntax::TSQL).filter(|(_, depth)| *depth == 0).map(|(token, _)| token).collect();
    // The list that column names are being added to, and whether the next name begins a new item of it.
    let mut list: Option<&mut Vec<String>> = None;
    let mut expect_name = false;
    for (index, token) in tokens.iter().enumerate() {
        let after = |keyword| index > 0 && tokens[index - 1].is(keyword);
        match token {
            _ if token.is("ADD") => (list, expect_name) = (Some(&mut touched.added), true),
            _ if token.is("COLUMN") && after("ALTER") => (list, expect_name) = (Some(&mut touched.altered), true),
            _ if token.is("COLUMN") => (list, expect_name) = (Some(&mut touched.dropped), true),
            _ if token.is("IF") || token.is("EXISTS") => {}
            _ if token.is_any(&["CONSTRAINT", "PRIMARY", "UNIQUE", "FOREIGN", "CHECK", "DEFAULT", "INDEX"]) => {
                expect_name = false
            }
            _ if token.is("TRUNCATE") => touched.moved_rows = true,
            _ if token.is("SWITCH")
                && list.is_none()
                && tokens.get(index + 1).is_some_and(|next| next.is("TO") || next.is("PARTITION")) =>
            {
                touched.moved_rows = true;
            }
            _ if token.is(",") => expect_name = true,
            _ => {
                if let (Some(list), Some(name)) = (list.as_mut(), token.name())
                    && std::mem::take(&mut expect_name)
                {
                    list.push(name);
                }
            }
        }
    }
    touched
}

/// Whether the T-SQL uses this name as an identifier or keyword, outside comments and strings.
pub fn mentions(sql: &str, name: &str) -> bool {
    lexer::tokens(sql, Syntax::TSQL).filter_map(|token| token.name()).any(|word| same_name(name, &word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_columns_and_nothing_else() {
        let add = touched(
            "/* add x */ alter table [add].t ADD [a]]b] decimal(9,2) DEFAULT ('x, y'), c int, CONSTRAINT d DEFAULT 0 FOR hidden -- , e",
        );
        assert_eq!(add, Touched { added: vec!["a]b".into(), "c".into()], ..Touched::default() });
        assert_eq!(touched("ALTER TABLE t DROP COLUMN IF EXISTS a, \"b c\"").dropped, ["a", "b c"]);
        assert_eq!(touched("ALTER TABLE t ALTER COLUMN é varchar(9) NOT NULL").altered, ["é"]);
        assert_eq!(touched("ALTER TABLE t DROP CONSTRAINT a, b"), Touched::default());
        assert!(touched("ALTER TABLE t SWITCH PARTITION 2 TO u").moved_rows);
        assert!(!touched("ALTER TABLE switch ADD switch bit").moved_rows);
    }

    #[test]
    fn a_nested_comment_hides_no_column() {
        let statement = "ALTER TABLE t /* a /* b */ don't */ ADD ssn char(9)";
        assert_eq!(touched(statement).added, ["ssn"]);
        assert!(mentions(statement, "SSN") && !mentions(statement, "don"));
    }

    #[test]
    fn any_name_is_found_however_it_is_spelled() {
        let mut rng = fastrand::Rng::with_seed(10);
        for _ in 0..3000 {
            let name: String = (0..rng.usize(1..8))
                .map(|_| rng.choice(["]", "[", "'", "(", ",", "--", "/*", " ADD ", "é"]).unwrap())
                .collect();
            let statement = format!("ALTER TABLE t ADD {} int", crate::sqlserver::quote::bracket(&name));
            assert_eq!(touched(&statement).added, [name]);
        }
    }
}
