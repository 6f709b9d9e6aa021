//! `policy check`, `rules` and `log`.

use clap::Subcommand;
use serde_json::json;

use super::{
    args::SessionRef,
    context::Context,
    format::{self, BAD, BOLD, DIM, GOOD, WARN, paint},
};
use crate::{
    config::allowlist,
    model::{Resolution, Result},
    policy::{self, Place, Verdict},
};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum PolicyCommand {
    /// Say what the guard makes of a shell command, without running it
    #[command(
        after_help = "Examples:\n  agentproxy policy check -- git push --force\n  agentproxy policy check -- 'make && rm -rf \"$OUT\"'"
    )]
    Check {
        /// One argument is a whole command line; several are the words of one command
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<String>,
    },
    /// List the rules in force; --verbose adds the built-in ones' examples
    #[command(after_help = "Example:\n  agentproxy policy rules --verbose")]
    Rules,
    /// Show what was allowed and refused, and by whom
    #[command(
        after_help = "Examples:\n  agentproxy policy log\n  agentproxy policy log --session last --json"
    )]
    Log {
        /// Only this session's
        #[arg(long, short, value_name = "SESSION")]
        session: Option<String>,
        /// How many of the latest; 0 for all
        #[arg(long, short = 'n', default_value_t = 50)]
        limit: u32,
    },
}

pub fn run(context: &Context, command: PolicyCommand) -> Result<()> {
    match command {
        PolicyCommand::Check { command } => check(context, &command),
        PolicyCommand::Rules => rules(context),
        PolicyCommand::Log { session, limit } => log(context, session, limit),
    }
}

fn verdict(verdict: Verdict) -> String {
    let style = match verdict {
        Verdict::Allow => GOOD,
        Verdict::Ask => WARN,
        Verdict::Deny => BAD,
    };
    paint(style, format::name_of(verdict))
}

/// The caller's shell has taken the quotes off each word. An operator on its own is left as one.
fn command_line(words: &[String]) -> String {
    let quote = |word: &String| match word.is_empty() || word.contains(char::is_whitespace) {
        true => format!("'{}'", word.replace('\'', r"'\''")),
        false => word.clone(),
    };
    match words {
        [line] => line.clone(),
        _ => words.iter().map(quote).collect::<Vec<_>>().join(" "),
    }
}

fn check(context: &Context, words: &[String]) -> Result<()> {
    let (config, cleaner) = (context.config()?, context.ui.cleaner());
    let env = allowlist::select(&context.env.vars, config.env.pass.iter().map(String::as_str));
    let finding = config.policy.judge(&command_line(words), None, &Place::new(&config.workspace_path, &env));
    let found = finding.as_ref().map_or(Verdict::Allow, |finding| finding.verdict);
    let reason = match &finding {
        Some(finding) => format!("The command {}.", finding.reason),
        None if config.policy.guard => "No rule matches.".into(),
        None => "The guard is off (`policy.guard`).".into(),
    };
    let [rule, part] = [|it: &policy::Finding| it.rule.clone(), |it: &policy::Finding| it.part.clone()]
        .map(|text| finding.as_ref().map(|finding| cleaner.line(&text(finding), 500)));
    context.ui.report(json!({ "verdict": found, "rule": rule, "reason": reason, "part": part }), || {
        let effect = match found {
            Verdict::Allow => "It runs, if the agent's own permissions allow it.",
            Verdict::Ask => "A person is asked. With nobody there, it is refused.",
            Verdict::Deny => "It is refused.",
        };
        let text = |value: &Option<crate::text::Clean>| value.as_deref().unwrap_or_default().to_owned();
        format::fields(&[
            ("Verdict", verdict(found)),
            ("Rule", text(&rule)),
            ("Part", text(&part)),
            ("Why", reason),
            ("Effect", effect.into()),
        ])
    })
}

fn rules(context: &Context) -> Result<()> {
    let (policy, cleaner) = (context.config()?.policy, context.ui.cleaner());
    let own: Vec<_> =
        policy.rules().map(|(verdict, pattern)| (verdict, cleaner.line(pattern, 500))).collect();
    let listed = own.iter().map(|(verdict, pattern)| {
        json!({ "rule": format!("policy.{}: {pattern}", format::name_of(verdict)), "verdict": verdict, "source": "config", "pattern": pattern })
    });
    let built_in = policy::built_in().iter().map(|rule| {
        json!({ "rule": rule.id, "verdict": Verdict::Ask, "source": "built-in", "reason": rule.reason, "stops": rule.stops, "passes": rule.passes })
    });
    context.ui.report(
        json!({ "guard": policy.guard, "rules": listed.chain(built_in).collect::<Vec<_>>() }),
        || {
            let mut rows: Vec<_> = own
                .iter()
                .map(|(it, pattern)| vec![verdict(*it), "config".into(), format!("fits `{pattern}`")])
                .collect();
            for rule in policy::built_in() {
                rows.push(vec![verdict(Verdict::Ask), paint(BOLD, &rule.id), rule.reason.clone()]);
                let examples = [("stops", &rule.stops), ("passes", &rule.passes)]
                    .into_iter()
                    .filter(|_| context.global.verbose);
                for (label, commands) in examples {
                    rows.extend(commands.iter().map(|it| {
                        vec![String::new(), paint(DIM, format!("  {label}")), format::one_line(it)]
                    }));
                }
            }
            let off = if policy.guard {
                ""
            } else {
                "\nThe guard is off (`policy.guard`), so none of these applies."
            };
            format::table(&["VERDICT", "RULE", "FOR A COMMAND THAT"], rows) + off
        },
    )
}

fn log(context: &Context, session: Option<String>, limit: u32) -> Result<()> {
    let config = context.index_config()?;
    let session = session.map(|reference| context.session(&config, &SessionRef { reference })).transpose()?;
    let id = session.as_ref().map(|session| session.id.as_str());
    let decisions = context.index(&config)?.decisions(id, Some(limit).filter(|limit| *limit > 0))?;
    context.ui.report(json!({ "decisions": decisions }), || {
        let rows = decisions.iter().map(|it| {
            vec![
                paint(DIM, format::age(it.at)),
                it.session_id.chars().take(12).collect(),
                paint(
                    if it.decision == Resolution::Allowed { GOOD } else { BAD },
                    format::name_of(it.decision),
                ),
                format::name_of(it.by),
                format::fit(it.rule.as_deref().unwrap_or("-"), 30),
                format!("{} {}", paint(BOLD, &it.tool), it.summary),
            ]
        });
        match decisions.is_empty() {
            true => "No request has needed a decision yet.".into(),
            false => format::table(&["WHEN", "SESSION", "DECISION", "BY", "RULE", "REQUEST"], rows),
        }
    })
}
