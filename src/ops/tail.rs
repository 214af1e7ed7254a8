//! A table's events as JSON lines.

use std::{
    collections::HashMap,
    io::{self, BufWriter, Write},
    sync::Arc,
};

use rdkafka::{Message, Offset, message::BorrowedMessage};
use serde_json::{Value as Json, json};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::{
    avro::{
        self,
        event::{Event, Op},
        layout::Layout,
        registry::Registry,
    },
    config::Pipeline,
    kafka::{
        Cluster, checkpoints,
        reader::{Reader, Until},
    },
    model::{Error, Pattern, Result, Value},
    service::blocking,
};

struct Printer<W: Write> {
    registry: Registry,
    runtime: Handle,
    layouts: HashMap<u32, Layout>,
    out: BufWriter<W>,
    /// Whoever read our output has gone, which is no failure.
    closed: bool,
}

pub async fn tail(
    pipeline: &Pipeline,
    typed: &Pattern,
    from: Offset,
    once: bool,
    shutdown: CancellationToken,
    out: impl Write + Send + 'static,
) -> Result<()> {
    let cluster: Arc<Cluster> = Cluster::new(pipeline)?;
    let known = checkpoints::read(&cluster, Until::Committed).await?.tables;
    let topic = &known[super::resolve(typed, known.keys())?].topic;
    let reader = Reader::open(&cluster, topic, from, Until::Committed)
        .await?
        .ok_or_else(|| Error::process(format!("the topic {topic} has been deleted")))?;
    let registry = Registry::new(&pipeline.registry)?;
    let mut printer = Printer {
        registry,
        runtime: Handle::current(),
        layouts: HashMap::new(),
        out: BufWriter::with_capacity(1 << 16, out),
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
        let line = self.decode(message).map_err(|error| {
            error.at(format!("{} partition {} offset {}", message.topic(), message.partition(), message.offset()))
        })?;
        self.write(|out| {
            serde_json::to_writer(&mut *out, &line).map_err(io::Error::from).and_then(|()| out.write_all(b"\n"))
        })
    }

    fn decode(&mut self, message: &BorrowedMessage<'_>) -> Result<Json> {
        let (id, datum) = avro::read_frame(message.payload().unwrap_or_default()).map_err(Error::table)?;
        if !self.layouts.contains_key(&id) {
            self.layouts.insert(id, self.runtime.block_on(self.registry.layout(id))?);
        }
        let layout = &self.layouts[&id];
        let event = Event::read(layout, datum).map_err(Error::table)?;
        let row = |row: &Vec<Value<'_>>| {
            layout.fields.iter().zip(row).map(|(field, value)| (field.name.clone(), to_json(*value))).collect::<Json>()
        };
        let stamp = event.stamp;
        Ok(json!({
            "before": event.before.as_ref().map(row),
            "after": event.after.as_ref().map(row),
            "source": {
                "db": event.database, "schema": event.schema, "table": event.table, "stream": event.stream, "epoch": stamp.epoch,
                "seq": stamp.seq, "ts_ms": stamp.committed_ms, "commit_lsn": stamp.commit_lsn, "change_version": stamp.change_version,
            },
            "op": event.op.letter(),
            "ts_ms": stamp.published_ms,
            "deleted": event.op == Op::Delete,
            "partition": message.partition(),
            "offset": message.offset(),
        }))
    }
}

/// Decimals are text, since most JSON readers would round them.
fn to_json(value: Value<'_>) -> Json {
    match value {
        Value::Null => Json::Null,
        Value::Bool(bit) => bit.into(),
        Value::Int(number) => number.into(),
        Value::Real(number) => number.into(),
        Value::Float(number) => number.into(),
        other => other.to_string().into(),
    }
}
