//! The executable that a command would start, found without running it, and whether it can be traced.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use nix::unistd::{getegid, geteuid};
use object::elf::{EM_X86_64, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian, ReadCache};

use super::Finding;

/// Linux follows this many interpreters.
const MAX_SCRIPTS: usize = 5;

pub struct Program {
    /// The executable, or a script's interpreter. Links are kept, since Python finds its environment by them.
    pub path: PathBuf,
    /// Its dynamic loader, unless it is static.
    pub loader: Option<PathBuf>,
}

impl Program {
    /// The error says why the command could not be started.
    pub fn find(name: &OsStr) -> Result<Self, String> {
        let mut path = on_path(name)?;
        for _ in 0..MAX_SCRIPTS {
            let unreadable = |why| format!("{} can't be read: {why}", path.display());
            let (file, mut head) = (File::open(&path).map_err(unreadable)?, [0; 256]);
            let length = file.read_at(&mut head, 0).map_err(unreadable)?;
            if let Some(line) = head[..length].strip_prefix(b"#!") {
                path = on_path(interpreter(line).ok_or(format!("{} names no interpreter", path.display()))?)?;
                continue;
            }
            let elf = &ReadCache::new(file);
            return match FileHeader64::parse(elf) {
                Ok(header) if header.e_machine(LittleEndian) == EM_X86_64 => {
                    Ok(Self { loader: loader(header, elf), path })
                }
                _ => Err(format!("{} is neither a script nor a program for x86-64", path.display())),
            };
        }
        Err(format!("{} has too many interpreters", name.display()))
    }

    pub fn is_python(&self) -> bool {
        self.path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"python"))
    }

    /// Whether it runs as another user or group, in which case the loader ignores `LD_PRELOAD`.
    fn changes_identity(&self) -> bool {
        self.path.metadata().is_ok_and(|file| {
            (file.mode() & libc::S_ISUID != 0 && file.uid() != geteuid().as_raw())
                || (file.mode() & libc::S_ISGID != 0 && file.gid() != getegid().as_raw())
        })
    }
}

pub fn check(program: &Result<Option<Program>, String>) -> Option<Finding> {
    let program = match program {
        Ok(program) => program.as_ref()?,
        Err(why) => return Some(Finding::problem(why, "Give the command as you would to `rocm-otel run`.")),
    };
    let path = program.path.display();
    Some(if program.loader.is_none() {
        let advice =
            "If it only starts the program that uses the GPU, check that one. Otherwise link it dynamically.";
        Finding::warning(format!("{path} is static, so no library can be preloaded into it"), advice)
    } else if program.changes_identity() {
        let advice = "Put `rocm-otel run` inside it, as in `sudo rocm-otel run -- PROGRAM`.";
        Finding::problem(format!("{path} changes user or group, so the loader ignores LD_PRELOAD"), advice)
    } else {
        Finding::fine(format!("{path} takes a preloaded library"))
    })
}

fn on_path(name: &OsStr) -> Result<PathBuf, String> {
    let found = which::which(name).ok().and_then(|path| std::path::absolute(path).ok());
    found.ok_or_else(|| format!("{} was not found, or is not executable", name.display()))
}

/// The program of a `#!` line, looking past `env`.
fn interpreter(line: &[u8]) -> Option<&OsStr> {
    let line = line.split(|byte| *byte == b'\n').next()?;
    let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let word = match words.next()? {
        first if first.ends_with(b"/env") => words.find(|word| word[0] != b'-' && !word.contains(&b'='))?,
        first => first,
    };
    Some(OsStr::from_bytes(word))
}

/// The path in the `PT_INTERP` segment.
fn loader(header: &FileHeader64<LittleEndian>, elf: &ReadCache<File>) -> Option<PathBuf> {
    let segments = header.program_headers(LittleEndian, elf).ok()?;
    let path = segments.iter().find_map(|segment| segment.interpreter(LittleEndian, elf).ok()?)?;
    Some(OsStr::from_bytes(path).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scripts_interpreter_is_found_behind_env() {
        for (line, expected) in [
            ("/bin/sh -e\necho", Some("/bin/sh")),
            (" /usr/bin/env -S A=1 python3 -u\n", Some("python3")),
            ("/usr/bin/env\npython", None),
        ] {
            assert_eq!(interpreter(line.as_bytes()), expected.map(OsStr::new), "{line}");
        }
    }
}
