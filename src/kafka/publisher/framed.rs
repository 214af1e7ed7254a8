//! Buffers for values that are mostly their frame, as those in JSON with schemas are.
//!
//! A buffer keeps the frame from one record to the next, so only the payload is written, and librdkafka reads the value
//! from there without a copy of its own. Rewriting the frame would also move it between the caches of two cores.

use std::sync::Arc;

use crate::format::debezium::Frame;

pub struct FramedValue {
    frame: Arc<Frame>,
    bytes: Vec<u8>,
}

impl FramedValue {
    /// Reuses a buffer from `spare` if it can. Returns `None` if the payload is longer than the frame, which keeps a
    /// buffer within twice the size of any value that it later holds.
    pub fn new(frame: &Arc<Frame>, payload: &[u8], spare: &mut Vec<FramedValue>) -> Option<FramedValue> {
        if payload.len() > frame.head.len() {
            return None;
        }
        // Those of other frames are freed on the way. So there are never more buffers than were once in flight.
        let reused = std::iter::from_fn(|| spare.pop()).find(|value| Arc::ptr_eq(&value.frame, frame));
        let mut value = reused.unwrap_or_else(|| {
            let mut bytes = Vec::with_capacity(frame.head.len() + payload.len() + frame.tail.len());
            bytes.extend_from_slice(&frame.head);
            FramedValue { frame: frame.clone(), bytes }
        });
        value.bytes.truncate(frame.head.len());
        value.bytes.reserve_exact(payload.len() + frame.tail.len());
        value.bytes.extend_from_slice(payload);
        value.bytes.extend_from_slice(frame.tail);
        Some(value)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}
