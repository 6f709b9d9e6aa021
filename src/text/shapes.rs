//! What credentials look like, and what the beginning of one looks like.

use std::{ops::Range, sync::LazyLock};

use aho_corasick::{AhoCorasick, MatchKind};
use regex_automata::{Anchored, Input, meta::Regex, util::syntax};
use regex_syntax::hir::{Hir, HirKind, Look, Repetition};

/// What stands between two lines of a key: escaped line ends, the quotes of source code, and the line
/// numbers, file names and marks that readers, searches and diffs put in front.
macro_rules! line_break {
    () => {
        r#"(?:[\s"',+|>#*-]|\\[rn"]|//|Line |[\w./-]*[0-9][:\t|-]|[\w./-]+:)*"#
    };
}

/// Tokens that announce themselves. The whole match is the secret.
const TOKENS: &[&str] = &[
    r"sk-(?:ant|proj|svcacct|admin|or-v1)-[\w-]{20,}",
    r"\bsk-[A-Za-z0-9]{20,}",
    r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}",
    r"whsec_[A-Za-z0-9+/]{24,}",
    r"gh[pousr]_[A-Za-z0-9]{30,}",
    r"github_pat_\w{30,}",
    r"gl(?:pat|rt|dt|ptt)-[\w-]{20,}",
    r"(?:AKIA|ASIA)[A-Z0-9]{16}",
    r"AIza[\w-]{35,}",
    r"ya29\.[\w-]{30,}",
    r"GOCSPX-[\w-]{24,}",
    r"x(?:ox[abeprs]|app)-[A-Za-z0-9-]{20,}",
    r"hooks\.slack\.com/services/[A-Za-z0-9/]{30,}",
    r"npm_[A-Za-z0-9]{36,}",
    r"pypi-AgE[\w-]{40,}",
    r"\bhf_[A-Za-z0-9]{30,}",
    r"\bgsk_[A-Za-z0-9]{40,}",
    r"\bxai-[A-Za-z0-9]{40,}",
    r"pplx-[A-Za-z0-9]{40,}",
    r"nvapi-[\w-]{40,}",
    r"do[opr]_v1_[a-f0-9]{64}",
    r"dckr_pat_[\w-]{20,}",
    r"shp(?:at|ca|pa|ss)_[a-fA-F0-9]{32}",
    r"\bhv[sb]\.[\w-]{24,}",
    r"\bSG\.[\w-]{20,}\.[\w-]{40,}",
    r"AGE-SECRET-KEY-1[A-Z0-9]{58}",
    r"\beyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}",
    // A key's body may be cut short.
    concat!(
        r"-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----(?:",
        line_break!(),
        r"(?:(?:Proc-Type|DEK-Info|Version|Comment): [\w ,.-]+|[A-Za-z0-9+/=]{16,}))+(?:(?:",
        line_break!(),
        r"[A-Za-z0-9+/=]{1,15}){0,2}",
        line_break!(),
        r"-----END [A-Z ]*PRIVATE KEY(?: BLOCK)?-----)?"
    ),
];

type Check = fn(&[u8]) -> bool;

/// Values that their surroundings give away. Group 1 is the secret, if it passes the check.
const LABELLED: &[(&str, Check)] = &[
    (r#"://[\w.%+~@-]*:([\w.%+~!*=&^,;:@(|)$\x80-\xff-]+)@"#, is_literal),
    (r#"(?i)authorization["']?:[ \t]*["']?(?:bearer|basic|token) ([\w.~+/=-]{8,})"#, is_not_a_name),
    (r"\bBearer ([\w.~+/=-]{20,})", looks_random),
    (r#"(?i)aws_secret_access_key["']?[ \t]*[:=][ \t]*["']?([A-Za-z0-9+/]{40})"#, is_literal),
    (
        r"(?i)[?&](?:auth_token|access_token|api_?key|token|sig|x-amz-signature)=([\w.%~+/=-]{12,})",
        is_not_a_name,
    ),
    (
        r"(?:PASSWORD|PASSWD|SECRET|TOKEN|(?:API|SECRET|ACCESS)_?KEY)=([\w.~+/=!@#%^*$-]{6,})",
        mixes_letters_and_digits,
    ),
    (
        r#"(?i)(?:password|passwd|secret|token|(?:api|secret|access)[_-]?key)["']?[ \t]*[:=][ \t]*["']([\w.~+/=!@#%^&*$-]{8,})["']"#,
        mixes_letters_and_digits,
    ),
    (
        r"(?i)(?:password|passwd|secret|token|(?:api|secret|access)[_-]?key)[ \t]*[:=][ \t]*([\w~+/=-]{16,})",
        looks_random,
    ),
];

/// How each of those starts, in lower case. Looking for these first is several times faster.
const LABEL_STARTS: &str = "://|authorization|bearer |aws_secret|passw|secret|token|api_k|api-k|apik|access_|access-k|accessk|\
    ?auth_|&auth_|?acc|&acc|?api|&api|?tok|&tok|?sig|&sig|?x-amz|&x-amz";

fn is_literal(value: &[u8]) -> bool {
    !value.starts_with(b"$") && value != b"%s"
}

/// Tells a value from a stand-in such as `YOUR_TOKEN` or `my-token`.
fn is_not_a_name(value: &[u8]) -> bool {
    let has = |class: fn(&u8) -> bool| value.iter().any(class);
    has(u8::is_ascii_digit) || (has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase))
}

fn mixes_letters_and_digits(value: &[u8]) -> bool {
    is_literal(value) && value.iter().any(u8::is_ascii_digit) && value.iter().any(u8::is_ascii_alphabetic)
}

/// An identifier seldom turns from letters to digits and back more than once.
fn looks_random(value: &[u8]) -> bool {
    let turns = value.windows(2).filter(|pair| {
        pair.iter().all(u8::is_ascii_alphanumeric) && pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
    });
    turns.count() >= 4
}

/// One match: all the text that it rests on, and the part to mask, if any.
pub struct Found {
    pub extent: Range<usize>,
    pub secret: Option<Range<usize>>,
}

static TOKEN: LazyLock<Regex> =
    LazyLock::new(|| compile(&[Hir::alternation(TOKENS.iter().map(|source| parse(source)).collect())]));
static LABEL: LazyLock<Regex> =
    LazyLock::new(|| compile(&LABELLED.iter().map(|(source, _)| parse(source)).collect::<Vec<_>>()));
static LABEL_START: LazyLock<AhoCorasick> = LazyLock::new(|| {
    AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostFirst)
        .build(LABEL_STARTS.split('|'))
        .expect("built-in words")
});
/// Anchored at the end, so the engine reads backwards and only as far as a beginning is possible.
static BEGINNING: LazyLock<Regex> = LazyLock::new(|| {
    let sources = TOKENS.iter().chain(LABELLED.iter().map(|(source, _)| source));
    let any = Hir::alternation(sources.map(|source| beginnings(&parse(source))).collect());
    compile(&[Hir::concat(vec![any, Hir::look(Look::End)])])
});

pub fn find(text: &str, from: usize, found: &mut Vec<Found>) {
    let input = Input::new(text).range(from..);
    found
        .extend(TOKEN.find_iter(input.clone()).map(|m| Found { extent: m.range(), secret: Some(m.range()) }));
    let (lowered, mut next, mut captures) = (text.as_bytes()[from..].to_ascii_lowercase(), from, None);
    while let Some(label) = LABEL_START.find(&lowered[next - from..]) {
        let start = next + label.start();
        let captures = captures.get_or_insert_with(|| LABEL.create_captures());
        LABEL.search_captures(&input.clone().range(start..).anchored(Anchored::Yes), captures);
        next = captures.get_match().map_or(start + 1, |whole| whole.end());
        if let Some((whole, value)) = captures.get_match().zip(captures.get_group(1)) {
            let is_secret = LABELLED[whole.pattern().as_usize()].1(&text.as_bytes()[value]);
            found.push(Found { extent: whole.range(), secret: is_secret.then_some(value.range()) });
        }
    }
}

/// Where the tail of `text` starts that more text could turn into a match, or into a longer one.
pub fn open_tail(text: &str, from: usize) -> usize {
    BEGINNING.find(Input::new(text).range(from..)).map_or(text.len(), |tail| tail.start())
}

fn parse(source: &str) -> Hir {
    syntax::parse_with(source, &syntax::Config::new().unicode(false).utf8(false)).expect("built-in pattern")
}

fn compile(patterns: &[Hir]) -> Regex {
    let config = Regex::config().utf8_empty(false).dfa(false).onepass(false);
    Regex::builder().configure(config).build_many_from_hir(patterns).expect("built-in pattern")
}

/// A pattern for every prefix of what `hir` matches.
fn beginnings(hir: &Hir) -> Hir {
    let up_to = |max, sub| Hir::repetition(Repetition { min: 0, max, greedy: true, sub: Box::new(sub) });
    match hir.kind() {
        HirKind::Empty | HirKind::Look(_) => Hir::empty(),
        HirKind::Class(_) => up_to(Some(1), hir.clone()),
        HirKind::Literal(literal) => literal
            .0
            .iter()
            .rfold(Hir::empty(), |rest, &byte| up_to(Some(1), Hir::concat(vec![Hir::literal([byte]), rest]))),
        HirKind::Repetition(repeat) => Hir::concat(vec![
            up_to(repeat.max.map(|max| max.saturating_sub(1)), (*repeat.sub).clone()),
            beginnings(&repeat.sub),
        ]),
        HirKind::Capture(capture) => beginnings(&capture.sub),
        HirKind::Alternation(choices) => Hir::alternation(choices.iter().map(beginnings).collect()),
        HirKind::Concat(items) => items.iter().rfold(Hir::empty(), |rest, item| {
            Hir::alternation(vec![Hir::concat(vec![item.clone(), rest]), beginnings(item)])
        }),
    }
}
