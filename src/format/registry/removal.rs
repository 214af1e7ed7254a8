//! Finding the subjects of topics, and deleting them.

use std::collections::{BTreeSet, HashSet};

use http::{Method, StatusCode};
use serde::de::IgnoredAny;

use super::subjects::{NO_SUCH_SUBJECT, SOFT_DELETED, Subjects, subjects_from};
use crate::model::Result;

/// Apicurio silently cuts its list of subjects at this length.
const FULL_LIST: usize = 1000;

impl Subjects {
    /// The key and value subjects of these topics, sorted. Side subjects and soft-deleted subjects are included.
    pub async fn of_topics(&self, topics: &[String]) -> Result<Vec<String>> {
        let own: HashSet<String> =
            topics.iter().flat_map(|topic| ["key", "value"].map(|part| format!("{topic}-{part}"))).collect();
        let listed: Option<Vec<String>> = match self.client.request(Method::GET, "subjects?deleted=true").await {
            Err(failure) if failure.is(StatusCode::FORBIDDEN) => None,
            listed => Some(listed.map_err(|failure| failure.error)?),
        };
        let is_whole = listed.as_ref().is_some_and(|listed| listed.len() != FULL_LIST);
        let is_ours = |subject: &String| own.contains(without_side_suffix(subject));
        let mut found: BTreeSet<String> = listed.into_iter().flatten().filter(is_ours).collect();
        for first in own.iter().filter(|_| !is_whole) {
            for subject in subjects_from(first) {
                let path = format!("subjects/{subject}/versions?deleted=true");
                match self.client.request::<IgnoredAny>(Method::GET, &path).await {
                    Ok(_) => _ = found.insert(subject),
                    Err(failure) if failure.has_code(&[NO_SUCH_SUBJECT]) => break,
                    // The login's permissions may not cover side subjects. It cannot have made any in that case.
                    Err(failure) if failure.is(StatusCode::FORBIDDEN) && subject != *first => break,
                    Err(failure) => return Err(failure.error.at(format!("subject {subject}"))),
                }
            }
        }
        Ok(found.into_iter().collect())
    }

    /// Deletes the subject permanently. Confluent's registry requires a soft delete first, while Apicurio already
    /// treats that as final.
    pub async fn delete(&self, subject: &str) -> Result<()> {
        for query in ["", "?permanent=true"] {
            if let Err(failure) =
                self.client.request::<IgnoredAny>(Method::DELETE, &format!("subjects/{subject}{query}")).await
                && !failure.has_code(&[NO_SUCH_SUBJECT, SOFT_DELETED])
            {
                return Err(failure.error.at(format!("cannot delete the subject {subject}")));
            }
        }
        Ok(())
    }
}

/// A side subject ends in a number. Those that the first release made end in eight hexadecimal digits.
fn without_side_suffix(subject: &str) -> &str {
    let is_suffix = |suffix: &str| suffix.parse::<u32>().is_ok() || suffix.len() == 8 && hex::decode(suffix).is_ok();
    subject.rsplit_once('-').filter(|(_, suffix)| is_suffix(suffix)).map_or(subject, |(first, _)| first)
}
