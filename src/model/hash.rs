//! The hash that goes into stored names and ids.

/// 32-bit FNV-1a. Stored names and ids contain the result, so the algorithm must not change.
pub fn stable_hash(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

/// [`stable_hash`] as eight hex digits.
pub fn fingerprint(text: &str) -> String {
    format!("{:08x}", stable_hash(text))
}

/// A positive id that every JSON reader keeps exactly.
pub fn random_id() -> i64 {
    fastrand::i64(1..1 << 53)
}
