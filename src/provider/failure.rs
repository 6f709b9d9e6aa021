//! The errors that any agent can meet, in the same words for all.

use crate::model::{Code, Error};

/// The HTTP status outranks `code`, which is what the agent made of it. `login` is the agent's command for that.
pub fn of_model(agent: &str, login: &str, code: Code, status: Option<u16>, message: &str) -> Error {
    const ANOTHER: &str = "choose another model with --model";
    let code = match status {
        Some(401 | 403) => Code::ModelAuth,
        Some(402 | 429) => Code::ModelRateLimit,
        Some(408 | 500..) => Code::ModelUnavailable,
        _ => code,
    };
    let (what, next) = match code {
        Code::ModelAuth => {
            ("The model's provider refused the key".into(), format!("Check the API key, or run `{login}`."))
        }
        Code::ModelRateLimit => {
            ("The model's rate or spending limit is reached".into(), format!("Wait, or {ANOTHER}."))
        }
        Code::ModelUnavailable => {
            ("The model is unavailable".into(), format!("Try again later, or {ANOTHER}."))
        }
        Code::ModelUnknown => {
            (format!("{agent} cannot use this model"), "Choose another with --model.".into())
        }
        Code::OutputLimit => (
            "The answer was cut at the model's output limit".into(),
            "Ask for less, or resume the session.".into(),
        ),
        Code::AgentFailed => (format!("{agent} failed"), "Resume the session to try again.".into()),
        _ => ("The model failed".into(), format!("Change the prompt, or {ANOTHER}.")),
    };
    let status =
        status.filter(|status| *status >= 400).map(|status| format!(" (HTTP {status})")).unwrap_or_default();
    let detail = message.lines().next().map_or(".".into(), |line| format!(": {line}"));
    Error::new(code, format!("{what}{status}{detail}"), next)
}

/// The HTTP status in a message such as `401: …`, `… status 401 …` or `{"code":401}`.
pub fn status_in(message: &str) -> Option<u16> {
    let starts = ["\"code\":", "status"].into_iter().filter_map(|lead| Some(message.split_once(lead)?.1));
    [message].into_iter().chain(starts).find_map(|rest| {
        let number = rest.trim_start_matches([':', ' ']).split(|c: char| !c.is_ascii_digit()).next()?;
        number.parse().ok().filter(|status| (400..600).contains(status))
    })
}

/// For a message from Node.js that has no HTTP status.
pub fn code_in(message: &str) -> Code {
    let is_unreachable =
        ["onnection", "fetch failed", "terminated", "Stream ended"].iter().any(|it| message.contains(it));
    if is_unreachable { Code::ModelUnavailable } else { Code::ModelFailed }
}

pub fn session_lost(agent: &str, id: &str) -> Error {
    let next = format!("Check that this is the {agent} that made it, or start a new run.");
    Error::new(Code::SessionNotFound, format!("{agent} no longer has the session {id}."), next)
}

/// The agent would run commands that the guard cannot hold back.
pub fn unguarded(cause: impl std::fmt::Display, remedy: &str) -> Error {
    let message = format!("The command guard cannot work: {cause}.");
    Error::new(Code::Unsupported, message, format!("{remedy}, or set `policy.guard` to false."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_is_read_only_where_a_message_names_one() {
        for (message, status) in [
            ("401: bad key", Some(401)),
            ("unexpected status 404 Not Found", Some(404)),
            ("last status: 429 Too Many Requests", Some(429)),
            (r#"{"error":{"message":"no","code":503}}"#, Some(503)),
            ("the prompt has 401 tokens too many", None),
            ("4010 tokens", None),
        ] {
            assert_eq!(status_in(message), status, "{message}");
        }
    }
}
