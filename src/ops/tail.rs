//! `tailrace tail`: prints a table's events as JSON lines.

use std::{
    io::{self, BufWriter, Write},
    sync::Arc,
};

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

struct Printer<W: Write> {
    table: TableName,
    databases: Databases,
    control: Journal<ControlLog>,
    decoder: TableDecoder,
    lines: Lines,
    out: BufWriter<W>,
    /// The reader has closed the pipe, as `head` does. That is not a failure.
    closed: bool,
}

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
    let table = table_argument::resolve(pattern, known.keys())?;
    known[table].require_own_events()?;
    let topic = &known[table].topic;
    let reader = Reader::open(&cluster, topic, from, Until::LastStableOffset)
        .await?
        .ok_or_else(|| Error::process(format!("the topic {topic} has been deleted")))?;
    let mut printer = Printer {
        table: table.clone(),
        databases: chosen,
        control: journal::control(
            &cluster,
            &Arc::new(Registry::new(pipeline.registry.as_ref())?),
            Until::LastStableOffset,
        )
        .await?,
        decoder: TableDecoder::new(table, []),
        out: BufWriter::with_capacity(1 << 16, out),
        lines: Lines::default(),
        closed: false,
    };
    blocking(move || {
        let mut follow = || {
            reader.catch_up(|message| {
                if shutdown.is_cancelled() { Err(Error::process("interrupted")) } else { printer.print(message) }
            })?;
            while !once && !shutdown.is_cancelled() {
                printer.write(Write::flush)?;
                reader.poll()?.map_or(Ok(()), |message| printer.print(&message))?;
            }
            Ok(())
        };
        let outcome = follow().and(printer.write(Write::flush));
        if printer.closed || shutdown.is_cancelled() { Ok(()) } else { outcome }
    })
    .await
}

impl<W: Write> Printer<W> {
    fn write(&mut self, write: impl FnOnce(&mut BufWriter<W>) -> io::Result<()>) -> Result<()> {
        write(&mut self.out).map_err(|cause| {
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
        let written = self.lines.write(layout, &event, (partition, offset), &mut self.out);
        self.write(|_| written)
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
