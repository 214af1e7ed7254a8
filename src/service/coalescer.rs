//! Serves concurrent callers with one piece of work, so that many tables can share a statement or a request.

use std::{sync::Mutex, time::Duration};

use tokio::sync::oneshot;

use crate::model::{Error, Result};

/// How long a batch waits for further callers. Tables that start together arrive a few milliseconds apart.
const LINGER: Duration = Duration::from_millis(25);

/// Runs one batch at a time. The calls that arrive meanwhile form the next one.
pub struct Coalescer<Request, Answer> {
    waiting: Mutex<Vec<(Request, oneshot::Sender<Result<Answer>>)>>,
    turn: tokio::sync::Mutex<()>,
}

impl<Request, Answer> Default for Coalescer<Request, Answer> {
    fn default() -> Self {
        Self { waiting: Mutex::default(), turn: tokio::sync::Mutex::default() }
    }
}

impl<Request, Answer> Coalescer<Request, Answer> {
    /// Adds `request` to the next batch. One of the batch's callers runs its `serve`, which must return an answer for
    /// each request, in order. If it fails, all of them get the error.
    pub async fn call<Work>(&self, request: Request, serve: impl FnOnce(Vec<Request>) -> Work) -> Result<Answer>
    where
        Work: Future<Output = Result<Vec<Answer>>>,
    {
        let waiting = || self.waiting.lock().expect("no panic while the queue is locked");
        let received = |answer: Option<_>| answer.unwrap_or_else(|| Err(Error::retry("its statement was cancelled")));
        let (sender, mut answer) = oneshot::channel();
        waiting().push((request, sender));
        let _turn = tokio::select! {
            biased;
            answer = &mut answer => return received(answer.ok()),
            turn = self.turn.lock() => turn,
        };
        tokio::time::sleep(LINGER).await;
        let batch = std::mem::take(&mut *waiting());
        let (requests, senders): (Vec<_>, Vec<_>) = batch.into_iter().filter(|(_, sender)| !sender.is_closed()).unzip();
        // The queue can be empty if the previous batch answered this call just as it gave up its turn.
        if !requests.is_empty() {
            match serve(requests).await {
                Ok(answers) => senders.into_iter().zip(answers).for_each(|(sender, one)| _ = sender.send(Ok(one))),
                Err(error) => senders.into_iter().for_each(|sender| _ = sender.send(Err(error.clone()))),
            }
        }
        received(answer.await.ok())
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use futures_util::future::{join, join_all};

    use super::*;
    use crate::model::Kind;

    #[tokio::test]
    async fn concurrent_callers_share_one_batch_and_each_gets_its_own_answer() {
        let (coalescer, batches) = (Coalescer::default(), Mutex::new(0));
        let double = |numbers: Vec<i32>| {
            *batches.lock().unwrap() += 1;
            ready(Ok(numbers.iter().map(|number| number * 2).collect()))
        };
        let answers = join_all((1..=3).map(|number| coalescer.call(number, double))).await;
        assert_eq!((answers, *batches.lock().unwrap()), (vec![Ok(2), Ok(4), Ok(6)], 1));
    }

    #[tokio::test]
    async fn the_others_get_a_retry_if_the_caller_that_serves_them_is_cancelled() {
        let (coalescer, (begin, begun)) = (Coalescer::<(), ()>::default(), oneshot::channel());
        let cancelled = async {
            tokio::select! {
                _ = coalescer.call((), |_| begin.send(()).map(|()| pending()).unwrap()) => unreachable!(),
                _ = begun => {}
            }
        };
        let ((), other) = join(cancelled, coalescer.call((), |_| pending())).await;
        assert_eq!(other.unwrap_err().kind, Kind::Retry);
        assert_eq!(coalescer.call((), |all| ready(Ok(all))).await, Ok(()));
    }
}
