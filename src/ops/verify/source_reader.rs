//! Reads rows from SQL Server for comparison: the whole table, a sample, or given keys.
//!
//! Reads follow the same key ranges, concurrency and rate limit as a snapshot. They use the independent casts of
//! [`comparison`], and text is decoded here, so that a bug in replication's reading is not repeated.

use std::sync::Arc;

use ring::hmac;
use tokio::task::JoinSet;

use super::compared_table::{ComparedTable, Sample};
use crate::{
    model::{
        Column, Error, Result, Value,
        canonical::{CanonicalRow, Form, Key},
        checkpoint::Range,
        types::TimePrecision,
    },
    service::joined,
    source::selection,
    sqlserver::{
        Row, Statement,
        comparison::{self, Transfer},
        keyset::Keyset,
        projection::{Projection, random_sample},
    },
};

/// Called with each row, from several threads at once.
pub type Visitor = Arc<dyn Fn(&CanonicalRow) + Send + Sync>;

pub struct SourceReader {
    pub compared: ComparedTable,
    paging: Keyset,
    /// For looking up rows by key. `None` if the source has no unique index on the key, or the key is hashed.
    by_key: Option<Keyset>,
    projection: Projection,
    /// One for each compared column.
    transfers: Vec<Transfer>,
    hash_key: Option<hmac::Key>,
}

impl SourceReader {
    pub fn new(compared: ComparedTable) -> Result<Arc<SourceReader>> {
        let ComparedTable { context, live, options, .. } = &compared;
        // Text arrives as UTF-16, which can take twice the bytes that it has in an event.
        let mut projection = Projection::new(0, 2 * context.cluster.config.max_event_bytes());
        let select = |(index, column): (usize, &Column)| {
            let live = live.column(column.source_id()).expect("the compared columns exist in the source");
            let exact = index < compared.key().len() || context.config.time_precision == TimePrecision::Exact;
            let (transfer, selected, sql_type) = comparison::select(column, live, exact);
            projection.push(Some(selected), sql_type);
            transfer
        };
        let transfers = compared.columns.iter().enumerate().map(select).collect();
        let is_indexed = selection::key_is_enforced(live, &compared.shape);
        Ok(Arc::new(SourceReader {
            paging: selection::paging(live, options)?,
            by_key: compared.lookup_keyset().filter(|_| is_indexed),
            hash_key: context
                .config
                .hash_key
                .as_ref()
                .map(|key| hmac::Key::new(hmac::HMAC_SHA256, key.expose().as_bytes())),
            projection,
            transfers,
            compared,
        }))
    }

    pub fn finds_by_key(&self) -> bool {
        self.by_key.is_some()
    }

    pub async fn count(&self) -> Result<u64> {
        let row = self.compared.context.server.first_row(self.paging.count()).await?;
        Ok(row.ok_or_else(|| Error::retry("SQL Server returned no count"))?.get::<i64>(0)?.unsigned_abs())
    }

    /// Visits every row, or those of a sample. Key ranges are read in parallel.
    pub async fn scan(self: &Arc<Self>, sample: Option<&Sample>, visitor: Visitor) -> Result<()> {
        let context = &self.compared.context;
        let sampled = sample.zip(self.by_key.as_ref()).map(|(sample, key)| match sample {
            Sample::Shared(sample) => sample.condition(key.columns.iter().map(|column| column.reference.clone())),
            Sample::Independent(fraction) => random_sample(*fraction, &key.columns[0].reference),
        });
        let keyset = sampled.map_or_else(|| self.paging.clone(), |sampled| self.paging.narrowed(&sampled));
        let (mut readers, mut next) = (JoinSet::new(), Some(Range::default()));
        while let Some(mut range) = next {
            self.wait_for_slot(&mut readers).await?;
            next = self.paging.cut(&context.server, &mut range, context.config.max_rows_per_query).await?;
            readers.spawn(self.clone().read(keyset.read(&self.projection, &range), visitor.clone()));
        }
        readers.join_all().await.into_iter().collect()
    }

    /// Visits the rows with these keys, each once. If rows cannot be looked up by key, it visits the whole table.
    pub async fn find(self: &Arc<Self>, keys: &[&Key], visitor: Visitor) -> Result<()> {
        let Some(keyset) = &self.by_key else { return self.scan(None, visitor).await };
        let mut readers = JoinSet::new();
        for keys in keys.chunks(keyset.keys_per_statement()) {
            let values: Vec<_> = keys.iter().filter_map(|key| self.compared.key_parameters(key)).collect();
            if values.is_empty() {
                continue;
            }
            // Two keys can differ in their bytes and be equal under the server's collation, so two statements may
            // return the same row. Each statement passes on only the rows that match its own keys exactly.
            let (own, visitor): (Vec<Key>, _) = (keys.iter().copied().cloned().collect(), visitor.clone());
            let if_own = move |row: &CanonicalRow| {
                if own.iter().any(|key| **key == *row.key()) {
                    visitor(row);
                }
            };
            self.wait_for_slot(&mut readers).await?;
            readers.spawn(self.clone().read(keyset.lookup_all(&self.projection, &values), Arc::new(if_own)));
        }
        readers.join_all().await.into_iter().collect()
    }

    /// Waits until fewer than `max_concurrent_queries` readers are running.
    async fn wait_for_slot(&self, readers: &mut JoinSet<Result<()>>) -> Result<()> {
        if readers.len() < self.compared.context.config.max_concurrent_queries as usize {
            return Ok(());
        }
        readers.join_next().await.map_or(Ok(()), joined)
    }

    async fn read(self: Arc<Self>, statement: Statement, visitor: Visitor) -> Result<()> {
        let context = &self.compared.context;
        let mut lease = context.server.lease().await?;
        let mut rows = lease.query(statement).await?;
        let (mut canonical, mut text, mut unmetered) = (CanonicalRow::default(), String::new(), 0);
        while let Some(row) = rows.next().await? {
            self.canonicalize(&row, &mut text, &mut canonical);
            visitor(&canonical);
            unmetered += canonical.bytes().len();
            if unmetered >= context.rate_limiter.batch_bytes() {
                context.rate_limiter.acquire(std::mem::take(&mut unmetered)).await;
            }
        }
        context.rate_limiter.acquire(unmetered).await;
        Ok(())
    }

    fn canonicalize(&self, row: &Row, text: &mut String, canonical: &mut CanonicalRow) {
        let withheld = self.projection.oversize(row).map(|(index, _)| index);
        canonical.clear();
        for (index, (transfer, form)) in self.transfers.iter().zip(&self.compared.forms).enumerate() {
            match (transfer, self.projection.value(row, index)) {
                _ if withheld == Some(index) => canonical.push(Form::Text, Value::Text("(larger than max_event_mb)")),
                (Transfer::Ascii, Value::Bytes(ascii)) => {
                    canonical.push(*form, Value::Text(str::from_utf8(ascii).unwrap_or("?")))
                }
                (Transfer::Utf16, Value::Bytes(utf16)) => canonical.push(*form, Value::Text(decode(utf16, text))),
                (Transfer::Variant | Transfer::Hashed, value) => {
                    match self.hash_key.as_ref().filter(|_| matches!(transfer, Transfer::Hashed) && !value.is_null()) {
                        Some(key) => canonical
                            .push(Form::Hex, Value::Bytes(hmac::sign(key, value.to_string().as_bytes()).as_ref())),
                        None => canonical.push(*form, value),
                    }
                }
                (_, value) => canonical.push(*form, value),
            }
        }
        canonical.finish(self.compared.key().len());
    }
}

/// Decodes UTF-16 into `text`. An unpaired surrogate becomes U+FFFD, as under `invalid_text = "replace"`.
fn decode<'a>(utf16: &[u8], text: &'a mut String) -> &'a str {
    let units = utf16.as_chunks().0.iter().map(|unit| u16::from_le_bytes(*unit));
    text.clear();
    text.extend(char::decode_utf16(units).map(|decoded| decoded.unwrap_or(char::REPLACEMENT_CHARACTER)));
    text
}
