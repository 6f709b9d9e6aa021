//! A conversation as a document. Nothing that a user, a model or a tool said can become markup.

pub mod html;
pub mod markdown;

use crate::model::{Patch, Session, Transcript};

pub struct Document<'a> {
    pub session: &'a Session,
    pub transcript: &'a Transcript,
    pub patches: &'a [Patch],
}

impl Document<'_> {
    fn facts(&self) -> Vec<(&'static str, String)> {
        let Self { session, transcript: Transcript { usage, .. }, .. } = self;
        let facts = [
            ("Model", session.model.as_deref().map(String::from)),
            (
                "Agent",
                Some(session.agent.as_ref().map_or(session.provider_id.clone(), |agent| {
                    format!("{} · {agent}", session.provider_id)
                })),
            ),
            ("Started", Some(session.created_at.strftime("%F %R UTC").to_string())),
            ("Tokens", Some(usage.tokens())),
            ("Cost", usage.cost()),
        ];
        facts.into_iter().filter_map(|(label, value)| Some((label, value?))).collect()
    }
}

fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    let _ = pulldown_cmark_escape::escape_html(&mut escaped, text);
    escaped
}
