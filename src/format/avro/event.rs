//! Writes and reads the envelope of a change event. The order of fields must match [`Layout::value_schema`].

use std::ops::Range;

use super::{
    Malformed,
    datum::{self, Reader, write_bytes, write_long},
    layout::{Field, Layout},
    read_frame, write_frame,
};
use crate::model::{TableName, Value, rejected::Fault};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// A row of a snapshot.
    Read,
    Create,
    Update,
    Delete,
}

impl Op {
    pub fn letter(self) -> &'static str {
        match self {
            Op::Read => "r",
            Op::Create => "c",
            Op::Update => "u",
            Op::Delete => "d",
        }
    }
}

/// One encoded row, for `before` or `after`. It is reused from row to row, to avoid allocations.
#[derive(Default)]
pub struct Image {
    bytes: Vec<u8>,
    spans: Vec<Range<usize>>,
    scratch: String,
    /// For fields of CLR types, by index: the bytes in which SQL Server stores the value. Only Debezium's format has
    /// those.
    pub serialized: Vec<(usize, Vec<u8>)>,
    /// Set if the row could not be encoded. The image then has only its key.
    pub fault: Option<Box<Fault>>,
}

impl Image {
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.spans.clear();
        self.serialized.clear();
        self.fault = None;
    }

    /// Adds the next field.
    #[inline(always)]
    pub fn push(&mut self, field: &Field, value: Value<'_>) -> Result<(), Malformed> {
        let start = self.bytes.len();
        match (value.is_null(), field.in_key) {
            (true, true) => return Err(Malformed("a key column is NULL")),
            // The branch of the union, 0 or 1, in Avro's zigzag encoding.
            (null, false) => self.bytes.push(if null { 0 } else { 2 }),
            (false, true) => {}
        }
        if !value.is_null() {
            datum::write(field.encoding, value, &mut self.scratch, &mut self.bytes)?;
        }
        self.spans.push(start..self.bytes.len());
        Ok(())
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// One encoded field.
    pub fn field(&self, index: usize) -> &[u8] {
        &self.bytes[self.spans[index].clone()]
    }

    /// One field, decoded.
    #[inline(always)]
    pub fn value(&self, index: usize, field: &Field) -> Result<Value<'_>, Malformed> {
        read_field(field, &mut Reader(self.field(index)))
    }

    /// The index and the size of the largest field.
    pub fn largest(&self) -> (usize, usize) {
        self.spans.iter().map(Range::len).enumerate().max_by_key(|(_, size)| *size).unwrap_or_default()
    }

    /// The encoded key fields. Kafka compares these bytes, so two keys that SQL Server treats as equal can differ here.
    pub fn key<'a>(&'a self, layout: &'a Layout) -> impl Iterator<Item = &'a [u8]> {
        layout.key.iter().map(|index| self.field(*index))
    }
}

/// The fields that vary from event to event, other than the rows and the operation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EventMetadata<'a> {
    pub epoch: i32,
    pub seq: i64,
    pub committed_ms: i64,
    pub commit_lsn: Option<&'a str>,
    pub change_version: Option<i64>,
    pub published_ms: i64,
}

/// Encodes the Kafka keys and values of one table's events.
pub struct Writer {
    pub layout: Layout,
    /// Absent for a table with no key.
    key_id: Option<u32>,
    value_id: u32,
    /// The constant fields of `source`, already encoded: the database, the schema, the table and the stream.
    origin: Vec<u8>,
}

impl Writer {
    pub fn new(
        layout: Layout,
        key_id: Option<u32>,
        value_id: u32,
        database: &str,
        table: &TableName,
        stream: i64,
    ) -> Self {
        let mut writer = Self { layout, key_id, value_id, origin: Vec::new() };
        writer.set_origin(database, table, stream);
        writer
    }

    pub fn set_origin(&mut self, database: &str, table: &TableName, stream: i64) {
        self.origin.clear();
        for name in [database, &table.schema, &table.name] {
            write_bytes(name.as_bytes(), &mut self.origin);
        }
        write_long(stream, &mut self.origin);
    }

    pub fn key_id(&self) -> Option<u32> {
        self.key_id
    }

    pub fn write_key(&self, row: &Image, out: &mut Vec<u8>) {
        if let Some(id) = self.key_id {
            write_frame(id, out);
            row.key(&self.layout).for_each(|field| out.extend_from_slice(field));
        }
    }

    pub fn write_value(
        &self,
        op: Op,
        before: Option<&Image>,
        after: Option<&Image>,
        metadata: EventMetadata<'_>,
        out: &mut Vec<u8>,
    ) {
        write_frame(self.value_id, out);
        for image in [before, after] {
            write_long(image.is_some().into(), out);
            out.extend_from_slice(image.map_or(&[], |image| &image.bytes));
        }
        out.extend_from_slice(&self.origin);
        for number in [metadata.epoch.into(), metadata.seq, metadata.committed_ms, metadata.commit_lsn.is_some().into()]
        {
            write_long(number, out);
        }
        if let Some(lsn) = metadata.commit_lsn {
            write_bytes(lsn.as_bytes(), out);
        }
        write_long(metadata.change_version.is_some().into(), out);
        metadata.change_version.into_iter().for_each(|version| write_long(version, out));
        write_bytes(op.letter().as_bytes(), out);
        write_long(metadata.published_ms, out);
        out.push((op == Op::Delete).into());
    }
}

/// A decoded event. Every byte of it has been validated.
pub struct Event<'a> {
    pub op: Op,
    pub before: Option<Vec<Value<'a>>>,
    pub after: Option<Vec<Value<'a>>>,
    pub database: &'a str,
    pub schema: &'a str,
    pub table: &'a str,
    pub stream: i64,
    pub metadata: EventMetadata<'a>,
}

impl<'a> Event<'a> {
    pub fn read(layout: &Layout, datum: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Reader(datum);
        let before = read_row(layout, &mut reader)?;
        let after = read_row(layout, &mut reader)?;
        let (database, schema, table) = (reader.text()?, reader.text()?, reader.text()?);
        let Trailer { stream, metadata, op } = Trailer::read(reader)?;
        let op = match (op, &before, &after) {
            (b"r", _, Some(_)) => Op::Read,
            (b"c", _, Some(_)) => Op::Create,
            (b"u", _, Some(_)) => Op::Update,
            (b"d", Some(_), None) => Op::Delete,
            _ => return Err(Malformed("its op does not match its before and after images")),
        };
        Ok(Event { op, before, after, database, schema, table, stream, metadata })
    }

    /// The row after the change, or for a delete the row before it.
    pub fn row(&self) -> &[Value<'a>] {
        self.after.as_ref().or(self.before.as_ref()).expect("every op has a row")
    }
}

/// The fields that follow the table's name in an event. They can be read without the rows' layout, which matters
/// because the epoch among them determines that layout.
pub struct Trailer<'a> {
    pub stream: i64,
    pub metadata: EventMetadata<'a>,
    op: &'a [u8],
}

impl<'a> Trailer<'a> {
    /// An upper bound for the trailer's encoded size.
    const MAX_BYTES: usize = 128;

    /// Finds the trailer by searching backwards from the end of `record` for the encoded name of `table`.
    pub fn find(table: &TableName, record: &'a [u8]) -> Result<Self, Malformed> {
        let (_, datum) = read_frame(record)?;
        let mut name = Vec::new();
        [&table.schema, &table.name].iter().for_each(|part| write_bytes(part.as_bytes(), &mut name));
        let starts = (0..datum.len()).rev().take(Self::MAX_BYTES).filter(|start| datum[..*start].ends_with(&name));
        let mut trailers = starts.filter_map(|start| Trailer::read(Reader(&datum[start..])).ok());
        trailers.next().ok_or(Malformed("it is not an event of this table, or is cut short"))
    }

    #[inline(always)]
    fn read(mut reader: Reader<'a>) -> Result<Self, Malformed> {
        let (stream, epoch, seq, committed_ms) = (reader.long()?, reader.int()?, reader.long()?, reader.long()?);
        let commit_lsn = reader.is_present()?.then(|| reader.text()).transpose()?;
        let change_version = reader.is_present()?.then(|| reader.long()).transpose()?;
        let op = reader.bytes()?;
        let metadata =
            EventMetadata { epoch, seq, committed_ms, commit_lsn, change_version, published_ms: reader.long()? };
        if reader.boolean()? != (op == b"d") || !reader.0.is_empty() {
            return Err(Malformed("its last fields do not match its schema"));
        }
        Ok(Trailer { stream, metadata, op })
    }
}

#[inline(always)]
fn read_field<'a>(field: &Field, reader: &mut Reader<'a>) -> Result<Value<'a>, Malformed> {
    if field.in_key || reader.is_present()? { reader.value(field.encoding) } else { Ok(Value::Null) }
}

fn read_row<'a>(layout: &Layout, reader: &mut Reader<'a>) -> Result<Option<Vec<Value<'a>>>, Malformed> {
    if !reader.is_present()? {
        return Ok(None);
    }
    let mut row = Vec::with_capacity(layout.fields.len());
    for field in &layout.fields {
        row.push(read_field(field, reader)?);
    }
    Ok(Some(row))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Column, Shape, SqlType, types::TimePrecision};

    #[test]
    fn an_event_reads_back_whole_and_damage_never_panics() {
        let column = |id, sql_type| Column::new(id, format!("c{id}"), sql_type, true);
        let columns = vec![column(1, SqlType::Int), column(2, SqlType::NText), column(3, SqlType::DateTime)];
        let layout = Layout::new(&Shape { object_id: 1, columns, key: vec![1] }, TimePrecision::Exact);
        let row = [Value::Int(-7), Value::Null, Value::Timestamp { ticks: 30_000, digits: 6 }];
        let mut image = Image::default();
        layout.fields.iter().zip(row).for_each(|(field, value)| image.push(field, value).unwrap());
        let metadata = EventMetadata {
            epoch: 2,
            seq: 9,
            committed_ms: 5,
            commit_lsn: Some("a:b"),
            change_version: Some(3),
            published_ms: 6,
        };
        let mut message = Vec::new();
        Writer::new(layout.clone(), Some(1), 2, "db", &TableName::new("s", "t"), 77).write_value(
            Op::Update,
            Some(&image),
            Some(&image),
            metadata,
            &mut message,
        );
        let (id, datum) = read_frame(&message).unwrap();

        let event = Event::read(&layout, datum).unwrap();
        assert_eq!((id, event.op, event.stream, event.metadata, event.row()), (2, Op::Update, 77, metadata, &row[..]));
        assert!((0..datum.len()).all(|length| Event::read(&layout, &datum[..length]).is_err()));
        let trailer = Trailer::find(&TableName::new("s", "t"), &message).unwrap();
        assert_eq!((trailer.stream, trailer.metadata), (77, metadata));
        assert!(Trailer::find(&TableName::new("s", "u"), &message).is_err());

        let mut rng = fastrand::Rng::with_seed(9);
        for _ in 0..20_000 {
            let mut damaged = datum.to_vec();
            damaged.splice(
                rng.usize(..datum.len())..rng.usize(datum.len()..=datum.len()),
                (0..rng.usize(..40)).map(|_| rng.u8(..)),
            );
            if let Ok(event) = Event::read(&layout, &damaged) {
                assert_eq!(event.row().iter().map(Value::to_string).count(), 3);
            }
        }
    }
}
