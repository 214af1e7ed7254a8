//! The schema registry, which a pipeline may or may not have.
//!
//! The source registers each table's schemas here, for the sake of other consumers. Our own sink decodes events by the
//! table shapes in the control topic, so it needs no registry.

mod client;
mod evolution;
mod failure;
mod login;
mod removal;
mod subjects;
mod tls;
mod transport;

pub use self::subjects::Registered;
use self::subjects::Subjects;
use crate::{
    config,
    model::{Result, hash::stable_hash},
};

/// Without a registry, ids start here. A registry counts its ids up from 1, so a consumer that asks one for such an id
/// gets an error, and never another schema.
const FIRST_UNREGISTERED_ID: u32 = 1 << 30;

pub struct Registry(Option<Subjects>);

impl Registered {
    /// The id depends on the schema alone. So every process gives a key the same bytes, and thereby the same partition.
    fn nowhere(schema: &str) -> Registered {
        Registered { id: FIRST_UNREGISTERED_ID + stable_hash(schema) % FIRST_UNREGISTERED_ID, side_subject: None }
    }
}

impl Registry {
    pub fn new(config: Option<&config::Registry>) -> Result<Registry> {
        config.map(Subjects::new).transpose().map(Registry)
    }

    /// See [`Subjects::register`].
    pub async fn register(&self, subject: &str, schema: &str) -> Result<Registered> {
        let Some(subjects) = &self.0 else { return Ok(Registered::nowhere(schema)) };
        subjects.register(subject, schema).await
    }

    /// See [`Subjects::register_for_table`].
    pub async fn register_for_table(&self, subject: &str, schema: &str) -> Result<Registered> {
        let Some(subjects) = &self.0 else { return Ok(Registered::nowhere(schema)) };
        subjects.register_for_table(subject, schema).await
    }

    /// See [`Subjects::register_unchanged`]. Only a pipeline file that has a registry may lead here.
    pub async fn register_unchanged(&self, subject: &str, schema: &str) -> Result<u32> {
        self.0.as_ref().expect("the pipeline file has a registry").register_unchanged(subject, schema).await
    }

    /// See [`Subjects::check_for_lost_schemas`].
    pub async fn check_for_lost_schemas(&self) -> Result<()> {
        let Some(subjects) = &self.0 else { return Ok(()) };
        subjects.check_for_lost_schemas().await
    }

    /// See [`Subjects::schema`].
    pub async fn schema(&self, id: u32) -> Result<Option<String>> {
        let Some(subjects) = self.0.as_ref().filter(|_| id < FIRST_UNREGISTERED_ID) else { return Ok(None) };
        subjects.schema(id).await
    }

    pub async fn reach(&self) -> Result<()> {
        let Some(subjects) = &self.0 else { return Ok(()) };
        subjects.reach().await
    }

    /// See [`Subjects::of_topics`].
    pub async fn subjects_of(&self, topics: &[String]) -> Result<Vec<String>> {
        let Some(subjects) = &self.0 else { return Ok(Vec::new()) };
        subjects.of_topics(topics).await
    }

    pub async fn delete(&self, subject: &str) -> Result<()> {
        let Some(subjects) = &self.0 else { return Ok(()) };
        subjects.delete(subject).await
    }
}
