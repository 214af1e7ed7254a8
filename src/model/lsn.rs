//! Log sequence numbers.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// A position in SQL Server's transaction log: ten big-endian bytes, so byte order is log order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Lsn(pub [u8; 10]);

impl Lsn {
    pub const ZERO: Lsn = Lsn([0; 10]);

    /// Reads exactly what [`fmt::Display`] writes. Unlike `parse`, it is quick enough to run for every event.
    pub fn from_notation(text: &str) -> Option<Lsn> {
        let mut bytes = [0; 10];
        for (bytes, at) in bytes.chunks_mut(4).zip([0, 9, 18]) {
            hex::decode_to_slice(text.as_bytes().get(at..at + 2 * bytes.len())?, bytes).ok()?;
        }
        Some(Lsn(bytes))
    }

    /// What [`fmt::Display`] writes, in ASCII.
    pub fn notation(self) -> [u8; 22] {
        let mut text = [b':'; 22];
        for (bytes, at) in self.0.chunks(4).zip([0, 9, 18]) {
            hex::encode_to_slice(bytes, &mut text[at..at + 2 * bytes.len()]).expect("two digits a byte");
        }
        text
    }

    pub fn next(self) -> Lsn {
        self.offset(1)
    }

    pub fn previous(self) -> Lsn {
        self.offset(-1)
    }

    fn offset(self, by: i128) -> Lsn {
        let mut wide = [0; 16];
        wide[6..].copy_from_slice(&self.0);
        let moved = (i128::from_be_bytes(wide) + by).clamp(0, (1 << 80) - 1);
        Lsn(moved.to_be_bytes()[6..].try_into().expect("ten bytes"))
    }
}

/// The same notation as Debezium's, so a user can copy a position from there.
impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(str::from_utf8(&self.notation()).expect("hex is ASCII"))
    }
}

impl FromStr for Lsn {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digits = text.trim().to_lowercase().trim_start_matches("0x").replace(':', "");
        let mut bytes = [0; 10];
        hex::decode_to_slice(digits, &mut bytes)
            .map_err(|_| format!("`{text}` is not an LSN such as 0000002a:00000f48:0003 or 0x0000002A00000F480003"))?;
        Ok(Lsn(bytes))
    }
}

impl TryFrom<String> for Lsn {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Lsn> for String {
    fn from(lsn: Lsn) -> String {
        lsn.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_keeps_the_value_and_the_order() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut any = || Lsn(std::array::from_fn(|i| if i == 0 { 1 } else { rng.choice([0, 7, 255]).unwrap() }));
        for _ in 0..2000 {
            let (a, b) = (any(), any());
            assert_eq!(a.to_string().parse(), Ok(a));
            assert_eq!(format!("0x{}", hex::encode_upper(a.0)).parse(), Ok(a));
            assert_eq!(a.cmp(&b), a.to_string().cmp(&b.to_string()));
            assert!(a.next() > a && (b <= a || b >= a.next()));
            assert_eq!(a.next().previous(), a);
        }
    }
}
