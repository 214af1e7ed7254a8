//! Strings and floating-point numbers as Java's Jackson spells them. `serde_json` spells some differently, which would
//! move a key to another partition.

use std::io::Write;

pub fn write_string(text: &str, out: &mut Vec<u8>) {
    // From 0xf0 on, a byte begins a character that takes a surrogate pair.
    let needs_escape = |byte: u8| (byte < 0x20) | (byte == b'"') | (byte == b'\\') | (byte >= 0xf0);
    out.push(b'"');
    // A fold with no early exit is vectorized.
    let (mut rest, is_plain) = (text, !text.bytes().fold(false, |found, byte| found | needs_escape(byte)));
    while !is_plain && let Some(at) = rest.bytes().position(needs_escape) {
        out.extend_from_slice(&rest.as_bytes()[..at]);
        let mut characters = rest[at..].chars();
        match characters.next().expect("a character begins here") {
            plain @ ('"' | '\\') => out.extend([b'\\', plain as u8]),
            '\u{8}' => out.extend(br"\b"),
            '\t' => out.extend(br"\t"),
            '\n' => out.extend(br"\n"),
            '\u{c}' => out.extend(br"\f"),
            '\r' => out.extend(br"\r"),
            other => other.encode_utf16(&mut [0; 2]).iter().for_each(|unit| _ = write!(out, r"\u{unit:04X}")),
        }
        rest = characters.as_str();
    }
    out.extend_from_slice(rest.as_bytes());
    out.push(b'"');
}

pub fn quoted(text: &str) -> String {
    let mut out = Vec::new();
    write_string(text, &mut out);
    String::from_utf8(out).expect("escapes are ASCII")
}

/// Java writes a number from 0.001 up to ten million plainly, and any other with an exponent. Both have a fraction.
pub fn write_float<F: zmij::Float + Into<f64> + std::fmt::UpperExp + Copy>(number: F, out: &mut Vec<u8>) {
    let size = number.into().abs();
    if size == 0.0 || (1e-3..1e7).contains(&size) {
        return out.extend_from_slice(zmij::Buffer::new().format(number).as_bytes());
    }
    let text = format!("{number:E}");
    out.extend_from_slice(if text.contains('.') { text } else { text.replace('E', ".0E") }.as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_and_number_reads_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let highest = ['\u{7f}', '\u{800}', char::MAX][random.usize(..3)];
            let text: String = (0..random.usize(..40)).map(|_| random.char(..=highest)).collect();
            assert_eq!(serde_json::from_str::<String>(&quoted(&text)).unwrap(), text);
            let (number, mut out) = (f64::from_bits(random.u64(..0x7ff << 52)), Vec::new());
            write_float(number, &mut out);
            assert_eq!(str::from_utf8(&out).unwrap().parse(), Ok(number));
        }
    }

    #[test]
    fn the_spelling_is_javas() {
        assert_eq!(quoted("\u{1f}\n/é😀"), r#""\u001F\n/é\uD83D\uDE00""#);
        let spell = |number: f64| {
            let mut out = Vec::new();
            write_float(number, &mut out);
            String::from_utf8(out).unwrap()
        };
        assert_eq!(
            [0.0, 2.0, 0.001, 0.0001, 1e7, -1.5e300].map(spell),
            ["0.0", "2.0", "0.001", "1.0E-4", "1.0E7", "-1.5E300"]
        );
    }
}
