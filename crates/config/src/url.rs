//! An endpoint's URL as it is written. No error quotes it: where it is malformed, its password can't be told
//! from the rest.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use percent_encoding::percent_decode_str;

use crate::Invalid;

pub(crate) struct Url {
    pub(crate) uri: Uri,
    /// The host, and the port if there is one.
    pub(crate) address: String,
    /// The user and password, as the value of an `authorization` header.
    pub(crate) authorization: Option<String>,
    /// Whether not even a `/` follows the address.
    pub(crate) ends_at_address: bool,
}

impl Url {
    pub(crate) fn parse(text: &str) -> Result<Self, Invalid> {
        let uri: Uri = text.parse().map_err(|why| Invalid::new(format!("the value is not a URL ({why})")))?;
        let no_host = || Invalid::new("the URL has no host");
        let authority = uri.authority().ok_or_else(no_host)?;
        let (credentials, address) = match authority.as_str().rsplit_once('@') {
            Some((credentials, address)) => (Some(credentials), address),
            None => (None, authority.as_str()),
        };
        // Such a character ends the host early, and the rest of the password would be shown as a path.
        let in_query = uri.query().filter(|_| text.contains("/?") || uri.path() != "/").unwrap_or_default();
        if text.matches('@').count() > authority.as_str().matches('@').count() + in_query.matches('@').count()
        {
            return Err(Invalid::new(
                "the URL has an @ after its host; percent-encode any /, ? or # in a password",
            ));
        }
        if matches!(authority.host(), "" | "[]") {
            return Err(no_host());
        }
        if address != authority.host() && matches!(authority.port_u16(), None | Some(0)) {
            return Err(Invalid::new("the URL's port is not a number from 1 to 65535"));
        }
        Ok(Self {
            address: address.to_owned(),
            authorization: credentials.map(basic),
            ends_at_address: text.ends_with(authority.as_str())
                && uri.path().len() <= 1
                && uri.query().is_none(),
            uri,
        })
    }

    pub(crate) fn origin(&self) -> String {
        let scheme = self.uri.scheme_str();
        let address = match scheme {
            Some("http") => self.address.strip_suffix(":80"),
            Some("https") => self.address.strip_suffix(":443"),
            _ => None,
        };
        // Only gRPC does without a scheme, and `grpc://` says no more than that.
        let scheme = scheme.filter(|&it| it != "grpc").map(|it| format!("{it}://")).unwrap_or_default();
        format!("{scheme}{}", address.unwrap_or(&self.address)).to_ascii_lowercase()
    }
}

/// The scheme, host and port of `url`, if it is well formed. URLs with one origin name one receiver.
pub fn origin(url: &str) -> Option<String> {
    Url::parse(url.trim()).ok().map(|url| url.origin())
}

fn basic(credentials: &str) -> String {
    let mut decoded: Vec<u8> = percent_decode_str(credentials).collect();
    if !credentials.contains(':') {
        decoded.push(b':');
    }
    format!("Basic {}", BASE64_STANDARD.encode(decoded))
}
