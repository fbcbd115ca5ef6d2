//! Which library is preloaded, and from where.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use crate::{Sandbox, empty_library, finish};

/// The copy of the library that the loader mapped into a traced command.
fn loaded(sandbox: &Sandbox) -> PathBuf {
    let maps = finish(&mut sandbox.rocm_otel(&["run", "--output=out", "cat", "/proc/self/maps"])).success();
    let line = maps.lines().find(|line| line.ends_with("/librocm_otel.so")).unwrap();
    line[line.find('/').unwrap()..].into()
}

#[test]
fn the_library_beside_the_command_is_used_in_place() {
    let sandbox = Sandbox::new();
    assert_eq!(loaded(&sandbox), sandbox.path("bin/librocm_otel.so"));
}

#[test]
fn the_users_preloads_stay_first_and_ours_comes_once() {
    let sandbox = Sandbox::new();
    for name in ["a.so", "b.so", "librocm_otel.so"] {
        fs::write(sandbox.path(name), empty_library()).unwrap();
    }
    let script = "LD_PRELOAD='./a.so ./librocm_otel.so::./b.so' rocm-otel run --output out rocm-otel run printenv LD_PRELOAD";
    assert_eq!(
        sandbox.shell(script).success(),
        format!("./a.so:./b.so:{}/librocm_otel.so\n", sandbox.bin.display())
    );
}

#[test]
fn a_library_at_a_path_that_cannot_be_preloaded_goes_through_the_cache() {
    for name in ["my tools", "a:b", "$LIB"] {
        let sandbox = Sandbox::installed_in(name);
        assert!(loaded(&sandbox).starts_with(sandbox.path("home/.cache/rocm-otel")), "{name}");
        assert_eq!(
            sandbox.path("home/.cache/rocm-otel").metadata().unwrap().permissions().mode() & 0o777,
            0o700
        );
    }
}

#[test]
fn a_damaged_copy_is_replaced_and_another_version_gets_its_own_place() {
    let sandbox = Sandbox::installed_in("my tools");
    let first = loaded(&sandbox);
    fs::write(&first, vec![0; empty_library().len()]).unwrap();
    assert_eq!(loaded(&sandbox), first);
    fs::write(sandbox.bin.join("librocm_otel.so"), [empty_library(), b"2"].concat()).unwrap();
    assert_ne!(loaded(&sandbox), first);
    assert_eq!(fs::read(first).unwrap(), empty_library());
}

#[test]
fn a_cache_that_others_can_write_to_is_skipped() {
    let sandbox = Sandbox::installed_in("my tools");
    let cache = sandbox.path("home/.cache/rocm-otel");
    fs::create_dir_all(&cache).unwrap();
    fs::set_permissions(&cache, Permissions::from_mode(0o777)).unwrap();
    assert!(loaded(&sandbox).starts_with(sandbox.path("tmp")));
}
