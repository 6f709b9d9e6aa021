//! What an agent asks, and what is decided.

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::Clean;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnAsk {
    /// Ask on the terminal
    Prompt,
    /// Wait for `agentproxy approvals` or `sessions watch`, from any terminal
    Wait,
    /// Refuse, and let the model go on
    Deny,
    /// Approve, except what the guard stops
    Allow,
}

/// The command guard's settings: the `policy` section of the config.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Policy {
    pub guard: bool,
    pub allow: Vec<String>,
    pub ask: Vec<String>,
    pub deny: Vec<String>,
}

/// Who answers a turn's requests.
#[derive(Clone, Copy)]
pub struct Asking {
    /// What only the agent asks about is approved unasked.
    pub approves: bool,
    /// A person can be asked.
    pub attended: bool,
    /// How long a person has to answer.
    pub patience: Option<Duration>,
}

/// A request that waits for a person.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Approval {
    pub id: String,
    pub session_id: String,
    pub summary: Clean,
    pub subagent: bool,
    #[schemars(with = "Option<String>")]
    pub expires_at: Option<Timestamp>,
    #[serde(flatten)]
    pub subject: Subject,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Subject {
    /// Its texts are whole, with hidden characters spelt out.
    Permission {
        tool: Clean,
        /// The command, or the paths or addresses concerned.
        detail: Clean,
        directory: Option<Clean>,
        diff: Option<Clean>,
        /// What allowing it grants besides.
        caution: Option<Clean>,
        /// The guard's rule, and why it applies.
        rule: Option<Clean>,
        reason: Option<Clean>,
    },
    Question {
        questions: Vec<Question>,
    },
    /// Allow it to have it carried out. Deny it with a reason to have it changed.
    Plan {
        plan: Clean,
    },
}

// `Text` is a plain string as a provider reports it, and `Clean` from the border on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Question<Text = Clean> {
    pub text: Text,
    pub choices: Vec<Choice<Text>>,
    pub multiple: bool,
    pub free_text: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Choice<Text = Clean> {
    pub label: Text,
    pub description: Text,
}

impl Question {
    /// Reads what a person typed: the numbers of choices, a label, or their own words.
    pub fn read(&self, typed: &str) -> Result<Vec<String>, String> {
        let typed = typed.trim();
        let numbers = typed.split([',', ' ']).filter(|part| !part.is_empty());
        let chosen = numbers.map(|number| self.choices.get(number.parse::<usize>().ok()?.checked_sub(1)?));
        let labelled = self.choices.iter().find(|choice| choice.label.eq_ignore_ascii_case(typed));
        match labelled.map(|choice| vec![choice]).or(chosen.collect()) {
            _ if typed.is_empty() => Err("The answer is empty.".into()),
            Some(chosen) if chosen.len() > 1 && !self.multiple => Err("Choose only one.".into()),
            Some(chosen) if !chosen.is_empty() => {
                Ok(chosen.iter().map(|choice| choice.label.to_string()).collect())
            }
            _ if self.free_text && !self.choices.is_empty() && typed.parse::<usize>().is_ok() => {
                Err(format!("There is no choice {typed}. For that number, put it in double quotes."))
            }
            _ if self.free_text => {
                Ok(vec![typed.strip_prefix('"').and_then(|it| it.strip_suffix('"')).unwrap_or(typed).into()])
            }
            _ => Err(format!("Give a number from 1 to {}.", self.choices.len())),
        }
    }
}

/// What a person says to a request.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "camelCase")]
pub enum Reply {
    Allow {
        #[serde(default)]
        for_session: bool,
    },
    Deny {
        reason: Option<String>,
    },
    /// For each question, the chosen labels or free text.
    Answer {
        answers: Vec<Vec<String>>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Decider {
    Person,
    /// A person allowed the same request earlier, for the whole session.
    Grant,
    /// A rule in the config.
    Policy,
    /// A rule wanted a person, and there was none.
    Guard,
    OnAsk,
    Timeout,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Resolution {
    Allowed,
    Denied,
    Answered,
    /// The agent no longer waits for it.
    Withdrawn,
}

/// A row of the policy log.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    pub at: Timestamp,
    pub session_id: String,
    pub tool: Clean,
    pub summary: Clean,
    pub decision: Resolution,
    pub by: Decider,
    pub rule: Option<Clean>,
    pub reason: Clean,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Denial {
    pub tool: Clean,
    pub summary: Clean,
    pub reason: Clean,
    pub by: Decider,
    pub rule: Option<Clean>,
}
