//! The description of SQL Server as a target.

use super::types;
use crate::{
    lexer::Syntax,
    model::{Code, Engine},
    targets::{
        names::NameRules,
        spec::{Capabilities, Keywords, TargetSpec, TypeTable},
    },
};

pub static SPEC: TargetSpec = TargetSpec {
    engine: Engine::SqlServer,
    // The report already has a heading for SQL Server, as the source.
    check_label: "target",
    syntax: Syntax::TSQL,
    keywords: Keywords {
        true_literal: "1",
        false_literal: "0",
        now: "SYSDATETIMEOFFSET()",
        one_row: ["TOP 1 ", ""],
        state_columns: "TARGET nvarchar(450) COLLATE Latin1_General_BIN2 NOT NULL PRIMARY KEY, \
            OWNER nvarchar(64) NOT NULL, VERSION bigint NOT NULL, STATE nvarchar(max) NOT NULL, \
            UPDATED_AT datetimeoffset(7) NOT NULL",
        progress_columns: "TARGET nvarchar(450) COLLATE Latin1_General_BIN2 NOT NULL, \
            TARGET_SCHEMA nvarchar(128) NOT NULL, TARGET_TABLE nvarchar(128) NOT NULL, \
            SOURCE_DATABASE nvarchar(256) COLLATE Latin1_General_BIN2 NOT NULL, SOURCE_SCHEMA nvarchar(128) NOT NULL, \
            SOURCE_TABLE nvarchar(128) NOT NULL, PIPELINE nvarchar(256) NOT NULL, SINK nvarchar(256) NOT NULL, \
            COMPLETE_THROUGH datetimeoffset(7) NULL, UPDATED_AT datetimeoffset(7) NOT NULL, \
            PRIMARY KEY NONCLUSTERED (TARGET, SOURCE_DATABASE)",
        target_collation: " COLLATE Latin1_General_BIN2",
    },
    names: NameRules { fold: str::to_owned, max_length: 128, reserved_columns: &[], ignores_case: true },
    types: TypeTable {
        for_source: types::for_source,
        name: types::type_name,
        can_widen: types::can_widen,
        fit_in_row: types::fit_in_row,
    },
    capabilities: Capabilities {
        enforces_constraints: true,
        // A MERGE costs no more than a copy, and an adopted table may have a unique index.
        copies_first_load: false,
        merges_with_several_updates: false,
        minimizes_statements: false,
        caches_plans_by_text: true,
        spreads_states: false,
        may_lose_commits: false,
        // A Unicode column stays Unicode when it is widened.
        widens_beyond_request: true,
    },
    unsupported_writes: &[],
    // From a unique index, and from a unique or primary key constraint.
    duplicate_key_codes: &[Code::SqlServer(2601), Code::SqlServer(2627)],
    // A value that does not convert or fit, a row or a key that is too wide, NOT NULL, a constraint, a unique index, and
    // a trigger that rolls back or raises an error of its own.
    is_row_error: |code| {
        matches!(
            code,
            Code::SqlServer(
                220 | 232 | 245 | 2628 | 8115 | 8152 | 511 | 1946 | 515 | 547 | 2601 | 2627 | 3609 | 50_000..
            )
        )
    },
};
