//! The watched file.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;
use std::time::Duration;

use rocm_otel_config::Detail;
use rocm_otel_control::{ControlFile, Request};

const ALL: Request = Request::Detail(Detail::All);
const OFF: Request = Request::Detail(Detail::Off);
const CAPTURE: Request = Request::Capture(Duration::from_secs(5));

/// Gives one watcher each content in turn, `None` being no file, and returns what it said.
fn watch<const N: usize>(contents: [Option<&str>; N]) -> [Option<Result<Vec<Request>, String>>; N] {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("control");
    let mut file = ControlFile::new(&path);
    contents.map(|content| {
        match content {
            Some(content) => fs::write(&path, content).unwrap(),
            None => drop(fs::remove_file(&path)),
        }
        let said = file.poll();
        assert_eq!(file.poll(), None, "it repeats itself");
        said.map(|said| said.map_err(|problem| problem.cause().to_string()))
    })
}

#[test]
fn a_removed_or_emptied_file_gives_no_requests() {
    let said = watch([
        None,
        Some("\u{feff}# why\r\n detail off\r\ndetail all # last wins"),
        None,
        Some("detail off"),
        Some(""),
    ]);
    assert_eq!(said, [None, Some(Ok(vec![ALL])), Some(Ok(vec![])), Some(Ok(vec![OFF])), Some(Ok(vec![]))]);
}

#[test]
fn a_capture_fires_only_when_its_line_is_new() {
    let said = watch([
        Some("capture 5s\ndetail all"),
        Some("capture 5s\ndetail off"),
        Some("capture 5s # again\ndetail off"),
    ]);
    assert_eq!(said, [vec![ALL], vec![OFF], vec![OFF, CAPTURE]].map(|requests| Some(Ok(requests))));
    assert_eq!(watch([None, Some("capture 5s")])[1], Some(Ok(vec![CAPTURE])));
}

#[test]
fn one_bad_line_voids_the_file_until_it_is_mended() {
    let said = watch([
        None,
        Some("capture 5s\ndetail most"),
        Some("capture 5s\ndetail all"),
        Some(&"#".repeat(20_000)),
    ]);
    assert_eq!(said[1], Some(Err("line 2: \"most\" is not one of auto, tail, all, metrics, off".into())));
    assert_eq!(said[2], Some(Ok(vec![ALL, CAPTURE])));
    assert_eq!(said[3], Some(Err("it is larger than 16 KiB".into())));
}

#[test]
fn no_line_of_an_oversized_file_is_obeyed() {
    let said = watch([Some(&"detail all\n".repeat(16_000)), Some("detail off")]);
    assert_eq!(said, [Some(Err("it is larger than 16 KiB".into())), Some(Ok(vec![OFF]))]);
}

#[test]
fn a_config_maps_swap_of_links_is_seen() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    symlink("..data/control", path("control")).unwrap();
    let mut file = ControlFile::new(path("control"));
    for (version, content, said) in
        [("1", "detail all", Some(ALL)), ("2", "detail all", None), ("3", "detail off", Some(OFF))]
    {
        fs::create_dir(path(version)).unwrap();
        fs::write(path(version).join("control"), content).unwrap();
        symlink(version, path("next")).unwrap();
        fs::rename(path("next"), path("..data")).unwrap();
        assert_eq!(file.poll(), said.map(|request| Ok(vec![request])));
    }
}

#[test]
fn a_pipe_is_refused_and_not_waited_on() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("control");
    assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
    let problem = ControlFile::new(&path).poll().unwrap().unwrap_err();
    assert_eq!(problem.to_string(), format!("{}: it is not a regular file", path.display()));
}
