//! `tiny_http`, which starts a thread for each connection.

use tiny_http::{Response, Server};

fn main() {
    parkway::run(|| {
        let server = Server::http(std::env::args().nth(1).expect("it takes an address")).unwrap();
        println!("listening on {}", server.server_addr());
        for request in server.incoming_requests() {
            // A client may have gone.
            let _ = request.respond(Response::from_string("Hello, world!"));
        }
    })
}
