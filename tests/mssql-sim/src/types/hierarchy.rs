//! The binary form of hierarchyid (MS-SSCLRT).

/// The lowest label of each range, and its bits: `x` holds the label's distance from the lowest.
/// One more bit follows, which is 0 before a dot and 1 before a slash.
const PATTERNS: [(i64, &str); 13] = [
    (-281_479_271_682_120, "000100xxxxxxxxxxxxxx0xxxxxxxxxxxxxxxxxxxxx0xxxxxx0xxx0x1xxx"),
    (-4_294_971_464, "000101xxxxxxxxxxxxxxxxxxx0xxxxxx0xxx0x1xxx"),
    (-4168, "000110xxxxx0xxx0x1xxx"),
    (-72, "0010xx0x1xxx"),
    (-8, "00111xxx"),
    (0, "01xx"),
    (4, "100xx"),
    (8, "101xxx"),
    (16, "110xx0x1xxx"),
    (80, "1110xxx0xxx0x1xxx"),
    (1104, "11110xxxxx0xxx0x1xxx"),
    (5200, "111110xxxxxxxxxxxxxxxxxxx0xxxxxx0xxx0x1xxx"),
    (4_294_972_496, "111111xxxxxxxxxxxxxx0xxxxxxxxxxxxxxxxxxxxx0xxxxxx0xxx0x1xxx"),
];

pub fn parse(path: &str) -> Option<Vec<u8>> {
    let mut bits = Vec::new();
    for label in path.strip_prefix('/')?.split_inclusive(['/', '.']) {
        let last = label.ends_with('/');
        let number = label.strip_suffix(['/', '.'])?.parse::<i64>().ok()?.checked_add((!last).into())?;
        let (lowest, pattern) = PATTERNS.iter().rfind(|pattern| pattern.0 <= number)?;
        let mut left = pattern.matches('x').count();
        if (number - lowest) >> left != 0 {
            return None;
        }
        for symbol in pattern.bytes() {
            left -= usize::from(symbol == b'x');
            bits.push(if symbol == b'x' { (number - lowest) >> left & 1 == 1 } else { symbol == b'1' });
        }
        bits.push(last);
    }
    let byte = |bits: &[bool]| bits.iter().enumerate().map(|(at, bit)| u8::from(*bit) << (7 - at)).sum();
    (path.ends_with('/') && bits.len() <= 892 * 8).then(|| bits.chunks(8).map(byte).collect())
}

pub fn format(bytes: &[u8]) -> Option<String> {
    let bits: Vec<u8> = bytes.iter().flat_map(|byte| (0..8).rev().map(move |at| byte >> at & 1)).collect();
    let (mut rest, mut path) = (&bits[..], String::from("/"));
    while rest.contains(&1) {
        let (lowest, pattern) = PATTERNS.iter().find(|(_, pattern)| {
            pattern.len() < rest.len()
                && pattern.bytes().zip(rest).all(|(symbol, bit)| symbol == b'x' || symbol == b'0' + bit)
        })?;
        let payload = pattern.bytes().zip(rest).filter(|(symbol, _)| *symbol == b'x');
        let number = lowest + payload.fold(0, |number, (_, bit)| number << 1 | i64::from(*bit));
        path += &if rest[pattern.len()] == 1 { format!("{number}/") } else { format!("{}.", number - 1) };
        rest = &rest[pattern.len() + 1..];
    }
    path.ends_with('/').then_some(path)
}
