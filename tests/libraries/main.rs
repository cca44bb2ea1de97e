//! Real libraries, unmodified, over parkway's sockets: 1,000 connections at once on two carriers.

// Nothing here depends on the architecture, and it would add two minutes to an emulated run.
#![cfg(not(parkway_emulated))]

#[path = "../common/bounded.rs"]
mod bounded;
#[path = "../common/limit.rs"]
mod limit;

mod many_threads;
mod with_tokio;

use std::io::{Read, Write};
use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use parkway::net::{TcpListener, TcpStream};
use parkway::sync::Barrier;
use parkway::thread;
use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, ClientConnection, ServerConfig, ServerConnection, StreamOwned};
use tungstenite::Message;
use tungstenite::client::client_with_config;
use tungstenite::protocol::WebSocketConfig;

const CONNECTIONS: usize = 1000;

/// Runs both ends of every connection. A client is given a message of its own, and a barrier at
/// which to wait once it has shaken hands, so that all the sessions are open together.
fn converse(
    server: impl Fn(TcpStream) + Send + Sync + 'static,
    client: impl Fn(TcpStream, Vec<u8>, &Barrier) + Send + Sync + 'static,
) {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    assert!(hard >= 4096, "these tests need 4,096 descriptors, and the hard limit is {hard}");
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).unwrap();
    bounded::on_carriers(2, move || {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, all_open) = (listener.local_addr().unwrap(), Barrier::new(CONNECTIONS));
        let (server, client, all_open) = (&server, &client, &all_open);
        thread::scope(|scope| {
            for number in 0..CONNECTIONS {
                // A few span several TLS records.
                let message = number.to_le_bytes().repeat(if number % 100 == 0 { 8192 } else { 8 });
                scope
                    .spawn(move || client(TcpStream::connect(address).unwrap(), message, all_open));
            }
            for stream in listener.incoming().take(CONNECTIONS) {
                scope.spawn(move || server(stream.unwrap()));
            }
        });
    });
}

#[test]
fn tls_with_rustls() {
    // ring has this curve in assembly, so it is quick in a debug build too.
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let subject = rcgen::CertificateParams::new(["localhost".into()]).unwrap();
    let certificate = subject.self_signed(&key).unwrap().der().clone();
    let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
    let mut roots = rustls::RootCertStore::empty();
    roots.add(certificate.clone()).unwrap();
    #[allow(deprecated, reason = "the other provider needs more than a C compiler to build")]
    let mut provider = rustls::crypto::ring::default_provider();
    provider.kx_groups.retain(|group| group.name() == rustls::NamedGroup::secp256r1);
    let provider = Arc::new(provider);
    let clients = ClientConfig::builder_with_provider(provider.clone());
    let clients = clients.with_safe_default_protocol_versions().unwrap();
    let clients = Arc::new(clients.with_root_certificates(roots).with_no_client_auth());
    let servers = ServerConfig::builder_with_provider(provider);
    let servers = servers.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let servers = Arc::new(servers.with_single_cert(vec![certificate], key).unwrap());

    converse(
        move |socket| {
            let mut tls = StreamOwned::new(ServerConnection::new(servers.clone()).unwrap(), socket);
            let mut message = Vec::new();
            tls.read_to_end(&mut message).unwrap();
            tls.write_all(&message).unwrap();
            tls.conn.send_close_notify();
            tls.flush().unwrap();
        },
        move |mut socket, message, all_open| {
            let name = "localhost".try_into().unwrap();
            let mut connection = ClientConnection::new(clients.clone(), name).unwrap();
            connection.complete_io(&mut socket).unwrap();
            assert!(!connection.is_handshaking());
            all_open.wait();
            let (mut tls, mut reply) = (StreamOwned::new(connection, socket), Vec::new());
            tls.write_all(&message).unwrap();
            tls.conn.send_close_notify();
            tls.flush().unwrap();
            tls.read_to_end(&mut reply).unwrap();
            assert!(reply == message);
        },
    );
}

#[test]
fn websockets_with_tungstenite() {
    // A debug build takes a millisecond to clear the default buffer, which it does for each read.
    let config = Some(WebSocketConfig::default().read_buffer_size(4096));
    converse(
        move |stream| {
            let mut socket = tungstenite::accept_with_config(stream, config).unwrap();
            while let message @ Message::Binary(_) = socket.read().unwrap() {
                socket.send(message).unwrap();
            }
            assert!(matches!(socket.read(), Err(tungstenite::Error::ConnectionClosed)));
        },
        move |stream, message, all_open| {
            let url = format!("ws://{}/", stream.peer_addr().unwrap());
            let (mut socket, _) = client_with_config(url, stream, config).unwrap();
            all_open.wait();
            for _ in 0..3 {
                socket.send(Message::binary(message.clone())).unwrap();
                assert!(socket.read().unwrap().into_data() == message);
            }
            socket.close(None).unwrap();
            assert!(socket.read().unwrap().is_close());
        },
    );
}
