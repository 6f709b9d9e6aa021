//! What each method does. What concerns a turn of another host is passed on to that host.

use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{
    Client,
    connection::{Connection, Pending},
    protocol::{self, Call},
    types::*,
};
use crate::{
    model::{Code, Error, Result, Session, Stop, Transcript},
    provider,
    service::{
        self, Chore, Task, providers,
        sessions::{self, Action},
        turns::{self, Place},
    },
    store::Filter,
};

fn page_size(limit: Option<u32>) -> u32 {
    limit.unwrap_or(50).clamp(1, 1000)
}

fn bad_cursor() -> Error {
    Error::new(Code::Usage, "The cursor is not one that this method gave.", "Pass `nextCursor` as it came.")
}

impl Connection {
    pub async fn dispatch(self: &Arc<Self>, call: Call, pending: &mut Pending) -> Result<Value> {
        let services = &self.services;
        Ok(match call {
            Call::Hello(hello) => json!(about(&hello)?),
            Call::ListProviders(_) => {
                let caller = self.caller()?;
                json!(Providers {
                    providers: providers::list(caller, &caller.config()?, &services.pool.index).await?
                })
            }
            Call::ListSessions(list) => json!(self.sessions(*list)?),
            Call::AwaitChange(seen) => {
                json!(Changed {
                    version: self
                        .left
                        .unless(services.changes.after(&services.pool.index, seen.version))
                        .await?
                })
            }
            Call::GetSession(get) => json!(OneSession { session: self.session(&get.session_id)? }),
            Call::History(get) => json!(self.history(*get).await?),
            Call::Start(order) => self.start(*order, pending).await?,
            Call::Cancel(cancel) => json!(self.cancel(*cancel).await?),
            Call::Subscribe(subscribe) => self.subscribe(*subscribe, pending).await?,
            Call::Unsubscribe(unsubscribe) => {
                self.unsubscribe(&unsubscribe.turn_id);
                json!(Done {})
            }
            Call::ListApprovals(_) => json!(self.approvals().await?),
            Call::Reply(reply) => json!(self.reply_to(*reply).await?),
            Call::Task(task) => {
                let (pool, left, AgentTask { target, task }) =
                    (services.pool.clone(), self.left.clone(), *task);
                // Apart from the connection, so that it is never dropped halfway.
                let work = async move {
                    service::perform(&pool, &target, task, &left)
                        .await
                        .map_err(|it| it.clean(&target.cleaner()))
                };
                services.work.spawn(work).await.map_err(|_| Error::host_lost())??
            }
            Call::StopRuntime(stop) => {
                services.pool.stop(stop.id.as_deref()).await;
                json!(Done {})
            }
            Call::Retire(_) => {
                services.retired.cancel();
                json!(Done {})
            }
            Call::Chunk(_) | Call::Caller(_) => {
                return Err(Error::new(
                    Code::Usage,
                    "Chunks cannot hold chunks.",
                    "Split the request itself.",
                ));
            }
        })
    }

    fn session(&self, reference: &str) -> Result<Session> {
        let here = self.caller.get().map(|caller| caller.index_config()).transpose()?;
        self.services
            .pool
            .index
            .find_session(reference, &here.map(|here| here.workspace_path).unwrap_or_default())
    }

    pub fn place(&self, turn_id: Option<&str>, session: Option<&str>) -> Result<Option<Place>> {
        match (turn_id, session) {
            (Some(id), _) => turns::by_id(&self.services, id),
            (None, Some(reference)) => turns::of_session(&self.services, &self.session(reference)?),
            (None, None) => {
                Err(Error::new(Code::Usage, "No turn is named.", "Give `turnId` or `sessionId`."))
            }
        }
    }

    /// `None` if it has just ended. A host that asks is answered from here alone, so no call goes in circles.
    pub async fn peer(&self, host: &str) -> Result<Option<Client>> {
        if self.caller.get().is_some() { self.peers.connect(host).await } else { Ok(None) }
    }

    fn sessions(&self, list: ListSessions) -> Result<Sessions> {
        let workspace =
            list.workspace.map(|path| self.caller()?.with(None, Some(path)).index_config()).transpose()?;
        let read_cursor = |cursor: &'_ str| {
            let (time, id) = cursor.split_once(' ')?;
            Some((time.parse().ok()?, id.to_owned()))
        };
        let find_provider = |id| Result::<_>::Ok(provider::find(&self.caller()?.index_config()?, id)?.id());
        let limit = page_size(list.limit);
        let mut sessions = self.services.pool.index.sessions(&Filter {
            workspace: workspace.as_ref().map(|config| config.workspace_path.as_path()),
            provider: list.provider.as_deref().map(find_provider).transpose()?,
            statuses: &list.status,
            search: list.search.as_deref(),
            following: list.cursor.map(|cursor| read_cursor(&cursor).ok_or_else(bad_cursor)).transpose()?,
            limit: Some(limit + 1),
            ..Filter::default()
        })?;
        let has_more = sessions.len() > limit as usize;
        sessions.truncate(limit as usize);
        let next_cursor =
            sessions.last().filter(|_| has_more).map(|last| format!("{} {}", last.updated_at, last.id));
        Ok(Sessions { sessions, next_cursor })
    }

    async fn history(&self, get: GetHistory) -> Result<History> {
        let end = get.cursor.map(|cursor| cursor.parse().map_err(|_| bad_cursor())).transpose()?;
        let session = self.session(&get.session_id)?;
        let target = sessions::target_of(self.caller()?, &session).await?;
        let task = Task::History(Chore::Session { id: session.id, action: Action::Transcript });
        let read = service::perform(&self.services.pool, &target, task, &Stop::default()).await;
        let read = read.map_err(|error| error.clean(&target.cleaner()))?;
        let Transcript { mut entries, .. } = serde_json::from_value(read).map_err(std::io::Error::other)?;
        entries.truncate(end.unwrap_or(usize::MAX));
        let start = entries.len().saturating_sub(page_size(get.limit) as usize);
        Ok(History { entries: entries.split_off(start), next_cursor: (start > 0).then(|| start.to_string()) })
    }

    async fn cancel(&self, cancel: Cancel) -> Result<Cancelled> {
        match self.place(cancel.turn_id.as_deref(), cancel.session_id.as_deref())? {
            Some(Place::Here(journal)) if !journal.has_ended() => {
                journal.stop.request(cancel.reason.into());
                journal.ended().await;
                Ok(Cancelled { cancelled: true })
            }
            Some(Place::Peer { host, session_id, turn_id }) => match self.peer(&host).await? {
                Some(mut peer) => peer.call(Cancel { turn_id, session_id: Some(session_id), ..cancel }).await,
                None => Ok(Cancelled { cancelled: false }),
            },
            None if cancel.turn_id.is_some() => Err(Error::new(
                Code::TurnNotFound,
                "No turn has that id.",
                "Give the `turnId` that started it.",
            )),
            _ => Ok(Cancelled { cancelled: false }),
        }
    }

    /// The other hosts that have a turn waiting for a person.
    async fn waiting_peers(&self) -> Result<Vec<Client>> {
        let mut hosts = self.services.pool.index.waiting_hosts()?;
        hosts.retain(|host| *host != self.services.pool.host_id);
        Ok(join_all(hosts.iter().map(|host| self.peer(host))).await.into_iter().flatten().flatten().collect())
    }

    async fn approvals(&self) -> Result<Approvals> {
        let mut approvals = self.services.desk.list();
        for mut peer in self.waiting_peers().await? {
            approvals.extend(
                peer.call::<Approvals>(ListApprovals {}).await.into_iter().flat_map(|it| it.approvals),
            );
        }
        Ok(Approvals { approvals })
    }

    async fn reply_to(&self, ReplyTo { id, reply }: ReplyTo) -> Result<Done> {
        if !self.services.desk.knows(&id) {
            for mut peer in self.waiting_peers().await? {
                match peer.call(ReplyTo { id: id.clone(), reply: reply.clone() }).await {
                    Err(error) if matches!(error.code, Code::ApprovalNotFound | Code::RuntimeLost) => {}
                    replied => return replied,
                }
            }
        }
        self.services.desk.reply(&id, reply).map(|()| Done {})
    }
}

fn about(hello: &Hello) -> Result<About> {
    let version = env!("CARGO_PKG_VERSION");
    if let Some(wanted) = hello.protocol_version.filter(|wanted| *wanted != protocol::VERSION) {
        let message = format!("agentproxy {version} speaks protocol {}, not {wanted}.", protocol::VERSION);
        return Err(Error::new(
            Code::Unsupported,
            message,
            "Upgrade the older side; `agentproxy remote install` does that over SSH.",
        ));
    }
    Ok(About {
        version: version.into(),
        protocol_version: protocol::VERSION,
        capabilities: Call::PUBLIC.iter().map(ToString::to_string).collect(),
        max_line_bytes: protocol::MAX_LINE_BYTES,
        pid: std::process::id(),
    })
}
