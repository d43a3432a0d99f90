//! The real binary, running.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use super::wait_until;

pub struct Process {
    child: Child,
    output: tempfile::TempDir,
    has_ended: bool,
}

impl Process {
    pub fn spawn(folder: &Path, arguments: &str, variables: &[(&str, &str)]) -> Self {
        Self::spawn_program(Path::new(env!("CARGO_BIN_EXE_rowgate")), folder, arguments, variables)
    }

    /// Blanks separate the arguments, and `~` is a blank within one.
    pub fn spawn_program(program: &Path, folder: &Path, arguments: &str, variables: &[(&str, &str)]) -> Self {
        let output = tempfile::tempdir().unwrap();
        let file = |name| File::create(output.path().join(name)).unwrap();
        let mut command = Command::new(program);
        command
            .current_dir(folder)
            .args(arguments.split_whitespace().map(|argument| argument.replace('~', " ")))
            .envs(variables.iter().copied());
        if let Ok(folder) = std::env::var("ROWGATE_TEST_SQL_FOLDER") {
            let given = variables.iter().find(|(name, _)| *name == "FAILPOINTS").map_or("", |(_, points)| points);
            command.env("FAILPOINTS", format!("record-sql=return({folder});{given}"));
        }
        Self {
            child: command.stdin(Stdio::null()).stdout(file("out")).stderr(file("log")).spawn().unwrap(),
            output,
            has_ended: false,
        }
    }

    pub fn printed(&self) -> String {
        fs::read_to_string(self.output.path().join("out")).unwrap()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.printed()).unwrap()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy_owned(fs::read(self.output.path().join("log")).unwrap())
    }

    #[track_caller]
    pub fn logs(&self, text: &str) {
        wait_until(&format!("the log says {text}"), || self.has_ended || self.log().contains(text));
        assert!(self.log().contains(text), "the log does not say {text}");
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_until("rowgate exits", || self.has_exited());
        self.has_ended = true;
        self.child.wait().unwrap()
    }

    #[track_caller]
    pub fn exits(mut self, code: i32) -> Self {
        assert_eq!(self.wait().code(), Some(code));
        self
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    #[track_caller]
    pub fn stop(self) -> Self {
        self.signal("TERM");
        self.exits(0)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if std::thread::panicking() {
            let log = self.log();
            let last: Vec<_> = log.lines().rev().take(12).collect();
            eprintln!("--- rowgate printed\n{}--- and logged, last line first\n{}", self.printed(), last.join("\n"));
        }
    }
}
