//! Collations: their names, code pages and sort weights.

use crate::error::{Result, fail};
use encoding_rs::Encoding;

/// Name, locale id, code page, and for SQL collations the sort ids of CI_AS and CS_AS.
const FAMILIES: [(&str, u32, u16, [u8; 2]); 19] = [
    ("SQL_Latin1_General_CP1", 0x409, 1252, [52, 51]),
    ("SQL_Latin1_General_CP1250", 0x409, 1250, [82, 81]),
    ("SQL_Latin1_General_CP1251", 0x409, 1251, [106, 105]),
    ("SQL_Latin1_General_CP437", 0x409, 437, [32, 31]),
    ("SQL_Latin1_General_CP850", 0x409, 850, [42, 41]),
    ("Latin1_General_100", 0x409, 1252, [0; 2]),
    ("Latin1_General", 0x409, 1252, [0; 2]),
    ("Cyrillic_General_100", 0x419, 1251, [0; 2]),
    ("Cyrillic_General", 0x419, 1251, [0; 2]),
    ("Chinese_PRC", 0x804, 936, [0; 2]),
    ("Chinese_Taiwan_Stroke", 0x404, 950, [0; 2]),
    ("Japanese", 0x411, 932, [0; 2]),
    ("Korean_Wansung", 0x412, 949, [0; 2]),
    ("French", 0x40C, 1252, [0; 2]),
    ("Polish", 0x415, 1250, [0; 2]),
    ("Greek", 0x408, 1253, [0; 2]),
    ("Turkish", TURKISH, 1254, [0; 2]),
    ("Hebrew", 0x40D, 1255, [0; 2]),
    ("Arabic", 0x401, 1256, [0; 2]),
];

const TURKISH: u32 = 0x41F;

const IGNORE_CASE: u8 = 1;
const IGNORE_ACCENT: u8 = 2;
const BINARY: u8 = 4;
const SUPPLEMENTARY: u8 = 8;
const UTF8: u8 = 16;
const BINARY2: u8 = 32;

const SUFFIXES: [(&str, u8); 11] = [
    ("_CI_AS", IGNORE_CASE),
    ("_CI_AI", IGNORE_CASE | IGNORE_ACCENT),
    ("_CS_AS", 0),
    ("_CS_AI", IGNORE_ACCENT),
    ("_BIN", BINARY),
    ("_BIN2", BINARY2),
    ("_CI_AS_SC", IGNORE_CASE | SUPPLEMENTARY),
    ("_CI_AS_SC_UTF8", IGNORE_CASE | SUPPLEMENTARY | UTF8),
    ("_CI_AI_SC_UTF8", IGNORE_CASE | IGNORE_ACCENT | SUPPLEMENTARY | UTF8),
    ("_CS_AS_SC_UTF8", SUPPLEMENTARY | UTF8),
    ("_BIN2_UTF8", BINARY2 | UTF8),
];

// The upper halves of the two code pages that encoding_rs lacks, then letters with their bases.
const CP437: &str = "ÇüéâäàåçêëèïîìÄÅÉæÆôöòûùÿÖÜ¢£¥₧ƒáíóúñÑªº¿⌐¬½¼¡«»░▒▓│┤╡╢╖╕╣║╗╝╜╛┐└┴┬├─┼╞╟╚╔╩╦╠═╬╧╨╤╥╙╘╒╓╫╪┘┌█▄▌▐▀αßΓπΣσµτΦΘΩδ∞φε∩≡±≥≤⌠⌡÷≈°∙·√ⁿ²■\u{a0}";
const CP850: &str = "ÇüéâäàåçêëèïîìÄÅÉæÆôöòûùÿÖÜø£Ø×ƒáíóúñÑªº¿®¬½¼¡«»░▒▓│┤ÁÂÀ©╣║╗╝¢¥┐└┴┬├─┼ãÃ╚╔╩╦╠═╬¤ðÐÊËÈıÍÎÏ┘┌█▄¦Ì▀ÓßÔÒõÕµþÞÚÛÙýÝ¯´\u{ad}±‗¾¶§÷¸°¨·¹³²■\u{a0}";
const ACCENTED: &str = "àáâãäåçèéêëìíîïñòóôõöùúûüýÿāăąćĉċčďēĕėęěĝğġģĥĩīĭįĵķĺļľńņňōŏőŕŗřśŝşšţťũūŭůűųŵŷźżžё";
const UNACCENTED: &str = "aaaaaaceeeeiiiinooooouuuuyyaaaccccdeeeeegggghiiiijklllnnnooorrrssssttuuuuuuwyzzzе";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Collation {
    pub family: u8,
    pub flags: u8,
}

enum CodePage {
    Standard(&'static Encoding),
    Oem(&'static str),
}

impl Collation {
    pub const DEFAULT: Self = Self { family: 0, flags: IGNORE_CASE };

    fn all() -> impl Iterator<Item = Self> {
        (0..FAMILIES.len() as u8)
            .flat_map(|family| SUFFIXES.iter().map(move |&(_, flags)| Self { family, flags }))
            .filter(|collation| !collation.has(SUPPLEMENTARY | UTF8) || collation.is_version_100())
    }

    pub fn named(name: &str) -> Result<Self> {
        match Self::all().find(|collation| collation.name().eq_ignore_ascii_case(name)) {
            Some(collation) => Ok(collation),
            None => fail!(448, "Invalid collation '{name}'."),
        }
    }

    pub fn name(self) -> String {
        let suffix = SUFFIXES.iter().find(|suffix| suffix.1 == self.flags).map_or("", |suffix| suffix.0);
        format!("{}{suffix}", FAMILIES[usize::from(self.family)].0)
    }

    fn has(self, flags: u8) -> bool {
        self.flags & flags != 0
    }
    fn is_version_100(self) -> bool {
        FAMILIES[usize::from(self.family)].0.ends_with("_100")
    }
    pub fn is_binary(self) -> bool {
        self.has(BINARY | BINARY2)
    }
    pub fn ignores_case(self) -> bool {
        self.has(IGNORE_CASE)
    }
    pub fn is_utf8(self) -> bool {
        self.has(UTF8)
    }

    fn sort_id(self) -> u8 {
        FAMILIES[usize::from(self.family)].3[usize::from(!self.has(IGNORE_CASE))]
    }

    pub fn to_wire(self) -> [u8; 5] {
        let comparison = match self.flags {
            _ if self.has(BINARY) => 0x10,
            _ if self.has(BINARY2) => 0x20,
            flags => 0x0C | u32::from(flags & (IGNORE_CASE | IGNORE_ACCENT)),
        } | u32::from(self.is_utf8()) << 6;
        let locale = FAMILIES[usize::from(self.family)].1;
        let [a, b, c, d] = (locale | comparison << 20 | u32::from(self.is_version_100()) << 29).to_le_bytes();
        [a, b, c, d, self.sort_id()]
    }

    pub fn from_wire(wire: &[u8]) -> Option<Self> {
        Self::all().find(|collation| collation.to_wire() == wire)
    }

    pub fn code_page_number(self) -> i32 {
        if self.is_utf8() { 65001 } else { FAMILIES[usize::from(self.family)].2.into() }
    }

    fn code_page(self) -> CodePage {
        CodePage::Standard(match self.code_page_number() {
            437 => return CodePage::Oem(CP437),
            850 => return CodePage::Oem(CP850),
            932 => encoding_rs::SHIFT_JIS,
            936 => encoding_rs::GBK,
            949 => encoding_rs::EUC_KR,
            950 => encoding_rs::BIG5,
            1250 => encoding_rs::WINDOWS_1250,
            1251 => encoding_rs::WINDOWS_1251,
            1253 => encoding_rs::WINDOWS_1253,
            1254 => encoding_rs::WINDOWS_1254,
            1255 => encoding_rs::WINDOWS_1255,
            1256 => encoding_rs::WINDOWS_1256,
            65001 => encoding_rs::UTF_8,
            _ => encoding_rs::WINDOWS_1252,
        })
    }

    pub fn decode(self, bytes: &[u8]) -> Vec<u16> {
        match self.code_page() {
            _ if bytes.is_ascii() => bytes.iter().map(|byte| u16::from(*byte)).collect(),
            CodePage::Standard(encoding) => encoding.decode_without_bom_handling(bytes).0.encode_utf16().collect(),
            CodePage::Oem(upper) => {
                let unit = |byte: u8| {
                    byte.checked_sub(128).and_then(|at| upper.encode_utf16().nth(at.into())).unwrap_or(byte.into())
                };
                bytes.iter().copied().map(unit).collect()
            }
        }
    }

    /// What the code page lacks becomes one question mark for each UTF-16 unit.
    pub fn encode(self, units: &[u16]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(units.len());
        for letter in char::decode_utf16(units.iter().copied()).map(|letter| letter.unwrap_or('\u{FFFD}')) {
            if letter.is_ascii() {
                bytes.push(letter as u8);
                continue;
            }
            let encoded = match self.code_page() {
                CodePage::Oem(upper) => upper.chars().position(|other| other == letter).map(|at| vec![128 + at as u8]),
                CodePage::Standard(encoding) => {
                    let text = letter.to_string();
                    let (encoded, _, lacking) = encoding.encode(&text);
                    (!lacking).then(|| encoded.into_owned())
                }
            };
            bytes.extend(encoded.unwrap_or_else(|| vec![b'?'; letter.len_utf16()]));
        }
        bytes
    }

    /// The longest prefix of at most `limit` bytes that ends between characters.
    pub fn whole_characters(self, bytes: &[u8], limit: usize) -> usize {
        match self.code_page() {
            CodePage::Standard(encoding) if !encoding.is_single_byte() => (limit.saturating_sub(3)..=limit)
                .rev()
                .find(|end| !encoding.decode_without_bom_handling(&bytes[..*end]).1)
                .unwrap_or(limit),
            _ => limit,
        }
    }

    /// Identifiers follow the database's collation.
    pub fn same_name(self, a: &str, b: &str) -> bool {
        self.folded(a).eq(self.folded(b))
    }

    /// The spelling that all equal names share.
    pub fn fold(self, name: &str) -> String {
        self.folded(name).collect()
    }

    fn folded(self, name: &str) -> impl Iterator<Item = char> {
        name.trim_end_matches(' ')
            .chars()
            .map(move |letter| if self.ignores_case() { self.lower(letter) } else { letter })
    }

    /// In Turkish, the dotted and the dotless i are two letters, each with its own capital.
    fn is_turkish(self) -> bool {
        FAMILIES[usize::from(self.family)].1 == TURKISH
    }

    pub fn lower(self, letter: char) -> char {
        match letter {
            'I' if self.is_turkish() => 'ı',
            'İ' if self.is_turkish() => 'i',
            _ if letter.is_ascii() => letter.to_ascii_lowercase(),
            _ => only(letter.to_lowercase()).unwrap_or(letter),
        }
    }

    pub fn upper(self, letter: char) -> char {
        match letter {
            'i' if self.is_turkish() => 'İ',
            _ => only(letter.to_uppercase()).unwrap_or(letter),
        }
    }

    /// Letter, accent and case weights. The last two are zero where the collation ignores them.
    pub fn weights(self, unit: u16) -> (u32, u8, u8) {
        let Some(letter) = char::from_u32(unit.into()).filter(|_| !self.is_binary()) else {
            return (3 << 16 | u32::from(unit), 0, 0);
        };
        let lower = self.lower(letter);
        let accent = if lower.is_ascii() { None } else { ACCENTED.chars().position(|other| other == lower) };
        let base = accent.and_then(|at| UNACCENTED.chars().nth(at)).unwrap_or(lower);
        let class = if base.is_alphabetic() { 3 } else { 1 + u32::from(base.is_numeric()) };
        let accent = accent.filter(|_| !self.has(IGNORE_ACCENT)).map_or(0, |at| at as u8 + 1);
        (class << 16 | base as u32, accent, u8::from(lower != letter && !self.has(IGNORE_CASE)))
    }

    /// Windows rules look at hyphens and apostrophes last. A SQL collation uses those rules only
    /// for Unicode, so it orders the same text differently as varchar and as nvarchar.
    pub fn sorts_by_word(self, unicode: bool) -> bool {
        unicode || self.sort_id() == 0
    }
}

/// A change of case never changes the number of letters.
fn only(mut letters: impl ExactSizeIterator<Item = char>) -> Option<char> {
    if letters.len() == 1 { letters.next() } else { None }
}
