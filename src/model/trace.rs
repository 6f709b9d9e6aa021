//! Recognises a secret in a text without holding it.

use serde::{Deserialize, Serialize};

use super::{Digest, new_id};

#[derive(Serialize, Deserialize)]
pub struct Trace {
    length: usize,
    /// Spares hashing all but one in 256 places.
    sum: u8,
    salt: String,
    digest: String,
}

fn sum(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0, |sum, byte| sum.wrapping_add(*byte))
}

fn digest(salt: &str, bytes: &[u8]) -> String {
    Digest::default().add(salt).add(bytes).finish()
}

impl Trace {
    pub fn of(secret: &str) -> Self {
        let (bytes, salt) = (secret.as_bytes(), new_id("salt"));
        Self { length: bytes.len(), sum: sum(bytes), digest: digest(&salt, bytes), salt }
    }

    pub fn is_of(&self, secret: &str) -> bool {
        secret.len() == self.length && digest(&self.salt, secret.as_bytes()) == self.digest
    }

    pub fn find_in<'a>(&self, text: &'a str) -> Option<&'a str> {
        let bytes = text.as_bytes();
        let mut rolling = sum(bytes.get(..self.length.checked_sub(1)?)?);
        bytes.windows(self.length).enumerate().find_map(|(at, window)| {
            let whole = rolling.wrapping_add(window[self.length - 1]);
            rolling = whole.wrapping_sub(window[0]);
            (whole == self.sum).then(|| text.get(at..at + self.length))?.filter(|found| self.is_of(found))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::arbitrary::seeded(256))]

        #[test]
        fn a_trace_finds_its_secret_and_nothing_else(before in ".{0,300}", secret in ".{6,40}", after in ".{0,9}") {
            let (trace, text) = (Trace::of(&secret), format!("{before}{secret}{after}"));
            prop_assert_eq!(trace.find_in(&text), Some(secret.as_str()));
            prop_assert_eq!(trace.find_in(&before).is_some(), before.contains(&secret));
        }
    }
}
