//! Removes what a terminal would obey or hide, and keeps tabs and newlines.

const ESC: char = '\x1b';
/// An escape's opening decides how it ends, so a long unfinished one is held by its opening alone.
const HELD_CHARS: usize = 64;
const BLOCK: usize = 32;

pub fn sanitise(text: &str) -> String {
    Sanitiser::default().push(text)
}

/// The text with each character that would not show, or would show as a plain space, as an escape.
pub fn spell_out(text: &str) -> String {
    let is_blank_letter = |c| matches!(c, '\u{115f}' | '\u{1160}' | '\u{2800}' | '\u{3164}' | '\u{ffa0}');
    // After a letter, an accent is not escaped.
    let is_unprintable = |c| format!("a{c}").escape_debug().nth(2).is_some();
    text.chars().fold(String::with_capacity(text.len()), |mut shown, c| {
        match c {
            '\n' | '\t' | ' '..='~' => shown.push(c),
            _ if is_hidden(c) || is_blank_letter(c) || is_unprintable(c) => shown.extend(c.escape_default()),
            _ => shown.push(c),
        }
        shown
    })
}

#[derive(Default)]
pub struct Sanitiser {
    unfinished_escape: String,
}

impl Sanitiser {
    pub fn push(&mut self, text: &str) -> String {
        let mut out = String::with_capacity(text.len());
        let mut rest = text;
        while !rest.is_empty() {
            let (run, special) = match find_special(rest, !self.unfinished_escape.is_empty()) {
                Some((at, special)) => (&rest[..at], Some(special)),
                None => (rest, None),
            };
            self.pass(run, &mut out);
            rest = &rest[run.len() + special.map_or(0, char::len_utf8)..];
            match special {
                // Ending an escape here keeps an unterminated one from swallowing the whole text.
                Some(space @ ('\n' | '\t')) => {
                    self.unfinished_escape.clear();
                    out.push(space);
                }
                Some(ESC) => {
                    self.unfinished_escape.clear();
                    match after_colour(rest) {
                        Some(after) => rest = after,
                        None => self.unfinished_escape.push(ESC),
                    }
                }
                // A C1 control is the one-character spelling of an escape.
                Some(c1 @ '\u{80}'..='\u{9f}') => {
                    self.unfinished_escape = ESC.into();
                    self.pass(char::from(c1 as u8 - 0x40).encode_utf8(&mut [0; 4]), &mut out);
                }
                // BEL ends a title sequence, CAN and SUB any sequence.
                Some(end @ ('\x07' | '\x18' | '\x1a')) if !self.unfinished_escape.is_empty() => {
                    self.pass(end.encode_utf8(&mut [0; 4]), &mut out);
                }
                _ => {}
            }
        }
        out
    }

    /// Copies `run`, less the part of it that belongs to an open escape.
    fn pass(&mut self, run: &str, out: &mut String) {
        if self.unfinished_escape.is_empty() {
            return out.push_str(run);
        }
        // Other characters are no part of an escape's syntax, so they end any but a string escape.
        let in_string = |escape: &str| escape[1..].starts_with([']', 'P', 'X', '^', '_']);
        let mut escape = std::mem::take(&mut self.unfinished_escape);
        let (ascii, rest) = run.split_at(run.find(|c: char| !c.is_ascii()).unwrap_or(run.len()));
        escape.push_str(ascii);
        // A trailing letter comes out of the parser only if the escape has ended before it.
        let mut probed = strip_ansi_escapes::strip_str(format!("{escape}a"));
        if probed.pop().is_some() || (!rest.is_empty() && !in_string(&escape)) {
            out.push_str(&probed);
            out.push_str(rest);
        } else {
            escape.truncate(HELD_CHARS);
            self.unfinished_escape = escape;
        }
    }
}

/// The commonest escape by far is passed over without the parser.
fn after_colour(text: &str) -> Option<&str> {
    text.strip_prefix('[')?.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').strip_prefix('m')
}

/// The first character that is not plain text. Tabs and newlines count only inside an escape.
fn find_special(text: &str, in_escape: bool) -> Option<(usize, char)> {
    // By a character's first two bytes, and without branches, so that the compiler tests a block at a time.
    let may_start_one = |(&byte, &next): (&u8, &u8)| {
        let is_control = (byte < 0x20) & (in_escape | ((byte != b'\n') & (byte != b'\t')));
        let is_rare = ((byte == 0xe2) & (next < 0x82)) | ((byte == 0xef) & (next == 0xbb));
        is_control | is_rare | (byte == 0x7f) | (byte == 0xc2) | (byte == 0xf3)
    };
    let bytes = text.as_bytes();
    let is_suspect = |&start: &usize| {
        let block = bytes.get(start..=start + BLOCK);
        block.is_none_or(|block| {
            block.iter().zip(&block[1..]).fold(false, |any, pair| any | may_start_one(pair))
        })
    };
    let places = (0..bytes.len())
        .step_by(BLOCK)
        .filter(is_suspect)
        .flat_map(|start| start..bytes.len().min(start + BLOCK));
    places
        .filter(|&at| may_start_one((&bytes[at], bytes.get(at + 1).unwrap_or(&0))))
        .find_map(|at| text[at..].chars().next().filter(|&c| c.is_control() || is_hidden(c)).map(|c| (at, c)))
}

/// Direction overrides and invisible carriers. The joiners stay: emoji and several scripts need them.
fn is_hidden(c: char) -> bool {
    matches!(c, '\u{200b}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
}
