//! Renders Markdown as it streams. A line is final once it ends, so nothing is drawn twice.

use anstyle::Style;
use pulldown_cmark::{Event, HeadingLevel, Options, Parser, Tag, TagEnd};

use crate::{
    cli::format::{self, ACCENT, BOLD, DIM, paint},
    text::sanitise,
};

/// Of a very long unfinished line or table, the preview shows only the end.
const PREVIEW_BYTES: usize = 4096;
const PREVIEW_ROWS: usize = 10;

pub struct Markdown {
    width: usize,
    unfinished: String,
    /// The marks that opened the current code block.
    fence: Option<String>,
    /// A table's widths are known only at its end.
    table: Vec<String>,
    has_output: bool,
    owes_blank: bool,
}

impl Markdown {
    pub fn new(width: usize) -> Self {
        Self {
            width,
            unfinished: String::new(),
            fence: None,
            table: Vec::new(),
            has_output: false,
            owes_blank: false,
        }
    }

    pub fn render(text: &str, width: usize) -> String {
        let mut markdown = Self::new(width);
        markdown.push(text) + &markdown.finish()
    }

    /// The lines that `text` completes, each with its newline.
    pub fn push(&mut self, text: &str) -> String {
        let mut out = String::new();
        for piece in text.split_inclusive('\n') {
            self.unfinished.push_str(piece);
            if piece.ends_with('\n') {
                let line = std::mem::take(&mut self.unfinished);
                self.line(line.trim_end_matches('\n'), &mut out);
            }
        }
        out
    }

    pub fn finish(&mut self) -> String {
        let mut out = if self.unfinished.is_empty() { String::new() } else { self.push("\n") };
        self.end_table(&mut out);
        *self = Self::new(self.width);
        out
    }

    /// How the unfinished part looks for now.
    pub fn preview(&self) -> String {
        let tail = &self.unfinished
            [self.unfinished.ceil_char_boundary(self.unfinished.len().saturating_sub(PREVIEW_BYTES))..];
        let mut lines: Vec<_> = self.table[self.table.len().saturating_sub(PREVIEW_ROWS)..]
            .iter()
            .map(|row| paint(DIM, row))
            .collect();
        if !tail.trim().is_empty() {
            lines.push(if self.fence.is_some() { code(tail) } else { self.prose(tail) });
        }
        if self.owes_blank && !lines.is_empty() {
            lines.insert(0, " ".into());
        }
        lines.join("\n")
    }

    fn line(&mut self, line: &str, out: &mut String) {
        let trimmed = line.trim();
        if let Some(fence) = &self.fence {
            let closes = trimmed.starts_with(fence) && trimmed.trim_start_matches(&fence[..1]).is_empty();
            return if closes { self.fence = None } else { self.emit(&code(line), out) };
        }
        if trimmed.starts_with('|') {
            return self.table.push(line.into());
        }
        self.end_table(out);
        let language =
            ['`', '~'].into_iter().map(|mark| trimmed.trim_start_matches(mark)).min_by_key(|rest| rest.len());
        match language.filter(|language| trimmed.len() - language.len() >= 3 && !language.contains('`')) {
            Some(language) => self.fence = Some(trimmed[..trimmed.len() - language.len()].into()),
            None if trimmed.is_empty() => self.owes_blank = self.has_output,
            None => self.emit(&self.prose(line), out),
        }
    }

    fn emit(&mut self, rendered: &str, out: &mut String) {
        out.extend([if std::mem::take(&mut self.owes_blank) { "\n" } else { "" }, rendered, "\n"]);
        self.has_output = true;
    }

    fn end_table(&mut self, out: &mut String) {
        let source = std::mem::take(&mut self.table);
        let text = source.iter().map(|row| row.trim()).collect::<Vec<_>>().join("\n");
        let (mut rows, mut cells, mut cell) = (Vec::new(), Vec::new(), String::new());
        for event in Parser::new_ext(&text, Options::ENABLE_TABLES) {
            match event {
                Event::Text(text) | Event::Code(text) | Event::InlineHtml(text) => {
                    cell.push_str(&sanitise(&text))
                }
                Event::End(TagEnd::TableCell) => cells.push(std::mem::take(&mut cell)),
                Event::End(TagEnd::TableHead | TagEnd::TableRow) => rows.push(std::mem::take(&mut cells)),
                _ => {}
            }
        }
        // Anything but a header, a rule and rows is shown as it was written.
        if !rows.is_empty() && rows.len() + 1 == source.len() {
            self.emit(&format::grid(rows, self.width), out);
        } else {
            source.iter().for_each(|line| self.emit(&self.prose(line), out));
        }
    }

    fn prose(&self, line: &str) -> String {
        let source = line.trim_start();
        let mut first = line[..line.len() - source.len()].replace('\t', "    ");
        let (mut margin, mut body) = (first.clone(), String::new());
        let (mut styles, mut links, mut number) = (vec![Style::new()], Vec::new(), None);
        // Entities can decode to control characters, so the text is sanitised again.
        let add = |body: &mut String, style: Style, text: &str| body.push_str(&paint(style, sanitise(text)));
        let events = Parser::new_ext(source, Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS);
        for (event, range) in events.into_offset_iter() {
            let style = styles.last().copied().unwrap_or_default();
            // `__init__.py` and `2*3*4` are far more often code than emphasis.
            let is_code = source[range.clone()].starts_with("__")
                || source[..range.start].ends_with(|c: char| c.is_ascii_alphanumeric());
            match event {
                Event::Start(Tag::Emphasis) | Event::End(TagEnd::Emphasis) if is_code => {
                    add(&mut body, style, &source[range][..1])
                }
                Event::Start(Tag::Strong) | Event::End(TagEnd::Strong) if is_code => {
                    add(&mut body, style, &source[range][..2])
                }
                Event::Start(tag) => styles.push(match tag {
                    Tag::Heading { level: HeadingLevel::H1 | HeadingLevel::H2, .. } => ACCENT.bold(),
                    Tag::Heading { .. } => BOLD,
                    Tag::Strong => style.bold(),
                    Tag::Emphasis => style.italic(),
                    Tag::Strikethrough => style.strikethrough(),
                    Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                        links.push((dest_url, body.len()));
                        style.underline()
                    }
                    Tag::BlockQuote(_) => {
                        [&mut first, &mut margin]
                            .into_iter()
                            .for_each(|prefix| prefix.push_str(&paint(DIM, "│ ")));
                        style.italic()
                    }
                    Tag::List(start) => {
                        number = start;
                        style
                    }
                    Tag::Item => {
                        let marker = number.map_or("• ".into(), |number| format!("{number}. "));
                        margin.push_str(&" ".repeat(marker.chars().count()));
                        first.push_str(&paint(ACCENT, marker));
                        style
                    }
                    _ => style,
                }),
                Event::End(tag) => {
                    styles.pop();
                    let link = if matches!(tag, TagEnd::Link | TagEnd::Image) { links.pop() } else { None };
                    if let Some((url, _)) = link.filter(|(url, start)| !body[*start..].contains(&**url)) {
                        add(&mut body, DIM, &format!(" ({url})"));
                    }
                }
                Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                    add(&mut body, style, &text)
                }
                Event::Code(text) => add(&mut body, ACCENT, &text),
                Event::TaskListMarker(done) => body.push_str(if done { "☑ " } else { "☐ " }),
                Event::Rule => add(&mut body, DIM, &"─".repeat(self.width.min(40))),
                _ => {}
            }
        }
        if body.is_empty() && first.trim().is_empty() {
            body = source.into();
        }
        let options = textwrap::Options::new(self.width).initial_indent(&first).subsequent_indent(&margin);
        // A long path or URL stays in one piece, so that it can be copied.
        let options = options.break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation);
        let separator = if source.contains(|c| c >= '\u{2e80}') {
            textwrap::WordSeparator::new()
        } else {
            textwrap::WordSeparator::AsciiSpace
        };
        textwrap::fill(
            &body,
            options.word_separator(separator).wrap_algorithm(textwrap::WrapAlgorithm::FirstFit),
        )
    }
}

fn code(line: &str) -> String {
    format!("  {}", paint(ACCENT, line))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn render<'a>(pieces: impl IntoIterator<Item = &'a str>) -> String {
        let mut markdown = Markdown::new(24);
        let text: String = pieces.into_iter().map(|piece| markdown.push(piece)).collect();
        text + &markdown.finish()
    }

    #[test]
    fn blocks_are_laid_out_and_nothing_is_lost() {
        let source = "# Title\n\n\n- one **two** three four five six\n3. [x](http://y) <T>\n```make\na:\n\tcc *x*\n```\n[1]: http://z";
        let expected = "Title\n\n• one two three four\n  five six\n3. x (http://y) <T>\n  a:\n  \tcc *x*\n[1]: http://z\n";
        assert_eq!(anstream::adapter::strip_str(&render([source])).to_string(), expected);
    }

    #[test]
    fn marks_inside_names_and_sums_are_kept() {
        assert_eq!(render(["__init__.py 2*3*4"]), "__init__.py 2*3*4\n");
    }

    #[test]
    fn an_entity_cannot_become_an_escape() {
        assert_eq!(render(["a&#27;]0;title&#7;b&#x202e;c"]), "a]0;titlebc\n");
    }

    proptest! {
        #![proptest_config(crate::arbitrary::seeded(256))]

        #[test]
        fn splitting_changes_nothing(pieces in proptest::collection::vec("```|~~~|\n|\\|-\\||[-*#>|`\\[\\]() a项1.]{1,4}", 0..40)) {
            prop_assert_eq!(render(pieces.iter().map(String::as_str)), render([pieces.concat().as_str()]));
        }
    }
}
