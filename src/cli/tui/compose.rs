//! The form for a new run or a follow-up.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui_textarea::TextArea;
use serde_json::Value;

use super::dialog::{field, typed};
use crate::{
    model::{Session, new_id},
    service::turns::Order,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Focus {
    Prompt,
    Provider,
    Model,
}

pub struct Compose {
    /// The id and title of the session that it goes on with.
    pub session: Option<(String, String)>,
    pub prompt: TextArea<'static>,
    pub model: TextArea<'static>,
    pub providers: Vec<String>,
    pub chosen: usize,
    pub focus: Focus,
}

impl Compose {
    pub fn new(provider: &str, session: Option<&Session>) -> Self {
        Self {
            prompt: field("What should the agent do?"),
            model: field(
                session.and_then(|session| session.model.as_deref()).unwrap_or("the agent's default"),
            ),
            providers: vec![session.map_or(provider, |session| &session.provider_id).into()],
            session: session.map(|session| (session.id.clone(), super::list::title(session))),
            chosen: 0,
            focus: Focus::Prompt,
        }
    }

    /// Adds the providers that are installed, and chooses one of them if the default is not.
    pub fn offer(&mut self, providers: &Value) {
        let is_usable =
            |it: &&Value| !matches!(it["health"]["status"].as_str(), Some("disabled" | "unavailable"));
        let usable =
            providers.as_array().into_iter().flatten().filter(is_usable).filter_map(|it| it["id"].as_str());
        let usable: Vec<_> = usable.map(String::from).collect();
        let chosen = usable.iter().position(|id| *id == self.providers[self.chosen]);
        if !usable.is_empty() && self.session.is_none() {
            (self.providers, self.chosen) = (usable, chosen.unwrap_or_default());
        }
    }

    pub fn field(&mut self) -> Option<&mut TextArea<'static>> {
        match self.focus {
            Focus::Prompt => Some(&mut self.prompt),
            Focus::Provider => None,
            Focus::Model => Some(&mut self.model),
        }
    }

    /// Gives the order once it is to be sent.
    pub fn key(&mut self, key: KeyEvent) -> Option<Order> {
        let order: &[_] = match self.session {
            Some(_) => &[Focus::Prompt, Focus::Model],
            None => &[Focus::Prompt, Focus::Provider, Focus::Model],
        };
        let count = self.providers.len();
        let at = order.iter().position(|focus| *focus == self.focus).unwrap_or_default();
        match (key.code, key.modifiers, self.focus) {
            (KeyCode::Enter, KeyModifiers::ALT, Focus::Prompt)
            | (KeyCode::Char('j'), KeyModifiers::CONTROL, Focus::Prompt) => {
                self.prompt.insert_newline();
            }
            (KeyCode::Enter, ..) => return self.order(),
            (KeyCode::Tab, ..) => self.focus = order[(at + 1) % order.len()],
            (KeyCode::BackTab, ..) => self.focus = order[(at + order.len() - 1) % order.len()],
            (KeyCode::Left | KeyCode::Up, _, Focus::Provider) => {
                self.chosen = (self.chosen + count - 1) % count
            }
            (KeyCode::Right | KeyCode::Down | KeyCode::Char(' '), _, Focus::Provider) => {
                self.chosen = (self.chosen + 1) % count
            }
            _ => drop(self.field().map(|field| field.input(key))),
        }
        None
    }

    fn order(&self) -> Option<Order> {
        Some(Order {
            turn_id: new_id("turn"),
            prompt: Some(self.prompt.lines().join("\n")).filter(|prompt| !prompt.trim().is_empty())?,
            session_id: self.session.as_ref().map(|(id, _)| id.clone()),
            provider: self.providers.get(self.chosen).cloned(),
            model: Some(typed(&self.model)).filter(|model| !model.is_empty()),
            ..Order::default()
        })
    }
}
