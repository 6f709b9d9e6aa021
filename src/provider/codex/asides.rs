//! Questions that the model asks without waiting. Their answers reach it as messages from the user.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::{
    model::{Choice, Question},
    provider::{
        RequestKind, Response,
        piped::{Ledger, Loose, Pipe},
    },
};

/// The method of the requests that stand for them.
pub const METHOD: &str = "agentproxy/aside";

#[derive(Default)]
pub struct Asides {
    unanswered: usize,
    /// By the call that puts each into the running turn, which may end first.
    under_way: HashMap<u64, String>,
    for_next_turn: Vec<String>,
}

pub fn text_input(text: &str) -> Value {
    json!([{ "type": "text", "text": text }])
}

/// Returns the call's id.
pub fn steer(pipe: &mut Pipe, thread: &str, turn: &str, text: &str) -> u64 {
    pipe.request(
        "turn/steer",
        json!({ "threadId": thread, "expectedTurnId": turn, "input": text_input(text) }),
    )
}

impl Asides {
    pub fn ask(&mut self, ledger: &mut Ledger, item: &Value) {
        let choice = |label: &Value| Choice { label: label.text().into(), description: String::new() };
        let question = |asked: &Value| Question {
            text: asked["title"].text().into(),
            choices: asked["options"].items().iter().map(choice).collect(),
            multiple: false,
            free_text: true,
        };
        let kind = RequestKind::Questions(item["questions"].items().iter().map(question).collect());
        self.unanswered += 1;
        ledger.ask(item["id"].text(), json!({ "method": METHOD, "params": item["questions"] }), false, kind);
    }

    /// `running` is the thread with its turn.
    pub fn answer(
        &mut self,
        pipe: &mut Pipe,
        running: Option<(&str, &str)>,
        asked: &Value,
        response: Response,
    ) {
        self.unanswered -= 1;
        let text = match response {
            Response::Answers(answers) => {
                let pairs = asked.items().iter().zip(answers);
                pairs
                    .map(|(asked, given)| format!("{} {}\n", asked["title"].text(), given.join(", ")))
                    .collect()
            }
            Response::Refuse(message) | Response::Skip(message) => message,
            Response::Allow => return,
        };
        match running {
            Some((thread, turn)) => drop(self.under_way.insert(steer(pipe, thread, turn, &text), text)),
            None => self.for_next_turn.push(text),
        }
    }

    /// Says whether it was the reply to one of these.
    pub fn replied(&mut self, reply: &Value) -> bool {
        let Some(text) = reply["id"].as_u64().and_then(|id| self.under_way.remove(&id)) else { return false };
        self.for_next_turn.extend(reply["error"].is_object().then_some(text));
        true
    }

    pub fn is_settled(&self) -> bool {
        self.unanswered == 0 && self.under_way.is_empty()
    }

    pub fn next_prompt(&mut self) -> Option<String> {
        Some(std::mem::take(&mut self.for_next_turn).join("\n")).filter(|text| !text.is_empty())
    }
}
