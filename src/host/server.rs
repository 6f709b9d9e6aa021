//! The host process: from taking its lock to leaving nothing behind.

use std::{
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::{
    net::UnixListener,
    signal::unix::{SignalKind, signal},
    sync::oneshot,
    task::JoinSet,
    time::{interval, timeout},
};

use super::{Launcher, connection};
use crate::{
    config::files,
    model::{Code, Error, Result},
    runtime::{Leftovers, Pool},
    service::Services,
    store::{Hosts, Index},
};

pub const COMMAND: &str = "internal-host";
pub const READY: &str = "ready";
/// How often the host checks that it can still be reached, and so still be stopped.
const CHECK_EVERY: Duration = Duration::from_secs(3);

/// Enough for stopped turns to write their patches and notify.
const WORK_GRACE: Duration = Duration::from_secs(20);

pub struct Options {
    pub index: PathBuf,
    pub id: String,
    /// It ends with the process that started it.
    pub private: bool,
}

pub async fn run(Options { index, id, private }: Options) -> Result<()> {
    // Out of the terminal's session, so that Ctrl-C reaches only the client, which stops its turn in order.
    let _ = rustix::process::setsid();
    let hosts = Hosts::beside(&index);
    let (lock_path, socket) = (hosts.file(&id, "lock"), hosts.socket(&id)?);
    let _lifetime_lock = files::lock(&lock_path).await?;
    let peers = Arc::new(Launcher::new(&index, ""));
    let index = Arc::new(Index::open(&index, Leftovers::end_all)?);
    index.clear_host(&id)?;
    let _ = std::fs::remove_file(&socket);
    let listener = UnixListener::bind(&socket)?;
    fs_err::set_permissions(&socket, PermissionsExt::from_mode(0o600))?;
    let services = Arc::new(Services::new(Pool::new(index, id.clone(), std::env::current_exe()?), private));
    // Closed from the start, so that waiting for it means waiting for it to be empty.
    services.work.close();
    if !private {
        let (peers, id) = (peers.clone(), id.clone());
        services.work.spawn(async move { timeout(CHECK_EVERY, peers.retire_all_but(&id)).await });
    }
    let mut connections = JoinSet::new();
    // Not at `info`: the first line compiles the redactor's patterns, which the client would wait for.
    tracing::debug!("host {id} is ready");
    let served = serve(listener, &socket, &services, &peers, &mut connections).await;
    let _ = std::fs::remove_file(&socket);
    services.turns.stop_all(&Error::new(
        Code::RuntimeLost,
        "The agentproxy host was stopped.",
        "Resume the session to go on.",
    ));
    services.pool.stop(None).await;
    let _ = timeout(WORK_GRACE, services.work.wait()).await;
    let _ = timeout(Duration::from_secs(2), connections.join_all()).await;
    if private {
        // Its name is never used again.
        let _ = std::fs::remove_file(lock_path);
    }
    tracing::info!("host {id} has stopped");
    served
}

async fn serve(
    listener: UnixListener,
    socket: &Path,
    services: &Arc<Services>,
    peers: &Arc<Launcher>,
    connections: &mut JoinSet<()>,
) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // The starter holds our stdin open: for its whole life if we are private, and else until it has connected.
    let (starter, mut starter_left) = oneshot::channel::<()>();
    std::thread::spawn(move || {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        drop(starter);
    });
    let _ = writeln!(std::io::stdout(), "{READY}");
    let Services { pool, work, retired, is_private, .. } = &**services;
    let is_in_place = || socket.exists() && pool.index.is_in_place();
    let (mut has_starter, mut checks) = (true, interval(CHECK_EVERY));
    loop {
        let keeps_runtimes = !is_private && !retired.is_cancelled() && !pool.is_empty();
        if !has_starter && connections.is_empty() && work.is_empty() && !keeps_runtimes {
            return Ok(());
        }
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok(_) if !is_in_place() => return Ok(()),
                Ok((stream, _)) if stream.peer_cred().is_ok_and(|peer| peer.uid() == rustix::process::geteuid().as_raw()) => {
                    pool.index.catch_up();
                    connections.spawn(connection::serve(stream, services.clone(), peers.clone()));
                }
                Ok(_) => tracing::warn!("refused a connection from another user"),
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            },
            Some(_) = connections.join_next() => {}
            () = work.wait(), if !work.is_empty() => {}
            () = pool.emptied(), if !pool.is_empty() => {}
            _ = &mut starter_left, if has_starter => has_starter = false,
            _ = checks.tick() => match is_in_place() {
                false => return Ok(()),
                true if !pool.index.is_current() => retired.cancel(),
                true => pool.index.catch_up(),
            },
            _ = terminate.recv() => return Ok(()),
            _ = interrupt.recv() => return Ok(()),
        }
    }
}
