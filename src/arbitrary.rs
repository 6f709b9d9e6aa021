//! What the property tests share. `tasks/fuzz` gives them other seeds.

use proptest::{prelude::*, sample::select, test_runner::RngSeed};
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
    let odd = select(
        &["", "项😀", "/a/../b", "@@ -1 +1 @@\n-a\n+项", "2027-01-02T03:04:05Z", "data:;base64,项", "ses_a"]
            [..],
    );
    let leaf = prop_oneof![
        8 => select(words.clone()).prop_map(Value::from),
        2 => odd.prop_map(Value::from),
        1 => select(&[0, 1, 401, u64::MAX][..]).prop_map(Value::from),
        1 => select(&[-1.0, 1e300][..]).prop_map(Value::from),
        1 => any::<bool>().prop_map(Value::from),
    ];
    let object = |values: BoxedStrategy<Value>, size| {
        prop::collection::vec((select(words.clone()), values), size).prop_map(Value::from_iter)
    };
    let inner = [10, 20].into_iter().fold(leaf.clone().boxed(), |below, size| {
        let list = prop::collection::vec(object(below.clone(), size), 0..3).prop_map(Value::from);
        prop_oneof![4 => leaf.clone(), 2 => object(below, size), 1 => list].boxed()
    });
    object(inner, 50)
}
