//! The command, as a process. Only the launcher is under test here, so an empty shared object stands
//! in for the library and `sh` for the traced program; `tests/` runs the real ones.

mod ctl;
mod library;
mod report;
mod run;
mod signals;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::OnceLock;

use tempfile::TempDir;

/// A folder to work in, with the command and the stand-in library installed under it.
struct Sandbox {
    folder: TempDir,
    bin: PathBuf,
}

impl Sandbox {
    fn new() -> Self {
        Self::installed_in("bin")
    }

    fn installed_in(name: &str) -> Self {
        // Beside the build, for a hard link: a fresh copy can't be run while another thread's fork holds it open.
        let folder =
            tempfile::tempdir_in(Path::new(env!("CARGO_TARGET_TMPDIR")).canonicalize().unwrap()).unwrap();
        let bin = folder.path().join(name);
        fs::create_dir(&bin).unwrap();
        fs::hard_link(env!("CARGO_BIN_EXE_rocm-otel"), bin.join("rocm-otel")).unwrap();
        fs::write(bin.join("librocm_otel.so"), empty_library()).unwrap();
        Self { folder, bin }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `program`, with a clean environment in which `rocm-otel` is on the path.
    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.folder)
            .env_clear()
            .env("HOME", self.path("home"))
            .env("TMPDIR", self.path("tmp"));
        command.env("PATH", format!("{}:/usr/bin:/bin", self.bin.display()));
        command
    }

    fn rocm_otel(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(self.bin.join("rocm-otel").to_str().unwrap());
        command.args(arguments);
        command
    }

    fn shell(&self, script: &str) -> Ended {
        finish(self.command("sh").args(["-c", script]))
    }
}

fn empty_library() -> &'static [u8] {
    static LIBRARY: OnceLock<Vec<u8>> = OnceLock::new();
    LIBRARY.get_or_init(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("empty.so");
        finish(Command::new("cc").args(["-shared", "-xc", "/dev/null", "-o"]).arg(&path)).success();
        fs::read(path).unwrap()
    })
}

#[derive(Debug)]
struct Ended {
    status: ExitStatus,
    stdout: String,
    stderr: String,
}

fn finish(command: &mut Command) -> Ended {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ended { status: output.status, stdout: text(output.stdout), stderr: text(output.stderr) }
}

impl Ended {
    /// The stdout of a command that succeeded and had no complaint.
    #[track_caller]
    fn success(self) -> String {
        assert!(self.status.success() && self.stderr.is_empty(), "{self:?}");
        self.stdout
    }

    /// Checks that the command printed nothing but one line of error, with `words` in it.
    #[track_caller]
    fn failure(self, code: i32, words: &str) {
        assert_eq!(
            (self.status.code(), self.stderr.lines().count(), &*self.stdout),
            (Some(code), 1, ""),
            "{self:?}"
        );
        assert!(self.stderr.contains(words), "{self:?}");
    }
}
