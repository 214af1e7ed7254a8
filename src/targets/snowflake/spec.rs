//! The description of Snowflake as a target.

use super::types;
use crate::{
    config::Write,
    lexer::Syntax,
    model::{Code, Engine},
    targets::{
        names::NameRules,
        spec::{Capabilities, Keywords, TargetSpec, TypeTable},
    },
};

pub static SPEC: TargetSpec = TargetSpec {
    engine: Engine::Snowflake,
    check_label: "Snowflake",
    syntax: Syntax::SNOWFLAKE,
    keywords: Keywords {
        true_literal: "TRUE",
        false_literal: "FALSE",
        now: "CURRENT_TIMESTAMP()",
        one_row: ["TOP 1 ", ""],
        state_columns: "TARGET VARCHAR, OWNER VARCHAR, VERSION NUMBER(38,0), STATE VARCHAR, UPDATED_AT TIMESTAMP_TZ(9)",
        progress_columns: "TARGET VARCHAR, TARGET_SCHEMA VARCHAR, TARGET_TABLE VARCHAR, SOURCE_DATABASE VARCHAR, \
            SOURCE_SCHEMA VARCHAR, SOURCE_TABLE VARCHAR, PIPELINE VARCHAR, SINK VARCHAR, \
            COMPLETE_THROUGH TIMESTAMP_TZ(9), UPDATED_AT TIMESTAMP_TZ(9)",
        target_collation: "",
    },
    names: NameRules {
        fold: str::to_uppercase,
        max_length: 255,
        reserved_columns: &[
            "CONSTRAINT",
            "CURRENT_DATE",
            "CURRENT_TIME",
            "CURRENT_TIMESTAMP",
            "CURRENT_USER",
            "LOCALTIME",
            "LOCALTIMESTAMP",
        ],
        ignores_case: false,
    },
    types: TypeTable {
        for_source: types::for_source,
        name: types::type_name,
        can_widen: types::can_widen,
        fit_in_row: |_| true,
    },
    capabilities: Capabilities {
        // Snowflake enforces only NOT NULL, which the sink treats as drift.
        enforces_constraints: false,
        copies_first_load: true,
        merges_with_several_updates: true,
        // Each statement is billed.
        minimizes_statements: true,
        caches_plans_by_text: false,
        spreads_states: true,
        // The manual does not promise that COMMIT fails in an aborted transaction.
        may_lose_commits: true,
        widens_beyond_request: false,
    },
    unsupported_writes: &[(Write::Insert, "write = \"insert\" is for a SQL Server target. Choose another `write`")],
    duplicate_key_codes: &[],
    // A number that is out of range, NULL in a column that is NOT NULL, and a value that is too long.
    is_row_error: |code| matches!(code, Code::Snowflake(100_039 | 100_046 | 100_072 | 100_074 | 100_078 | 100_082)),
};

#[cfg(test)]
mod tests {
    use super::SPEC;

    #[test]
    fn the_set_up_script_creates_the_progress_table_as_the_sink_does() {
        let words: Vec<&str> = include_str!("../../../connect/snowflake-setup.sql").split_whitespace().collect();
        assert!(words.join(" ").contains(&format!("PROGRESS ( {} )", SPEC.keywords.progress_columns)));
    }
}
