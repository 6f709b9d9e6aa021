//! `approvals list`, `allow`, `deny` and `answer`.

use clap::{Args, Subcommand};
use serde_json::json;

use super::{
    context::{Context, Host},
    format::{self, ACCENT, DIM, paint},
    view::prompt,
};
use crate::{
    host::{
        Client,
        types::{Approvals, Done, ListApprovals, ReplyTo},
    },
    model::{Approval, Code, Error, Reply, Result, Subject},
};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum ApprovalsCommand {
    /// Show the requests that wait for a person, in all turns
    #[command(after_help = "Example:\n  agentproxy approvals list --json")]
    List,
    /// Allow a request
    #[command(after_help = "Example:\n  agentproxy approvals allow apr_3f9c")]
    Allow {
        #[command(flatten)]
        request: RequestRef,
        /// Also allow the same request for the rest of its session
        #[arg(long)]
        session: bool,
    },
    /// Refuse a request. The model goes on without it
    #[command(
        after_help = "Example:\n  agentproxy approvals deny apr_3f9c --reason \"Use the test database\""
    )]
    Deny {
        #[command(flatten)]
        request: RequestRef,
        /// What the model is told
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Answer the model's questions
    #[command(
        after_help = "Examples:\n  agentproxy approvals answer apr_3f9c 2\n  agentproxy approvals answer apr_3f9c 1,3 \"Call it parser\""
    )]
    Answer {
        #[command(flatten)]
        request: RequestRef,
        /// One for each question: the numbers of choices, a label or your own words
        #[arg(required = true, value_name = "TEXT")]
        answers: Vec<String>,
    },
}

#[derive(Args)]
pub struct RequestRef {
    /// An apr_ id or its start
    #[arg(value_parser = super::args::not_empty)]
    id: String,
}

pub async fn run(context: &Context<'_>, command: ApprovalsCommand) -> Result<()> {
    let mut host = context.host(&context.index_config()?, Host::Usual).await?;
    let done = perform(context, &mut host, command).await;
    host.close().await;
    done
}

async fn perform(context: &Context<'_>, host: &mut Client, command: ApprovalsCommand) -> Result<()> {
    let Approvals { approvals } = host.call(ListApprovals {}).await?;
    let (id, reply, did) = match command {
        ApprovalsCommand::List => {
            return context.ui.report(json!({ "approvals": approvals }), || list(context, &approvals));
        }
        ApprovalsCommand::Allow { request, session } => {
            (request.among(&approvals)?, Reply::Allow { for_session: session }, "allowed")
        }
        ApprovalsCommand::Deny { request, reason } => {
            (request.among(&approvals)?, Reply::Deny { reason }, "denied")
        }
        ApprovalsCommand::Answer { request, answers } => {
            let id = request.among(&approvals)?;
            let answers = read_answers(approvals.iter().find(|approval| approval.id == id), &answers)?;
            (id, Reply::Answer { answers }, "answered")
        }
    };
    let Done {} = host.call(ReplyTo { id: id.clone(), reply }).await?;
    let approval = approvals.iter().find(|approval| approval.id == id);
    let fields = json!({ "id": id, "sessionId": approval.map(|it| &it.session_id), "decision": did });
    context.ui.report(fields, || format!("You {did} {id}: {}", approval.map_or("", |it| &it.summary)))
}

impl RequestRef {
    /// The whole id. One that fits no open request is left for the host to explain.
    fn among(self, approvals: &[Approval]) -> Result<String> {
        let start = format!("apr_{}", self.id.trim_start_matches("apr_"));
        let fitting: Vec<_> = approvals
            .iter()
            .map(|it| it.id.as_str())
            .filter(|id| id.starts_with(&start) && start != "apr_")
            .collect();
        let of_session = approvals.iter().filter(|it| it.session_id == self.id).map(|it| it.id.as_str());
        match fitting.as_slice() {
            [] if of_session.clone().next().is_some() => {
                let message = format!("{} is a session, and not one of its requests.", self.id);
                Err(Error::new(Code::Usage, message, Error::choices("", of_session)))
            }
            [] => Ok(self.id),
            [id] => Ok((*id).into()),
            _ => Err(Error::new(
                Code::Usage,
                format!("More than one request's id starts with `{start}`."),
                Error::choices(&start, fitting),
            )),
        }
    }
}

fn read_answers(approval: Option<&Approval>, typed: &[String]) -> Result<Vec<Vec<String>>> {
    let questions = match approval.map(|approval| &approval.subject) {
        Some(Subject::Question { questions }) => questions.as_slice(),
        _ => &[],
    };
    let read = |(at, typed): (usize, &String)| {
        questions.get(at).map_or(Ok(vec![typed.clone()]), |question| question.read(typed))
    };
    let answers = typed.iter().enumerate().map(read).collect::<Result<_, _>>();
    answers.map_err(|problem| {
        Error::new(Code::Usage, problem, "See the choices with `agentproxy approvals list`.")
    })
}

fn list(context: &Context, approvals: &[Approval]) -> String {
    let entries = approvals.iter().map(|approval| {
        let heading =
            format!("{} {}", paint(ACCENT, &approval.id), paint(DIM, format!("in {}", approval.session_id)));
        let questions = match &approval.subject {
            Subject::Question { questions } => {
                questions.iter().map(|it| format!("\n{}", prompt::question(it, prompt::columns()))).collect()
            }
            _ => String::new(),
        };
        format!(
            "{heading}\n{}{questions}\n  {}",
            prompt::describe(approval, prompt::columns()),
            format::reply_hint(&context.ui.program, approval)
        )
    });
    entries.reduce(|all, entry| all + "\n\n" + &entry).unwrap_or("No request is waiting.".into())
}
