//! Stands between the program and a server, so that a test can act at an exact point of their talk.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use testkit::Server;

/// `hook` sees what the program sends before the server does. Answers the relay's port.
pub fn relay(server: &Server, hook: impl FnMut(&str) + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
    let (port, target, hook) = (
        listener.local_addr().expect("an address").port(),
        server.port(),
        Arc::new(Mutex::new(hook)),
    );
    thread::spawn(move || {
        for mut near in listener.incoming().flatten() {
            let mut far = TcpStream::connect(("127.0.0.1", target)).expect("a connection");
            let [mut near_out, mut far_in] = [&near, &far].map(|socket| {
                socket.set_nodelay(true).expect("no delay");
                socket.try_clone().expect("a socket")
            });
            thread::spawn(move || io::copy(&mut far_in, &mut near_out));
            let hook = hook.clone();
            thread::spawn(move || {
                let mut chunk = [0; 1 << 16];
                while let Ok(length @ 1..) = near.read(&mut chunk) {
                    hook.lock().expect("the hook")(&String::from_utf8_lossy(&chunk[..length]));
                    far.write_all(&chunk[..length])?;
                }
                far.shutdown(Shutdown::Both)
            });
        }
    });
    port
}
