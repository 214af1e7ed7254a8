//! What a replay of a shared table has to know of each database: which of its events the target has loaded, and which
//! of its reloads have swept them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{lineage::Epoch, offsets::is_at_or_before};
use crate::{
    config::Write,
    model::{
        Databases,
        control::{ControlEvent, ControlKind, Reason},
    },
    service::now_ms,
    targets::{
        commit::{BatchContext, ReplayScope, Sweep},
        state::{TableState, TenantsState},
    },
};

pub struct TenantHistories {
    state: TenantsState,
    /// The databases that the replay is for.
    chosen: Databases,
    /// For each database, its control events that the target has acted on.
    events: BTreeMap<String, Vec<Arc<ControlEvent>>>,
    corrects: bool,
    /// The databases that the range has had an event of.
    seen: BTreeSet<String>,
}

impl TenantHistories {
    /// `None` unless the table is shared.
    pub fn new(state: &TableState, epochs: &[Epoch], chosen: &Databases) -> Option<TenantHistories> {
        let (tenants, mut events) = (state.tenants.clone()?, BTreeMap::<_, Vec<_>>::new());
        for Epoch { start, .. } in epochs {
            use ControlKind::*;
            if matches!(start.kind, DatabaseReloadStart | DatabaseReloadEnd | DatabaseRemoved)
                && tenants.pending.iter().all(|pending| pending.epoch != start.epoch)
            {
                events.entry(start.database.clone()).or_default().push(start.clone());
            }
        }
        let corrects = state.write == Write::History && state.mode.is_cdc();
        Some(TenantHistories { state: tenants, chosen: chosen.clone(), events, corrects, seen: BTreeSet::new() })
    }

    fn is_chosen(&self, database: &str) -> bool {
        self.chosen.contains(database) && self.state.only.contains(database)
    }

    /// How to stage an event, or `None` if it is to be left out. Events with the same number can share a batch.
    pub fn place(
        &mut self,
        database: &str,
        epoch: i32,
        (partition, offset): (usize, i64),
    ) -> Option<(i32, BatchContext)> {
        let own = self.events.get(database).map_or(&[][..], Vec::as_slice);
        let (earlier, later) = own.split_at(own.partition_point(|event| event.epoch <= epoch));
        if !self.is_chosen(database)
            || self.state.has_set_aside(database, partition, offset)
            || later.iter().any(|event| event.kind == ControlKind::DatabaseRemoved)
        {
            return None;
        }
        // The reload that is under way at the event does not sweep it.
        let mut sweeping = later.iter().skip_while(|event| event.kind != ControlKind::DatabaseReloadStart);
        let last_start = earlier.iter().rfind(|event| event.kind == ControlKind::DatabaseReloadStart);
        let context = BatchContext {
            corrects_since: self.corrects.then(|| last_start.map_or(0, |event| event.seq)),
            sweep: sweeping.find_map(|event| Sweep::of(event)),
        };
        let number = earlier.last().map(|event| event.epoch).or(later.first().map(|event| -event.epoch)).unwrap_or(0);
        if !self.seen.contains(database) {
            self.seen.insert(database.to_owned());
        }
        Some((number, context))
    }

    /// Adds each database's last sweep to `scope`, and the databases that the range `from` has every row of.
    pub fn complete(self, scope: &mut ReplayScope, from: &[i64], epochs: &[Epoch]) {
        let first = &epochs[0].start;
        let has_all =
            first.kind == ControlKind::Start && first.reason == Some(Reason::First) && is_at_or_before(from, first);
        let mut whole: BTreeSet<&String> = self.seen.iter().filter(|_| has_all).collect();
        for (database, events) in self.events.iter().filter(|(database, _)| self.is_chosen(database)) {
            let events = events.rsplit(|event| event.kind == ControlKind::DatabaseRemoved).next().unwrap_or_default();
            let Some(sweep) = events.iter().rev().find_map(|event| Sweep::of(event)) else { continue };
            scope.database_sweeps.push((database.clone(), sweep));
            let is_start =
                |event: &&Arc<ControlEvent>| event.kind == ControlKind::DatabaseReloadStart && event.seq == sweep.below;
            whole.extend(events.iter().find(is_start).filter(|start| is_at_or_before(from, start)).map(|_| database));
        }
        // A row that no event explains gets the lowest `seq`, so that any later event wins over it.
        let sweep = Sweep { below: 1, end: 1, at_ms: now_ms() };
        scope.whole_databases = (!whole.is_empty()).then(|| (whole.into_iter().cloned().collect(), sweep));
    }
}
