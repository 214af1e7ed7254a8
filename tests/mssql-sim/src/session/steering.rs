//! The procedures of the `sim` schema, for what no real statement can arrange.

use super::procedures::{object_name, parameters};
use super::{Argument, Session, pause};
use crate::error::{Result, error, fail};
use crate::store::{database::Secondary, lock};
use crate::tds::response::Response;
use crate::types::{Kind, Type, temporal, value::values, zone::Zone};
use std::time::{Duration, Instant};
use std::{str::FromStr, sync::atomic::Ordering::Relaxed};

const STEP: Duration = Duration::from_millis(5);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

impl Session {
    pub(super) fn configure(&mut self, arguments: Vec<Argument>) -> Result<()> {
        let env = self.env()?;
        env.require_owner()?;
        let [name, value] = parameters(["@name", "@value"], arguments)?;
        let mut settings = lock(&self.database.settings);
        match (name.required()?.as_str(), value.required()?.as_str()) {
            ("time_zone", zone) => settings.zone = Zone::named(zone)?,
            ("utc_now", _) => {
                settings.clock_shift =
                    value.value(Type::of(Kind::DateTimeOffset))?.int() as i64 - temporal::system_utc()
            }
            ("key_update_shape", "alternate") => settings.shared_seqvals = None,
            ("key_update_shape", shape @ ("shared" | "distinct")) => settings.shared_seqvals = Some(shape == "shared"),
            ("respelled_key", which @ ("oldest" | "newest")) => settings.newest_spelling = which == "newest",
            ("dummy_interval_ms", _) => settings.dummy_interval = Duration::from_millis(value.number()?.unwrap_or(0)),
            ("row_delay_us", _) => settings.row_delay = Duration::from_micros(value.number()?.unwrap_or(0)),
            ("secondary", "never") => settings.secondary = Secondary::Never,
            ("secondary", "read_intent") => settings.secondary = Secondary::ForReadIntent,
            ("secondary", "always") => settings.secondary = Secondary::Always,
            ("hold_changetable", "") => settings.held_table = None,
            ("hold_changetable", table) => {
                (settings.held_table, settings.holds_a_read) = (Some(env.table(&object_name(table)?)?.id), false)
            }
            ("replica_lag_ms", lags) => {
                // Taking a replica's state reads the settings.
                drop(settings);
                lock(&self.database.replicas)
                    .set(&self.database, numbers(lags)?.into_iter().map(Duration::from_millis));
            }
            ("replica_ids", ids @ ("shown" | "hidden")) => {
                drop(settings);
                lock(&self.database.replicas).anonymous = ids == "hidden";
            }
            ("read_errors", errors) => {
                let (object, errors) = errors.split_once(':').unwrap_or_default();
                *lock(&self.database.read_errors) = (object.into(), numbers(errors)?.into());
            }
            ("reads", "reset") => {
                self.database.reads.rows.store(0, Relaxed);
                self.database.reads.most_lookups.store(0, Relaxed);
            }
            (name, value) => {
                if !settings.variant.set(name, value) {
                    lock(&self.database.admission).set(name, value)?
                }
            }
        }
        Ok(())
    }

    pub(super) fn send_reads(&mut self, response: &mut Response) -> Result<()> {
        let (env, reads) = (self.env()?, &self.database.reads);
        let [rows, lookups, open] = [&reads.rows, &reads.most_lookups, &reads.open].map(|count| count.load(Relaxed));
        self.send_rows(
            &env,
            "rows_read bigint, most_lookups bigint, open_reads bigint",
            &[values![rows, lookups, open]],
            response,
        )
    }

    pub fn count_request(&self) {
        self.usage.requests.fetch_add(1, Relaxed);
    }

    /// With `@reset = 1`, the counts start again once they have been read.
    pub(super) fn send_usage(&mut self, arguments: Vec<Argument>, response: &mut Response) -> Result<()> {
        self.require_sysadmin()?;
        let [login, reset] = parameters(["@login", "@reset"], arguments)?;
        let (env, usage) = (self.env()?, self.server.usage(&login.required()?));
        let counts = [&usage.open, &usage.most_open, &usage.logins, &usage.requests];
        let [open, most_open, logins, requests] = counts.map(|count| count.load(Relaxed));
        if reset.number()? == Some(1) {
            counts[1..].iter().zip([open, 0, 0]).for_each(|(count, start)| count.store(start, Relaxed));
        }
        let columns = "open_connections bigint, most_connections bigint, logins bigint, requests bigint";
        self.send_rows(&env, columns, &[values![open, most_open, logins, requests]], response)
    }

    /// Keeps a statement waiting while one of the tables whose CHANGETABLE it names is held. Says whether it did.
    pub(super) fn wait_while_held(&self, tables: &[i32], response: &mut Response) -> Result<bool> {
        let mut waited = false;
        while self.database.settings().held_table.is_some_and(|table| tables.contains(&table)) {
            waited = true;
            lock(&self.database.settings).holds_a_read = true;
            pause(STEP, response)?;
        }
        Ok(waited)
    }

    pub(super) fn await_held_read(&self, response: &mut Response) -> Result<()> {
        let started = Instant::now();
        while !self.database.settings().holds_a_read {
            if started.elapsed() > LONGEST_WAIT {
                fail!(1222, "Nobody has read the CHANGETABLE that is held.");
            }
            pause(STEP, response)?;
        }
        Ok(())
    }
}

fn numbers<T: FromStr>(list: &str) -> Result<Vec<T>> {
    let number = |text: &str| text.parse().map_err(|_| error(15123, format!("'{text}' is not a number.")));
    list.split_terminator(',').map(number).collect()
}
