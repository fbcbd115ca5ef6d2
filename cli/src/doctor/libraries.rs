//! Which copies of ROCm's libraries a program would load: those that it is linked to, else those that its
//! Python packages bring, else the machine's.

use std::cell::OnceCell;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::Program;
use crate::child;

/// The packages whose `lib` has ROCm's libraries. A folder's name may end in an architecture.
const PACKAGES: [&str; 3] = ["torch", "_rocm_sdk_core", "_rocm_sdk_libraries"];

/// A library, and how it would come to be loaded.
pub struct Library {
    pub path: PathBuf,
    pub origin: &'static str,
}

#[derive(Default)]
pub struct Libraries {
    loader: Option<PathBuf>,
    linked: Vec<PathBuf>,
    /// The libraries that the program is linked to and that the loader can't find.
    pub missing: Vec<String>,
    package_folders: Vec<PathBuf>,
    default_package_folders: OnceCell<Vec<PathBuf>>,
}

impl Libraries {
    pub fn of(program: Program) -> Self {
        let mut libraries = Self::default();
        if let Some(loader) = &program.loader {
            // This is what `ldd` does. Links are resolved because `$ORIGIN` is the folder of the real file.
            let mut list = Command::new(loader);
            list.arg(program.path.canonicalize().as_ref().unwrap_or(&program.path));
            list.env("LD_TRACE_LOADED_OBJECTS", "1").env_remove("LD_PRELOAD");
            // Another loader than glibc's would ignore the variable, and run the program.
            if loader.file_name().is_some_and(|name| name.to_string_lossy().starts_with("ld-linux")) {
                libraries.read_list(&child::run(&mut list).map(|output| output.stdout).unwrap_or_default());
                libraries.loader = Some(loader.clone());
            }
        }
        if program.is_python() {
            libraries.package_folders = package_folders(&program.path);
        }
        libraries
    }

    fn read_list(&mut self, list: &str) {
        for (name, place) in list.lines().filter_map(|line| line.trim().split_once(" => ")) {
            match place.rsplit_once(" (0x") {
                Some((path, _)) => self.linked.push(path.into()),
                None if self.missing.iter().all(|known| known != name) => self.missing.push(name.to_owned()),
                None => {}
            }
        }
    }

    /// Finds a library, such as `amdhip64`, that the program links to or that its Python packages have.
    pub fn own(&self, name: &str) -> Option<Library> {
        let linked = self.linked.iter().find(|path| is_named(path, name)).cloned();
        let linked = linked.map(|path| Library { path, origin: "which the command is linked to" });
        linked.or_else(|| search(&self.package_folders, name, "which a Python package brings"))
    }

    /// The same, or else the one that it would get from `dlopen`. A command that is not Python may start Python.
    pub fn find(&self, name: &str) -> Option<Library> {
        let packages = || self.default_package_folders.get_or_init(default_package_folders);
        self.own(name)
            .or_else(|| search(&crate::rocprofiler::folders(), name, "the machine's"))
            .or_else(|| search(packages(), name, "which a package of the default Python brings"))
    }

    /// A child of this command that loads `library` as the program would: with its loader and search path.
    pub fn child_for(&self, library: &Path) -> Result<Command, String> {
        let this = env::current_exe().map_err(|why| format!("this command can't find itself: {why}"))?;
        let Some(loader) = &self.loader else { return Ok(Command::new(this)) };
        let mut folders = OsString::new();
        let own = self.linked.iter().map(PathBuf::as_path).chain([library]).filter_map(Path::parent);
        for folder in own.map(OsString::from).chain(env::var_os("LD_LIBRARY_PATH")) {
            folders.extend([if folders.is_empty() { "" } else { ":" }.into(), folder]);
        }
        let mut command = Command::new(loader);
        command.arg("--library-path").arg(folders).arg(this);
        Ok(command)
    }
}

fn search(folders: &[PathBuf], name: &str, origin: &'static str) -> Option<Library> {
    Some(Library { path: folders.iter().find_map(|folder| in_folder(folder, name))?, origin })
}

fn is_named(path: &Path, name: &str) -> bool {
    path.file_name().is_some_and(|file| file.to_string_lossy().starts_with(&format!("lib{name}.so")))
}

/// If several files match, the shortest name is the link that a program would open.
pub fn in_folder(folder: &Path, name: &str) -> Option<PathBuf> {
    let files = fs::read_dir(folder).ok()?.filter_map(|entry| Some(entry.ok()?.path()));
    files.filter(|path| is_named(path, name) && path.is_file()).min_by_key(|path| path.as_os_str().len())
}

/// The package folders of the Python beside this command, and then of the Python on the `PATH`.
pub fn default_package_folders() -> Vec<PathBuf> {
    let beside = env::current_exe().ok().map(|this| this.with_file_name("python3")).filter(|it| it.is_file());
    beside.into_iter().chain(["python3".into()]).flat_map(|python| package_folders(&python)).collect()
}

/// Reads `sys.path` and imports no package, since PyTorch takes seconds to import and may be broken.
fn package_folders(python: &Path) -> Vec<PathBuf> {
    let script = "import sys; print(*filter(None, sys.path), sep='\\n')";
    let printed =
        child::run(Command::new(python).args(["-c", script])).map(|output| output.stdout).unwrap_or_default();
    let mut folders = Vec::new();
    for site in printed.lines() {
        let entries: Vec<_> = fs::read_dir(site).into_iter().flatten().filter_map(Result::ok).collect();
        for package in PACKAGES {
            let is_it =
                |name: &str| name == package || (package.starts_with('_') && name.starts_with(package));
            let found = entries.iter().filter(|entry| is_it(&entry.file_name().to_string_lossy()));
            folders.extend(found.map(|entry| entry.path().join("lib")));
        }
    }
    folders
}
