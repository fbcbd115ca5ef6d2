//! Tells the user's own code from that of packages and runtimes, and shortens its paths.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

/// Whose code a frame runs. A stack's location is its innermost frame of the greatest origin, unless that is a runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// A language's or a framework's machinery, whose lines tell nobody what to change.
    Runtime,
    /// Something installed, such as an inference server.
    Package,
    User,
}

/// Python packages.
const RUNTIME_PACKAGES: &str = "torch functorch triton jax jaxlib cupy cupyx tinygrad numba numpy tensorflow hip \
    aiter opentelemetry wrapt";
/// These are often run from a checkout.
const SERVER_PACKAGES: &str = "vllm sglang transformers deepspeed megatron";
/// Folders of generated code.
const COMPILER_CACHES: &str = "torchinductor torch_compile_cache .triton triton_cache";
/// Shared libraries, by the start of their names.
const RUNTIME_LIBRARIES: &str = "libamdhip64 libhsa- librocm_ librccl librocblas librocfft librocrand librocsolver \
    librocsparse librocshmem librocprofiler libroctracer libroctx libhipblas libhipfft libhiprand libhiprtc libhipsolver \
    libhipsparse libhiptensor libMIOpen libmigraphx libaotriton libtorch libc10 libggml libpython3 libffi libc.so libc- \
    libpthread libstdc++ libc++ libgcc_s libgomp libomp ld-linux __triton_launcher";
/// Native functions that are compiled into the user's objects, by the start of their names.
const RUNTIME_FUNCTIONS: &str = "std:: core:: alloc:: __gnu_cxx:: thrust:: rocprim:: hipcub:: Kokkos:: RAJA:: at:: c10:: \
    torch:: pybind11:: nanobind:: rocm_otel:: hip_impl:: hipLaunchKernelGGL hipExtLaunchKernelGGL __rust _Py";
/// Parts of the paths of system headers and of standard libraries' sources.
const RUNTIME_SOURCES: &str =
    "/usr/include/ /usr/lib/ /opt/rocm /include/hip/ /include/c++/ /rustc/ /rustlib/";
const PACKAGE_SOURCES: &str = "/.cargo/registry/ /.cargo/git/";

fn starts_with_any(text: &str, starts: &str) -> bool {
    starts.split_whitespace().any(|start| text.starts_with(start))
}

fn contains_any(path: &Path, parts: &str) -> bool {
    parts.split_whitespace().any(|part| path.to_string_lossy().contains(part))
}

/// What follows the last `site-packages` in `path`.
fn within_site_packages(path: &Path) -> Option<&Path> {
    let is_site = |it: &&Path| it.ends_with("site-packages") || it.ends_with("dist-packages");
    path.strip_prefix(path.ancestors().find(is_site)?).ok()
}

/// What follows `lib/python3.N` in `path`.
fn within_standard_library(path: &Path) -> Option<&Path> {
    let is_named =
        |it: &Path, start| it.file_name().and_then(OsStr::to_str).is_some_and(|it| it.starts_with(start));
    let is_library =
        |it: &&Path| is_named(it, "python3.") && it.parent().is_some_and(|it| is_named(it, "lib"));
    path.strip_prefix(path.ancestors().skip(1).find(is_library)?).ok()
}

/// `path` from the outermost of the packages that hold it.
fn within_package(path: &Path) -> Option<&Path> {
    let packages =
        path.ancestors().skip(1).take_while(|it| it.is_absolute() && it.join("__init__.py").exists());
    path.strip_prefix(packages.last()?.parent()?).ok()
}

/// The origin of a file in a package, unless the package is not one that is known.
fn of_package(relative: &Path) -> Option<Origin> {
    let package = relative.iter().next()?.to_str()?;
    let is_in = |names: &str| names.split_whitespace().any(|name| package == name);
    if is_in(RUNTIME_PACKAGES) || package.trim_start_matches('_').starts_with("rocm_") {
        Some(Origin::Runtime)
    } else {
        is_in(SERVER_PACKAGES).then_some(Origin::Package)
    }
}

/// The origin of a file by where it lies, and its path within its package, if it has one.
fn of_file(path: &Path) -> (Origin, Option<&Path>) {
    if let Some(relative) = within_site_packages(path) {
        (of_package(relative).unwrap_or(Origin::Package), Some(relative))
    } else if let Some(relative) = within_standard_library(path) {
        (Origin::Runtime, Some(relative))
    } else if contains_any(path, COMPILER_CACHES) {
        (Origin::Runtime, None)
    } else {
        let relative = within_package(path);
        (relative.and_then(of_package).unwrap_or(Origin::User), relative)
    }
}

/// The origin of an executable or a shared library, by its real path.
pub fn of_object(path: &Path) -> Origin {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if starts_with_any(&name, RUNTIME_LIBRARIES) || crate::native::is_interpreter(&name) {
        Origin::Runtime
    } else if ["/usr/lib", "/usr/lib64", "/lib", "/lib64"].iter().any(|it| path.starts_with(it)) {
        of_file(path).0.min(Origin::Package)
    } else {
        of_file(path).0
    }
}

/// The greatest origin that a native function can have, whichever object it was compiled into.
pub fn of_function(name: &str, source: &Path) -> Origin {
    if starts_with_any(name.trim_start_matches(['<', '&']), RUNTIME_FUNCTIONS)
        || name.contains("__device_stub__")
        || contains_any(source, RUNTIME_SOURCES)
    {
        Origin::Runtime
    } else if contains_any(source, PACKAGE_SOURCES) || within_site_packages(source).is_some() {
        Origin::Package
    } else {
        Origin::User
    }
}

/// Makes paths that say nothing about the machine or its users.
pub struct Paths {
    working_directory: Option<PathBuf>,
}

impl Paths {
    /// Nothing is relative to the root, which is the working directory of many services.
    pub fn new(working_directory: Option<PathBuf>) -> Self {
        Self { working_directory: working_directory.filter(|it| it.parent().is_some()) }
    }

    /// The origin and the short path of a Python file.
    pub fn python(&self, file: &str) -> (Origin, PathBuf) {
        match file {
            // That is the program of `python -c`, with which `multiprocessing` starts its children too.
            "<string>" => return (Origin::Package, file.into()),
            _ if starts_with_any(file, "<stdin <ipython-input <python-input") => {
                return (Origin::User, file.into());
            }
            _ if file.starts_with('<') => return (Origin::Runtime, file.into()),
            _ => {}
        }
        let path = Path::new(file);
        // A package's command, such as `bin/vllm`, only calls into the package.
        let is_command = path.extension().is_none() && path.parent().is_some_and(|it| it.ends_with("bin"));
        match of_file(path) {
            _ if is_command => (Origin::Package, self.shorten(path, None)),
            (Origin::User, within) => (Origin::User, self.shorten(path, within)),
            (origin, within) => (origin, within.map_or_else(|| self.shorten(path, None), Path::to_owned)),
        }
    }

    /// The short path of a source file that was compiled in `build_folder`.
    pub fn native(&self, path: &Path, build_folder: &Path) -> PathBuf {
        let path = normalised(path);
        let within =
            path.strip_prefix(normalised(build_folder)).ok().filter(|_| build_folder.parent().is_some());
        self.shorten(&path, within)
    }

    fn shorten(&self, path: &Path, within_package: Option<&Path>) -> PathBuf {
        let path = normalised(path);
        let within_directory = self.working_directory.as_ref().and_then(|it| path.strip_prefix(it).ok());
        let relative = Some(&*path).filter(|it| it.is_relative()).or(within_directory).or(within_package);
        relative.unwrap_or(path.file_name().unwrap_or_default().as_ref()).to_owned()
    }
}

/// `path` without `.` and `..`. The folders may exist only where the code was built.
fn normalised(path: &Path) -> PathBuf {
    let mut result = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => _ = result.pop(),
            Component::CurDir => {}
            component => result.push(component),
        }
    }
    result
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::Origin::*;
    use super::*;

    #[test]
    fn python_files_have_their_origin_and_no_folder_outside_their_package() {
        let checkout = tempfile::tempdir().unwrap();
        let in_checkout = |file: &str| {
            let path = checkout.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            for package in path.ancestors().skip(1).take(file.matches('/').count()) {
                fs::write(package.join("__init__.py"), "").unwrap();
            }
            path.to_str().unwrap().to_owned()
        };
        let paths = Paths::new(Some("/home/ada/job".into()));
        for (file, origin, short) in [
            ("/home/ada/job/models/net.py", User, "models/net.py"),
            ("/home/ada/job/./tools/../train.py", User, "train.py"),
            ("/home/ada/other/train.py", User, "train.py"),
            (
                "/home/ada/job/.venv/lib/python3.12/site-packages/torch/nn/linear.py",
                Runtime,
                "torch/nn/linear.py",
            ),
            ("/usr/lib/python3/dist-packages/torchvision/resnet.py", Package, "torchvision/resnet.py"),
            ("/opt/lib/python3.13t/threading.py", Runtime, "threading.py"),
            ("/tmp/torchinductor_ada/ab/cabx.py", Runtime, "cabx.py"),
            ("/opt/venv/bin/vllm", Package, "vllm"),
            ("<frozen runpy>", Runtime, "<frozen runpy>"),
            ("<string>", Package, "<string>"),
            ("<stdin>", User, "<stdin>"),
            (&in_checkout("torch/nn/linear.py"), Runtime, "torch/nn/linear.py"),
            (&in_checkout("vllm/engine.py"), Package, "vllm/engine.py"),
            (&in_checkout("mine/layers/block.py"), User, "mine/layers/block.py"),
        ] {
            assert_eq!(paths.python(file), (origin, short.into()), "{file}");
        }
        assert_eq!(Paths::new(Some("/".into())).python("/home/ada/train.py").1, Path::new("train.py"));
    }

    #[test]
    fn native_code_is_the_users_unless_its_object_its_name_or_its_source_says_otherwise() {
        let objects =
            ["/app/librocket.so", "/app/librocblas.so.4", "/usr/lib64/libllama.so", "/app/python3.12"];
        assert_eq!(objects.map(|it| of_object(it.as_ref())), [User, Runtime, Package, Runtime]);
        for (name, source, origin) in [
            ("solver::step", "/src/solver.cpp", User),
            ("solver::__device_stub__relax", "/src/solver.cpp", Runtime),
            ("hipMemcpyToSymbol", "/opt/rocm-7.2/include/hip/hip_runtime_api.h", Runtime),
            ("<alloc::boxed::Box<F> as core::ops::FnOnce>::call_once", "", Runtime),
            ("cubecl::launch", "/home/ada/.cargo/registry/src/cubecl/lib.rs", Package),
        ] {
            assert_eq!(of_function(name, source.as_ref()), origin, "{name}");
        }
        let short = |file: &str, folder: &str| Paths::new(None).native(file.as_ref(), folder.as_ref());
        assert_eq!(short("/home/ada/app/src/main.rs", "/home/ada/app"), Path::new("src/main.rs"));
        assert_eq!(
            short("/home/ada/app/build/../solver.cpp", "/home/ada/app/build"),
            Path::new("solver.cpp")
        );
        assert_eq!(short("/home/ada/solver.cpp", "/"), Path::new("solver.cpp"));
    }
}
