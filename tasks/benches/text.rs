//! Sanitising and redacting, on everyday text and on text made to look almost like secrets.

use std::time::Instant;

use agentproxy::Cleaner;

use crate::support::{Agent, world::random_text};

const MEGABYTES: usize = 20;

/// Each is repeated to the size that is wanted.
pub fn samples() -> [(&'static str, String); 9] {
    [
        ("source code", include_str!("../../src/service/turn/report.rs").into()),
        ("prose", include_str!("../../docs/security.md").into()),
        ("Chinese", "测试现在通过了，文档也已经更新完毕。请查看下面的改动 ✅\n".into()),
        (
            "a log in colour",
            "\x1b[32m✓\x1b[0m test checkout::total passed in \x1b[1m12ms\x1b[0m (worker 3 of 8)\r\n".into(),
        ),
        ("tokens cut short", "sk-ant-short ghp_123 AKIA12 eyJabcdefghij.eyJ xoxb-1 github_pat_x ".into()),
        ("names of secrets", "password: String, token = next_token_in_the_stream; Bearer word ".into()),
        ("URLs with no password", "https://user:8080/a?token=x ://a:b ".into()),
        ("one endless word", "eyJ".into()),
        ("private keys with no body", format!("-----BEGIN {} KEY----- \n # \n", "PRIVATE")),
    ]
}

pub fn run(_: Agent) {
    let known: Vec<_> = (0..20).map(|_| random_text()).collect();
    let cleaner = Cleaner::new(&known);
    println!(
        "\nMB/s with 20 known secrets (best of 3): whole, at a tenth of the size, in pieces of 4 KB and of 16 bytes"
    );
    for (name, sample) in samples() {
        let text = sample.repeat(MEGABYTES * 1_000_000 / sample.len());
        let tenth = &text[..text.floor_char_boundary(text.len() / 10)];
        let speed = |text: &str, clean: &dyn Fn(&str) -> usize| {
            let time = |_| {
                let began = Instant::now();
                std::hint::black_box(clean(text));
                began.elapsed()
            };
            text.len() as f64 / 1e6 / (0..3).map(time).min().unwrap_or_default().as_secs_f64()
        };
        let in_pieces = |mut text: &str, size| {
            let (mut stream, mut length) = (cleaner.stream(), 0);
            while !text.is_empty() {
                let piece;
                (piece, text) = text.split_at(text.ceil_char_boundary(size));
                length += stream.push(piece).len();
            }
            length + stream.finish().len()
        };
        let speeds = [
            speed(&text, &|text| cleaner.clean(text).len()),
            speed(tenth, &|text| cleaner.clean(text).len()),
            speed(&text, &|text| in_pieces(text, 4096)),
            speed(tenth, &|text| in_pieces(text, 16)),
        ];
        println!("  {name:<28}{}", speeds.map(|speed| format!("{speed:>8.0}")).concat());
    }
}
