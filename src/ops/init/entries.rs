//! Chooses the best mode for each table, and writes the `[[tables]]` entries of a new pipeline file.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use toml::Value;

use super::toml_keys::{lines, table};
use crate::{
    config::Tables,
    model::{Result, SqlType, TableName, cursor::Mode, finding::Finding},
    source::preflight::{self, mode::is_turned_off},
    sqlserver::{
        Server,
        catalog::{self, Database, Entry, LiveTable},
        platform::Platform,
    },
};

/// A table with more rows is refreshed daily, and not hourly.
const SMALL_ROWS: u64 = 1_000_000;
/// More tables than this with the same stream in one schema are written as a pattern.
const FEW_TABLES: usize = 8;

type Keys = Vec<(&'static str, Value)>;

pub struct Entries {
    pub text: String,
    pub summary: String,
    pub tables: usize,
}

struct Choice {
    name: TableName,
    keys: Keys,
    mode: Mode,
    remarks: Vec<String>,
    /// A DBA has to turn the mode on, or to grant something.
    needs_dba: bool,
    /// How many blocking findings no statement of a DBA could fix.
    lasting_problems: usize,
    /// The same for findings that do not block.
    lasting_notes: usize,
}

/// `wanted` is the mode for every table that can have it.
pub async fn choose(server: &Server, database: &Database, wanted: Option<Mode>) -> Result<Entries> {
    let tables = catalog::list(server).await?.into_values().filter(|entry| !entry.is_view && !entry.may_be_scratch());
    let choices = try_join_all(tables.map(|entry| best(server, database, entry, wanted)).collect::<Vec<_>>()).await?;
    if choices.is_empty() {
        return Ok(Entries {
            text: "# This login sees no table yet. Narrow the name, such as \"Sales.*\"; `tailrace check --sql` writes the grants.\n\
                   [[tables]]\nname = \"*\"\n"
                .to_owned(),
            summary: format!("the login sees no table in {}, so the file selects all tables", database.name),
            tables: 0,
        });
    }
    let mut counts = BTreeMap::<String, usize>::new();
    choices.iter().for_each(|choice| *counts.entry(choice.mode.to_string()).or_default() += 1);
    let counts: Vec<String> = counts.iter().map(|(mode, count)| format!("{count} by {mode}")).collect();
    let schemas = choices.chunk_by(|a, b| a.name.schema == b.name.schema);
    let mut entries: Vec<String> = schemas.flat_map(|schema| schema_entries(schema, wanted)).collect();
    let mut summary = format!("{} tables, {}", choices.len(), counts.join(", "));
    if let count @ 1.. = choices.iter().filter(|choice| choice.needs_dba).count() {
        let note =
            format!("A DBA has to prepare {count} of the tables first. For the script, run `tailrace check --sql`");
        entries.insert(0, format!("# {note}.\n"));
        summary += &format!(".\n{note}");
    }
    Ok(Entries { text: entries.join("\n"), summary, tables: choices.len() })
}

fn schema_entries(choices: &[Choice], wanted: Option<Mode>) -> Vec<String> {
    let plain = |mode| choices.iter().filter(move |choice| choice.mode == mode && choice.remarks.is_empty()).count();
    let common = [Mode::Cdc, Mode::ChangeTracking].into_iter().find(|mode| plain(*mode) > FEW_TABLES);
    let mut entries = Vec::new();
    if let Some(mode) = common {
        let mut keys = vec![("name", choices[0].name.whole_schema().into())];
        keys.extend((wanted.is_some() || mode != Mode::Cdc).then(|| ("mode", mode.to_string().into())));
        let (count, name) = (plain(mode), if mode == Mode::Cdc { "CDC" } else { "Change Tracking" });
        entries.push(format!(
            "# {count} tables by {name}, and any that are made later. Later entries refine this one.\n[[tables]]\n{}",
            lines(&keys)
        ));
    }
    for choice in choices.iter().filter(|choice| Some(choice.mode) != common || !choice.remarks.is_empty()) {
        let remarks: String =
            choice.remarks.iter().map(|remark| format!("# {}\n", remark.replace(char::is_control, " "))).collect();
        entries.push(format!("{remarks}[[tables]]\n{}", lines(&choice.keys)));
    }
    entries
}

/// Prefers `wanted`, then the streams that are on already, then those that a DBA can turn on. A table is polled only if
/// it can have neither CDC nor Change Tracking.
async fn best(server: &Server, database: &Database, entry: Entry, wanted: Option<Mode>) -> Result<Choice> {
    let live = catalog::describe(server, entry).await?;
    let has_cdc = database.server_info.platform != Platform::Express;
    let streams = [Mode::Cdc, Mode::ChangeTracking].into_iter().filter(|mode| has_cdc || *mode != Mode::Cdc);
    let (off, on): (Vec<Mode>, Vec<Mode>) = streams.partition(|mode| is_turned_off(&live, *mode));
    let (mut tried, mut passed_over) = (Vec::new(), Vec::new());
    let fallbacks = off.into_iter().chain([Mode::Watermark, Mode::FullRefresh]).map(|mode| vec![mode]);
    for modes in [Vec::from_iter(wanted), on].into_iter().chain(fallbacks) {
        let first = tried.len();
        for mode in modes {
            match keys_for(&live, mode, wanted == Some(mode)) {
                Some((keys, remark)) => {
                    let mut choice = evaluate(server, database, &live, keys).await?;
                    choice.remarks.splice(..0, remark);
                    tried.push(choice);
                }
                None if wanted == Some(mode) => {
                    passed_over.push(format!("Not {mode}: {}", preflight::watermark_candidates(&live)))
                }
                None => {}
            }
        }
        let workable = (first..tried.len()).filter(|index| tried[*index].lasting_problems == 0);
        if let Some(index) = workable.min_by_key(|index| tried[*index].lasting_notes) {
            let mut choice = tried.swap_remove(index);
            choice.remarks.splice(..0, passed_over);
            return Ok(choice);
        }
        let reason = |choice: &Choice| Some(format!("Not {}: {}", choice.mode, choice.remarks.first()?));
        passed_over.extend(
            tried[first..].iter().filter_map(reason).filter(|it| !passed_over.contains(it)).collect::<Vec<_>>(),
        );
    }
    Ok(tried.into_iter().min_by_key(|choice| choice.lasting_problems).expect("a full refresh has been tried"))
}

/// The keys that set a mode, and a remark on them. Unless it is asked for, only a rowversion is chosen as a watermark:
/// with a time or an identity, only the application knows whether every write advances it.
fn keys_for(live: &LiveTable, mode: Mode, is_asked_for: bool) -> Option<(Keys, Option<String>)> {
    let mut keys: Keys = vec![("mode", mode.to_string().into())];
    let remark = match mode {
        Mode::Watermark => {
            let column = *preflight::watermark_columns(live).first()?;
            let is_rowversion = column.sql_type == Some(SqlType::RowVersion);
            if !is_asked_for && (!is_rowversion || live.unique_indexes.is_empty()) {
                return None;
            }
            keys.push(("watermark", column.name.as_str().into()));
            Some(match is_rowversion {
                true => {
                    "Its rowversion shows inserts and updates, and a read of the whole table finds deletes".to_owned()
                }
                false => format!(
                    "A write that does not raise {} arrives only with the next read of the whole table",
                    column.name
                ),
            })
        }
        Mode::FullRefresh => {
            keys.push(("interval", if live.estimated_rows > SMALL_ROWS { "24h" } else { "1h" }.into()));
            (!is_asked_for).then(|| {
                format!("Read whole each time. For mode = \"watermark\", {}", preflight::watermark_candidates(live))
            })
        }
        _ => None,
    };
    Some((keys, remark))
}

/// Runs the checks of `tailrace check` on the table as if it had these keys.
async fn evaluate(server: &Server, database: &Database, live: &LiveTable, mut keys: Keys) -> Result<Choice> {
    let name = live.entry.name.clone();
    keys.insert(0, ("name", name.to_string().into()));
    let entry: Tables = Value::Array(vec![table(&keys).into()]).try_into().expect("our own entry is valid");
    let options = entry.select([&name]).remove(&name).expect("an entry selects its table");
    let mut inspection = preflight::inspect_whole(server, database, live.clone(), &options, None).await?;
    inspection.findings.sort_by_key(|finding| !finding.blocks());
    let is_fixable = |finding: &Finding| finding.needs_lookup || !finding.statements.is_empty();
    let lasting = |blocks| {
        inspection.findings.iter().filter(|finding| !is_fixable(finding) && finding.blocks() == blocks).count()
    };
    // The file says once, at its top, that a DBA has work to do.
    let is_for_dba = |finding: &Finding| finding.blocks() && is_fixable(finding);
    let remarked = inspection.findings.iter().filter(|finding| !is_for_dba(finding));
    Ok(Choice {
        name,
        keys,
        mode: inspection.mode,
        remarks: remarked.map(|finding| finding.text.clone()).collect(),
        needs_dba: inspection.findings.iter().any(is_for_dba),
        lasting_problems: lasting(true),
        lasting_notes: lasting(false),
    })
}
