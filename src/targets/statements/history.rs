//! The write mode `history`: one row for each version of a row.
//!
//! A key's events are lined up behind its last two stored versions, and the versions are computed from that sequence.
//! So the result does not depend on where batches were cut, and a replay arrives at the same versions as the first
//! load. A version is identified by its first `seq`.
//!
//! A snapshot can read a row after changes that the stream has yet to deliver. The key's next change reveals that in
//! one of three ways: it is an insert, or its before image differs from the snapshot row, or it has no before image and
//! was committed before the row was read. Such a snapshot row is withdrawn, and the version before it ends with the
//! change instead.

use super::{
    fragments::{any, insert, later, list, set},
    sql::Sql,
    staging::{Contents, StagingTable},
    tenants::{self, DATABASE_CELL},
};
use crate::targets::{
    batch::{BEFORE_IMAGE, StagedColumn},
    names::{CURRENT, DELETED, FIRST_SEQ, OP, SEQ, SYNCED_AT, VALID_FROM, VALID_TO},
    state::TableState,
};

pub fn merge_versions(sql: &Sql, state: &TableState, staging: &StagingTable<'_>) -> String {
    let metadata = [
        (DELETED, sql.flag("s.ENDED IS NOT NULL").as_str()),
        (SEQ, "s.FINAL_SEQ"),
        (SYNCED_AT, sql.now()),
        (OP, "s.OP"),
        (FIRST_SEQ, "s.SEQ"),
        (VALID_FROM, "s.VALID_FROM"),
        (VALID_TO, "s.VALID_TO"),
        (CURRENT, &sql.flag("s.VALID_TO IS NULL")),
    ]
    .map(|(name, value)| (name.to_owned(), value.to_owned()));
    let (is_due, updates) = match staging.contents {
        Contents::Replay => (
            format!("({} OR {})", sql.changes_metadata(state.write, &metadata), staging.changes_values("s.SEQ")),
            set(staging.updates("s.SEQ", None).chain(metadata.clone())),
        ),
        _ => (sql.changes_metadata(state.write, &metadata), set(metadata.iter().cloned())),
    };
    let rest = format!(
        "{} AND t.{FIRST_SEQ} = s.SEQ WHEN MATCHED AND s.IS_VOID = 1 THEN DELETE \
         WHEN MATCHED AND {is_due} THEN UPDATE SET {updates} WHEN NOT MATCHED AND s.IS_VOID = 0 THEN {}",
        staging.same_key(state),
        insert(staging.values().chain(metadata))
    );
    let (with, versions) = versions(sql, state, staging);
    sql.merge(&sql.table(&state.target), &with, &versions, &rest)
}

/// A WITH clause and a query that give each key's versions from its last two stored ones on. Stored versions that turn
/// out not to be versions any more are included, with `IS_VOID` set.
///
/// | Step | Gives |
/// |---|---|
/// | `tr_stored`, `tr_touched` | the staged keys' stored versions: the last two before the horizon, and all later |
/// | `tr_lined_up`, `tr_unseen` | those two versions, and the events that they do not include yet |
/// | `tr_judged` | for each row, whether a sweep ended it, and whether it is a snapshot row ahead of the stream |
/// | `tr_compared` | the rows without before images and withdrawn snapshot rows, each compared with the previous one |
/// | `tr_numbered`, `tr_folded` | one row for each version, from a run of rows with the same values |
/// | `tr_timed` | each version with its start time |
fn versions(sql: &Sql, state: &TableState, staging: &StagingTable<'_>) -> (String, String) {
    let (target, events, cells) = (sql.table(&state.target), &staging.from, staging.cells());
    let by_key = format!("PARTITION BY {}", staging.by_key(""));
    // A before image sorts ahead of its event.
    let in_order = format!("{by_key} ORDER BY SEQ, OP");
    let (next, previous) =
        (|cell: &str| format!("LEAD({cell}) OVER ({in_order})"), |cell: &str| format!("LAG({cell}) OVER ({in_order})"));
    let whether = |condition: &str| format!("CASE WHEN {condition} THEN 1 ELSE 0 END");
    let values = || staging.named().filter(|(column, ..)| !column.in_key);
    // The horizon is the `seq` from which a key's stored versions are computed again from the events. In a replay it is
    // that of the key's first replayed event. In any other load it lies beyond every stored version.
    let horizon = if staging.contents == Contents::Replay { "MIN(SEQ)".to_owned() } else { i64::MAX.to_string() };

    let stored = format!(
        "SELECT {}, t.{FIRST_SEQ} AS SEQ, t.{SEQ} AS LAST_SEQ, t.{OP} AS OP, t.{VALID_FROM} AS BEGAN, \
         CASE WHEN {} THEN t.{VALID_TO} END AS DELETED_AT, s.HORIZON \
         FROM (SELECT {}, {horizon} AS HORIZON FROM {events} AS p GROUP BY {}) AS s JOIN {target} AS t ON {}",
        list(staging.named().map(|(column, cell, name)| format!("{} AS {cell}", staging.stored(column, &name)))),
        sql.is(&format!("t.{DELETED}")),
        staging.key_cells(""),
        staging.by_key(""),
        staging.same_key(state)
    );
    let touched = format!(
        "SELECT * FROM (SELECT *, ROW_NUMBER() OVER ({by_key}, {} ORDER BY SEQ DESC) AS PLACE FROM tr_stored) AS q \
         WHERE SEQ >= HORIZON OR PLACE <= 2",
        whether("SEQ < HORIZON")
    );
    let lined_up = format!(
        "SELECT {cells}, SEQ, CASE WHEN LAST_SEQ < HORIZON THEN LAST_SEQ ELSE SEQ END AS SEEN_SEQ, OP, BEGAN, \
         1 AS IS_STORED, CASE WHEN LAST_SEQ < HORIZON THEN DELETED_AT END AS SWEPT_AT, \
         NULL AS SWEEP_END, NULL AS CORRECTS_SINCE FROM tr_touched WHERE SEQ < HORIZON \
         UNION ALL SELECT {cells}, SEQ, SEQ, OP, COMMITTED_AT, 0, SWEPT_AT, SWEEP_END, CORRECTS_SINCE FROM {events} AS p"
    );
    let unseen = format!(
        "SELECT * FROM (SELECT *, MAX(CASE WHEN IS_STORED = 1 THEN SEEN_SEQ END) OVER ({by_key}) AS SEEN FROM tr_lined_up) AS q \
         WHERE IS_STORED = 1 OR SEEN IS NULL OR SEQ > SEEN"
    );
    // A before image can have NULL in place of a value that its row had. So in a nullable column, a NULL counts as a
    // difference only if the change was committed before the snapshot read the row.
    let next_differs =
        any(values().filter(|(column, ..)| is_in_before_image(state, column)).map(|(column, cell, _)| {
            let is_nullable = state.shape.column(column.column_id).is_none_or(|source| source.nullable);
            let or_earlier = if is_nullable { format!(" OR {} < BEGAN", next("BEGAN")) } else { String::new() };
            let differs = staging.differs(column, &next("SEQ"), &next(&cell), &cell);
            format!("({} IS NOT NULL{or_earlier}) AND ({differs})", next(&cell))
        }));
    // A replay gives each batch its own database's start.
    let reload_start =
        tenants::reload_start(sql, state, Some(DATABASE_CELL)).filter(|_| staging.contents != Contents::Replay);
    let was_ahead = format!(
        "OP = 'r' AND SEEN_SEQ = SEQ AND SEQ >= {} AND ({op} = 'c' OR {op} = '{BEFORE_IMAGE}' AND {next_differs} \
         OR {op} IN ('u', 'd') AND {} < BEGAN)",
        next("CORRECTS_SINCE") + &reload_start.map(|start| format!(" AND SEQ >= {start}")).unwrap_or_default(),
        next("BEGAN"),
        op = next("OP")
    );
    let judged = format!(
        "SELECT *, CASE WHEN {} < SWEEP_END THEN NULL ELSE SWEPT_AT END AS GONE_AT, {} AS WAS_AHEAD FROM tr_unseen",
        next("SEQ"),
        whether(&was_ahead)
    );
    let compared = format!(
        "SELECT *, {} AS FOLLOWS_ROW, {} AS IS_DIFFERENT \
         FROM tr_judged WHERE OP <> '{BEFORE_IMAGE}' AND NOT (WAS_AHEAD = 1 AND GONE_AT IS NULL)",
        whether(&format!("{} <> 'd' AND {} IS NULL", previous("OP"), previous("GONE_AT"))),
        whether(&any(values().map(|(column, cell, _)| staging.differs(column, "SEQ", &cell, &previous(&cell)))))
    );
    let begins = "OP <> 'd' AND (IS_STORED = 1 OR IS_DIFFERENT = 1 OR FOLLOWS_ROW = 0)";
    let numbered = format!(
        "SELECT *, MAX(CASE WHEN {begins} THEN SEQ END) OVER ({in_order} ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW) \
         AS BEGUN_BY FROM tr_compared WHERE OP <> 'd' OR FOLLOWS_ROW = 1"
    );
    let folded = format!(
        "SELECT * FROM (SELECT {cells}, SEQ, OP, BEGAN, MAX(SEEN_SEQ) OVER ({by_key}, BEGUN_BY) AS FINAL_SEQ, \
         MAX(CASE WHEN OP = 'd' THEN BEGAN ELSE GONE_AT END) OVER ({by_key}, BEGUN_BY) AS ENDED, \
         ROW_NUMBER() OVER ({by_key}, BEGUN_BY ORDER BY SEQ) AS PLACE FROM tr_numbered) AS q WHERE PLACE = 1"
    );
    // Snapshot times and commit times come from different clocks, so this keeps a version from beginning before
    // the previous one has ended.
    let so_far =
        format!("MAX({}) OVER ({in_order} ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)", later("ENDED", "BEGAN"));
    let timed = format!("SELECT *, {} AS VALID_FROM FROM tr_folded", later(&so_far, "BEGAN"));
    let with = format!(
        "WITH tr_stored AS ({stored}), tr_touched AS ({touched}), tr_lined_up AS ({lined_up}), tr_unseen AS ({unseen}), \
         tr_judged AS ({judged}), tr_compared AS ({compared}), tr_numbered AS ({numbered}), tr_folded AS ({folded}), \
         tr_timed AS ({timed}) "
    );
    let versions = format!(
        "SELECT {cells}, SEQ, FINAL_SEQ, OP, VALID_FROM, CASE WHEN ENDED IS NULL THEN {} ELSE {} END AS VALID_TO, \
         ENDED, 0 AS IS_VOID FROM tr_timed \
         UNION ALL SELECT {cells}, SEQ, NULL, NULL, NULL, NULL, NULL, 1 FROM tr_touched AS o \
         WHERE NOT EXISTS (SELECT 1 FROM tr_timed AS v WHERE v.SEQ = o.SEQ AND {})",
        next("VALID_FROM"),
        later("ENDED", "VALID_FROM"),
        staging.same_cells("v", "o")
    );
    (with, versions)
}

/// Whether before images have the column's value. They lack `text`, `ntext` and `image` values, and hashes of those.
fn is_in_before_image(state: &TableState, column: &StagedColumn) -> bool {
    let source = state.loaded().find(|(_, target)| target.name == column.name);
    !source.map_or(column.sql_type, |(source, _)| source.source_type()).is_legacy_large()
}
