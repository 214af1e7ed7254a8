//! cdc.fn_cdc_get_net_changes: one row for each key, from its first and last change in the window.

use super::cdc_views::{Window, insufficient_arguments, scan_changes};
use super::relation::{Relation, Request};
use super::{Frame, Visit};
use crate::cdc::instance::{Instance, MASK, OPERATION, START_LSN};
use crate::cdc::log::Operation::*;
use crate::error::Result;
use crate::types::{Value, order, value::values};
use std::{collections::HashMap, sync::Arc};

const MERGE: u8 = 5;

struct Net {
    /// Whether the key was absent when the window began.
    new: bool,
    mask: Vec<u8>,
    /// A row of the change table.
    last: Vec<Value>,
}

pub(super) fn relation(instance: Arc<Instance>, window: Window) -> Relation {
    Relation::new(instance.objects[2].columns.clone(), move |frame: &mut Frame, request: &Request, visit: Visit| {
        let (range, option) = window.evaluate(frame, &instance)?;
        if !["all", "all with mask", "all with merge"].contains(&option.as_str()) {
            return Err(insufficient_arguments());
        }
        let whole = Request { base: 0, ranges: &[range], backward: false, ..*request };
        let rows = by_key(&instance, &whole)?.filter_map(|net| {
            let operation = match (net.new, net.last[OPERATION].int() == Delete as i128) {
                (true, true) => return None,
                (false, true) => Delete as u8,
                _ if option == "all with merge" => MERGE,
                (true, false) => Insert as u8,
                (false, false) => After as u8,
            };
            let mut row =
                values![net.last[START_LSN].clone(), operation, (option == "all with mask").then_some(net.mask)];
            row.extend_from_slice(&net.last[MASK + 1..][..instance.columns.len()]);
            Some(row)
        });
        request.offer_all(&rows.collect::<Vec<_>>(), frame, visit)
    })
}

/// In no order. Keys are compared by their collation.
fn by_key(instance: &Instance, request: &Request) -> Result<impl Iterator<Item = Net> + use<>> {
    let is_key = |id| instance.index.iter().flat_map(|index| &index.1).any(|key| key.id == id);
    let keys: Vec<_> = instance.columns.iter().zip(MASK + 1..).filter(|(column, _)| is_key(column.id)).collect();
    let (mut nets, mut row) = (HashMap::<Vec<u8>, Net>::new(), vec![Value::Null; instance.table().width]);
    scan_changes(instance, &[Delete, Insert, After], &mut row, request, &mut |row| {
        let key = keys.iter().flat_map(|(column, at)| order::key(&row[*at], column.ty, false)).collect();
        let (mask, new) = (row[MASK].bytes(), row[OPERATION].int() == Insert as i128);
        let net = nets.entry(key).or_insert_with(|| Net { new, mask: mask.into(), last: Vec::new() });
        net.mask.iter_mut().zip(mask).for_each(|(bits, more)| *bits |= more);
        net.last = row.into();
        Ok(true)
    })?;
    Ok(nets.into_values())
}
