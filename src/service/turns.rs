//! A limit on how much work runs at once, for each of many databases and for all of them together.

use std::sync::Arc;

use tokio::sync::{Semaphore, SemaphorePermit};

pub struct Turns {
    own: Arc<Semaphore>,
    /// The limit of all databases together.
    common: Option<Arc<Semaphore>>,
}

impl Turns {
    pub fn new(limit: usize) -> Turns {
        Turns { own: Arc::new(Semaphore::new(limit)), common: None }
    }

    /// A share of these turns, which takes at most `limit` at once. So a database that hangs leaves some to the others.
    pub fn share(&self, limit: usize) -> Turns {
        Turns { common: Some(self.own.clone()), ..Turns::new(limit) }
    }

    /// The turn lasts until the result is dropped.
    pub async fn acquire(&self) -> [Option<SemaphorePermit<'_>>; 2] {
        let own = self.own.acquire().await.ok();
        match &self.common {
            Some(common) => [own, common.acquire().await.ok()],
            None => [own, None],
        }
    }
}
