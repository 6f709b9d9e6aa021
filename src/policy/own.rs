//! A rule from the config.

use wildmatch::WildMatch;

use super::{Finding, Verdict};

pub struct Own<'a> {
    pub verdict: Verdict,
    pattern: &'a str,
    /// `None` for a lone `*`, which stands for any number of arguments.
    words: Vec<Option<WildMatch>>,
    whole: WildMatch,
}

impl<'a> Own<'a> {
    pub fn new(verdict: Verdict, pattern: &'a str) -> Self {
        let mut words: Vec<_> =
            pattern.split_whitespace().map(|word| (word != "*").then(|| WildMatch::new(word))).collect();
        words.extend((verdict > Verdict::Allow).then_some(None));
        Self { verdict, pattern, words, whole: WildMatch::new(pattern) }
    }

    /// A wildcard could stretch over a second command, so only the exact line allows all of itself.
    pub fn names_line(&self, line: &str) -> bool {
        match self.verdict {
            Verdict::Allow => self.pattern == line,
            _ => self.pattern.contains(['|', ';', '&', '>']) && self.whole.matches(line),
        }
    }

    /// A rule that tightens is read widely, and one that allows is read narrowly.
    pub fn names(&self, command: &[String]) -> bool {
        let tightens = self.verdict > Verdict::Allow;
        // For each length, whether that much of the pattern fits the words so far.
        let mut fits = self.past_stars((0..=self.words.len()).map(|length| length == 0).collect());
        for (at, word) in command.iter().enumerate() {
            let is_flag_or_value = at > 0 && (word.starts_with('-') || command[at - 1].starts_with('-'));
            let climbs = word.split('/').any(|part| part == "..") && !self.pattern.contains("..");
            let takes = |length: usize| match &self.words[length] {
                Some(pattern) => pattern.matches(word) && (tightens || !climbs),
                None => false,
            };
            let stays = |length: usize| {
                (tightens && is_flag_or_value) || matches!(self.words.get(length), Some(None))
            };
            let next = (0..fits.len()).map(|length| {
                (fits[length] && stays(length)) || (length > 0 && fits[length - 1] && takes(length - 1))
            });
            fits = self.past_stars(next.collect());
        }
        fits[self.words.len()] || (tightens && self.whole.matches(&command.join(" ")))
    }

    fn past_stars(&self, mut fits: Vec<bool>) -> Vec<bool> {
        self.words
            .iter()
            .enumerate()
            .for_each(|(length, word)| fits[length + 1] |= fits[length] && word.is_none());
        fits
    }

    pub fn finding(&self, part: &str) -> Finding {
        let (key, reason) = match self.verdict {
            Verdict::Allow => ("allow", "is allowed by a rule in the config"),
            Verdict::Ask => ("ask", "needs approval by a rule in the config"),
            Verdict::Deny => ("deny", "is denied by a rule in the config"),
        };
        let rule = format!("policy.{key}: {}", self.pattern);
        Finding { verdict: self.verdict, rule, reason: reason.into(), part: part.into() }
    }
}
