//! The distinct statements that the product sent, for a check by Microsoft's parser.

use crate::{session::Argument, sql::ast::Name, store::lock};
use std::io::{self, Write};
use std::{collections::HashSet, fs::File, sync::Mutex};

pub struct StatementLog(Mutex<(File, HashSet<String>)>);

impl StatementLog {
    pub fn open(path: &str) -> io::Result<Self> {
        Ok(Self(Mutex::new((File::options().create(true).append(true).open(path)?, HashSet::new()))))
    }

    pub fn record_call(&self, procedure: &Name, arguments: &[Argument]) {
        let text =
            |at: usize| arguments.get(at).filter(|it| it.ty.kind.has_collation()).map(|it| it.ty.string(&it.value));
        match procedure.last() {
            "sp_executesql" => {
                self.record(text(0).unwrap_or_default(), text(1).filter(|declarations| !declarations.is_empty()))
            }
            _ => self.record(format!("EXEC {procedure}"), None),
        }
    }

    pub fn record(&self, sql: String, declarations: Option<String>) {
        let line = format!("{}\n", serde_json::json!({ "app": "tailrace", "sql": sql, "params": declarations }));
        let (file, seen) = &mut *lock(&self.0);
        if seen.insert(line.clone())
            && let Err(error) = file.write_all(line.as_bytes())
        {
            eprintln!("mssql-sim: cannot write the statement log: {error}");
        }
    }
}
