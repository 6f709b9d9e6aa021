//! A shell script's syntax tree, with the parser's known gaps mended.

use std::{ops::ControlFlow, time::Instant};

use tree_sitter::{ParseOptions, Parser, Tree};

pub struct Script {
    text: String,
    tree: Tree,
}

impl Script {
    /// `None` if it is not parsed by `deadline`.
    pub fn parse(text: &str, deadline: Instant) -> Option<Self> {
        let mut parser = Parser::new();
        parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
        let mut in_time = |_: &_| {
            if Instant::now() < deadline { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        // It would join a line that starts with a backslash to the one before.
        let mut text = text.replace("\n\\", "\n \\");
        loop {
            let options = ParseOptions::new().progress_callback(&mut in_time);
            let tree = parser.parse_with_options(
                &mut |at, _| text.as_bytes().get(at..).unwrap_or_default(),
                None,
                Some(options),
            )?;
            let script = Self { text, tree };
            match script.root().has_error().then(|| script.respelt()).flatten() {
                Some(respelt) => text = respelt,
                None => return Some(script),
            }
        }
    }

    pub fn root(&self) -> Node<'_> {
        Node { node: self.tree.root_node(), script: &self.text }
    }

    /// The parser knows few of the things that can follow `<<END` on its line. This gives the first such
    /// here-document a line of its own, with the same meaning.
    fn respelt(&self) -> Option<String> {
        let mut pending = vec![self.root()];
        let starts = std::iter::from_fn(|| {
            let node = pending.pop()?;
            pending.extend(node.tokens().into_iter().rev());
            Some(node)
        });
        starts.filter(|node| node.kind() == "heredoc_start").find_map(|start| {
            let word = start.text().split([';', '&', '|', ')', '>']).next()?;
            let (operator, after) = (self.text[..start.start()].rfind("<<")?, start.start() + word.len());
            let (line, below) =
                self.text[after..].split_once('\n').filter(|(line, _)| !line.trim().is_empty())?;
            let (end, mut length) = (word.replace(['\'', '"', '\\'], ""), 0);
            below
                .split('\n')
                .inspect(|line| length += line.len() + 1)
                .find(|line| line.trim_start_matches('\t') == end)?;
            let (body, rest) = below.split_at(length - 1);
            Some(format!(
                "{}< <(cat {}\n{body}\n){line}{rest}",
                &self.text[..operator],
                &self.text[operator..after]
            ))
        })
    }
}

/// A node together with the script that it is in.
#[derive(Clone, Copy)]
pub struct Node<'t> {
    node: tree_sitter::Node<'t>,
    script: &'t str,
}

impl<'t> Node<'t> {
    pub fn kind(self) -> &'t str {
        self.node.kind()
    }

    pub fn text(self) -> &'t str {
        self.script.get(self.node.byte_range()).unwrap_or_default()
    }

    pub fn has_error(self) -> bool {
        self.node.has_error()
    }

    pub fn field(self, name: &str) -> Option<Self> {
        self.node.child_by_field_name(name).map(|node| Self { node, ..self })
    }

    pub fn fields(self, name: &str) -> Vec<Self> {
        self.node
            .children_by_field_name(name, &mut self.node.walk())
            .map(|node| Self { node, ..self })
            .collect()
    }

    /// With the punctuation.
    pub fn tokens(self) -> Vec<Self> {
        self.node.children(&mut self.node.walk()).map(|node| Self { node, ..self }).collect()
    }

    pub fn children(self) -> Vec<Self> {
        let named =
            self.tokens().into_iter().filter(|child| child.node.is_named() && child.kind() != "comment");
        named.collect()
    }

    pub fn start(self) -> usize {
        self.node.start_byte()
    }

    pub fn end(self) -> usize {
        self.node.end_byte()
    }

    pub fn slice(self, start: usize, end: usize) -> &'t str {
        self.script.get(start..end).unwrap_or_default()
    }
}
