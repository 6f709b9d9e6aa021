//! `sessions sync`, for one agent or for all.

use serde_json::json;

use crate::{
    cli::{
        context::{Context, Host},
        format::{self, WARN, paint},
    },
    config::Config,
    host::types::AgentTask,
    model::{Code, Error, Result},
    provider::{self, Capability},
    service::{Chore, Task},
    store::Synced,
};

pub async fn run(context: &Context<'_>) -> Result<()> {
    let (config, is_one) = (context.config()?, context.global.provider.is_some());
    let providers: Vec<_> = match is_one {
        true => vec![provider::find(&config, &config.default_provider)?],
        false => provider::all(&config).filter(|provider| provider.can(Capability::History)).collect(),
    };
    let (mut host, mut done, mut failure) = (context.host(&config, Host::Usual).await?, Vec::new(), None);
    for provider in providers {
        let own = Config { default_provider: provider.id().into(), ..config.clone() };
        let task = Task::History(Chore::Sync);
        let synced =
            async { host.call(AgentTask { target: context.target_for(&own, &task).await?, task }).await };
        match synced.await {
            Ok(synced @ Synced { .. }) => done.push((provider, synced)),
            Err(Error { code: Code::ProviderMissing | Code::ProviderDisabled, .. }) if !is_one => {}
            // One agent's trouble does not keep the others' sessions out.
            Err(error) => drop(failure.get_or_insert(error)),
        }
    }
    host.close().await;
    let notes: Vec<_> = done.iter().flat_map(|(_, synced)| &synced.notes).collect();
    notes
        .iter()
        .filter(|_| !context.ui.is_json())
        .for_each(|note| context.ui.note(format!("{} {note}", paint(WARN, "note:"))));
    failure.map_or(Ok(()), Err)?;
    let sum = |count: fn(&Synced) -> usize| done.iter().map(|(_, synced)| count(synced)).sum::<usize>();
    let fields = json!({
        "added": sum(|it| it.added), "updated": sum(|it| it.updated), "lost": sum(|it| it.lost), "found": sum(|it| it.found),
        "notes": notes, "providers": done.iter().map(|(provider, synced)| (provider.id(), json!(synced))).collect::<serde_json::Value>(),
    });
    context.ui.report(fields, || {
        let lines = done.iter().filter(|(_, synced)| is_one || synced.found + synced.lost > 0).map(
            |(provider, synced)| {
                let Synced { added, updated, lost, found, .. } = synced;
                let (name, found) = (provider.name(), format::plural(*found, "session"));
                format!("{name} has {found}: {added} added, {updated} updated, {lost} lost.")
            },
        );
        lines.reduce(|all, line| all + "\n" + &line).unwrap_or("No agent has any session.".into())
    })
}
