//! Changes the source, and records each change in the ledger.

use std::{collections::BTreeMap, ops::Range};

use fastrand::Rng;

use super::{
    ledger::{Ledger, TableLedger, now_ms},
    rig::Table,
};
use crate::harness::{Query, SqlSession};

/// The key of the row that shows how far the target has come. Only [`Writer::mark`] changes it.
pub const MARKER: i64 = 0;
/// How many keys of a small table are in play at once.
const WINDOW: i64 = 24;

pub enum Edit {
    /// Of the keys that are free.
    Insert,
    Update,
    Delete,
    /// Adds this to each key, in one statement. Nothing happens if a row is in the way.
    Move(i64),
}

pub struct Writer {
    pub ledger: Ledger,
    /// Further columns, by table. Each write sets them to the number of its transaction.
    pub spare_columns: BTreeMap<&'static str, Vec<String>>,
    session: SqlSession,
    statements: Vec<String>,
    walked: i64,
}

impl Writer {
    pub fn new(session: SqlSession) -> Writer {
        Writer { ledger: Ledger::default(), spare_columns: BTreeMap::new(), session, statements: Vec::new(), walked: 0 }
    }

    /// The number of the next transaction.
    pub fn transaction(&self) -> usize {
        self.ledger.times.len()
    }

    pub fn table(&mut self, table: &Table) -> &mut TableLedger {
        self.ledger.tables.entry(table.name).or_default()
    }

    /// Adds a statement to the next transaction.
    pub fn edit(&mut self, table: &Table, keys: Range<i64>, edit: Edit) -> &mut Writer {
        let (name, transaction) = (table.name, self.transaction());
        let spares = self.spare_columns.get(name).into_iter().flatten();
        let spares: String = spares.map(|column| format!(", {column} = {transaction}")).collect();
        let spares = spares + table.mode.stamp();
        let filter = format!("WHERE id >= {} AND id < {}", keys.start, keys.end);
        let ledger = self.table(table);
        let (live, free): (Vec<i64>, Vec<i64>) = keys.clone().partition(|key| ledger.live(*key).is_some());
        let is_taken = |key: i64| key <= MARKER || !keys.contains(&key) && ledger.live(key).is_some();
        let statements = match edit {
            Edit::Insert => {
                let note = |key: i64| format!("REPLICATE(CAST('{}' AS varchar(max)), {})", key % 10, table.note_bytes);
                let row = |key: &i64| format!("({key}, {}, {})", ledger.write(*key, transaction), note(*key));
                let rows: Vec<String> = free.iter().map(row).collect();
                rows.chunks(1000)
                    .map(|rows| format!("INSERT {name} (id, n, note) VALUES {}", rows.join(", ")))
                    .collect()
            }
            Edit::Update => {
                live.iter().for_each(|key| _ = ledger.write(*key, transaction));
                vec![format!("UPDATE {name} SET n = n + 1{spares} {filter}")]
            }
            Edit::Delete | Edit::Move(_) if !table.mode.sees_deletes() => Vec::new(),
            Edit::Delete => {
                live.iter().for_each(|key| ledger.delete(*key, transaction));
                vec![format!("DELETE {name} {filter}")]
            }
            Edit::Move(by) if live.is_empty() || live.iter().any(|key| is_taken(key + by)) => Vec::new(),
            Edit::Move(by) => {
                live.iter().for_each(|key| ledger.delete(*key, transaction));
                let case = |key: &i64| format!("WHEN {key} THEN {} ", ledger.write(key + by, transaction));
                let cases: String = live.iter().map(case).collect();
                vec![format!("UPDATE {name} SET id = id + ({by}), n = CASE id {cases}END{spares} {filter}")]
            }
        };
        self.statements.extend(statements);
        self
    }

    pub fn commit(&mut self) {
        let (began, statements) = (now_ms(), std::mem::take(&mut self.statements));
        self.session.execute(&format!("BEGIN TRANSACTION; {} COMMIT", statements.join("; ")));
        self.ledger.times.push(began..now_ms());
    }

    /// Returns the marker's new counter.
    pub fn mark(&mut self, table: &Table) -> i64 {
        self.edit(table, MARKER..MARKER + 1, Edit::Update).commit();
        self.table(table).live(MARKER).expect("the marker stays")
    }

    /// One random transaction of a few statements, on any of the tables.
    pub fn walk(&mut self, tables: &[Table], rng: &mut Rng) {
        self.walked += 1;
        if rng.u8(..20) == 0 {
            let (table, keys) = self.pick(tables, rng);
            let update = format!("UPDATE {} SET n = -1 WHERE id >= {} AND id < {}", table.name, keys.start, keys.end);
            return self.session.execute(&format!("BEGIN TRANSACTION; {update}; ROLLBACK"));
        }
        for _ in 0..rng.usize(1..=4) {
            let (table, keys) = self.pick(tables, rng);
            let edit = match rng.u8(..10) {
                0..3 => Edit::Insert,
                3..6 => Edit::Update,
                6 => Edit::Delete,
                _ => Edit::Move([1, 1, -1, 7][rng.usize(..4)]),
            };
            self.edit(table, keys, edit);
        }
        self.commit();
    }

    /// In a small table the keys in play move on, so that no later write can cover up a lost one.
    fn pick<'a>(&self, tables: &'a [Table], rng: &mut Rng) -> (&'a Table, Range<i64>) {
        let table = &tables[rng.usize(..tables.len())];
        let start = match table.rows > WINDOW {
            true => rng.i64(1..table.rows),
            false => self.walked / 16 + rng.i64(1..WINDOW),
        };
        (table, start..start + rng.i64(1..=5))
    }
}
