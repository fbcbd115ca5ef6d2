//! TLS settings. They are read for each new connection, so renewed certificates take effect.

use std::fmt::Display;
use std::path::{self, Path};
use std::sync::Arc;

use rocm_otel_config::{Endpoint, Network};
use rocm_otel_preload::StdioPlaceholders;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

use super::{Failure, Verdict};

pub(super) fn failure(why: impl Display) -> Failure {
    Failure::new(Verdict::Unreachable, "tls", format_args!("TLS: {why}"))
}

/// Makes the files' paths absolute, since the host may change its directory later.
pub(super) fn make_paths_absolute(endpoint: &mut Endpoint) {
    let Endpoint { certificate, client_certificate, client_key, network, .. } = endpoint;
    let files = [certificate, client_certificate, client_key, &mut network.roots_file];
    for path in files.into_iter().flatten().chain(&mut network.roots_folders) {
        if let Ok(absolute) = path::absolute(&path) {
            *path = absolute;
        }
    }
}

/// The certificates that the machine trusts. `load_native_certs` would read the environment.
fn system_roots(Network { roots_file, roots_folders, .. }: &Network) -> Vec<CertificateDer<'static>> {
    /// Where a distribution keeps its bundle outside the usual folders.
    const BUNDLES: [&str; 3] =
        ["/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"];
    let (file, folders): (_, Vec<&Path>) = if roots_file.is_none() && roots_folders.is_empty() {
        let bundle = BUNDLES.into_iter().map(Path::new).find(|path| path.exists());
        (bundle, openssl_probe::candidate_cert_dirs().collect())
    } else {
        (roots_file.as_deref(), roots_folders.iter().map(AsRef::as_ref).collect())
    };
    let load = |file, folder| rustls_native_certs::load_certs_from_paths(file, folder).certs;
    load(file, None)
        .into_iter()
        .chain(folders.into_iter().flat_map(|folder| load(None, Some(folder))))
        .collect()
}

pub(super) fn connector(endpoint: &Endpoint, protocol: &[u8]) -> Result<TlsConnector, Failure> {
    let _placeholders = StdioPlaceholders::hold();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &endpoint.certificate {
        Some(path) => certificates(path)?,
        None => system_roots(&endpoint.network),
    });
    if roots.is_empty() {
        return Err(failure("no certificate to trust; name one in OTEL_EXPORTER_OTLP_CERTIFICATE"));
    }
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but is small and builds without CMake"
    )]
    let provider = crypto::ring::default_provider();
    let builder = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .map_err(failure)?
        .with_root_certificates(roots);
    let mut config = match (&endpoint.client_certificate, &endpoint.client_key) {
        (Some(chain), Some(key)) => {
            let key = PrivateKeyDer::from_pem_file(key).map_err(|why| unreadable(key, why))?;
            builder.with_client_auth_cert(certificates(chain)?, key).map_err(failure)?
        }
        _ => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![protocol.to_vec()];
    Ok(TlsConnector::from(Arc::new(config)))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Failure> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .and_then(|found| if found.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(found) })
        .map_err(|why| unreadable(path, why))
}

fn unreadable(path: &Path, why: pem::Error) -> Failure {
    match why {
        pem::Error::Io(error) => failure(format_args!("cannot read {}: {error}", path.display())),
        // The parser's own messages quote the file, which may be a key.
        _ => failure(format_args!("{} does not hold the PEM data expected", path.display())),
    }
}
