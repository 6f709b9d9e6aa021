//! `connect`: the host's protocol on stdin and stdout.

use std::{
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
    net::Shutdown,
};

use rustix::event::{PollFd, PollFlags, poll};
use serde_json::Value;

use super::context::Context;
use crate::{
    host::protocol,
    model::{Error, Result},
};

pub async fn run(context: &Context<'_>, prints_schema: bool, until_eof: bool) -> Result<u8> {
    if prints_schema {
        return context.ui.write_json(&format!("{:#}\n", protocol::schema())).map(|()| 0);
    }
    let connected = async { context.launcher(&context.index_config()?).raw(context).await };
    let error = match connected.await {
        Ok(host) => match relay(host, until_eof) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Error::host_lost(),
            _ => return Ok(0),
        },
        Err(error) => error,
    };
    // Stdout is the protocol's, so the failure is told in it as well.
    let failure = error.clean(&context.ui.cleaner());
    let _ = context.ui.write_json(&protocol::reply(&Value::Null, Err(failure.clone().into())));
    context.ui.explain(&failure);
    Ok(error.code.exit())
}

fn relay(host: std::os::unix::net::UnixStream, until_eof: bool) -> io::Result<()> {
    let mut to_host = host.try_clone()?;
    std::thread::spawn(move || {
        // Through `dyn`, since a splice would keep the pipe's writer out while it waits.
        let _ = io::copy(&mut io::stdin() as &mut dyn Read, &mut to_host);
        if until_eof {
            std::process::exit(0);
        }
        // The host still sends what the calls so far give, and then an empty line.
        to_host.shutdown(Shutdown::Write)
    });
    // A turn can wait for hours, with no write that would show that the reader has gone.
    std::thread::spawn(|| {
        let stdout = io::stdout();
        let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
        if poll(&mut watched, None).is_ok()
            && watched[0].revents().intersects(PollFlags::HUP | PollFlags::ERR)
        {
            std::process::exit(0);
        }
    });
    let (mut from_host, mut stdout, mut line) =
        (BufReader::with_capacity(64 << 10, host), BufWriter::new(io::stdout().lock()), Vec::new());
    loop {
        if !from_host.buffer().contains(&b'\n') {
            stdout.flush()?;
        }
        line.clear();
        from_host.read_until(b'\n', &mut line)?;
        match line.as_slice() {
            b"\n" => return stdout.flush(),
            [.., b'\n'] => stdout.write_all(&line)?,
            _ => return Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }
}
