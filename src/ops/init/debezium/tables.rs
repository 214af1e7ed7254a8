//! Converts a connector's lists of tables and columns. Those are regular expressions, so they are matched against the
//! catalog, and the file names what they match now.

use futures_util::future::try_join_all;
use regex::{RegexSet, RegexSetBuilder};
use toml::Value;

use super::settings::Settings;
use crate::{
    model::{Error, Result, SqlType},
    ops::init::{entries::Entries, toml_keys::lines},
    sqlserver::{
        Server,
        catalog::{self, LiveTable},
    },
};

/// Matches as Debezium does: the whole name, in any case.
fn expressions(setting: &str, list: &[impl AsRef<str>]) -> Result<RegexSet> {
    let anchored = list.iter().map(|expression| format!("^(?:{})$", expression.as_ref()));
    RegexSetBuilder::new(anchored).case_insensitive(true).build().map_err(|_| {
        Error::usage(format!(
            "cannot read a regular expression in `{setting}`. Lookaround and backreferences are not supported, \
             so list the names"
        ))
    })
}

/// Fails for a list that cannot be read, since ignoring it could publish what it withholds.
fn take_expressions(settings: &mut Settings, name: &str) -> Result<RegexSet> {
    let list = settings.take_list(name);
    match settings.names_from(name).iter().any(|left| left == name) {
        true => Err(Error::usage(format!("`{name}` comes from a config provider. Put its value into the JSON"))),
        false => expressions(name, &list),
    }
}

struct ColumnRules {
    included: RegexSet,
    /// The excluded columns, and those that the connector masks or truncates.
    withheld: Vec<RegexSet>,
    /// For each item of `message.key.columns`: its tables, and their key's columns in order.
    keys: Vec<(RegexSet, Vec<RegexSet>)>,
}

impl ColumnRules {
    fn take(settings: &mut Settings) -> Result<ColumnRules> {
        let mut withheld = vec![take_expressions(settings, "column.exclude.list")?];
        for name in [settings.names_from("column.mask."), settings.names_from("column.truncate.")].concat() {
            withheld.push(take_expressions(settings, &name)?);
            // A hashing mask has its salt in its name.
            let name = name.split(".with.salt").next().unwrap_or_default().to_owned();
            settings.remark(format!("{name} cannot be carried over, so its columns are in exclude_columns"));
        }
        if withheld.iter().any(|set| set.patterns().iter().any(|it| it.contains(['*', '+']))) {
            settings.remark("exclude_columns has the columns that match now. One that is added later is published");
        }
        let (name, mut keys) = ("message.key.columns", Vec::new());
        for (tables, columns) in settings.take(name).unwrap_or_default().split(';').filter_map(|it| it.split_once(':'))
        {
            let columns: Result<_> = columns.split(',').map(|column| expressions(name, &[column.trim()])).collect();
            keys.push((expressions(name, &[tables.trim()])?, columns?));
        }
        Ok(ColumnRules { included: take_expressions(settings, "column.include.list")?, withheld, keys })
    }

    fn entry(&self, live: &LiveTable) -> String {
        let table = qualified(&live.entry);
        let matching = |set: &RegexSet, prefix: &str| -> Vec<String> {
            live.columns.iter().map(|it| it.name.clone()).filter(|it| set.is_match(&format!("{prefix}{it}"))).collect()
        };
        let own_keys = self.keys.iter().filter(|(tables, _)| tables.is_match(&table)).flat_map(|(_, columns)| columns);
        let lists: [(&str, Vec<String>); 3] = [
            ("key", own_keys.flat_map(|set| matching(set, "")).collect()),
            ("columns", matching(&self.included, &format!("{table}."))),
            ("exclude_columns", self.withheld.iter().flat_map(|set| matching(set, &format!("{table}."))).collect()),
        ];
        let mut keys: Vec<(&str, Value)> = vec![("name", live.entry.name.to_string().into()), ("mode", "cdc".into())];
        // An include list that matches none of a table's columns must not come to mean all of them.
        let is_needed =
            |(key, names): &(&str, Vec<String>)| !names.is_empty() || *key == "columns" && !self.included.is_empty();
        keys.extend(lists.into_iter().filter(is_needed).map(|(key, names)| (key, names.into())));
        format!("[[tables]]\n{}", lines(&keys))
    }
}

fn qualified(entry: &catalog::Entry) -> String {
    format!("{}.{}", entry.name.schema, entry.name.name)
}

pub async fn choose(server: &Server, settings: &mut Settings) -> Result<Entries> {
    let (included, excluded) =
        (take_expressions(settings, "table.include.list")?, take_expressions(settings, "table.exclude.list")?);
    let is_selected = |name: &str| (included.is_empty() || included.is_match(name)) && !excluded.is_match(name);
    let entries =
        catalog::list(server).await?.into_values().filter(|entry| entry.has_cdc && is_selected(&qualified(entry)));
    let tables = try_join_all(entries.map(|entry| catalog::describe(server, entry)).collect::<Vec<_>>()).await?;
    if tables.is_empty() {
        return Err(Error::process("this login sees no table that has CDC on and that the connector's lists select"));
    }
    if tables.iter().flat_map(|live| &live.columns).any(|column| column.sql_type == Some(SqlType::Variant)) {
        settings.remark(
            "Debezium leaves sql_variant columns out, and Tailrace stops a table at such a value. Set \
             sql_variant_as_string = true, or put them in exclude_columns",
        );
    }
    let rules = ColumnRules::take(settings)?;
    let entries: Vec<String> = tables.iter().map(|live| rules.entry(live)).collect();
    let text =
        format!("# The tables that the connector captures now. Add any that get CDC later.\n{}", entries.join("\n"));
    Ok(Entries { text, summary: format!("{} tables by cdc", tables.len()), tables: tables.len() })
}
