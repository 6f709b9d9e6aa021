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

use super::connection;
use crate::{
    config::files,
    model::Result,
    runtime::Pool,
    service::Services,
    store::{Hosts, Index},
};

pub const COMMAND: &str = "internal-host";
pub const READY: &str = "ready";
/// How often the host checks that it can still be reached, and so still be stopped.
const CHECK_EVERY: Duration = Duration::from_secs(3);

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
    let index = Arc::new(Index::open(&index)?);
    index.clear_host(&id)?;
    let _ = std::fs::remove_file(&socket);
    let listener = UnixListener::bind(&socket)?;
    fs_err::set_permissions(&socket, PermissionsExt::from_mode(0o600))?;
    let pool = Pool::new(index, id.clone(), std::env::current_exe()?);
    let mut connections = JoinSet::new();
    tracing::info!("host {id} is ready");
    let served = serve(listener, &socket, &pool, private, &mut connections).await;
    let _ = std::fs::remove_file(&socket);
    pool.stop(None).await;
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
    pool: &Arc<Pool>,
    private: bool,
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
    let services =
        Arc::new(Services { pool: pool.clone(), turns: Default::default(), desk: Default::default() });
    let is_in_place = || socket.exists() && pool.index.is_in_place();
    let (mut has_starter, mut checks) = (true, interval(CHECK_EVERY));
    loop {
        if !has_starter && connections.is_empty() && (private || pool.is_empty()) {
            return Ok(());
        }
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok(_) if !is_in_place() => return Ok(()),
                Ok((stream, _)) if stream.peer_cred().is_ok_and(|peer| peer.uid() == rustix::process::geteuid().as_raw()) => {
                    connections.spawn(connection::serve(stream, services.clone()));
                }
                Ok(_) => tracing::warn!("refused a connection from another user"),
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            },
            Some(_) = connections.join_next() => {}
            () = pool.emptied(), if !pool.is_empty() => {}
            _ = &mut starter_left, if has_starter => has_starter = false,
            _ = checks.tick() => if !is_in_place() { return Ok(()) },
            _ = terminate.recv() => return Ok(()),
            _ = interrupt.recv() => return Ok(()),
        }
    }
}
