//! A request, put to the person with all of it in view.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui_textarea::TextArea;

use super::dialog::{field, scroll_by, typed};
use crate::{
    cli::view::prompt,
    model::{Approval, Question, Reply, Subject},
};

pub struct Request {
    pub approval: Approval,
    /// A reason or an answer, while one is being typed.
    pub typing: Option<TextArea<'static>>,
    answers: Vec<Vec<String>>,
    /// What is wrong with the answer that was typed.
    pub problem: Option<String>,
    pub scroll: usize,
    height: usize,
    has_seen_all: bool,
}

impl Request {
    pub fn new(approval: Approval) -> Self {
        let typing = matches!(approval.subject, Subject::Question { .. }).then(|| field(""));
        Self {
            approval,
            typing,
            answers: Vec::new(),
            problem: None,
            scroll: 0,
            height: 0,
            has_seen_all: false,
        }
    }

    pub fn is_question(&self) -> bool {
        self.question().is_some()
    }

    fn question(&self) -> Option<&Question> {
        if let Subject::Question { questions } = &self.approval.subject {
            questions.get(self.answers.len())
        } else {
            None
        }
    }

    pub fn text(&self, width: usize) -> String {
        let question = self.question().map(|question| format!("\n{}", prompt::question(question, width)));
        prompt::describe(&self.approval, width) + &question.unwrap_or_default()
    }

    /// Fits the view to these lines, and says how many are below it.
    pub fn show(&mut self, lines: usize, height: usize) -> usize {
        let hidden = lines.saturating_sub(height);
        (self.scroll, self.height) = (self.scroll.min(hidden), height);
        self.has_seen_all |= self.scroll == hidden;
        hidden - self.scroll
    }

    pub fn keys(&self) -> &'static [(&'static str, &'static str)] {
        match (&self.approval.subject, self.typing.is_some()) {
            (Subject::Question { .. }, _) => &[("Enter", "answer"), ("Ctrl-D", "decline"), ("Esc", "later")],
            (_, false) if !self.has_seen_all => {
                &[("Space", "read on, to allow it"), ("G", "end"), ("n", "deny"), ("Esc", "later")]
            }
            (Subject::Plan { .. }, false) => &[("y", "approve"), ("n", "request changes"), ("Esc", "later")],
            (_, false) => {
                &[("y", "allow once"), ("s", "allow for the session"), ("n", "deny"), ("Esc", "later")]
            }
            (_, true) => &[("Enter", "send"), ("Esc", "later")],
        }
    }

    /// Gives the reply once it is whole.
    pub fn key(&mut self, key: KeyEvent) -> Option<Reply> {
        let is_plan = matches!(self.approval.subject, Subject::Plan { .. });
        let Some(typing) = &mut self.typing else {
            match key.code {
                _ if key.modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT) => {}
                // Nothing is allowed before its end has been in view.
                KeyCode::Char('y' | 's' | ' ') if !self.has_seen_all => self.scroll += self.height,
                KeyCode::Char('y') => return Some(Reply::Allow { for_session: false }),
                KeyCode::Char('s') if !is_plan => return Some(Reply::Allow { for_session: true }),
                KeyCode::Char('n') if is_plan => {
                    self.typing = Some(field("What to change; nothing drops the plan"))
                }
                KeyCode::Char('n') => self.typing = Some(field("A reason for the model, if you like")),
                _ => self.scroll = self.scroll.saturating_add_signed(scroll_by(key)),
            }
            return None;
        };
        let text = typed(typing);
        match key.code {
            KeyCode::Up | KeyCode::Down | KeyCode::PageUp | KeyCode::PageDown => {
                self.scroll = self.scroll.saturating_add_signed(scroll_by(key));
            }
            KeyCode::Char('d') if key.modifiers.contains(KeyModifiers::CONTROL) => {
                return Some(Reply::Deny { reason: None });
            }
            KeyCode::Enter => match self.question().map(|question| question.read(&text)) {
                None => return Some(Reply::Deny { reason: Some(text).filter(|reason| !reason.is_empty()) }),
                Some(Err(problem)) => self.problem = Some(problem),
                Some(Ok(answer)) => {
                    self.answers.push(answer);
                    (self.typing, self.problem, self.scroll) = (Some(field("")), None, 0);
                    return self
                        .question()
                        .is_none()
                        .then(|| Reply::Answer { answers: self.answers.clone() });
                }
            },
            _ => drop(typing.input(key)),
        }
        None
    }
}
