//! Follows a script statement by statement, keeping track of its folder, variables and pipes.

use std::{
    collections::HashMap,
    path::PathBuf,
    time::{Duration, Instant},
};

use serde::Deserialize;

use super::{
    Place,
    paths::absolute,
    syntax::{Node, Script},
    words::UNKNOWN,
};

const MAX_SCRIPT_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 100;
/// Bounds what loops and growing variables can make of a short script. A step costs as much as 64 bytes.
const MAX_WORK: usize = 48 << 20;
const PARSE_LIMIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    #[default]
    Run,
    Write,
    Download,
    ForkBomb,
    Unreadable,
}

/// One thing that the script would do.
pub struct Act<'a> {
    pub kind: Kind,
    /// The program's name without its folder, then its arguments.
    pub words: &'a [String],
    pub input: &'a str,
    pub cwd: &'a str,
    /// The statement as it was written.
    pub source: &'a str,
}

pub struct Shell<'a> {
    pub place: &'a Place<'a>,
    report: &'a mut dyn FnMut(&Act),
    pub cwd: String,
    variables: HashMap<String, String>,
    /// Each assignment with the value before it, so that a subshell's can be undone.
    assignments: Vec<(String, Option<String>)>,
    /// What the script itself has put in files.
    pub files: HashMap<PathBuf, String>,
    /// The function being defined, and whether this part of it runs beside its caller.
    function: Option<(String, bool)>,
    depth: usize,
    work: usize,
    deadline: Instant,
}

impl<'a> Shell<'a> {
    pub fn follow(
        script: &str,
        directory: Option<&str>,
        place: &'a Place<'a>,
        report: &'a mut dyn FnMut(&Act),
    ) {
        let mut shell = Self {
            place,
            report,
            cwd: place.workspace.to_string_lossy().into(),
            variables: HashMap::new(),
            assignments: Vec::new(),
            files: HashMap::new(),
            function: None,
            depth: 0,
            work: 0,
            deadline: Instant::now() + PARSE_LIMIT,
        };
        directory.inspect(|directory| shell.change_directory(&shell.with_home(directory)));
        shell.script(script, "");
        if !shell.spend(0) {
            shell.act(Kind::Unreadable, &[], "", script);
        }
    }

    pub fn act(&mut self, kind: Kind, words: &[String], input: &str, source: &str) {
        (self.report)(&Act { kind, words, input, cwd: &self.cwd, source });
    }

    /// Runs `step` one level deeper, unless a limit has been reached.
    pub fn nested<T: Default>(&mut self, source: &str, step: impl FnOnce(&mut Self) -> T) -> T {
        if self.depth >= MAX_DEPTH || !self.spend(64) {
            self.act(Kind::Unreadable, &[], "", source);
            return T::default();
        }
        self.depth += 1;
        let done = step(self);
        self.depth -= 1;
        done
    }

    /// Says whether there is work left.
    pub fn spend(&mut self, bytes: usize) -> bool {
        self.work = self.work.saturating_add(bytes);
        self.work < MAX_WORK
    }

    /// Like every step, it takes its standard input and returns what it would print.
    pub fn script(&mut self, script: &str, input: &str) -> String {
        let is_affordable = script.len() <= MAX_SCRIPT_BYTES && self.spend(1024 + 8 * script.len());
        let tree = is_affordable.then(|| Script::parse(script, self.deadline)).flatten();
        let root = tree.as_ref().map(Script::root);
        // The readable part is followed all the same: it may hold what a rule denies.
        let printed = root.map(|root| self.statement(root, input, &[])).unwrap_or_default();
        if root.is_none_or(Node::has_error) {
            self.act(Kind::Unreadable, &[], "", script);
        }
        printed
    }

    pub fn subshell<T>(&mut self, step: impl FnOnce(&mut Self) -> T) -> T {
        let (cwd, assigned) = (self.cwd.clone(), self.assignments.len());
        let done = step(self);
        for (name, before) in self.assignments.drain(assigned..).rev() {
            match before {
                Some(value) => self.variables.insert(name, value),
                None => self.variables.remove(&name),
            };
        }
        self.cwd = cwd;
        done
    }

    pub fn assign(&mut self, name: &str, value: String) {
        self.spend(value.len());
        let before = self.variables.insert(name.into(), value);
        self.assignments.push((name.into(), before));
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        match name {
            "PWD" => Some(&self.cwd),
            "$" | "RANDOM" | "BASHPID" => Some("1000"),
            _ => self.variables.get(name).or(self.place.env.get(name)).map(String::as_str),
        }
    }

    pub fn change_directory(&mut self, to: &str) {
        let to = absolute(to, &self.cwd).filter(|path| path.as_os_str().len() < 4096);
        let before =
            std::mem::replace(&mut self.cwd, to.map_or(UNKNOWN.into(), |to| to.to_string_lossy().into()));
        self.assign("OLDPWD", before);
    }

    pub fn file(&mut self, path: &str) -> String {
        let content = absolute(path, &self.cwd).and_then(|path| self.files.get(&path));
        let content = content.filter(|_| self.work < MAX_WORK).cloned();
        content.filter(|content| self.spend(content.len())).unwrap_or(UNKNOWN.into())
    }

    pub fn write(&mut self, path: &str, content: &str, appends: bool, source: &str) {
        self.act(Kind::Write, &[">".into(), path.into()], "", source);
        if let Some(path) = absolute(path, &self.cwd).filter(|_| self.spend(content.len())) {
            let file = self.files.entry(path).or_default();
            file.replace_range(if appends { file.len() } else { 0 }.., content);
        }
    }

    /// The parser hangs the redirections of `a && b > file` on the whole list, so they are handed down to `b`.
    pub fn statement(&mut self, node: Node, input: &str, redirects: &[Node]) -> String {
        self.nested(node.text(), |shell| match node.kind() {
            "redirected_statement" => {
                let redirects =
                    [node.children().into_iter().filter(is_redirect).collect(), redirects.to_vec()].concat();
                match node.field("body") {
                    Some(body) => shell.statement(body, input, &redirects),
                    None => shell.redirected(&redirects, input, node.text(), |_, _, _| String::new()),
                }
            }
            "list" => shell.sequence(&flattened(node), input, redirects),
            "pipeline" => shell.pipeline(node, input, redirects),
            "command" => shell.command(node, input, redirects),
            _ => {
                shell.redirected(redirects, input, node.text(), |shell, input, _| shell.compound(node, input))
            }
        })
    }

    fn compound(&mut self, node: Node, input: &str) -> String {
        match node.kind() {
            "subshell" => return self.subshell(|shell| shell.sequence(&node.children(), input, &[])),
            "command_substitution" | "process_substitution" | "heredoc_body" => drop(self.joined(node)),
            "variable_assignment" => {
                let value = node.field("value").map(|value| self.joined(value)).unwrap_or_default();
                let name = node.field("name").map(Node::text).unwrap_or_default();
                let is_added = node.text()[name.len()..].starts_with("+=");
                let before = self.variable(name).filter(|_| is_added).map(|before| format!("{before} "));
                self.assign(name, before.unwrap_or_default() + &value);
            }
            "for_statement" => {
                let mut values = self.words(&node.fields("value"));
                values.extend(values.is_empty().then(|| UNKNOWN.into()));
                let pass = |value| {
                    self.assign(node.field("variable").map(Node::text).unwrap_or_default(), value);
                    node.field("body").map(|body| self.statement(body, input, &[])).unwrap_or_default()
                };
                return values.into_iter().map(pass).collect();
            }
            "function_definition" => {
                let name = node.field("name").map(|name| (name.text().to_owned(), false));
                let outer = std::mem::replace(&mut self.function, name);
                self.subshell(|shell| node.field("body").map(|body| shell.statement(body, "", &[])));
                self.function = outer;
            }
            _ => return self.sequence(&node.children(), input, &[]),
        }
        String::new()
    }

    fn sequence(&mut self, statements: &[Node], input: &str, redirects: &[Node]) -> String {
        let mut printed = String::new();
        for (at, statement) in statements.iter().enumerate() {
            let redirects = if at + 1 == statements.len() { redirects } else { &[] };
            let next = statements.get(at + 1).map_or(statement.end() + 2, |next| next.start());
            let step = |shell: &mut Self| shell.statement(*statement, input, redirects);
            printed += &match statement.slice(statement.end(), next).trim() {
                "&" => self.beside(step),
                _ => step(self),
            };
        }
        printed
    }

    fn pipeline(&mut self, node: Node, input: &str, redirects: &[Node]) -> String {
        let stages = node.children();
        stages.iter().enumerate().fold(input.into(), |input, (at, stage)| {
            let redirects = if at + 1 == stages.len() { redirects } else { &[] };
            self.beside(|shell| shell.statement(*stage, &input, redirects))
        })
    }

    /// Runs `step` in a process of its own that does not wait for the others.
    fn beside(&mut self, step: impl FnOnce(&mut Self) -> String) -> String {
        let outer = self.function.clone();
        self.function.iter_mut().for_each(|(_, is_beside)| *is_beside = true);
        let printed = self.subshell(step);
        self.function = outer;
        printed
    }

    fn command(&mut self, node: Node, input: &str, outer: &[Node]) -> String {
        let (mut redirects, mut parts, mut prefixes) = (Vec::new(), Vec::new(), Vec::new());
        for child in node.tokens() {
            match child.kind() {
                "variable_assignment" => prefixes.push(child),
                "subshell" => drop(self.statement(child, input, &[])),
                _ if is_redirect(&child) => redirects.push(child),
                _ => parts.push(child),
            }
        }
        redirects.extend(outer);
        let mut words = self.words(&parts);
        if self.function.as_ref().is_some_and(|(name, is_beside)| *is_beside && words.first() == Some(name)) {
            self.act(Kind::ForkBomb, &[], "", node.text());
        }
        self.redirected(&redirects, input, node.text(), |shell, input, later_words| {
            words.extend(later_words);
            let run = |shell: &mut Self| {
                shell.sequence(&prefixes, "", &[]);
                shell.run(words, input, node.text())
            };
            // `IFS= read name` sets a variable that outlives it.
            if prefixes.is_empty() || node.field("name").is_some_and(|name| name.text() == "read") {
                run(shell)
            } else {
                shell.subshell(run)
            }
        })
    }

    /// `body` gets its input, and the arguments that were written after a redirection.
    fn redirected(
        &mut self,
        redirects: &[Node],
        input: &str,
        source: &str,
        body: impl FnOnce(&mut Self, &str, Vec<String>) -> String,
    ) -> String {
        let (mut own_input, mut later_words, mut outputs, mut after) =
            (None, Vec::new(), Vec::new(), Vec::new());
        let inner =
            redirects.iter().flat_map(|redirect| [vec![*redirect], redirect.fields("redirect")].concat());
        for redirect in inner {
            let operator =
                redirect.tokens().into_iter().map(Node::kind).find(|kind| kind.contains(['<', '>']));
            match (redirect.kind(), operator.unwrap_or_default()) {
                ("heredoc_redirect", _) => {
                    own_input = Some(self.heredoc(redirect));
                    later_words.extend(self.words(&redirect.fields("argument")));
                    after.extend(
                        redirect
                            .children()
                            .into_iter()
                            .filter(|child| child.kind() == "pipeline")
                            .map(|it| (it, true))
                            .take(1),
                    );
                    after.extend(redirect.field("right").map(|right| (right, false)));
                }
                ("herestring_redirect", _) => {
                    own_input = redirect.children().last().map(|text| self.joined(*text))
                }
                (_, operator) => {
                    let mut words = self.words(&redirect.fields("destination")).into_iter();
                    let (Some(path), descriptor) = (words.next(), redirect.field("descriptor")) else {
                        continue;
                    };
                    later_words.extend(words);
                    match operator {
                        "<" => own_input = Some(self.file(&path)),
                        ">&" | "<&" if path.parse::<u8>().is_ok() => {}
                        _ => outputs.push((
                            path,
                            operator.ends_with(">>"),
                            descriptor.is_none_or(|it| it.text() == "1"),
                        )),
                    }
                }
            }
        }
        let mut printed = body(self, own_input.as_deref().unwrap_or(input), later_words);
        for (path, appends, is_stdout) in outputs {
            let content = if is_stdout { std::mem::take(&mut printed) } else { String::new() };
            self.write(&path, &content, appends, source);
        }
        // The rest of a here-document's first line is parsed as a part of it.
        after.into_iter().fold(printed, |printed, (rest, is_piped)| match is_piped {
            true => self.statement(rest, &printed, &[]),
            false => printed + &self.statement(rest, input, &[]),
        })
    }
}

fn is_redirect(node: &Node) -> bool {
    node.kind().ends_with("_redirect")
}

/// `a && b && c` nests to the left, once for each command.
fn flattened(list: Node) -> Vec<Node> {
    let (mut flat, mut pending) = (Vec::new(), vec![list]);
    while let Some(node) = pending.pop() {
        match node.kind() {
            "list" => pending.extend(node.children().into_iter().rev()),
            _ => flat.push(node),
        }
    }
    flat
}
