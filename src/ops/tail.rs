//! `tailrace tail`: prints tables' events as JSON lines.

use std::{
    io::{self, Write},
    sync::{Arc, Mutex},
};

use futures_util::{StreamExt, TryStreamExt, stream};
use rdkafka::{Message, Offset, message::BorrowedMessage};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::{databases, table_argument};
use crate::{
    config::Pipeline,
    format::{
        avro::{
            decoder::TableDecoder,
            event::{Event, EventMetadata, Op},
            layout::Layout,
        },
        json::ObjectWriter,
        registry::Registry,
    },
    kafka::{
        Cluster, checkpoints,
        checkpoints::Checkpoints,
        journal::{self, ControlLog, Journal},
        reader::{Reader, Until},
    },
    model::{Databases, Error, Pattern, Result, TableName, Value},
    service::blocking,
};

/// Each table that is followed takes a Kafka consumer and a thread.
const MAX_FOLLOWED: usize = 200;
/// Lines are collected up to this size, and then written together.
const WRITE_BYTES: usize = 1 << 16;

struct Printer<W: Write> {
    table: TableName,
    databases: Databases,
    control: Journal<ControlLog>,
    decoder: TableDecoder,
    lines: Lines,
    /// Only whole lines leave here, so those of different tables never mix.
    pending: Vec<u8>,
    out: Arc<Mutex<W>>,
    /// The reader has closed the pipe, as `head` does. That is not a failure.
    closed: bool,
}

/// With `once`, prints one table after the other. Otherwise follows them all at the same time.
pub async fn tail(
    pipeline: &Pipeline,
    (pattern, chosen): (&Pattern, Databases),
    from: Offset,
    once: bool,
    shutdown: CancellationToken,
    out: impl Write + Send + 'static,
) -> Result<()> {
    let cluster: Arc<Cluster> = Cluster::new(pipeline)?;
    let stored = checkpoints::read(&cluster, Until::LastStableOffset).await?;
    databases::select_published(&chosen, &stored)?;
    let Checkpoints { tables: known, .. } = { stored };
    let tables = table_argument::select(pattern, &known.keys().cloned().collect())?;
    if tables.len() > MAX_FOLLOWED && !once {
        let count = tables.len();
        return Err(Error::usage(format!(
            "{pattern} matches {count} tables, and `tail` follows up to {MAX_FOLLOWED}. Narrow it, or add --once"
        )));
    }
    tables.iter().try_for_each(|table| known[table].require_own_events())?;
    let registry = Arc::new(Registry::new(pipeline.registry.as_ref())?);
    let (control, out) =
        (journal::control(&cluster, &registry, Until::LastStableOffset).await?, Arc::new(Mutex::new(out)));
    let print = async |table: &TableName| {
        let topic = &known[table].topic;
        let reader = Reader::open(&cluster, topic, from, Until::LastStableOffset)
            .await?
            .ok_or_else(|| Error::process(format!("the topic {topic} has been deleted")))?;
        let (databases, control, out, shutdown) = (chosen.clone(), control.clone(), out.clone(), shutdown.clone());
        let (decoder, lines, table) = (TableDecoder::new(table, []), Lines::default(), table.clone());
        let printer = Printer { table, databases, control, decoder, lines, pending: Vec::new(), out, closed: false };
        blocking(move || printer.follow(&reader, once, &shutdown)).await
    };
    // When one table fails, this ends the threads of the others.
    let _ending = shutdown.clone().drop_guard();
    stream::iter(&tables).map(print).buffer_unordered(if once { 1 } else { MAX_FOLLOWED }).try_collect().await
}

impl<W: Write> Printer<W> {
    fn follow(mut self, reader: &Reader, once: bool, shutdown: &CancellationToken) -> Result<()> {
        let mut follow = || {
            reader.catch_up(|message| {
                if shutdown.is_cancelled() { Err(Error::process("interrupted")) } else { self.print(message) }
            })?;
            while !once && !shutdown.is_cancelled() {
                self.flush()?;
                reader.poll()?.map_or(Ok(()), |message| self.print(&message))?;
            }
            Ok(())
        };
        let outcome = follow().and(self.flush());
        if self.closed {
            shutdown.cancel();
        }
        if shutdown.is_cancelled() { Ok(()) } else { outcome }
    }

    fn flush(&mut self) -> Result<()> {
        let mut out = self.out.lock().expect("no panic while the output is locked");
        let written = out.write_all(&self.pending).and_then(|()| out.flush());
        self.pending.clear();
        written.map_err(|cause| {
            self.closed |= cause.kind() == io::ErrorKind::BrokenPipe;
            Error::process(format!("cannot write the output: {cause}"))
        })
    }

    fn print(&mut self, message: &BorrowedMessage<'_>) -> Result<()> {
        let (partition, offset) = (message.partition(), message.offset());
        let place = |error: Error| error.at(format!("{} partition {partition} offset {offset}", message.topic()));
        let record = message.payload().unwrap_or_default();
        let decoded = match self.decoder.read(record) {
            Err(_) if !self.decoder.knows_epoch_of(record) => {
                Handle::current().block_on(self.control.catch_up())?;
                self.decoder = self.control.with(|log| log.decoder(&self.table))?;
                self.decoder.read(record)
            }
            decoded => decoded,
        };
        let (_, layout, event) = decoded.map_err(Error::table).map_err(place)?;
        if !self.databases.contains(event.database) {
            return Ok(());
        }
        self.lines.write(layout, &event, (partition, offset), &mut self.pending).expect("a vector takes any bytes");
        if self.pending.len() >= WRITE_BYTES { self.flush() } else { Ok(()) }
    }
}

/// Writes events as JSON lines.
struct Lines {
    epoch: Option<EpochText>,
    source: ObjectWriter,
    rest: ObjectWriter,
}

/// What one database's events in one epoch of a stream have in common.
struct EpochText {
    id: (i64, i32),
    database: String,
    row: ObjectWriter,
    /// The start of `source`, up to its first member that varies.
    source: Vec<u8>,
}

impl EpochText {
    fn new(layout: &Layout, event: &Event<'_>) -> EpochText {
        use Value::{Int, Text};
        let (Event { database, schema, table, stream, .. }, epoch) = (event, event.metadata.epoch);
        let mut source = br#","source":{"#.to_vec();
        let values = [Text(database), Text(schema), Text(table), Int(*stream), Int(epoch.into())];
        let written =
            ObjectWriter::new(["db", "schema", "table", "stream", "epoch"]).write_members(&values, &mut source);
        written.expect("a vector takes any bytes");
        source.push(b',');
        let row = ObjectWriter::new(layout.fields.iter().map(|field| field.name.as_str()));
        EpochText { id: (*stream, epoch), database: (*database).to_owned(), row, source }
    }
}

impl Default for Lines {
    fn default() -> Self {
        let source = ["seq", "ts_ms", "commit_lsn", "change_version"];
        let rest = ["op", "ts_ms", "deleted", "partition", "offset"];
        Lines { epoch: None, source: ObjectWriter::new(source), rest: ObjectWriter::new(rest) }
    }
}

impl Lines {
    fn write(&mut self, layout: &Layout, event: &Event<'_>, at: (i32, i64), out: &mut impl Write) -> io::Result<()> {
        use Value::{Bool, Int, Null, Text};
        let Event { stream, op, .. } = *event;
        let EventMetadata { epoch, seq, committed_ms, commit_lsn, change_version, published_ms } = event.metadata;
        self.epoch.take_if(|known| known.id != (stream, epoch) || known.database != event.database);
        let EpochText { row, source, .. } = self.epoch.get_or_insert_with(|| EpochText::new(layout, event));
        for (prefix, image) in [(r#"{"before":"#, &event.before), (r#","after":"#, &event.after)] {
            out.write_all(prefix.as_bytes())?;
            match image {
                Some(values) => row.write(values, out)?,
                None => out.write_all(b"null")?,
            }
        }
        let (lsn, version) = (commit_lsn.map_or(Null, Text), change_version.map_or(Null, Int));
        out.write_all(source)?;
        self.source.write_members(&[Int(seq), Int(committed_ms), lsn, version], out)?;
        out.write_all(b"},")?;
        let rest = [Text(op.letter()), Int(published_ms), Bool(op == Op::Delete), Int(at.0.into()), Int(at.1)];
        self.rest.write_members(&rest, out)?;
        out.write_all(b"}\n")
    }
}
