//! A TCP relay in front of a real server, for the faults that the server cannot be made to show.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Fault {
    #[default]
    None,
    /// Event streams are cut and refused; other calls work.
    Events,
    Everything,
}

#[derive(Default)]
struct State {
    fault: Fault,
    /// Each client connection, and whether it carries an event stream.
    connections: Vec<(TcpStream, bool)>,
}

pub struct Relay {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Relay {
    pub fn start(upstream: &str) -> Self {
        let upstream = upstream.trim_start_matches("http://").to_owned();
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let url = listen(move |client| drop(forward(client, &upstream, &shared)));
        Self { url, state }
    }

    pub fn set(&self, fault: Fault) {
        let mut state = self.state.lock().expect("not poisoned");
        state.fault = fault;
        let hit = state.connections.iter().filter(|(_, is_events)| fault.hits(*is_events));
        hit.for_each(|(connection, _)| drop(connection.shutdown(Shutdown::Both)));
    }
}

impl Fault {
    fn hits(self, is_events: bool) -> bool {
        self == Fault::Everything || (self == Fault::Events && is_events)
    }
}

/// Serves each connection on a thread, and returns the URL.
pub fn listen(serve: impl Fn(TcpStream) + Clone + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").expect("bind");
    let url = format!("http://{}", listener.local_addr().expect("address"));
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let serve = serve.clone();
            thread::spawn(move || serve(client));
        }
    });
    url
}

fn forward(mut client: TcpStream, upstream: &str, state: &Mutex<State>) -> std::io::Result<()> {
    let mut server = TcpStream::connect(upstream)?;
    [&client, &server].iter().try_for_each(|stream| stream.set_nodelay(true))?;
    let (mut from_server, mut to_client) = (server.try_clone()?, client.try_clone()?);
    thread::spawn(move || {
        let _ = std::io::copy(&mut from_server, &mut to_client);
        to_client.shutdown(Shutdown::Both)
    });
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = client.read(&mut buffer) {
        let is_events = buffer.starts_with(b"GET /event") || buffer.starts_with(b"GET /api/event");
        let mut state = state.lock().expect("not poisoned");
        if state.fault.hits(is_events) {
            break;
        }
        state.connections.push((client.try_clone()?, is_events));
        drop(state);
        server.write_all(&buffer[..length])?;
    }
    server.shutdown(Shutdown::Both)
}
