//! Runs the self-test's pipeline in a child process, so that the crash test can really kill it.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, Read},
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, ChildStdin, Command},
    sync::Mutex,
    task::JoinHandle,
};
use tokio_util::sync::CancellationToken;

use super::pipeline;
use crate::{
    config::{self, Needs},
    model::{Error, Result},
    ops::serve::serve,
    service::joined,
};

/// The hidden command that runs [`work`].
pub const COMMAND: &str = "selftest-worker";
/// Longer than the pipeline retries an outage under `--once`, so that it fails first and its log says what is wrong.
pub const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(300);
const LINES_SHOWN: usize = 20;

/// The first line of a worker's standard input, as JSON. A pipe keeps secrets out of files and command lines.
#[derive(Serialize, Deserialize)]
struct WorkerInput {
    database: String,
    once: bool,
    /// The contents of files that were pipes, such as `/dev/stdin`. The parent has drained those, so the worker
    /// cannot read them.
    piped: BTreeMap<PathBuf, Vec<u8>>,
}

/// Starts workers, one at a time.
pub(super) struct Workers<'a> {
    file: &'a Path,
    database: &'a str,
    current: Mutex<Option<Worker>>,
}

struct Worker {
    child: Child,
    /// The worker exits when its standard input closes, so it cannot outlive a self-test that is killed.
    _input: ChildStdin,
    log: JoinHandle<Vec<u8>>,
}

/// The worker's side: runs the derived pipeline. `orphaned` is called when the parent has gone, and must end the
/// process.
pub async fn work(file: &Path, orphaned: fn()) -> Result<()> {
    let mut line = String::new();
    io::stdin().lock().read_line(&mut line).map_err(Error::process)?;
    let request: WorkerInput =
        serde_json::from_str(&line).map_err(|_| Error::usage("only `selftest` runs this command"))?;
    std::thread::spawn(move || {
        let _ = io::stdin().read_to_end(&mut Vec::new());
        orphaned();
    });
    config::piped().extend(request.piped);
    let needs = Needs { source: true, sink: true, webhook: false };
    let (pipeline, _) = pipeline::derive(config::load(file, needs)?, &request.database)?;
    serve(Arc::new(pipeline), needs, request.once, CancellationToken::new()).await
}

impl<'a> Workers<'a> {
    pub fn new(file: &'a Path, database: &'a str) -> Self {
        Workers { file, database, current: Mutex::default() }
    }

    pub async fn start(&self, once: bool) -> Result<()> {
        let request = WorkerInput { database: self.database.to_owned(), once, piped: config::piped().clone() };
        let started = async {
            let mut command = Command::new(std::env::current_exe()?);
            command.arg(COMMAND).arg("--config").arg(self.file);
            let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
            let (mut input, mut log) = child.stdin.take().zip(child.stderr.take()).expect("both are piped");
            input.write_all(format!("{}\n", serde_json::to_string(&request)?).as_bytes()).await?;
            let log = tokio::spawn(async move {
                let mut bytes = Vec::new();
                let _ = log.read_to_end(&mut bytes).await;
                bytes
            });
            io::Result::Ok(Worker { child, _input: input, log })
        };
        let worker = started.await.map_err(|cause| Error::process(format!("cannot start the pipeline: {cause}")))?;
        *self.current.lock().await = Some(worker);
        Ok(())
    }

    /// Runs the pipeline until it has caught up.
    pub async fn catch_up(&self) -> Result<()> {
        self.start(true).await?;
        match tokio::time::timeout(CATCH_UP_TIMEOUT, self.ended()).await {
            Ok(outcome) => outcome,
            Err(_) => Err(self.time_out().await),
        }
    }

    /// Waits for the worker to exit. Unless it exits with 0, returns an error with the end of its log.
    pub async fn ended(&self) -> Result<()> {
        let mut current = self.current.lock().await;
        let status = current.as_mut().expect("a worker was started").child.wait().await.map_err(Error::process)?;
        drop(current);
        let log = self.kill().await;
        if status.success() { Ok(()) } else { Err(Error::process(format!("the pipeline ended with {status}:\n{log}"))) }
    }

    pub async fn time_out(&self) -> Error {
        Error::process(format!(
            "the pipeline has not caught up in {} s:\n{}",
            CATCH_UP_TIMEOUT.as_secs(),
            self.kill().await
        ))
    }

    /// Kills the worker with SIGKILL, if there is one. Returns the last lines of its log.
    pub async fn kill(&self) -> String {
        let Some(mut worker) = self.current.lock().await.take() else { return String::new() };
        let _ = worker.child.kill().await;
        let log = joined(worker.log.await);
        let log = String::from_utf8_lossy(&log);
        log.lines().skip(log.lines().count().saturating_sub(LINES_SHOWN)).collect::<Vec<_>>().join("\n")
    }
}
