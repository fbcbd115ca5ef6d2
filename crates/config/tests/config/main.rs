//! The settings, through their public interface.

mod context;
mod export;
mod limits;
mod properties;
mod sharing;
mod values;

use rocm_otel_config::{Problem, Settings};

fn read(variables: &[(&str, &str)]) -> (Settings, Vec<Problem>) {
    Settings::read(|name| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.into()))
}

#[track_caller]
fn good(variables: &[(&str, &str)]) -> Settings {
    let (settings, problems) = read(variables);
    assert_eq!(problems, []);
    settings
}

/// The one problem of a variable, which must leave the defaults in force.
#[track_caller]
fn ignored(name: &str, value: &str) -> Problem {
    let (settings, mut problems) = read(&[(name, value)]);
    assert_eq!(settings, Settings::default(), "{name}={value}");
    assert_eq!(problems.iter().map(Problem::subject).collect::<Vec<_>>(), [name], "{value}");
    problems.remove(0)
}
