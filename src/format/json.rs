//! Writes rows as JSON objects.

use std::io::{self, Write};

use crate::model::Value;

/// The names of a row's columns. They are escaped once, and not for every row.
pub struct ObjectWriter {
    /// What precedes each value, such as `,"name":`.
    prefixes: Vec<String>,
}

impl ObjectWriter {
    pub fn new<'a>(names: impl IntoIterator<Item = &'a str>) -> ObjectWriter {
        let prefix = |(index, name)| format!("{}{}:", if index == 0 { "" } else { "," }, serde_json::Value::from(name));
        ObjectWriter { prefixes: names.into_iter().enumerate().map(prefix).collect() }
    }

    pub fn write(&self, values: &[Value<'_>], out: &mut impl Write) -> io::Result<()> {
        out.write_all(b"{")?;
        self.write_members(values, out)?;
        out.write_all(b"}")
    }

    /// Writes the names and values without braces.
    pub fn write_members(&self, values: &[Value<'_>], out: &mut impl Write) -> io::Result<()> {
        for (prefix, value) in self.prefixes.iter().zip(values) {
            out.write_all(prefix.as_bytes())?;
            match value.ascii() {
                Some(text) => [b"\"", text.as_bytes(), b"\""].into_iter().try_for_each(|part| out.write_all(part))?,
                None => serde_json::to_writer(&mut *out, value)?,
            }
        }
        Ok(())
    }
}
