//! What a buffer has only for a table that many databases share.

use std::sync::Arc;

use crate::{
    format::avro::{decoder::Decoder, event::Event, layout::Layout},
    model::{Lsn, Shape, control::ControlEvent, types::TimePrecision},
    sink::set_aside::{Mark, Ranges},
    targets::state::TableState,
};

pub struct Shared {
    pub ranges: Ranges,
    /// The layout of the buffer's shape.
    pub layout: Layout,
    /// A decoder for each of the stream's shapes so far, with the epoch that it began. The last is the buffer's.
    pub decoders: Vec<(i32, Decoder)>,
}

pub fn mark(event: &Event<'_>) -> Mark {
    Mark { epoch: event.metadata.epoch, commit: event.metadata.commit_lsn.and_then(Lsn::from_notation) }
}

impl Shared {
    /// `events` are the table's control events.
    pub fn new(ranges: Ranges, state: &TableState, events: &[Arc<ControlEvent>]) -> Shared {
        let layout = Layout::new(&state.shape, TimePrecision::Exact);
        let (mut shared, mut last) = (Shared { ranges, layout, decoders: Vec::new() }, None::<&Shape>);
        for event in events.iter().filter(|event| event.stream == state.stream && event.epoch <= state.epoch) {
            if last.replace(&event.shape) != Some(&event.shape) {
                shared.decoders.push((event.epoch, Decoder::new(&state.table, &event.shape)));
            }
        }
        shared
    }

    pub fn follow_shape(&mut self, state: &TableState) {
        self.layout = Layout::new(&state.shape, TimePrecision::Exact);
        self.decoders.push((state.epoch, Decoder::new(&state.table, &state.shape)));
    }
}
