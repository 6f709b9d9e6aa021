use proptest::prelude::*;

use super::*;

fn filler(length: usize) -> String {
    "aB3dE6gH9".chars().cycle().take(length).collect()
}

/// One sample per shape: the text before the secret, the secret, the text after it.
fn samples() -> Vec<(String, String, String)> {
    let (upper, hex) = (filler(58).to_uppercase(), "0a1b2c3d".repeat(8));
    let prefixes = "sk-ant- sk-proj- sk- sk_live_ whsec_ ghp_ github_pat_ glpat- AIza ya29. GOCSPX- xoxb- \
        hooks.slack.com/services/ npm_ pypi-AgE hf_ gsk_ xai- pplx- nvapi- dckr_pat_ hvs.";
    let pem = |edge: &str| format!("-----{edge} RSA PRIVATE KEY-----");
    let tokens = prefixes.split_whitespace().map(|prefix| format!("{prefix}{}", filler(48))).chain([
        format!("AKIA{}", &upper[..16]),
        format!("dop_v1_{hex}"),
        format!("shpat_{}", &hex[..32]),
        format!("SG.{}.{}", filler(22), filler(43)),
        format!("AGE-SECRET-KEY-1{upper}"),
        format!("eyJ{0}.eyJ{0}.{0}", filler(20)),
        format!("{}\n{1}\n{1}\nQQ==\n{2}", pem("BEGIN"), filler(64), pem("END")),
        format!("{}\\n{}\\n{}", pem("BEGIN"), filler(64), pem("END")),
        format!("{}\n{}", pem("BEGIN"), filler(64)),
        format!("{}\n2: {1}\n3: QQ==\n4: {2}", pem("BEGIN"), filler(64), pem("END")),
        format!(
            "{}\n     2\t{1}\nid/key.pem-3-{1}\n  Line 4: {1}\n-{1}\n# {2}",
            pem("BEGIN"),
            filler(64),
            pem("END")
        ),
        format!("{}\\n\" +\n  \"{}\\n\" +\n  \"{}", pem("BEGIN"), filler(64), pem("END")),
    ]);
    let labelled = [
        ("postgres://app:", format!("p@{}é", filler(5)), "@db/app"),
        ("Authorization: Basic ", filler(12), "\n"),
        ("send Bearer ", filler(30), " along"),
        ("aws_secret_access_key = ", "aB/".repeat(13) + "c", "\n"),
        ("http://h/?auth_token=", filler(20), "&x=1"),
        ("DB_PASSWORD=", filler(7), "\n"),
        ("{\"apiKey\": \"", filler(9), "\"}"),
        ("client_secret: ", filler(24), "\n"),
    ];
    let tokens = tokens.map(|token| ("用 ", token, " here."));
    tokens.chain(labelled).map(|(before, secret, after)| (before.into(), secret, after.into())).collect()
}

fn streamed<'a>(cleaner: &Cleaner, pieces: impl IntoIterator<Item = &'a str>) -> String {
    let mut stream = cleaner.stream();
    let text: String = pieces.into_iter().map(|piece| stream.push(piece).0).collect();
    text + &stream.finish()
}

#[test]
fn every_shape_is_masked_wherever_it_is_split() {
    let known = format!("known \"{}", filler(5));
    let cleaner = Cleaner::new([&known]);
    for (before, secret, after) in samples().into_iter().chain([("x".into(), known.clone(), "y".into())]) {
        let text = format!("{before}{secret}{after}");
        for (at, _) in text.char_indices() {
            assert_eq!(
                streamed(&cleaner, [&text[..at], &text[at..]]),
                format!("{before}{MASK}{after}"),
                "{at}"
            );
        }
    }
}

#[test]
fn ordinary_code_and_prose_are_unchanged() {
    let text = "password: String,\nMAX_TOKENS=100\nlet token = next_token_v2_from_input();\n\
        commit 9fceb02d0ae598e95dc970b74767f19372d61af8 id 123e4567-e89b-12d3-a456-426614174000\n\
        task-management-system-for-everyone risk-assessment sk-learn http://localhost:8080/a@b\n\
        API_KEY=$OTHER_KEY1 API_KEY=your_key_here postgres://app:${DB_PASS}@db Authorization: Bearer YOUR_TOKEN\n\
        It starts with -----BEGIN PRIVATE KEY----- and so on.\nall:\n\tcc -o a a.c 👨‍👩‍👧 项目 «é»\n";
    assert_eq!(&*Cleaner::new([]).clean(text), text);
}

#[test]
fn a_known_value_is_masked_in_its_encoded_forms() {
    let cleaner = Cleaner::new([&"p\"ss w/rd".to_owned()]);
    for form in ["p\\\"ss w/rd", "p%22ss%20w%2Frd", "cCJzcyB3L3Jk", "p\"ss \x1b[1mw/\u{200b}rd"] {
        assert_eq!(&*cleaner.clean(form), MASK);
    }
}

#[test]
fn text_is_held_only_while_it_could_be_a_secret() {
    let mut stream = Cleaner::new([]).stream();
    assert_eq!(&*stream.push("Hello, world. "), "Hello, world. ");
    assert_eq!(&*stream.push("Try ghp_abc"), "Try ");
    assert_eq!(&*stream.push(" now!"), "ghp_abc now!");
}

#[test]
fn escapes_go_and_tabs_stay() {
    for (text, expected) in [
        ("a\x1b[31mb\x1b[0m\tc\r\n", "ab\tc\n"),
        ("a\x1b]0;标题\x07b\x1b]8;;http://x\x1b\\c", "abc"),
        ("a\u{9b}2Jb\u{9d}0;t\u{9c}c", "abc"),
        ("a\x1b]0;never ends\nb", "a\nb"),
        ("a\x1bPq#0\x1b\\b\x1b(Bc\x1b项", "abc项"),
        ("a\u{202e}b\x7f\x08\0c\x1b[3", "abc"),
    ] {
        assert_eq!(sanitise(text), expected);
    }
}

#[test]
fn a_line_is_cut_after_redaction() {
    let cleaner = Cleaner::new([]);
    assert_eq!(&*cleaner.line(&format!("use\n ghp_{} and more", filler(36)), 17), "use [REDACTED] a…");
    assert_eq!(&*cleaner.line(" exact ", 5), "exact");
}

#[test]
fn secret_variables_are_told_from_settings() {
    for name in ["OPENAI_API_KEY", "apiKey", "x-api-key", "PGPASSWORD", "MYSQL_PWD", "GH_TOKEN_2", "DB_PASS"]
    {
        assert!(secrets::is_secret_name(name), "{name}");
    }
    for name in ["PWD", "MAX_TOKENS", "SSH_AUTH_SOCK", "TOKEN_FILE", "GIT_AUTHOR_NAME", "KEYBOARD", "PATH"] {
        assert!(!secrets::is_secret_name(name), "{name}");
    }
    assert_eq!(secrets::in_value("DB", "postgres://u:a%40bcdef@h/d").as_deref(), Some("a@bcdef"));
    for (name, value) in [("SORT_KEY", "created_at"), ("TOKEN_LIMIT", "100000"), ("CACHE_KEY", "report")] {
        assert_eq!(secrets::in_value(name, value), None);
        assert_eq!(secrets::in_value("DB_PASSWORD", value).as_deref(), Some(value));
        assert_eq!(secrets::in_value(name, &filler(9)), Some(filler(9)));
    }
    assert_eq!(secrets::in_value("apiKey", "ollama"), None);
}

fn fragment() -> impl Strategy<Value = String> {
    let mut parts: Vec<String> = samples().into_iter().flat_map(<[String; 3]>::from).collect();
    let noise = "\x1b|\x1b[|\x1b]|\x1bP|\x1b\\|\u{9b}|\x07|\x18|31m|\n|\t| |sk-|://|:|@|abab|ab|token=|\"";
    parts.extend(noise.split('|').cycle().take(100).map(String::from));
    prop_oneof![4 => proptest::sample::select(parts), 1 => ".{0,6}"]
}

proptest! {
    #![proptest_config(crate::arbitrary::seeded(2000))]

    #[test]
    fn chunking_never_changes_the_result(
        fragments in proptest::collection::vec(fragment(), 0..16),
        sizes in proptest::collection::vec(1..24usize, 1..8),
    ) {
        let cleaner = Cleaner::new([&"ababab".to_owned()]);
        let text = fragments.concat();
        let mut rest = text.as_str();
        let pieces = sizes.iter().cycle().map_while(|&size| {
            let piece;
            (piece, rest) = rest.split_at(rest.ceil_char_boundary(size));
            Some(piece).filter(|piece| !piece.is_empty())
        });
        let whole = cleaner.clean(&text);
        prop_assert_eq!(streamed(&cleaner, pieces), &*whole);
        prop_assert!(!whole.contains("ababab"));
        prop_assert!(!whole.contains(|c: char| c.is_control() && c != '\n' && c != '\t'));
    }
}
