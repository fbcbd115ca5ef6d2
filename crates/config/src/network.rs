//! The machine's own settings for reaching the network: proxies, and the certificates that it trusts.
//!
//! They are read along with the rest. A thread that read them later could meet the application's `setenv`,
//! which frees what `getenv` is walking.

use std::ffi::OsString;
use std::path::PathBuf;

/// What the conventional variables say. An empty text means unset. The URLs of proxies may hold passwords, so it
/// has no `Debug`.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Network {
    /// `HTTP_PROXY`.
    pub http_proxy: String,
    /// `HTTPS_PROXY`.
    pub https_proxy: String,
    /// `ALL_PROXY`.
    pub all_proxy: String,
    /// `NO_PROXY`.
    pub no_proxy: String,
    /// `SSL_CERT_FILE`.
    pub roots_file: Option<PathBuf>,
    /// The folders of `SSL_CERT_DIR`.
    pub roots_folders: Vec<PathBuf>,
}

impl Network {
    /// Reads the variables that `lookup` gives.
    pub fn read(lookup: impl Fn(&str) -> Option<OsString>) -> Self {
        let set = |name: &str| lookup(name).filter(|value| !value.is_empty());
        let either_case = |name: &str| {
            let value = set(name).or_else(|| set(&name.to_ascii_lowercase()));
            value.and_then(|value| value.into_string().ok()).unwrap_or_default()
        };
        // Under CGI, a request's `Proxy` header becomes HTTP_PROXY.
        let is_cgi = set("REQUEST_METHOD").is_some();
        let folders = set("SSL_CERT_DIR").unwrap_or_default();
        Self {
            http_proxy: if is_cgi { String::new() } else { either_case("HTTP_PROXY") },
            https_proxy: either_case("HTTPS_PROXY"),
            all_proxy: either_case("ALL_PROXY"),
            no_proxy: either_case("NO_PROXY"),
            roots_file: set("SSL_CERT_FILE").map(PathBuf::from),
            roots_folders: std::env::split_paths(&folders).filter(|path| *path != PathBuf::new()).collect(),
        }
    }
}
