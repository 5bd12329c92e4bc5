//! These need the emulator and dummy credentials, which `./test` provides.

mod failures;
mod scripted;
mod services;

use std::net::SocketAddr;

/// The emulator's URL.
fn endpoint() -> String {
    let endpoint = std::env::var("LAKEMIRROR_TEST_ENDPOINT").expect("./test starts the emulator");
    let address = endpoint.trim_start_matches("http://").parse::<SocketAddr>();
    assert!(
        address.is_ok_and(|address| address.ip().is_loopback()),
        "tests only talk to a loopback address, not to {endpoint}"
    );
    endpoint
}
