//! Masks known values and credential shapes, in whole text or as it streams.

use std::{collections::BTreeSet, ops::Range, sync::Arc};

use aho_corasick::AhoCorasick;
use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{
    sanitise,
    shapes::{self, Found},
};

pub const MASK: &str = "[REDACTED]";
const URL_RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// Held text up to this size is looked at again with every piece.
const EAGER_BYTES: usize = 512;
/// The shortest line of a private key that is taken for one.
const KEY_LINE_CHARS: usize = 16;

pub struct Redactor {
    known: BTreeSet<String>,
    matcher: AhoCorasick,
}

impl Redactor {
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a String>) -> Self {
        let known: BTreeSet<_> = secrets.into_iter().flat_map(|secret| spellings(secret)).collect();
        let matcher = AhoCorasick::new(&known).expect("secrets are far below the automaton's 2 GiB limit");
        Self { known, matcher }
    }

    pub fn redact(&self, text: String) -> String {
        let found = self.find(&text, 0);
        if found.iter().all(|found| found.secret.is_none()) {
            text
        } else {
            mask(&text, 0..text.len(), &found)
        }
    }

    /// Masks a shape word by word, so that a command cannot hide inside a made-up key.
    pub fn redact_words(&self, text: &str) -> String {
        let mut words = Vec::new();
        for Found { extent, secret } in self.find(text, 0) {
            let Some(secret) = secret else { continue };
            let (whole, mut at) = (&text[secret.clone()], secret.start);
            let is_known = self.known.contains(whole);
            for word in
                whole.split(|c: char| !is_known && (c.is_ascii_whitespace() || ";|&`()<>".contains(c)))
            {
                if !word.is_empty() && (at == secret.start || word.len() >= KEY_LINE_CHARS) {
                    words.push(Found { extent: extent.clone(), secret: Some(at..at + word.len()) });
                }
                at += word.len() + 1;
            }
        }
        mask(text, 0..text.len(), &words)
    }

    pub fn known_in(&self, text: &str) -> BTreeSet<String> {
        self.matcher.find_iter(text).map(|found| text[found.range()].to_owned()).collect()
    }

    /// Every match at or after `from`, in order of its start.
    fn find(&self, text: &str, from: usize) -> Vec<Found> {
        let known = self.matcher.find_overlapping_iter(aho_corasick::Input::new(text).range(from..));
        let mut found: Vec<_> = known.map(|m| Found { extent: m.range(), secret: Some(m.range()) }).collect();
        shapes::find(text, from, &mut found);
        found.sort_by_key(|found| found.extent.start);
        found
    }

    fn open_tail(&self, text: &str, from: usize) -> usize {
        let bytes = text.as_bytes();
        let known = self.known.iter().map(String::as_bytes).filter_map(|secret| {
            let first = (bytes.len() + 1).saturating_sub(secret.len()).max(from);
            let mut starts = memchr::memchr_iter(secret[0], &bytes[first..]).map(|offset| first + offset);
            starts.find(|&start| secret.starts_with(&bytes[start..]))
        });
        known.fold(shapes::open_tail(text, from), usize::min)
    }
}

/// The forms in which tools print a value.
fn spellings(secret: &str) -> impl Iterator<Item = String> {
    let json = serde_json::Value::from(secret).to_string();
    let mut base64 = STANDARD_NO_PAD.encode(secret);
    // The last digits depend on what follows the value, such as the newline from `echo`.
    base64.truncate(secret.len() / 3 * 4);
    let whole = [
        sanitise(secret),
        json[1..json.len() - 1].to_owned(),
        utf8_percent_encode(secret, URL_RESERVED).to_string(),
        base64,
    ];
    let long_lines = secret.lines().map(str::trim).filter(|line| line.len() >= 32 && !line.contains(' '));
    whole.into_iter().chain(long_lines.map(String::from)).filter(|spelling| !spelling.is_empty())
}

fn mask(text: &str, span: Range<usize>, found: &[Found]) -> String {
    let inside = found.iter().filter(|found| found.extent.end <= span.end);
    let mut secrets: Vec<_> = inside.filter_map(|found| found.secret.clone()).collect();
    secrets.sort_by_key(|secret| secret.start);
    let mut out = String::with_capacity(span.len());
    let mut copied = span.start;
    for secret in secrets {
        if secret.start >= copied {
            out.push_str(&text[copied..secret.start]);
            out.push_str(MASK);
        }
        copied = copied.max(secret.end);
    }
    out + &text[copied..span.end]
}

pub struct RedactStream {
    redactor: Arc<Redactor>,
    /// The last character released, which decides word boundaries, then the text held back.
    buffer: String,
    held_from: usize,
    next_look: usize,
}

impl RedactStream {
    pub fn new(redactor: Arc<Redactor>) -> Self {
        Self { redactor, buffer: String::new(), held_from: 0, next_look: 0 }
    }

    pub fn push(&mut self, piece: &str) -> String {
        self.buffer.push_str(piece);
        if self.buffer.len() < self.next_look {
            return String::new();
        }
        let found = self.redactor.find(&self.buffer, self.held_from);
        let mut cut = self.redactor.open_tail(&self.buffer, self.held_from);
        for Found { extent, .. } in found.iter().rev() {
            if extent.contains(&cut) {
                cut = extent.start;
            }
        }
        let released = mask(&self.buffer, self.held_from..cut, &found);
        let context = self.buffer.floor_char_boundary(cut.saturating_sub(1));
        self.buffer.drain(..context);
        self.held_from = cut - context;
        // A long held run must grow by a quarter before the next look, which keeps the total linear.
        let held = self.buffer.len();
        self.next_look = if held > EAGER_BYTES { held + held / 4 } else { 0 };
        released
    }

    pub fn finish(&mut self) -> String {
        let Self { redactor, buffer, held_from, .. } =
            std::mem::replace(self, Self::new(self.redactor.clone()));
        mask(&buffer, held_from..buffer.len(), &redactor.find(&buffer, held_from))
    }
}
