//! An agent's request as a person is shown it, and their answers as the agent needs them.

use crate::{
    model::{Choice, Question, Subject},
    policy::{Finding, Verdict},
    provider::{Request, RequestKind},
    text::Cleaner,
};

pub fn summary(request: &Request) -> String {
    match &request.kind {
        RequestKind::Permission(permission) => permission.detail.clone(),
        RequestKind::Plan(plan) => {
            format!("Approve the plan? {}", plan.trim().lines().next().unwrap_or_default())
        }
        RequestKind::Questions(questions) => {
            questions.iter().map(|it| it.text.as_str()).collect::<Vec<_>>().join(" ")
        }
    }
}

pub fn subject(request: &Request, finding: Option<&Finding>, cleaner: &Cleaner) -> Subject {
    let reveal = |text: &String| cleaner.reveal(text);
    let finding = finding.filter(|finding| finding.verdict != Verdict::Allow);
    let choice = |choice: &Choice<String>| Choice {
        label: reveal(&choice.label),
        description: reveal(&choice.description),
    };
    let question = |Question { text, choices, multiple, free_text }: &Question<String>| Question {
        text: reveal(text),
        choices: choices.iter().map(choice).collect(),
        multiple: *multiple,
        free_text: *free_text,
    };
    match &request.kind {
        RequestKind::Questions(questions) => {
            Subject::Question { questions: questions.iter().map(question).collect() }
        }
        RequestKind::Plan(plan) => Subject::Plan { plan: reveal(plan) },
        RequestKind::Permission(permission) => Subject::Permission {
            tool: reveal(&permission.tool),
            detail: reveal(&permission.detail),
            directory: permission.directory.as_ref().map(reveal),
            diff: permission.diff.as_ref().map(reveal),
            caution: permission.caution.as_ref().map(reveal),
            rule: finding.map(|finding| reveal(&finding.rule)),
            reason: finding.map(|finding| reveal(&finding.reason)),
        },
    }
}

/// A person chose among cleaned labels, and the agent needs its own.
pub fn as_asked(
    questions: &[Question<String>],
    answers: Vec<Vec<String>>,
    cleaner: &Cleaner,
) -> Vec<Vec<String>> {
    let original = |question: &Question<String>, given: String| {
        let chosen = question.choices.iter().find(|choice| *cleaner.reveal(&choice.label) == given);
        chosen.map_or(given, |choice| choice.label.clone())
    };
    let pairs = questions.iter().zip(answers);
    pairs
        .map(|(question, given)| given.into_iter().map(|given| original(question, given)).collect())
        .collect()
}
