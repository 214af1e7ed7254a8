//! Headless Chromium, driven through the DevTools protocol on a pipe.

use std::{
    fs::File,
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
};

use serde_json::{Value as Json, json};

use crate::harness::wait_until;

/// It must reach nothing but loopback.
const FLAGS: [&str; 10] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
];

pub struct Browser {
    child: Child,
    replies: BufReader<ChildStdout>,
    session: Option<Json>,
    calls: u64,
    /// Exceptions, refused loads and failed requests.
    pub errors: Vec<Json>,
}

impl Browser {
    pub fn open(directory: &Path, url: &str) -> Browser {
        // SAFETY: `geteuid` has no preconditions.
        let is_root = unsafe { libc::geteuid() } == 0;
        let mut child = Command::new("sh")
            .args(["-c", r#"exec chromium "$@" 3<&0 4>&1 <&- >&2"#, "sh"])
            .args(FLAGS)
            .args(is_root.then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}", directory.join("chromium").display()))
            .arg("about:blank")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(directory.join("chromium.log")).unwrap())
            .spawn()
            .unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut browser = Browser { child, replies, session: None, calls: 0, errors: Vec::new() };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attached = browser.call("Target.attachToTarget", json!({"targetId": tab["targetId"], "flatten": true}));
        browser.session = Some(attached["sessionId"].clone());
        browser.call("Runtime.enable", json!({}));
        browser.call("Log.enable", json!({}));
        browser.call("Page.navigate", json!({"url": url}));
        browser
    }

    pub fn call(&mut self, method: &str, parameters: Json) -> Json {
        self.calls += 1;
        let mut request = json!({"id": self.calls, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        // If it has ended, the read says so.
        let _ = self.child.stdin.as_mut().unwrap().write_all(format!("{request}\0").as_bytes());
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes).unwrap();
            assert!(bytes.pop().is_some(), "Chromium has ended, or is missing. On Debian: apt-get install chromium");
            let message: Json = serde_json::from_slice(&bytes).unwrap();
            if message["id"] == self.calls {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].clone();
            }
            if message["method"] == "Runtime.exceptionThrown" || message["params"]["entry"]["level"] == "error" {
                self.errors.push(message);
            }
        }
    }

    pub fn evaluate(&mut self, script: &str) -> Json {
        let result = self.call("Runtime.evaluate", json!({"expression": script, "returnByValue": true}));
        assert!(result["exceptionDetails"].is_null(), "{script}: {result}");
        result["result"]["value"].clone()
    }

    /// Of every element that the selector finds.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let script = format!("[...document.querySelectorAll({})].map(it => it.innerText)", json!(selector));
        serde_json::from_value(self.evaluate(&script)).unwrap()
    }

    #[track_caller]
    pub fn wait_for_text(&mut self, selector: &str, text: &str) {
        wait_until(&format!("{selector} shows `{text}`"), || self.texts(selector).iter().any(|it| it.contains(text)));
    }

    pub fn click(&mut self, selector: &str) {
        self.evaluate(&format!("document.querySelector({}).click()", json!(selector)));
    }

    /// `text` is what the key types, if anything.
    pub fn press(&mut self, key: &str, code: u8, text: &str) {
        for step in ["keyDown", "keyUp"] {
            self.call(
                "Input.dispatchKeyEvent",
                json!({"type": step, "key": key, "windowsVirtualKeyCode": code, "text": text}),
            );
        }
    }

    pub fn type_into(&mut self, selector: &str, text: &str) {
        self.evaluate(&format!(
            "{{ const it = document.querySelector({}); it.focus(); it.select(); }}",
            json!(selector)
        ));
        self.call("Input.insertText", json!({"text": text}));
    }
}

impl Drop for Browser {
    /// It closes, with its helper processes, when its pipe does.
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let _ = self.child.wait();
    }
}
