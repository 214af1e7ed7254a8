//! Waiting for a condition or a future, and working in the meantime.

use std::{
    sync::{
        LazyLock,
        mpsc::{self, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use tokio::runtime::{Builder, Runtime};

/// Only a failing test waits this long. On a busy machine, a first load of a few dozen tables can take over a minute.
pub const DEADLINE: Duration = Duration::from_secs(240);

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

#[track_caller]
pub fn wait_for<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    wait_for_within(DEADLINE, what, look)
}

#[track_caller]
pub fn wait_for_within<T>(limit: Duration, what: &str, look: impl FnMut() -> Option<T>) -> T {
    match poll(limit, look) {
        Some(found) => found,
        None => panic!("waited {limit:?} in vain until {what}"),
    }
}

/// Looks less and less often, to leave the processor to the work that is awaited.
pub fn poll<T>(limit: Duration, mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let found = look();
        if found.is_some() || start.elapsed() > limit {
            return found;
        }
        let pause = start.elapsed() / 8;
        std::thread::sleep(pause.clamp(Duration::from_millis(10), Duration::from_millis(200)));
    }
}

/// Runs `body`, while another thread repeats `step` with a short pause each time.
pub fn meanwhile<T>(mut step: impl FnMut() + Send, body: impl FnOnce() -> T) -> T {
    std::thread::scope(|scope| {
        let (_while_body_runs, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(Duration::from_millis(20)) == Err(RecvTimeoutError::Timeout) {
                step();
            }
        });
        body()
    })
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());
    RUNTIME.block_on(future)
}
