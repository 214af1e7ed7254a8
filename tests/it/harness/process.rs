//! The binary, running.

use std::{
    fs::File,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    time::Duration,
};

use super::{poll, wait_for, wait_until};

/// The time between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(10);

/// Killed when dropped. Its output goes to files, so it never blocks on a full pipe.
pub struct Process {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

pub struct Finished {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub(super) fn spawn(command: &mut Command, log: &Path) -> Process {
        let (stdout, stderr) = (log.with_extension("stdout"), log.with_extension("stderr"));
        command.stdin(Stdio::null()).stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        Process { child: command.spawn().unwrap(), stdout, stderr }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    /// The most memory that it has held so far. Only Linux tells.
    pub fn peak_mib(&self) -> usize {
        self.mib("VmHWM:")
    }

    /// The pages of its program and libraries that it holds.
    pub fn code_mib(&self) -> usize {
        self.mib("RssFile:")
    }

    fn mib(&self, field: &str) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let kib = status.split_whitespace().skip_while(|word| *word != field).nth(1).unwrap();
        kib.parse::<usize>().unwrap() / 1024
    }

    pub fn is_running(&mut self) -> bool {
        self.status().is_none()
    }

    /// Fails at once if the process ends without logging it.
    #[track_caller]
    pub fn wait_for_log(&mut self, text: &str) {
        wait_until(&format!("the log holds `{text}`"), || !self.is_running() || self.stderr().contains(text));
        assert_holds(&self.stderr(), &[text]);
    }

    /// By name, such as `TERM` or `STOP`.
    #[track_caller]
    pub fn signal(&mut self, name: &str) {
        // Once a process has been waited for, its id may belong to another.
        assert!(self.is_running(), "the process ended before SIG{name}");
        self.send(name);
    }

    fn send(&self, name: &str) {
        let sent = Command::new("sh").arg("-c").arg(format!("kill -s {name} {}", self.id())).status();
        assert!(sent.unwrap().success());
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn wait(mut self) -> Finished {
        let code = wait_for("the process has ended", || self.status()).code();
        let finished = Finished { code, stdout: self.stdout(), stderr: self.stderr() };
        assert!(!finished.stderr.contains("panicked at"), "the process panicked");
        finished
    }

    /// Sends SIGTERM, and expects exit code 0.
    #[track_caller]
    pub fn stop(mut self) -> Finished {
        self.signal("TERM");
        self.wait().exits(0)
    }

    /// Ends it as a supervisor does, with SIGTERM and then SIGKILL, and takes any exit code.
    #[track_caller]
    pub fn end(mut self) -> Finished {
        if self.is_running() {
            self.send("TERM");
        }
        if poll(GRACE, || self.status()).is_none() {
            self.send("KILL");
        }
        self.wait()
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Finished {
        assert_eq!(self.code, Some(code), "the exit code, after:\n{}", self.stderr.lines().last().unwrap_or_default());
        self
    }

    /// Expects each of the texts on stderr.
    #[track_caller]
    pub fn says(self, texts: &[&str]) -> Finished {
        assert_holds(&self.stderr, texts);
        self
    }

    /// The rest of the last line of stderr that holds `text`.
    #[track_caller]
    pub fn after(&self, text: &str) -> &str {
        assert_holds(&self.stderr, &[text]);
        self.stderr.rsplit(text).next().and_then(|rest| rest.lines().next()).unwrap_or_default()
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Finished {
        assert!(!self.stderr.contains(text) && !self.stdout.contains(text), "the output holds `{text}`");
        self
    }
}

#[track_caller]
pub fn assert_holds(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text:.4000}");
    }
}

pub fn read(log: &Path) -> String {
    String::from_utf8_lossy(&std::fs::read(log).unwrap_or_default()).into_owned()
}
