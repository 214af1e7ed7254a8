//! Groups: the tables that commit in one transaction of the target, so that no reader sees them apart.
//!
//! Tables are in one group if they have the same `group` setting, or if a foreign key ties their targets. Both ties
//! are transitive. `grouping` finds the ties of a running sink.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    config::{Pipeline, TableOptions},
    kafka::journal::Published,
    model::{
        Error, Result, TableName,
        cursor::Mode,
        sharding::{Assignor, Ownership},
    },
    targets::{
        constraints::{ForeignKey, LoadedTargets},
        key_graph::KeyGraph,
    },
};

#[derive(Debug, PartialEq)]
pub struct Group {
    /// For messages, such as "the group `sales`".
    pub name: String,
    /// The source tables, parents first.
    pub members: Vec<TableName>,
    pub has_foreign_keys: bool,
    /// The members' `group` settings.
    settings: BTreeSet<String>,
    /// What is hashed to pick the group's process. For a named group it is the name, so that a new member does not move
    /// the group.
    shard_key: TableName,
}

#[derive(Clone, Debug, Default)]
pub struct Groups {
    by_member: BTreeMap<TableName, Arc<Group>>,
    /// All enabled foreign keys that the target's database had when these groups were formed.
    pub(super) keys: Arc<[ForeignKey]>,
}

/// A foreign key that changes no group makes no difference.
impl PartialEq for Groups {
    fn eq(&self, other: &Groups) -> bool {
        self.by_member == other.by_member
    }
}

impl Groups {
    /// Groups `tables` by their settings, and by those of the enabled `keys` that the sink can honour.
    pub fn new(tables: &BTreeMap<TableName, TableOptions>, targets: &LoadedTargets, keys: Vec<ForeignKey>) -> Groups {
        let by_keys: KeyGraph<'_> = keys.iter().filter_map(|key| targets.tied_by(key)).collect();
        let (mut ties, mut first_members) = (by_keys.clone(), BTreeMap::new());
        for (table, options) in tables {
            if let Some(name) = &options.group {
                ties.add(table, first_members.entry(name).or_insert(table));
            }
        }
        let mut by_member = BTreeMap::new();
        for members in ties.components() {
            let settings = members.iter().filter_map(|table| tables.get(table)?.group.as_deref()).collect();
            let group = Arc::new(Group::new(by_keys.parents_first(&members), &settings, &by_keys));
            by_member.extend(members.into_iter().map(|table| (table.clone(), group.clone())));
        }
        Groups { by_member, keys: keys.into() }
    }

    pub fn of(&self, table: &TableName) -> Option<&Arc<Group>> {
        self.by_member.get(table)
    }

    /// Each group once.
    pub fn all(&self) -> impl Iterator<Item = &Arc<Group>> {
        self.by_member.iter().filter(|(table, group)| group.members[0] == **table).map(|(_, group)| group)
    }

    /// What this process does with the table. One process owns a whole group.
    pub fn ownership(&self, assignor: &Assignor, table: &TableName) -> Ownership {
        match self.of(table) {
            Some(group) => assignor.joint_ownership(&group.shard_key, &group.members),
            None => assignor.ownership(table),
        }
    }
}

impl Group {
    /// `settings` are the members' `group` values. There are several if a foreign key joins two named groups.
    fn new(members: Vec<&TableName>, settings: &BTreeSet<&str>, by_keys: &KeyGraph<'_>) -> Group {
        let (name, shard_key) = match settings.first() {
            Some(first) => {
                let quoted: Vec<String> = settings.iter().map(|name| format!("`{name}`")).collect();
                (format!("the group {}", quoted.join(" + ")), TableName::new("", *first))
            }
            None => (format!("the foreign key group of {}", members[0]), members[0].clone()),
        };
        let has_foreign_keys = members.iter().any(|table| by_keys.contains(table));
        let settings = settings.iter().map(|name| (*name).to_owned()).collect();
        Group { name, members: members.into_iter().cloned().collect(), has_foreign_keys, settings, shard_key }
    }

    /// Whether a source has named a table that belongs in this group since it was formed. The group must then not
    /// commit, though the cut may already include that source.
    pub fn lacks_member(&self, pipeline: &Pipeline, published: &Published) -> bool {
        if self.settings.is_empty() {
            return false;
        }
        let known: Vec<_> = published.tables.keys().chain(published.unpublished()).chain(&self.members).collect();
        pipeline.tables.select_for_sink(known).iter().any(|(table, options)| {
            options.group.as_ref().is_some_and(|name| self.settings.contains(name)) && !self.members.contains(table)
        })
    }
}

/// Fails if the table has a `group`, and is read in a way that has no cut in common with other tables.
pub fn check_mode(options: &TableOptions, mode: Mode) -> Result<()> {
    options.group_mistake(mode).map_or(Ok(()), |mistake| Err(Error::table(mistake)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        config::Write,
        model::{
            Shard,
            sharding::{Entry, GroupMember, Profile, Withholding},
        },
    };

    fn table(name: &str) -> TableName {
        TableName::new("dbo", name)
    }

    /// `tables` have a name and a group, and `keys` a child and a parent. The table `polled` is not read by CDC.
    fn groups(tables: &[(&str, Option<&str>)], keys: &[(&str, &str)]) -> Groups {
        let (mut selected, mut targets) = (BTreeMap::new(), LoadedTargets::default());
        for (name, group) in tables {
            let mut options = TableOptions::default();
            options.group = group.map(str::to_owned);
            let mode = if *name == "polled" { Mode::Watermark } else { Mode::Cdc };
            targets.add_own(&table(&name.to_uppercase()), &table(name), &options, mode, Write::Merge);
            selected.insert(table(name), options);
        }
        let key = |(child, parent): &(&str, &str)| ForeignKey {
            name: format!("{child}_{parent}"),
            child: table(child),
            parent: table(parent),
            follows_deletes: false,
            clears_on_update: false,
        };
        Groups::new(&selected, &targets, keys.iter().map(key).collect())
    }

    fn describe(groups: &Groups) -> Vec<String> {
        let names = |group: &Group| group.members.iter().map(|table| table.name.clone()).collect::<Vec<_>>().join(" ");
        groups.all().map(|group| format!("{}: {} {}", group.name, names(group), group.has_foreign_keys)).collect()
    }

    #[test]
    fn settings_and_keys_join_tables_and_parents_come_first() {
        let tables = [("a", Some("x")), ("b", Some("x")), ("c", Some("y")), ("d", None), ("e", Some("z"))];
        let others = ["lone", "polled", "tree"].map(|name| (name, None));
        let keys = [("a", "d"), ("d", "c"), ("tree", "tree"), ("lone", "polled"), ("lone", "unloaded")];
        let expected = [
            "the group `x` + `y`: c d a b true",
            "the group `z`: e false",
            "the foreign key group of dbo.tree: tree true",
        ];
        assert_eq!(describe(&groups(&[&tables[..], &others].concat(), &keys)), expected);
    }

    /// What each process decides for the tables `a` and `b` of one group. A file is given by the hashes of its settings
    /// for the two, with `None` where it does not select the table.
    fn decisions(files: &[[Option<u32>; 2]]) -> Vec<Ownership> {
        let member = |file: &[Option<u32>; 2]| {
            let entry = |(name, settings): (&str, &Option<u32>)| {
                let (name, withholding) = (name.parse().unwrap(), Withholding::default());
                settings.map(|_| Entry { exclude: None, name, settings: *settings, takes_views: false, withholding })
            };
            let entries = ["dbo.a", "dbo.b"].into_iter().zip(file).filter_map(entry).collect();
            GroupMember { profile: Profile { service: "sink".to_owned(), settings: 0, entries }, once: false }
        };
        let groups = groups(&[("a", Some("x")), ("b", Some("x"))], &[]);
        let (count, profiles_hash) = (files.len() as u32, files.iter().any(|file| *file != files[0]).then_some(1));
        let decide = |index| {
            let (shard, members) = (Shard { index, count, profiles_hash }, files.iter().map(member).collect());
            let assignor = Assignor { shard, members, later_profiles: Vec::new() };
            assert_eq!(groups.ownership(&assignor, &table("a")), groups.ownership(&assignor, &table("b")));
            groups.ownership(&assignor, &table("a"))
        };
        (0..count).map(decide).collect()
    }

    #[test]
    fn one_process_serves_a_whole_group_and_none_serves_a_part() {
        let (both, changed) = ([Some(1), Some(1)], [Some(1), Some(2)]);
        for files in [&[both][..], &[both; 2], &[both; 5], &[both, changed], &[changed, both, both]] {
            assert_eq!(decisions(files).iter().filter(|it| **it == Ownership::Serve).count(), 1, "{files:?}");
        }
        assert!(matches!(decisions(&[[Some(1), None], both])[1], Ownership::Refuse(_)));
    }
}
