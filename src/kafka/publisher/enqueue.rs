//! Hands records to librdkafka through a handle on their topic.
//!
//! The `rdkafka` crate has no method for that. Its `send` looks up the topic for every record, by walking the list of
//! all topics under a lock.

use std::{ffi::CString, marker::PhantomData, ptr};

use rdkafka::{
    IntoOpaque, bindings,
    error::{KafkaError, RDKafkaErrorCode},
    producer::{BaseProducer, Producer, ProducerContext},
    types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR,
};

/// The most that a record adds to a request, beside its key, its value and its headers.
pub const FRAMING: usize = 36;

#[derive(Clone, Copy)]
pub struct Outgoing<'a> {
    pub partition: i32,
    pub key: Option<&'a [u8]>,
    /// Empty for a tombstone.
    pub value: &'a [u8],
}

impl Outgoing<'_> {
    /// The most that it adds to a request, before compression.
    pub fn size(&self) -> usize {
        FRAMING + self.key.map_or(0, <[u8]>::len) + self.value.len()
    }
}

pub struct TopicHandle<'a> {
    client: *mut bindings::rd_kafka_t,
    topic: *mut bindings::rd_kafka_topic_t,
    producer: PhantomData<&'a ()>,
}

impl<'a> TopicHandle<'a> {
    pub fn new<C: ProducerContext>(producer: &'a BaseProducer<C>, topic: &str) -> Result<Self, KafkaError> {
        let (client, name) = (producer.client().native_ptr(), CString::new(topic)?);
        // SAFETY: the producer outlives the handle, which `drop` releases.
        match unsafe { bindings::rd_kafka_topic_new(client, name.as_ptr(), ptr::null_mut()) } {
            // SAFETY: this only reads the thread's last error.
            topic if topic.is_null() => {
                Err(KafkaError::MessageProduction(unsafe { bindings::rd_kafka_last_error() }.into()))
            }
            topic => Ok(TopicHandle { client, topic, producer: PhantomData }),
        }
    }

    /// Enqueues one record with headers, which [`enqueue`] cannot send. Returns false if the client's queue is full.
    ///
    /// # Safety
    ///
    /// If `is_lent`, the value is not copied. It must then stay in place until its delivery report, or until the
    /// producer has been dropped.
    pub unsafe fn enqueue<'h>(
        &self,
        (record, is_lent): (Outgoing<'_>, bool),
        headers: impl Iterator<Item = (&'h str, Option<&'h [u8]>)>,
        tag: usize,
    ) -> Result<bool, KafkaError> {
        use bindings::{
            rd_kafka_vtype_t::*, rd_kafka_vu_s__bindgen_ty_1 as Union,
            rd_kafka_vu_s__bindgen_ty_1__bindgen_ty_1 as Memory,
        };
        let start = |bytes: Option<&[u8]>| bytes.map_or(ptr::null(), <[u8]>::as_ptr).cast_mut().cast();
        let memory =
            |bytes: Option<&[u8]>| Union { mem: Memory { ptr: start(bytes), size: bytes.map_or(0, <[u8]>::len) } };
        // SAFETY: the client copies the key, each header, and a value that is not lent. It takes over the list of
        // headers unless it returns an error, and that error is ours to free.
        unsafe {
            let mut list = ptr::null_mut::<bindings::rd_kafka_headers_t>();
            for (name, value) in headers {
                if list.is_null() {
                    list = bindings::rd_kafka_headers_new(4);
                }
                let size = value.map_or(0, <[u8]>::len) as isize;
                bindings::rd_kafka_header_add(list, name.as_ptr().cast(), name.len() as isize, start(value), size);
            }
            let arguments = [
                (RD_KAFKA_VTYPE_RKT, Union { rkt: self.topic }),
                (RD_KAFKA_VTYPE_PARTITION, Union { i32_: record.partition }),
                (RD_KAFKA_VTYPE_MSGFLAGS, Union { i: if is_lent { 0 } else { bindings::RD_KAFKA_MSG_F_COPY } }),
                (RD_KAFKA_VTYPE_KEY, memory(record.key)),
                (RD_KAFKA_VTYPE_VALUE, memory(Some(record.value).filter(|value| !value.is_empty()))),
                (RD_KAFKA_VTYPE_OPAQUE, Union { ptr: tag.into_ptr() }),
                (RD_KAFKA_VTYPE_HEADERS, Union { headers: list }),
            ];
            let arguments = arguments.map(|(vtype, u)| bindings::rd_kafka_vu_t { vtype, u });
            let error = bindings::rd_kafka_produceva(self.client, arguments.as_ptr(), arguments.len());
            if error.is_null() {
                return Ok(true);
            }
            let code = bindings::rd_kafka_error_code(error).into();
            bindings::rd_kafka_error_destroy(error);
            if !list.is_null() {
                bindings::rd_kafka_headers_destroy(list);
            }
            if code == RDKafkaErrorCode::QueueFull { Ok(false) } else { Err(KafkaError::MessageProduction(code)) }
        }
    }
}

impl Drop for TopicHandle<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and its producer is alive.
        unsafe { bindings::rd_kafka_topic_destroy(self.topic) };
    }
}

/// Enqueues records of one partition, each with the delivery tag `tag`. Returns how many were enqueued before the
/// client's queue became full.
///
/// After an error, records that follow the failed one may have been enqueued, so the transaction must not commit.
pub fn enqueue<C: ProducerContext<DeliveryOpaque = usize>>(
    producer: &BaseProducer<C>,
    topic: &str,
    records: &[Outgoing<'_>],
    tag: usize,
) -> Result<usize, KafkaError> {
    let Some(&Outgoing { partition, .. }) = records.first() else { return Ok(0) };
    let describe = |record: &Outgoing<'_>| bindings::rd_kafka_message_t {
        err: RD_KAFKA_RESP_ERR_NO_ERROR,
        rkt: ptr::null_mut(),
        partition,
        payload: if record.value.is_empty() { ptr::null_mut() } else { record.value.as_ptr().cast_mut().cast() },
        len: record.value.len(),
        key: record.key.map_or(ptr::null(), <[u8]>::as_ptr).cast_mut().cast(),
        key_len: record.key.map_or(0, <[u8]>::len),
        offset: 0,
        _private: tag.into_ptr(),
    };
    let mut messages: Vec<_> = records.iter().take(i32::MAX as usize).map(describe).collect();
    let handle = TopicHandle::new(producer, topic)?;
    let (copy, count) = (bindings::RD_KAFKA_MSG_F_COPY, messages.len() as i32);
    // SAFETY: the client copies every key and value before it returns, and writes only to the `err` of each message.
    unsafe { bindings::rd_kafka_produce_batch(handle.topic, partition, copy, messages.as_mut_ptr(), count) };
    let taken = messages.iter().take_while(|message| message.err == RD_KAFKA_RESP_ERR_NO_ERROR).count();
    match messages.get(taken).map(|refused| refused.err.into()) {
        // Once the queue is full, librdkafka rejects the rest of the call too, so the order is kept.
        None | Some(RDKafkaErrorCode::QueueFull) => Ok(taken),
        Some(code) => Err(KafkaError::MessageProduction(code)),
    }
}
