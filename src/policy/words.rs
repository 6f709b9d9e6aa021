//! Expands words as a shell would, with a marker for each part that only running would tell.

use super::{
    shell::{Kind, Shell},
    syntax::Node,
};

// Private-use characters. One in a real command only makes the guard know less.
pub const UNKNOWN: char = '\u{e000}';
/// Text from the network, or decoded.
pub const DOWNLOADED: char = '\u{e001}';
/// Any path below the folder before it, as `find` lists them.
pub const FOUND: char = '\u{e002}';
const MAX_BRACE_WORDS: usize = 1024;

pub fn is_unknown(c: char) -> bool {
    c == UNKNOWN || c == DOWNLOADED
}

/// The words so far. The last one is open until whitespace ends it.
#[derive(Default)]
struct Words {
    done: Vec<String>,
    open: Option<String>,
}

impl Words {
    fn push(&mut self, text: &str) {
        self.open.get_or_insert_default().push_str(text);
    }

    fn push_split(&mut self, text: &str) {
        for (at, piece) in text.split([' ', '\t', '\n']).enumerate() {
            self.done.extend(self.open.take_if(|_| at > 0));
            if !piece.is_empty() {
                self.push(piece);
            }
        }
    }

    fn finish(mut self) -> Vec<String> {
        self.done.extend(self.open);
        self.done
    }
}

impl Shell<'_> {
    pub fn words(&mut self, nodes: &[Node]) -> Vec<String> {
        let mut all = Vec::new();
        // A backslash can continue a word on the next line.
        for parts in
            nodes.chunk_by(|left, right| matches!(left.slice(left.end(), right.start()), "" | "\\\n"))
        {
            let mut words = Words::default();
            parts.iter().for_each(|part| self.expand(*part, false, &mut words));
            let has_braces = parts.iter().flat_map(|part| part.children()).any(|part| part.text() == "{");
            for word in words.finish() {
                let expanded = if has_braces && self.spend(0) { braces(word) } else { vec![word] };
                self.spend(expanded.iter().skip(1).map(|word| word.len() + 64).sum());
                all.extend(expanded);
            }
        }
        all
    }

    /// The text of a word that is not split.
    pub fn joined(&mut self, node: Node) -> String {
        let mut words = Words::default();
        self.expand(node, true, &mut words);
        words.finish().join(" ")
    }

    pub fn with_home(&self, word: &str) -> String {
        let Some(rest) = word.strip_prefix('~') else { return word.into() };
        match rest.is_empty() || rest.starts_with('/') {
            true => format!("{}{rest}", self.variable("HOME").unwrap_or("/")),
            false => format!("/home/{rest}"),
        }
    }

    pub fn heredoc(&mut self, redirect: Node) -> String {
        let part = |kind| redirect.children().into_iter().find(|child| child.kind() == kind);
        let is_literal = part("heredoc_start").is_some_and(|start| start.text().contains(['\'', '"', '\\']));
        self.spend(redirect.text().len());
        part("heredoc_body")
            .map_or(String::new(), |body| if is_literal { body.text().into() } else { self.joined(body) })
    }

    fn expand(&mut self, node: Node, is_quoted: bool, words: &mut Words) {
        let text = node.text();
        self.spend(if node.children().is_empty() { text.len() } else { 0 });
        self.nested(text, |shell| {
            let value = match node.kind() {
                "word" if words.open.is_none() && text.starts_with('~') => {
                    return words.push(&unescaped(&shell.with_home(text), None));
                }
                "raw_string" => {
                    return words.push(text.get(1..text.len().saturating_sub(1)).unwrap_or_default());
                }
                "ansi_c_string" => {
                    return words.push(&with_escapes(text.get(2..text.len() - 1).unwrap_or_default()));
                }
                "string" => return shell.interpolate(node, 1, words),
                "heredoc_body" => return shell.interpolate(node, 0, words),
                "command_name" | "concatenation" | "translated_string" => {
                    return node.tokens().into_iter().for_each(|part| shell.expand(part, is_quoted, words));
                }
                "array" => shell.words(&node.children()).join(" "),
                // The parser takes the line after a lone `$` for a name.
                "simple_expansion" if text.trim_start().contains('\n') => {
                    return shell.act(Kind::Unreadable, &[], "", text);
                }
                "simple_expansion" | "expansion" => shell.parameter(node),
                "command_substitution" => shell.substitution(node).trim_end_matches('\n').into(),
                "process_substitution" => {
                    let (path, printed) = (format!("/dev/fd/{}", node.start()), shell.substitution(node));
                    shell.files.insert(path.clone().into(), printed);
                    path
                }
                "arithmetic_expansion" | "brace_expression" => {
                    shell.substitution(node);
                    "1000".into()
                }
                _ => return words.push(&unescaped(text, None)),
            };
            match shell.spend(value.len()) {
                false => words.push(&UNKNOWN.to_string()),
                true if is_quoted && !text.ends_with("[@]}") && text != "$@" => words.push(&value),
                true => words.push_split(&value),
            }
        })
    }

    fn substitution(&mut self, node: Node) -> String {
        self.subshell(|shell| {
            node.children().into_iter().map(|child| shell.statement(child, "", &[])).collect()
        })
    }

    /// Text with expansions in it, between quotes of this width.
    fn interpolate(&mut self, node: Node, quote: usize, words: &mut Words) {
        let mut at = node.start() + quote;
        for part in node.children().into_iter().filter(|part| !part.kind().ends_with("_content")) {
            // The parser counts the space before an expansion as a part of it.
            let start = part.end() - part.text().trim_start().len();
            self.literal(node.slice(at, start), words);
            self.expand(part, true, words);
            at = part.end();
        }
        self.literal(node.slice(at, node.end() - quote), words);
    }

    /// The parser leaves a here-document's backticks in its text.
    fn literal(&mut self, text: &str, words: &mut Words) {
        self.spend(text.len());
        let mut is_escaped = false;
        let pieces = text.split(|c| !std::mem::replace(&mut is_escaped, c == '\\') && c == '`');
        for (at, piece) in pieces.collect::<Vec<_>>().into_iter().enumerate() {
            match at % 2 {
                0 => words.push(&unescaped(piece, Some("$`\"\\\n"))),
                _ => words.push(&self.subshell(|shell| shell.script(piece, ""))),
            }
        }
    }

    fn parameter(&mut self, node: Node) -> String {
        let parts = node.children();
        let Some((name, rest)) = parts.split_first() else { return UNKNOWN.into() };
        let operand: String = rest.iter().map(|part| self.joined(*part)).collect();
        let value = self.variable(name.field("name").unwrap_or(*name).text()).map(String::from);
        match node.field("operator").map(Node::text) {
            None | Some(":?" | "?") => value,
            Some(":-" | "-" | ":=" | "=") => value.filter(|value| !value.is_empty()).or(Some(operand)),
            // Cutting off an extension leaves a path in the same folder.
            Some("%" | "%%") if operand.starts_with('.') || operand == "/" => value,
            Some(_) => None,
        }
        .unwrap_or(UNKNOWN.into())
    }
}

/// Drops each backslash that escapes one of `special`, or any character.
fn unescaped(text: &str, special: Option<&str>) -> String {
    let (mut plain, mut chars) = (String::with_capacity(text.len()), text.chars().peekable());
    while let Some(c) = chars.next() {
        match chars.next_if(|next| c == '\\' && special.is_none_or(|special| special.contains(*next))) {
            Some('\n') => {}
            escaped => plain.push(escaped.unwrap_or(c)),
        }
    }
    plain
}

/// Reads the escapes of `$'…'` and `printf`.
pub fn with_escapes(text: &str) -> String {
    let mut pieces = text.split('\\');
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |mut plain, piece| {
        let code = |digits: Option<&str>, radix| {
            u8::from_str_radix(digits?, radix).ok().map(|code| (code.into(), 3))
        };
        let (c, length): (char, _) = match piece.chars().next() {
            Some('n') => ('\n', 1),
            Some('t') => ('\t', 1),
            Some('x') => code(piece.get(1..3), 16).unwrap_or(('x', 1)),
            Some(other) => code(piece.get(..3), 8).unwrap_or((other, other.len_utf8())),
            None => ('\\', 0),
        };
        plain.push(c);
        plain + &piece[length..]
    })
}

/// `a/{b,c}` as `a/b` and `a/c`.
fn braces(word: String) -> Vec<String> {
    let (mut done, mut pending) = (Vec::new(), vec![word]);
    while let Some(word) = pending.pop() {
        let closes = word.match_indices('}').map(|(at, _)| at).take(8);
        let group = closes
            .filter_map(|close| Some(word[..close].rfind('{')?..close))
            .find(|group| word[group.clone()].contains(','));
        match group {
            Some(_) if done.len() + pending.len() > MAX_BRACE_WORDS || word.len() > 4096 => {
                return vec![UNKNOWN.into()];
            }
            Some(group) => {
                let choices = word[group.start + 1..group.end].rsplit(',');
                pending.extend(
                    choices.map(|choice| [&word[..group.start], choice, &word[group.end + 1..]].concat()),
                );
            }
            None => done.push(word),
        }
    }
    done
}
