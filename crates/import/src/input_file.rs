//! What the path of a file says about the capture in it.

use std::path::{Path, PathBuf};

/// A file that may be a capture.
pub struct InputFile {
    pub path: PathBuf,
    pub bytes: u64,
    /// Whether the user named it, rather than a folder that holds it.
    pub is_named: bool,
}

impl InputFile {
    /// Its name in lower case, without `.gz`.
    pub fn name(&self) -> String {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        name.strip_suffix(".gz").unwrap_or(&name).to_owned()
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// Whether it has a name that profilers use. If so, unrecognised content is an error.
    pub fn is_named_like_a_capture(&self) -> bool {
        let name = self.name();
        let endings =
            ["results.json", "results.db", "_trace.csv", "counter_collection.csv", "agent_info.csv"];
        endings.iter().any(|ending| name.ends_with(ending))
            || name.starts_with("rocpd") && name.ends_with(".db")
    }

    /// The host of a CSV file, if its path is like rocprofv3's default, `HOST/PID_KIND.csv`.
    pub fn host(&self) -> Option<&str> {
        let (name, folder) = (self.name(), self.folder().file_name()?.to_str()?);
        let has_pid = name.split_once('_').is_some_and(|(pid, _)| pid.parse::<u32>().is_ok());
        let is_part_of_run = ["pmc_", "pass_", "rank"].iter().any(|word| folder.starts_with(word));
        (has_pid && name.ends_with(".csv") && !is_part_of_run).then_some(folder)
    }

    /// The number in the last `rank3`, `rank_3` or `rank-3` of its path. No format records the rank.
    pub fn rank(&self) -> Option<u32> {
        let path = self.path.to_string_lossy().to_lowercase();
        path.rmatch_indices("rank").find_map(|(at, word)| {
            let rest = &path[at + word.len()..];
            let rest = rest.strip_prefix(['_', '-', '.']).unwrap_or(rest);
            let digits = &rest[..rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len())];
            digits.parse().ok().filter(|_| !path[..at].ends_with(char::is_alphabetic))
        })
    }
}
