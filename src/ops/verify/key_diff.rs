//! Finds the keys whose rows differ between two unordered streams, in bounded memory.
//!
//! One side adds each row's hash to a sum for its key, and the other subtracts it, so equal rows cancel out. Neither
//! server has to sort. Sums that do not fit in memory are spilled to temporary files, partitioned by a hash of the
//! key. All sums of a key land in the same file, so each file can then be processed alone, as in a Grace hash join.

use std::{
    collections::{HashMap, hash_map::Entry},
    fs::{self, File},
    io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write},
    ops::Range,
    os::unix::fs::OpenOptionsExt,
};

use ahash::RandomState;
use twox_hash::XxHash64;

use crate::model::canonical::{Key, wide_hash};
use crate::model::{Error, Result};

const FILES: usize = 32;
/// The approximate size of one entry of `sums`, not counting the key's bytes.
const SUM_BYTES: usize = 48;
const MEMORY_BYTES: usize = 6 << 20;

pub struct KeyDiff {
    /// By the key's hash: the sum so far, and where the key's bytes are in `keys`.
    sums: HashMap<u128, (u64, Range<usize>), RandomState>,
    keys: Vec<u8>,
    memory_bytes: usize,
    /// How many times these keys have been partitioned already. It seeds the hash, so that each level splits them
    /// anew.
    depth: u64,
    files: Vec<BufWriter<File>>,
    /// The streams are too far apart for their rows to meet in memory, so rows go straight to the files.
    is_out_of_step: bool,
    /// The first error from spilling. It is reported when the result is read.
    failure: Option<io::Error>,
}

/// The keys whose sums are not zero.
pub struct DifferingKeys {
    ready: Vec<Key>,
    /// The spill files still to be processed, each with the empty `KeyDiff` to read it into.
    files: Vec<(File, KeyDiff)>,
}

impl Default for KeyDiff {
    fn default() -> Self {
        KeyDiff::new(MEMORY_BYTES, 0)
    }
}

impl KeyDiff {
    fn new(memory_bytes: usize, depth: u64) -> Self {
        let (sums, keys, files) = Default::default();
        Self { sums, keys, memory_bytes, depth, files, is_out_of_step: false, failure: None }
    }

    pub fn add(&mut self, key: &[u8], digest: u64) {
        if self.is_out_of_step {
            return self.write(key, digest);
        }
        match self.sums.entry(wide_hash(key)) {
            Entry::Occupied(mut known) => {
                known.get_mut().0 = known.get().0.wrapping_add(digest);
                if known.get().0 == 0 {
                    known.remove();
                }
            }
            Entry::Vacant(new) => {
                new.insert((digest, self.keys.len()..self.keys.len() + key.len()));
                self.keys.extend_from_slice(key);
                // A single key is never spilled, however large: partitioning could not make it any smaller.
                if self.sums.len() > 1 && self.sums.len() * SUM_BYTES + self.keys.len() > self.memory_bytes {
                    self.spill();
                }
            }
        }
    }

    pub fn subtract(&mut self, key: &[u8], digest: u64) {
        self.add(key, digest.wrapping_neg());
    }

    fn spill(&mut self) {
        self.is_out_of_step = self.sums.len() * SUM_BYTES > self.memory_bytes / 2;
        let keys = std::mem::take(&mut self.keys);
        std::mem::take(&mut self.sums).into_values().for_each(|(sum, key)| self.write(&keys[key], sum));
    }

    fn write(&mut self, key: &[u8], sum: u64) {
        if self.failure.is_none() {
            self.failure = self.try_write(key, sum).err();
        }
    }

    fn try_write(&mut self, key: &[u8], sum: u64) -> io::Result<()> {
        while self.files.len() < FILES {
            self.files.push(BufWriter::with_capacity(32 << 10, unlinked_file()?));
        }
        let file = &mut self.files[XxHash64::oneshot(self.depth, key) as usize % FILES];
        file.write_all(&sum.to_le_bytes())?;
        file.write_all(&(key.len() as u32).to_le_bytes())?;
        file.write_all(key)
    }

    fn read_sums(&mut self, mut file: File) -> io::Result<()> {
        file.rewind()?;
        let (mut file, mut sum, mut length, mut key) = (BufReader::new(file), [0; 8], [0; 4], Vec::new());
        while !file.fill_buf()?.is_empty() {
            file.read_exact(&mut sum)?;
            file.read_exact(&mut length)?;
            key.resize(u32::from_le_bytes(length) as usize, 0);
            file.read_exact(&mut key)?;
            self.add(&key, u64::from_le_bytes(sum));
        }
        Ok(())
    }

    pub fn unequal(self) -> Result<DifferingKeys> {
        let mut unequal = DifferingKeys { ready: Vec::new(), files: Vec::new() };
        unequal.absorb(self).map_err(explain).map(|()| unequal)
    }
}

impl DifferingKeys {
    /// Removes and returns up to `most` keys. An empty result means that none are left.
    pub fn take(&mut self, most: usize) -> Result<Vec<Key>> {
        while self.ready.len() < most
            && let Some((file, mut diff)) = self.files.pop()
        {
            diff.read_sums(file).and_then(|()| self.absorb(diff)).map_err(explain)?;
        }
        Ok(self.ready.split_off(self.ready.len().saturating_sub(most)))
    }

    fn absorb(&mut self, mut diff: KeyDiff) -> io::Result<()> {
        if !diff.files.is_empty() {
            diff.spill();
        }
        diff.failure.map_or(Ok(()), Err)?;
        self.ready.extend(diff.sums.into_values().map(|(_, key)| diff.keys[key].into()));
        for file in diff.files {
            self.files.push((file.into_inner()?, KeyDiff::new(diff.memory_bytes, diff.depth + 1)));
        }
        Ok(())
    }
}

/// A temporary file that is unlinked at once, so that it disappears however the process ends.
fn unlinked_file() -> io::Result<File> {
    let path = std::env::temp_dir().join(format!("tailrace-{}", uuid::Uuid::new_v4()));
    let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
    fs::remove_file(path).map(|()| file)
}

fn explain(cause: io::Error) -> Error {
    let directory = std::env::temp_dir();
    Error::table(format!("cannot keep keys in {}: {cause}. Set TMPDIR to a directory with room", directory.display()))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn just_the_keys_that_differ_are_left_in_any_order_and_any_memory() {
        let mut rng = fastrand::Rng::with_seed(22);
        for memory_bytes in [1500, 20_000, MEMORY_BYTES] {
            let (mut rows, mut expected) = (Vec::new(), BTreeSet::<Key>::new());
            for id in 0..2000 {
                // One key alone exceeds the smallest memory limit.
                let key: Key = format!("{id:0width$}", width = if id == 7 { 2000 } else { 1 }).into_bytes().into();
                let digest = rng.u64(..);
                let (source, target) = match rng.u8(..20) {
                    0 => (vec![digest], vec![]),
                    1 => (vec![], vec![digest]),
                    2 => (vec![digest], vec![digest ^ 1]),
                    3 => (vec![digest], vec![digest; 2]),
                    4 => (vec![digest; 3], vec![digest; 3]),
                    _ => (vec![digest], vec![digest]),
                };
                expected.extend((source != target).then(|| key.clone()));
                rows.extend(source.iter().map(|digest| (true, key.clone(), *digest)));
                rows.extend(target.iter().map(|digest| (false, key.clone(), *digest)));
            }
            rng.shuffle(&mut rows);
            let mut diff = KeyDiff::new(memory_bytes, 0);
            for (is_source, key, digest) in rows {
                if is_source {
                    diff.add(&key, digest)
                } else {
                    diff.subtract(&key, digest)
                }
                assert!(diff.sums.len() * SUM_BYTES <= memory_bytes);
            }
            let mut unequal = diff.unequal().unwrap();
            let mut found: Vec<Key> =
                std::iter::from_fn(|| Some(unequal.take(50).unwrap()).filter(|keys| !keys.is_empty()))
                    .flatten()
                    .collect();
            found.sort();
            assert_eq!(found, Vec::from_iter(expected));
        }
    }
}
