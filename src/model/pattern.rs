//! The patterns by which users select tables.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize, Serializer};

use super::{
    TableName,
    identifier::{in_brackets, quote_if_needed, unquote},
};

/// `schema.table`, where `*` and `?` are wildcards outside brackets and case does not matter.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern {
    schema: Part,
    name: Part,
}

/// Names of databases, where `*` and `?` are wildcards outside brackets and case does not matter. An empty list stands
/// for every database.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Databases(pub Vec<String>);

/// The text on one side of the dot.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Part {
    text: String,
    /// True if the text is unquoted and contains `*` or `?`.
    wild: bool,
}

impl Part {
    /// Parses one part at the start of `text`, and returns it with the rest.
    fn read(text: &str) -> Option<(Part, &str)> {
        let text = text.trim_start();
        for (open, close) in [('[', ']'), ('"', '"')] {
            if let Some(quoted) = text.strip_prefix(open) {
                let (text, rest) = unquote(quoted, close)?;
                return Some((Part { text, wild: false }, rest.trim_start()));
            }
        }
        let (bare, rest) = text.split_at(text.find('.').unwrap_or(text.len()));
        let part = Part { text: bare.trim_end().to_owned(), wild: bare.contains(['*', '?']) };
        (!part.text.is_empty()).then_some((part, rest))
    }

    fn matches(&self, name: &str) -> bool {
        let (pattern, name) = (self.text.to_lowercase(), name.to_lowercase());
        if self.wild { wildmatch::WildMatch::new(&pattern).matches(&name) } else { pattern == name }
    }
}

impl Databases {
    pub fn is_all(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, database: &str) -> bool {
        self.is_all() || self.parts().any(|part| part.matches(database))
    }

    /// The names that have no wildcards.
    pub fn exact(&self) -> impl Iterator<Item = String> {
        self.parts().filter(|part| !part.wild).map(|part| part.text)
    }

    /// The list that has just this database.
    pub fn only(database: &str) -> Databases {
        let is_plain = !database.contains(['*', '?', '[', '"']) && database.trim() == database;
        Databases(vec![if is_plain { database.to_owned() } else { in_brackets(database) }])
    }

    /// A database's name may hold dots, so only brackets around all of it count as quotes.
    fn parts(&self) -> impl Iterator<Item = Part> {
        self.0.iter().map(|text| match Part::read(text) {
            Some((part, "")) => part,
            _ => Part { text: text.trim().to_owned(), wild: text.contains(['*', '?']) },
        })
    }
}

impl fmt::Display for Databases {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join(", "))
    }
}

impl Pattern {
    pub fn matches(&self, table: &TableName) -> bool {
        self.schema.matches(&table.schema) && self.name.matches(&table.name)
    }

    /// The schema's part and then the table's, each with whether its `*` and `?` are wildcards.
    pub fn parts(&self) -> [(&str, bool); 2] {
        [&self.schema, &self.name].map(|part| (part.text.as_str(), part.wild))
    }

    /// The table that the pattern names, or `None` if the pattern has wildcards.
    pub fn exact(&self) -> Option<TableName> {
        (!self.schema.wild && !self.name.wild).then(|| TableName::new(&self.schema.text, &self.name.text))
    }

    /// The matching tables among `known`. A case-sensitive database can have both `item` and `Item`, so a name that
    /// matches exactly selects only that table.
    pub fn select<'a>(&self, known: impl IntoIterator<Item = &'a TableName>) -> Vec<&'a TableName> {
        let found: Vec<_> = known.into_iter().filter(|table| self.matches(table)).collect();
        let exact = self.exact();
        match found.iter().find(|table| Some(**table) == exact.as_ref()) {
            Some(table) => vec![table],
            None => found,
        }
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || format!("`{text}` is not `schema.table`. Put a name that holds a dot in [brackets]");
        let (schema, rest) = Part::read(text).ok_or_else(malformed)?;
        match rest.strip_prefix('.').map(Part::read) {
            Some(Some((name, ""))) => Ok(Pattern { schema, name }),
            None if rest.is_empty() && schema.wild && schema.text == "*" => {
                Ok(Pattern { name: schema.clone(), schema })
            }
            None if rest.is_empty() => Err(format!("`{text}` has no schema. Did you mean `dbo.{}`?", text.trim())),
            _ => Err(malformed()),
        }
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |part: &Part| if part.wild { part.text.clone() } else { quote_if_needed(&part.text) };
        write!(f, "{}.{}", text(&self.schema), text(&self.name))
    }
}

impl Serialize for Pattern {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_reads_back_from_its_printed_and_its_quoted_form() {
        let mut rng = fastrand::Rng::with_seed(2);
        let letters: Vec<char> = "aB .[]\"*?$é'".chars().collect();
        let mut word = || (0..rng.usize(1..6)).map(|_| *rng.choice(&letters).unwrap()).collect::<String>();
        for _ in 0..5000 {
            let table = TableName::new(word(), word());
            for text in [table.to_string(), table.key()] {
                assert_eq!(text.parse::<Pattern>().unwrap().exact().as_ref(), Some(&table), "{text}");
            }
        }
    }

    #[test]
    fn patterns_ignore_case_unless_the_exact_spelling_exists() {
        let known = [TableName::new("dbo", "item"), TableName::new("dbo", "Item"), TableName::new("Sales", "Order")];
        let select = |text: &str| text.parse::<Pattern>().unwrap().select(&known);
        assert_eq!(select("sales.*"), [&known[2]]);
        assert_eq!(select("[SALES] . [order]"), [&known[2]]);
        assert_eq!(select("dbo.Item"), [&known[1]]);
        assert_eq!(select("*").len(), 3);
        assert!(select("dbo.[*]").is_empty());
        assert_eq!("[a.b].*".parse::<Pattern>().unwrap().to_string(), "[a.b].*");
    }
}
