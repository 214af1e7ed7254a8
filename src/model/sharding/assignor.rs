//! Decides which process serves a table, when their pipeline files may differ.
//!
//! There is no leader. Each process computes the owner from the table's name and the group's members alone, so all of
//! them reach the same answer. Fencing relies on that.

use std::cmp::Reverse;

use super::{Profile, Shard, profile::TableProfile};
use crate::model::{Error, TableName};

/// A process in the service's group.
#[derive(Clone, Debug)]
pub struct GroupMember {
    pub profile: Profile,
    /// Whether the process runs with `--once`.
    pub once: bool,
}

/// One process's view of its group.
#[derive(Clone, Debug, Default)]
pub struct Assignor {
    /// This process's shard.
    pub shard: Shard,
    /// All members, indexed by shard. The oldest process comes first.
    pub members: Vec<GroupMember>,
    /// The profiles that processes have started with since this one did, the latest first. Those processes may have
    /// ended.
    pub later_profiles: Vec<Profile>,
}

/// What a process does with a table that its file selects.
#[derive(Debug, PartialEq)]
pub enum Ownership {
    Serve,
    /// Another process owns the table.
    Leave,
    /// This process is responsible for the table, but its file would publish data that another file withholds.
    Refuse(Error),
}

impl Assignor {
    pub fn ownership(&self, table: &TableName) -> Ownership {
        let (me, is_mixed) = (self.shard.index as usize, self.shard.is_mixed());
        if !self.shard.may_hold(table) {
            return Ownership::Leave;
        }
        if !is_mixed && self.later_profiles.is_empty() {
            return Ownership::Serve;
        }
        let profiles = self.profiles(table);
        let Some((_, mine)) = profiles.iter().find(|(at, _)| *at == me) else { return Ownership::Leave };
        let is_owner = !is_mixed || self.owner(table, &profiles) == me;
        // A `--once` run must not skip a table silently, since its exit code vouches for all that its file selects.
        if !is_owner && !self.members[me].once {
            return Ownership::Leave;
        }
        let is_stricter = |other: &TableProfile| !mine.withholding.covers(&other.withholding);
        if !is_owner || profiles.iter().any(|(_, other)| is_stricter(other)) {
            return Ownership::Refuse(Error::table(
                "another process of this pipeline has a file that withholds columns or rows of this table that this \
                 file would publish. Start every process with the same file",
            ));
        }
        // A stricter file stays in force even if its process has crashed. Otherwise a crash would expose the columns.
        let mut later = self.later_profiles.iter().filter_map(|profile| profile.table_profile(table));
        match later.any(|other| is_stricter(&other)) {
            true => Ownership::Refuse(Error::table(
                "a process has started since this one, with a file that withholds columns of this table that this \
                 file would publish. Restart this process with the intended file",
            )),
            false => Ownership::Serve,
        }
    }

    /// What a sink does with `tables` that one process must serve together. `key` is hashed in place of their names.
    ///
    /// If the files differ, so may the processes' ideas of which tables belong together. Each table then goes to its
    /// best member, on which they do agree, and a process that would get only some of the tables takes none.
    pub fn joint_ownership(&self, key: &TableName, tables: &[TableName]) -> Ownership {
        if !self.shard.is_mixed() {
            return if self.shard.may_hold(key) { Ownership::Serve } else { Ownership::Leave };
        }
        let is_mine = |table: &&TableName| {
            self.best(&self.profiles(table)).is_some_and(|(at, _)| *at == self.shard.index as usize)
        };
        match tables.iter().filter(is_mine).count() {
            0 => Ownership::Leave,
            mine if mine == tables.len() => Ownership::Serve,
            _ => Ownership::Refuse(Error::table(
                "another process of this sink has a file that selects only a part of this table's group. Start every \
                 process with the same file",
            )),
        }
    }

    /// The shard and the settings of each member whose file selects the table.
    fn profiles(&self, table: &TableName) -> Vec<(usize, TableProfile)> {
        let for_table = |(at, member): (usize, &GroupMember)| Some((at, member.profile.table_profile(table)?));
        self.members.iter().enumerate().filter_map(for_table).collect()
    }

    /// Ranks members by whether their file withholds every column that any other does, then by whether it filters
    /// rows, runs with `--once` and selects views. Ties go to the oldest, so that starting a stray copy with another
    /// file changes nothing.
    fn best<'a>(&self, profiles: &'a [(usize, TableProfile)]) -> Option<&'a (usize, TableProfile)> {
        profiles.iter().max_by_key(|(at, table_profile)| {
            let withholding = &table_profile.withholding;
            let covers_all = profiles.iter().all(|(_, other)| withholding.covers(&other.withholding));
            (covers_all, withholding.has_filter, self.members[*at].once, table_profile.takes_views, Reverse(*at))
        })
    }

    /// The shard that owns the table. Unless the best member runs with `--once`, the table is hashed among all who
    /// would serve it the same way.
    fn owner(&self, table: &TableName, profiles: &[(usize, TableProfile)]) -> usize {
        let (first, best) = self.best(profiles).expect("this process selects the table");
        if self.members[*first].once {
            return *first;
        }
        let alike: Vec<usize> = profiles.iter().filter(|(_, other)| other == best).map(|(at, _)| *at).collect();
        alike[Shard::shard_of(table, alike.len() as u32) as usize]
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::model::sharding::{Entry, Withholding};

    const COLUMNS: u32 = 3;

    fn profile(rng: &mut fastrand::Rng) -> Profile {
        let mut entry = |_| {
            let mut some = |one_in: u8| (0..COLUMNS).filter(|_| rng.u8(..one_in) == 0).collect::<BTreeSet<u32>>();
            let (excluded, hashed, only) = (some(9), some(9), some(2));
            let only = (rng.u8(..9) == 0).then_some(only);
            Entry {
                exclude: None,
                name: rng.choice(["*", "dbo.a*", "dbo.b*", "dbo.a1"]).unwrap().parse().unwrap(),
                settings: rng.bool().then(|| rng.u32(..2)),
                takes_views: rng.bool(),
                withholding: Withholding { excluded, hashed, only, query: None, has_filter: rng.u8(..9) == 0 },
            }
        };
        Profile { service: "source".to_owned(), settings: 0, entries: (0..2).map(&mut entry).collect() }
    }

    /// For each column: 0 left out, 1 hashed, 2 in clear.
    fn exposure(withholding: &Withholding) -> Vec<u8> {
        let Withholding { excluded, hashed, only, .. } = withholding;
        let level = |column| match () {
            () if excluded.contains(&column) || only.as_ref().is_some_and(|only| !only.contains(&column)) => 0,
            () if hashed.contains(&column) => 1,
            () => 2,
        };
        // The last column is one that no file names.
        (0..=COLUMNS).map(level).collect()
    }

    #[test]
    fn a_selected_table_has_one_process_that_shows_no_more_than_any_file_allows_or_is_refused_aloud() {
        let (mut rng, mut served, mut refused) = (fastrand::Rng::with_seed(1), 0, 0);
        for _ in 0..3000 {
            let (files, shards) = ([profile(&mut rng), profile(&mut rng), profile(&mut rng)], rng.u32(2..5));
            let once = rng.u32(..3 * shards);
            let member = |shard| GroupMember { profile: rng.choice(&files).unwrap().clone(), once: shard == once };
            let members: Vec<GroupMember> = (0..shards).map(member).collect();
            for table in ["a1", "a2", "b1", "c"].map(|name| TableName::new("dbo", name)) {
                let decisions = (0..shards).filter_map(|shard| {
                    let shown = exposure(&members[shard as usize].profile.table_profile(&table)?.withholding);
                    let own = Shard { index: shard, count: shards, profiles_hash: Some(1) };
                    Some((
                        Assignor { shard: own, members: members.clone(), later_profiles: Vec::new() }.ownership(&table),
                        shown,
                    ))
                });
                let decisions: Vec<(Ownership, Vec<u8>)> = decisions.collect();
                let is_safe =
                    |shown: &Vec<u8>| decisions.iter().all(|(_, other)| shown.iter().zip(other).all(|(a, b)| a <= b));
                let servers: Vec<_> = decisions.iter().filter(|(decision, _)| *decision == Ownership::Serve).collect();
                if decisions.iter().any(|(_, shown)| is_safe(shown)) {
                    assert!(matches!(servers[..], [(_, shown)] if is_safe(shown)), "{members:?} {table}");
                    served += 1;
                } else if !decisions.is_empty() {
                    assert!(
                        servers.is_empty()
                            && decisions.iter().any(|(decision, _)| matches!(decision, Ownership::Refuse(_)))
                    );
                    refused += 1;
                }
            }
        }
        assert!(served > 1000 && refused > 1000, "{served} {refused}");
    }
}
