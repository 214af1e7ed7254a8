//! Registers schemas under their subjects, and remembers their ids.
//!
//! A table's schemas go under its topic's usual subjects. A changed primary key can never be compatible with the
//! earlier key, so its schema goes under a numbered "side subject", such as `<topic>-key-2`.

use std::{
    collections::HashMap,
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use http::StatusCode;
use tokio::sync::Semaphore;
use twox_hash::XxHash64;

use super::{client::Client, evolution, failure::Failure, transport::MOST_IN_FLIGHT};
use crate::{
    config,
    model::{Error, Kind, Result},
};

pub(super) const NO_SUCH_SUBJECT: u32 = 40401;
const NO_SUCH_SCHEMA: u32 = 40403;
pub(super) const SOFT_DELETED: u32 = 40404;
/// How many registered schemas are looked up again to notice a registry that has been wiped. The first is that of
/// control events, which every pipeline has, and the second belongs to a table.
const SAMPLES: usize = 2;
/// A registry that refuses a schema under this many subjects would refuse it under any.
const MOST_SIDE_SUBJECTS: u32 = 1000;

#[derive(Clone)]
pub struct Registered {
    pub id: u32,
    /// The subject that took the schema, if the usual subject refused it because the key has changed.
    pub side_subject: Option<String>,
}

pub struct Subjects {
    pub(super) client: Client,
    cache: Mutex<Cache>,
    stores: Semaphore,
    /// The last schema that was stored had to be added.
    is_adding: AtomicBool,
}

/// The schemas that this process has registered. It is cleared only if the registry has lost its contents.
#[derive(Default)]
struct Cache {
    /// By subject, and a hash of the schema.
    registered: HashMap<(String, u64), Registered>,
    /// The first [`SAMPLES`] schemas that were registered.
    samples: Vec<Version>,
}

/// A schema as the registry has it.
#[derive(Clone)]
struct Version {
    subject: String,
    schema: String,
    id: u32,
}

impl Subjects {
    pub fn new(config: &config::Registry) -> Result<Subjects> {
        Ok(Subjects {
            client: Client::new(config)?,
            cache: Mutex::default(),
            stores: Semaphore::new(MOST_IN_FLIGHT),
            is_adding: false.into(),
        })
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().expect("no panic while the cache is locked")
    }

    /// Registers a schema that the whole process needs, such as that of control events.
    pub async fn register(&self, subject: &str, schema: &str) -> Result<Registered> {
        self.register_once(subject, schema).await.map_err(|failure| failure.error)
    }

    /// Registers a table's schema. The registry's permissions and compatibility levels are set for each subject, so a
    /// refusal stops only this table.
    pub async fn register_for_table(&self, subject: &str, schema: &str) -> Result<Registered> {
        self.register_once(subject, schema).await.map_err(table_error)
    }

    /// Registers exactly this schema under exactly this subject, as Kafka Connect's converter does.
    pub async fn register_unchanged(&self, subject: &str, schema: &str) -> Result<u32> {
        let key = cache_key(subject, schema);
        if let Some(registered) = self.cache().registered.get(&key) {
            return Ok(registered.id);
        }
        let stored = self.store(subject, schema).await;
        let id = stored.map_err(|failure| table_error(failure).at(format!("subject {subject}")))?.id;
        self.cache().registered.insert(key, Registered { id, side_subject: None });
        Ok(id)
    }

    async fn register_once(&self, subject: &str, schema: &str) -> Result<Registered, Failure> {
        let key = cache_key(subject, schema);
        if let Some(registered) = self.cache().registered.get(&key) {
            return Ok(registered.clone());
        }
        for candidate in subjects_from(subject) {
            let place =
                |failure: Failure| Failure { error: failure.error.at(format!("subject {candidate}")), ..failure };
            let Some(version) = self.evolve(&candidate, schema).await.map_err(place)? else { continue };
            let registered = Registered { id: version.id, side_subject: Some(candidate).filter(|it| it != subject) };
            let mut cache = self.cache();
            if cache.samples.len() < SAMPLES {
                cache.samples.push(version);
            }
            return Ok(cache.registered.entry(key).or_insert(registered).clone());
        }
        let problem = format!("it refuses the schema under {subject} and all of its side subjects. Delete those");
        Err(Failure::new(&self.client.config.url, Kind::Process, &problem))
    }

    /// Registers the schema, widening it (see `evolution`) if the subject's compatibility level demands that. We never
    /// change the level itself. Returns `None` if no widening helps, because the key has changed.
    async fn evolve(&self, subject: &str, schema: &str) -> Result<Option<Version>, Failure> {
        let mut outcome = self.store(subject, schema).await;
        let is_refused = |outcome: &Result<_, Failure>| outcome.as_ref().is_err_and(|it| it.is(StatusCode::CONFLICT));
        let mut versions = if is_refused(&outcome) { self.client.versions(subject).await? } else { Vec::new() };
        versions.sort_unstable();
        let mut tried: Option<String> = None;
        // Widen for the latest version first, and for older ones only if the level is transitive and still refuses.
        // Apicurio also answers 409 to one of two processes that register at the same time, so the schema is sent again
        // even if widening left it unchanged.
        while is_refused(&outcome)
            && let Some(version) = versions.pop()
        {
            let earlier = self.client.version(subject, version).await?;
            let Some(widened) = evolution::widen(tried.as_deref().unwrap_or(schema), &earlier) else { return Ok(None) };
            if tried.as_ref() != Some(&widened) {
                outcome = self.store(subject, tried.insert(widened)).await;
            }
        }
        outcome.map(Some)
    }

    /// Looks the schema up before adding it, because a lookup needs no write permission and works on a read-only
    /// registry. But after one schema had to be added, the next is probably new too, and so is added at once. That
    /// changes nothing if the subject has it already.
    async fn store(&self, subject: &str, schema: &str) -> Result<Version, Failure> {
        let is_refusal = |failure: &Failure| failure.status.is_some() && failure.error.kind != Kind::Retry;
        let version = |id| Version { subject: subject.to_owned(), schema: schema.to_owned(), id };
        let _turn = self.stores.acquire().await;
        if self.is_adding.load(Relaxed) {
            match self.client.add(subject, schema).await {
                Err(failure) if is_refusal(&failure) => self.is_adding.store(false, Relaxed),
                added => return added.map(version),
            }
        }
        match self.client.find(subject, schema).await {
            Err(failure) if is_refusal(&failure) => {
                let id = self.client.add(subject, schema).await?;
                self.is_adding.store(true, Relaxed);
                Ok(version(id))
            }
            found => found.map(version),
        }
    }

    /// Fails if the registry has lost a schema that we registered. The cache is then cleared, so that every schema is
    /// registered again.
    pub async fn check_for_lost_schemas(&self) -> Result<()> {
        let samples = self.cache().samples.clone();
        for Version { subject, schema, id } in samples {
            let is_lost = match self.client.find(&subject, &schema).await {
                Ok(found) => found != id,
                // An outage or a denied request proves no loss, and must not hold up events.
                Err(failure) => failure.has_code(&[NO_SUCH_SUBJECT, NO_SUCH_SCHEMA]),
            };
            if is_lost {
                *self.cache() = Cache::default();
                let problem = format!("it has lost {subject}. Registering all schemas again");
                return Err(Failure::new(&self.client.config.url, Kind::Retry, &problem).error);
            }
        }
        Ok(())
    }

    /// `None` only when the registry itself says that it has no such schema, or none that this login may read.
    pub async fn schema(&self, id: u32) -> Result<Option<String>> {
        match self.client.schema(id).await {
            Err(failure) if failure.has_code(&[NO_SUCH_SCHEMA]) || failure.is(StatusCode::FORBIDDEN) => Ok(None),
            schema => schema.map(Some).map_err(|failure| failure.error),
        }
    }

    pub async fn reach(&self) -> Result<()> {
        self.client.subjects().await.map(drop).map_err(|failure| failure.error)
    }
}

fn cache_key(subject: &str, schema: &str) -> (String, u64) {
    (subject.to_owned(), XxHash64::oneshot(0, schema.as_bytes()))
}

fn table_error(failure: Failure) -> Error {
    let may_pass = failure.error.kind == Kind::Retry && !failure.is(StatusCode::UNAUTHORIZED);
    Error { kind: if may_pass { Kind::Retry } else { Kind::Table }, ..failure.error }
}

/// A subject, followed by its side subjects in the order in which they are tried.
pub(super) fn subjects_from(subject: &str) -> impl Iterator<Item = String> {
    [subject.to_owned()].into_iter().chain((2..MOST_SIDE_SUBJECTS).map(move |number| format!("{subject}-{number}")))
}
