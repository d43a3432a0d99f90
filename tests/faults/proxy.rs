//! Stands between the nodes and PostgreSQL, and cuts a connection in the middle of a COMMIT.

use std::io::{Read, Result, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::rig::wait_until;

/// What gets lost. The node cannot tell which.
#[derive(Debug, Clone, Copy)]
pub enum Cut {
    Request,
    Answer,
}

pub struct Proxy {
    pub address: String,
    due: Arc<Mutex<Option<Cut>>>,
}

impl Proxy {
    pub fn to(server: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap().to_string(), due: Arc::default() };
        let due = proxy.due.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (server, due) = (server.clone(), due.clone());
                thread::spawn(move || relay(&client, &TcpStream::connect(server)?, &due));
            }
        });
        proxy
    }

    /// Waits for the next one that any node sends.
    pub fn cut_next_commit(&self, cut: Cut, mut meanwhile: impl FnMut()) {
        *self.due.lock().unwrap() = Some(cut);
        wait_until("a commit is cut", || {
            meanwhile();
            self.due.lock().unwrap().is_none()
        });
    }
}

fn relay(client: &TcpStream, server: &TcpStream, due: &Mutex<Option<Cut>>) -> Result<()> {
    let is_deaf = AtomicBool::new(false);
    thread::scope(|threads| {
        threads.spawn(|| pump(server, client, |_| !is_deaf.load(SeqCst)));
        pump(client, server, |bytes| {
            match due.lock().unwrap().take_if(|_| bytes.windows(6).any(|word| word == b"COMMIT")) {
                Some(Cut::Request) => return false,
                Some(Cut::Answer) => is_deaf.store(true, SeqCst),
                None => {}
            }
            true
        })
    })
}

/// Copies for as long as `passes` agrees, and then closes both sides.
fn pump(mut from: &TcpStream, mut to: &TcpStream, passes: impl Fn(&[u8]) -> bool) -> Result<()> {
    to.set_nodelay(true)?;
    let mut buffer = [0; 1 << 16];
    while let Ok(length @ 1..) = from.read(&mut buffer)
        && passes(&buffer[..length])
        && to.write_all(&buffer[..length]).is_ok()
    {}
    from.shutdown(Shutdown::Both).and(to.shutdown(Shutdown::Both))
}
