//! TLS and proxies.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use rocm_otel_config::{ExportSettings, Protocol};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};

use crate::receiver::Receiver;
use crate::support::*;

/// On loopback, but not one of the names that skip a proxy.
const HOST: &str = "127.0.0.2";

/// A self-signed certificate and its key, also as files.
struct Identity {
    pair: rcgen::CertifiedKey<rcgen::KeyPair>,
    folder: tempfile::TempDir,
}

impl Identity {
    fn new(name: &str) -> Self {
        let pair = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        let identity = Self { pair, folder: tempfile::tempdir().unwrap() };
        std::fs::write(identity.file("certificate"), identity.pair.cert.pem()).unwrap();
        std::fs::write(identity.file("key"), identity.pair.signing_key.serialize_pem()).unwrap();
        identity
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn serve(&self, client: Option<&Identity>) -> Receiver {
        #[allow(deprecated, reason = "the provider that the exporter uses")]
        let provider = Arc::new(tokio_rustls::rustls::crypto::ring::default_provider());
        let verifier = client.map_or_else(WebPkiClientVerifier::no_client_auth, |client| {
            let mut roots = RootCertStore::empty();
            roots.add(client.pair.cert.der().clone()).unwrap();
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap()
        });
        let key = self.pair.signing_key.serialize_der().try_into().unwrap();
        let builder =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let builder = builder.with_client_cert_verifier(verifier);
        let mut config = builder.with_single_cert(vec![self.pair.cert.der().clone()], key).unwrap();
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        let mut receiver = Receiver::down(HOST);
        receiver.listen(Some(TlsAcceptor::from(Arc::new(config))));
        receiver
    }
}

/// Sends spans that fill several TLS records and socket buffers, and returns the error if any is lost.
fn export(settings: &ExportSettings) -> Result<(), String> {
    let exporter = start(settings);
    exporter.spans(named_batch(1..11, &"k".repeat(90_000)));
    let status = exporter.shutdown(snapshot(9, vec![]), distant_deadline());
    if outcome(&status) == (10, 0) { Ok(()) } else { Err(status.destinations[0].last_error.clone().unwrap()) }
}

#[test]
fn tls_needs_a_trusted_server_and_presents_the_client_certificate() {
    // The machine's own proxy settings must not apply.
    if child_argument().is_none() {
        return run_child("", &[]);
    }
    let (server, client, stranger) = (Identity::new(HOST), Identity::new("client"), Identity::new(HOST));
    for protocol in [Protocol::Grpc, Protocol::HttpProtobuf] {
        let receiver = server.serve(Some(&client));
        let attempt = |roots: PathBuf, client: Option<&Identity>| {
            export(&to_endpoint_with(&receiver.origin, protocol, |endpoint| {
                endpoint.certificate = Some(roots.clone());
                endpoint.client_certificate = client.map(|client| client.file("certificate"));
                endpoint.client_key = client.map(|client| client.file("key"));
            }))
        };
        assert!(
            attempt(stranger.file("certificate"), Some(&client))
                .unwrap_err()
                .contains("invalid peer certificate")
        );
        assert!(attempt(server.file("missing"), Some(&client)).unwrap_err().contains("/missing"));
        assert!(attempt(server.file("certificate"), None).is_err());
        assert_eq!(receiver.span_ids(), [0; 0]);
        assert_eq!(attempt(server.file("certificate"), Some(&client)), Ok(()));
        assert_eq!(receiver.span_ids(), ids(1..11));
    }
}

/// A proxy to one receiver. Returns its URL, and the head of each connection's first request.
fn proxy(upstream: SocketAddr) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://user:pass@{}", listener.local_addr().unwrap());
    let heads = Arc::<Mutex<Vec<String>>>::default();
    let seen = heads.clone();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                let mut byte = [0];
                client.read_exact(&mut byte).unwrap();
                head.push(byte[0].into());
            }
            let mut server = TcpStream::connect(upstream).unwrap();
            if head.starts_with("CONNECT") {
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            } else {
                server.write_all(head.as_bytes()).unwrap();
            }
            seen.lock().unwrap().push(head);
            for (mut from, mut to) in
                [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)]
            {
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
        }
    });
    (url, heads)
}

#[test]
fn proxy_variables_and_system_roots_are_honoured() {
    if let Some(origin) = child_argument() {
        for protocol in [Protocol::Grpc, Protocol::HttpProtobuf] {
            assert_eq!(export(&to_endpoint(&origin, protocol)), Ok(()));
        }
        return;
    }
    let identity = Identity::new(HOST);
    let roots = identity.file("certificate");
    let methods = |receiver: &Receiver, variable, no_proxy| {
        let (url, heads) = proxy(receiver.address);
        run_child(
            &receiver.origin,
            &[(variable, &url), ("NO_PROXY", no_proxy), ("SSL_CERT_FILE", roots.to_str().unwrap())],
        );
        let heads = heads.lock().unwrap();
        assert!(
            heads.iter().all(|head| head.contains("proxy-authorization: Basic dXNlcjpwYXNz")),
            "{heads:?}"
        );
        let first_line = |head: &String| {
            head.split(" HTTP").next().unwrap().replace(&receiver.address.to_string(), "HOST")
        };
        heads.iter().map(first_line).collect::<Vec<_>>()
    };
    let (secure, mut plain) = (identity.serve(None), Receiver::down(HOST));
    plain.listen(None);
    let forwarded =
        ["CONNECT HOST", "CONNECT HOST", "POST http://HOST/v1/traces", "POST http://HOST/v1/metrics"];
    assert_eq!(methods(&plain, "HTTP_PROXY", ""), forwarded);
    assert_eq!(methods(&secure, "HTTPS_PROXY", ""), ["CONNECT HOST"; 4]);
    assert!(secure.log().headers.iter().all(|headers| !headers.contains_key("proxy-authorization")));
    assert_eq!(methods(&plain, "HTTP_PROXY", HOST), [""; 0]);
    assert_eq!(methods(&Receiver::up(), "HTTP_PROXY", ""), [""; 0]);
}
