use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddrV4, SocketAddrV6};

use super::*;

fn all(addresses: impl ToSocketAddrs) -> Vec<SocketAddr> {
    addresses.to_socket_addrs().unwrap().collect()
}

#[test]
fn every_form_of_address() {
    run(|| {
        let (v4, v6) = (Ipv4Addr::LOCALHOST, Ipv6Addr::LOCALHOST);
        let (four, six) = (SocketAddr::from((v4, 80)), SocketAddr::from((v6, 80)));
        for found in [
            all(four),
            all(SocketAddrV4::new(v4, 80)),
            all((v4, 80)),
            all((IpAddr::from(v4), 80)),
            all("127.0.0.1:80"),
            all(four.to_string()),
            all(("127.0.0.1", 80)),
            all((v4.to_string(), 80)),
        ] {
            assert_eq!(found, [four]);
        }
        for found in [all(SocketAddrV6::new(v6, 80, 0, 0)), all((v6, 80)), all("[::1]:80")] {
            assert_eq!(found, [six]);
        }
        assert_eq!(all(&[six, four][..]), [six, four]);
        assert!(all("localhost:80").contains(&four) && all(("localhost", 80)).contains(&four));
    });
}

#[test]
fn malformed_addresses() {
    run(|| {
        for text in ["", "localhost", "localhost:http", "127.0.0.1:65536", "local\0host:80"] {
            assert_eq!(kind(text.to_socket_addrs()), InvalidInput, "{text:?}");
        }
        assert_eq!(kind(TcpStream::connect(&[][..])), InvalidInput);
        assert_eq!(kind(TcpListener::bind(&[][..])), InvalidInput);
    });
}

#[test]
fn each_address_is_tried_in_turn() {
    run(|| {
        let ((_port, refused), (_listener, open)) = (refusing(), listen());
        let stream = TcpStream::connect(&[refused, open, refused][..]).unwrap();
        assert_eq!(stream.peer_addr().unwrap(), open);
        let second = TcpListener::bind(&[open, LOOPBACK.parse().unwrap()][..]).unwrap();
        assert_ne!(second.local_addr().unwrap(), open);
    });
}
