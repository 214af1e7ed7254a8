//! Assigns records to partitions as the Java client does, so that our topics are co-partitioned with other producers'.

/// A record with no key goes to partition 0, which keeps a keyless table's events in order.
pub fn partition_of(key: &[u8], partitions: usize) -> usize {
    if key.is_empty() { 0 } else { (murmur2(key) & 0x7fff_ffff) as usize % partitions }
}

fn murmur2(key: &[u8]) -> u32 {
    const M: u32 = 0x5bd1_e995;
    let (words, tail) = key.as_chunks::<4>();
    let mut hash = words.iter().fold(0x9747_b28c ^ key.len() as u32, |hash, word| {
        let mixed = u32::from_le_bytes(*word).wrapping_mul(M);
        hash.wrapping_mul(M) ^ (mixed ^ (mixed >> 24)).wrapping_mul(M)
    });
    if !tail.is_empty() {
        hash = (hash ^ tail.iter().rev().fold(0, |word, byte| word << 8 | u32::from(*byte))).wrapping_mul(M);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(M);
    hash ^ (hash >> 15)
}
