//! A turn's permission requests and questions, from the agent's asking to our response.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use serde_json::Value;
use tokio::time::Instant;

use super::{
    rules::{Effect, Interception},
    tools,
};
use crate::{
    model::Question,
    provider::{Permission, Request, RequestKind, Response},
};

/// Refusing one request refuses all that its session has open. This is how long a refusal waits for
/// calls made beside it to ask, so that they are answered first.
const GATHERING: Duration = Duration::from_millis(100);
/// The same, while such a call is known to have begun.
const GATHERING_KNOWN: Duration = Duration::from_secs(2);
const DENIED_BY_CONFIG: &str =
    "The user's permission config denies this command. Do not try to get around it.";

#[derive(Clone)]
pub struct Asked {
    pub id: String,
    pub session: String,
    pub step: String,
    pub call: String,
    pub about: About,
}

#[derive(Clone)]
pub enum About {
    Permission {
        tool: String,
        /// For a shell, its simple commands.
        resources: Vec<String>,
        metadata: Value,
        is_from_our_plugin: bool,
    },
    /// `fields` is the form that the answers go into, where there is one.
    Questions { questions: Vec<Question<String>>, fields: Value },
}

enum State {
    /// Its tool call, which has the whole command and the folder, has not been seen yet.
    Early,
    Undecided,
    Decided(Response),
}

pub struct Requests {
    pub interception: Interception,
    open: Vec<(Asked, State)>,
    seen: HashSet<String>,
    /// By step and call, for the shell calls that have not ended.
    shell_inputs: HashMap<(String, String), Value>,
    /// The profile that makes each step.
    agents: HashMap<String, String>,
    /// By step and call.
    refused: HashSet<(String, String)>,
    asked_calls: HashSet<(String, String)>,
    last_asked: Instant,
}

impl Requests {
    pub fn new(interception: Interception) -> Self {
        let (open, seen, shell_inputs, agents, refused, asked_calls) = Default::default();
        Self {
            interception,
            open,
            seen,
            shell_inputs,
            agents,
            refused,
            asked_calls,
            last_asked: Instant::now(),
        }
    }

    pub fn step_started(&mut self, step: &str, agent: &str) {
        self.agents.insert(step.into(), agent.into());
    }

    /// `None` once the call has ended.
    pub fn shell_call(&mut self, step: &str, call: &str, input: Option<&Value>) {
        let key = (step.into(), call.into());
        match input {
            Some(input) => self.shell_inputs.insert(key, input.clone()),
            None => self.shell_inputs.remove(&key),
        };
    }

    pub fn add(&mut self, asked: Asked) {
        if self.seen.insert(asked.id.clone()) {
            self.last_asked = Instant::now();
            self.asked_calls.insert((asked.step.clone(), asked.call.clone()));
            self.open.push((asked, State::Early));
        }
    }

    pub fn has_early(&self) -> bool {
        self.open.iter().any(|(_, state)| matches!(state, State::Early))
    }

    /// The requests that can now be decided. With `is_all_read`, no call is waited for any longer.
    pub fn take_ready(&mut self, root: &str, is_all_read: bool) -> Vec<Request> {
        let mut ready = Vec::new();
        for (asked, state) in self.open.iter_mut().filter(|(_, state)| matches!(state, State::Early)) {
            let input = self.shell_inputs.get(&(asked.step.clone(), asked.call.clone()));
            let kind = match &asked.about {
                About::Questions { questions, .. } => RequestKind::Questions(questions.clone()),
                About::Permission { tool, resources, metadata, .. } if tool != tools::SHELL => {
                    let command = input.unwrap_or(metadata)["command"].as_str();
                    let detail =
                        resources.join(", ") + &command.map(|it| format!(" for: {it}")).unwrap_or_default();
                    RequestKind::Permission(Permission {
                        tool: tool.clone(),
                        detail,
                        diff: diff(metadata),
                        ..Permission::default()
                    })
                }
                About::Permission { .. } if input.is_none() && !is_all_read => continue,
                About::Permission { tool, resources, metadata, is_from_our_plugin } => {
                    let agent = self.agents.get(&asked.step).map_or("", String::as_str);
                    let effect = self.interception.users_effect(agent, resources);
                    if effect == Some(Effect::Deny) {
                        self.refused.insert((asked.step.clone(), asked.call.clone()));
                        *state = State::Decided(Response::Refuse(DENIED_BY_CONFIG.into()));
                        continue;
                    }
                    let input = input.unwrap_or(metadata);
                    RequestKind::Permission(Permission {
                        tool: tool.clone(),
                        detail: input["command"].as_str().map_or_else(|| resources.join("\n"), String::from),
                        is_command: true,
                        directory: input["workdir"]
                            .as_str()
                            .filter(|folder| !folder.is_empty())
                            .map(String::from),
                        is_for_guard: *is_from_our_plugin || effect == Some(Effect::Allow),
                        ..Permission::default()
                    })
                }
            };
            *state = State::Undecided;
            ready.push(Request { id: asked.id.clone(), subagent: asked.session != root, kind });
        }
        ready
    }

    pub fn decide(&mut self, id: &str, response: Response) {
        if let Some((asked, state)) = self.open.iter_mut().find(|(asked, _)| asked.id == id) {
            self.refused.extend(
                matches!(response, Response::Refuse(_)).then(|| (asked.step.clone(), asked.call.clone())),
            );
            *state = State::Decided(response);
        }
    }

    pub fn has_refused(&self, step: &str, call: &str) -> bool {
        self.refused.contains(&(step.into(), call.into()))
    }

    /// Forgets the requests that the agent no longer has open, and returns the undecided ones' ids.
    pub fn close(&mut self, is_closed: impl Fn(&str) -> bool) -> Vec<String> {
        let closed = self.open.extract_if(.., |(asked, _)| is_closed(&asked.id));
        closed.filter(|(_, state)| matches!(state, State::Undecided)).map(|(asked, _)| asked.id).collect()
    }

    /// The response to send next, and from when.
    pub fn next_response(&self) -> Option<(Instant, &Asked, Response)> {
        let is_refusal = |asked: &Asked, state: &State| {
            matches!((&asked.about, state), (About::Permission { .. }, State::Decided(Response::Refuse(_))))
        };
        // A session's refusals go out as one.
        let mut refused = HashSet::new();
        let due = self.open.iter().filter_map(|(asked, state)| {
            let State::Decided(response) = state else { return None };
            if !is_refusal(asked, state) {
                return Some((self.last_asked, asked, response.clone()));
            }
            let mut messages = refused.insert(&asked.session).then(Vec::new)?;
            for (other, state) in self.open.iter().filter(|(other, _)| other.session == asked.session) {
                match (&other.about, state) {
                    (About::Questions { .. }, _) => {}
                    (_, State::Decided(Response::Refuse(message))) if messages.contains(&&**message) => {}
                    (_, State::Decided(Response::Refuse(message))) => messages.push(message.as_str()),
                    _ => return None,
                }
            }
            let is_yet_to_ask =
                |call: &(String, String)| call.0 == asked.step && !self.asked_calls.contains(call);
            let wait = if self.shell_inputs.keys().any(is_yet_to_ask) { GATHERING_KNOWN } else { GATHERING };
            Some((self.last_asked + wait, asked, Response::Refuse(messages.join("\n"))))
        });
        due.min_by_key(|(from, ..)| *from)
    }
}

fn diff(metadata: &Value) -> Option<String> {
    let patches =
        metadata["files"].as_array().into_iter().flatten().filter_map(|file| file["patch"].as_str());
    let whole: String = metadata["diff"].as_str().map_or_else(|| patches.collect(), String::from);
    // No line of a hunk starts like these, and the two after them name the file again.
    let lines =
        whole.split_inclusive('\n').filter(|line| !line.starts_with("Index: ") && !line.starts_with("====="));
    Some(lines.collect::<String>()).filter(|diff| !diff.is_empty())
}
