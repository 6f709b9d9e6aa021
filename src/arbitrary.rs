//! What the property tests share. `tasks/fuzz` gives them other seeds.

use proptest::{
    prelude::*,
    test_runner::{RngSeed, TestRng},
};
use serde_json::Value;

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

/// An object whose keys and texts are the string literals in `sources`, so that it gets deep into their code.
pub fn json_for(sources: &[&'static str]) -> impl Strategy<Value = Value> + use<> {
    let literals = sources.iter().flat_map(|source| source.split('"'));
    let is_word = |text: &&str| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_/$.-".contains(c))
    };
    let words: Vec<_> = literals.filter(is_word).collect();
    Just(()).prop_perturb(move |(), mut random| object(&words, &[50, 20, 10], &mut random))
}

/// `sizes` has the number of fields at each depth.
fn object(words: &[&str], sizes: &[usize], random: &mut TestRng) -> Value {
    const ODD: [&str; 7] =
        ["", "项😀", "/a/../b", "@@ -1 +1 @@\n-a\n+项", "2027-01-02T03:04:05Z", "data:;base64,项", "ses_a"];
    let Some((size, deeper)) = sizes.split_first() else { return Value::Null };
    let field = |_| {
        let [kind, key, word] = [20, words.len(), words.len()].map(|count| random.random_range(0..count));
        let value = match kind {
            0..4 => object(words, deeper, random),
            4..6 => (0..word % 3).map(|_| object(words, deeper, random)).collect(),
            6..8 => ODD[word % ODD.len()].into(),
            8 => [0, 1, 401, u64::MAX][word % 4].into(),
            9 => [-1.0, 1e300][word % 2].into(),
            10 => (word % 2 == 0).into(),
            _ => words[word].into(),
        };
        (words[key], value)
    };
    (0..*size).map(field).collect()
}
