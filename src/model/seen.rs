//! Which rows of a watermark's overlap are already published, by their hashes.

use serde::{Deserialize, Serialize};

pub const BUCKETS: usize = 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Seen {
    Rows(Vec<u64>),
    /// Too many to list: the sum of the hashes in each bucket. It tells which buckets have changed.
    Sums(Vec<u64>),
}

pub fn bucket(hash: u64) -> usize {
    hash as usize % BUCKETS
}

impl Default for Seen {
    fn default() -> Self {
        Seen::Rows(Vec::new())
    }
}

impl Seen {
    pub fn no_sums() -> Seen {
        Seen::Sums(vec![0; BUCKETS])
    }

    /// Adds a row, and turns to sums once more than `limit` are listed.
    pub fn add(&mut self, hash: u64, limit: usize) {
        match self {
            Seen::Sums(sums) => sums[bucket(hash)] = sums[bucket(hash)].wrapping_add(hash),
            Seen::Rows(rows) => {
                rows.push(hash);
                if rows.len() > limit {
                    *self = self.within(limit);
                }
            }
        }
    }

    /// The same rows in a form that does not depend on their order, as sums if there are more than `limit`.
    pub fn within(&self, limit: usize) -> Seen {
        match self {
            Seen::Rows(rows) if rows.len() > limit => {
                let mut sums = Seen::no_sums();
                rows.iter().for_each(|hash| sums.add(*hash, limit));
                sums
            }
            Seen::Rows(rows) => {
                let mut sorted = rows.clone();
                sorted.sort_unstable();
                Seen::Rows(sorted)
            }
            sums => sums.clone(),
        }
    }

    /// For two sets of sums, whether each bucket differs.
    pub fn changed_buckets(&self, other: &Seen) -> Vec<bool> {
        match (self, other) {
            (Seen::Sums(ours), Seen::Sums(theirs)) => ours.iter().zip(theirs).map(|(a, b)| a != b).collect(),
            _ => vec![true; BUCKETS],
        }
    }

    /// Makes the rows of some buckets count as unpublished.
    pub fn forget(&mut self, forgotten: impl Fn(usize) -> bool) {
        match self {
            Seen::Rows(rows) => rows.retain(|hash| !forgotten(bucket(*hash))),
            Seen::Sums(sums) => {
                sums.iter_mut().enumerate().filter(|(index, _)| forgotten(*index)).for_each(|(_, sum)| *sum = 0)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_ignore_order_and_show_just_the_bucket_of_a_late_row() {
        let mut rng = fastrand::Rng::with_seed(12);
        for _ in 0..50 {
            let mut hashes: Vec<u64> = (0..rng.usize(11..3000)).map(|_| rng.u64(1..)).collect();
            let stored = Seen::Rows(hashes.clone()).within(10);
            let late = rng.u64(1..);
            hashes.push(late);
            rng.shuffle(&mut hashes);
            let mut now = Seen::default();
            hashes.iter().for_each(|hash| now.add(*hash, 10));
            let changed: Vec<usize> = stored
                .changed_buckets(&now)
                .iter()
                .enumerate()
                .filter(|(_, changed)| **changed)
                .map(|(index, _)| index)
                .collect();
            assert_eq!(changed, [bucket(late)]);
        }
    }
}
