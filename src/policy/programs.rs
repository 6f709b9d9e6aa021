//! What one command does that matters later: what it runs in turn, prints, writes or changes.

use super::{
    arguments::{Arguments, Runs},
    paths::absolute,
    shell::{Kind, Shell},
    words::{DOWNLOADED, FOUND, UNKNOWN, with_escapes},
};

impl Shell<'_> {
    /// Reports the command and all that it runs, and returns what it would print.
    pub fn run(&mut self, mut words: Vec<String>, input: &str, source: &str) -> String {
        // An unset variable, as in `$SUDO reboot`, is no word at all.
        words.drain(..words.iter().take_while(|word| word.chars().eq([UNKNOWN])).count());
        let Some(path) = words.first().cloned() else { return String::new() };
        words[0] = path.rsplit('/').next().unwrap_or_default().replace(UNKNOWN, "").to_lowercase();
        if path.starts_with("/etc/init.d/") {
            words.insert(0, "service".into());
        }
        if words[0] == "rm" && words.iter().any(|word| word.contains(FOUND)) {
            words.insert(1, "-r".into());
        }
        self.nested(source, |shell| {
            shell.spend(input.len() + words.iter().map(|word| word.len() + 64).sum::<usize>());
            shell.act(Kind::Run, &words, input, source);
            let own_file = if path.contains('/') { shell.file(&path) } else { String::new() };
            if path.starts_with(DOWNLOADED) || own_file.starts_with(DOWNLOADED) {
                shell.act(Kind::Download, &[], "", source);
            } else if own_file
                .lines()
                .next()
                .is_some_and(|first| first.starts_with("#!") && first.ends_with("sh"))
            {
                return shell.subshell(|shell| shell.script(&own_file, input));
            }
            let arguments = Arguments::of(&words);
            match arguments.program.runs {
                Some(_) if arguments.has(&arguments.program.inert) => UNKNOWN.into(),
                Some(runs) if matches!(&*words[0], "eval" | "source" | "." | "command" | "builtin") => {
                    shell.launch(runs, &words[0], &arguments, input, source)
                }
                Some(runs) => {
                    shell.subshell(|shell| shell.launch(runs, &words[0], &arguments, input, source))
                }
                None => shell.effect(&words, &arguments, input, source),
            }
        })
    }

    fn launch(&mut self, runs: Runs, name: &str, arguments: &Arguments, input: &str, source: &str) -> String {
        let Arguments { program, operands, .. } = arguments;
        arguments.value(&program.chdir).inspect(|folder| self.change_directory(folder));
        let reads_input =
            arguments.has(&["-s"]) || operands.first().is_none_or(|file| matches!(*file, "-" | "/dev/stdin"));
        let (code, input) = match (arguments.value(&program.code), runs) {
            (Some(code), _) => (code.into(), input),
            (None, Runs::Command) if name == "xargs" => return self.xargs(arguments, input, source),
            (None, Runs::Command) => {
                let settings = operands.iter().map_while(|word| word.split_once('='));
                let set = settings.map(|(name, value)| self.assign(name, value.into())).count();
                // `sudo -s` alone is a shell.
                let shell = (set == operands.len() && arguments.has(&["-s", "-i"])).then_some("sh");
                return self.run(
                    operands[set..].iter().copied().chain(shell).map(String::from).collect(),
                    input,
                    source,
                );
            }
            (None, Runs::Script) if !operands.is_empty() => (operands.join(" "), input),
            (None, Runs::Shell) if arguments.has(&["-c"]) => {
                let given = operands.iter().skip(1).enumerate();
                given.for_each(|(number, value)| self.assign(&number.to_string(), (*value).into()));
                self.assign("@", operands.get(2..).unwrap_or_default().join(" "));
                (operands.first().copied().unwrap_or_default().into(), input)
            }
            (None, _) if reads_input => (input.into(), ""),
            (None, _) => (self.file(operands[0]), input),
        };
        if code.trim_start().starts_with(DOWNLOADED) {
            self.act(Kind::Download, &[], "", source);
        } else if runs != Runs::Other {
            return self.script(&code, input);
        }
        UNKNOWN.into()
    }

    fn xargs(&mut self, arguments: &Arguments, input: &str, source: &str) -> String {
        let command = arguments.operands.iter().copied();
        let placeholder =
            arguments.value(&["-I", "-J"]).or(arguments.has(&["-i", "--replace"]).then_some("{}"));
        match placeholder.filter(|placeholder| !placeholder.is_empty() && !input.is_empty()) {
            Some(placeholder) => self.for_each(input.lines(), command, placeholder, source),
            None => self.run(command.chain(input.split_whitespace()).map(String::from).collect(), "", source),
        }
    }

    fn for_each<'w>(
        &mut self,
        items: impl Iterator<Item = &'w str>,
        command: impl Iterator<Item = &'w str> + Clone,
        placeholder: &str,
        source: &str,
    ) -> String {
        let places: usize = command.clone().map(|word| 1 + word.matches(placeholder).count()).sum();
        let mut printed = String::new();
        for item in items {
            let has_work_left = self.spend(places * item.len());
            printed += &self.nested(source, |shell| {
                shell.run(command.clone().map(|word| word.replace(placeholder, item)).collect(), "", source)
            });
            if !has_work_left {
                break;
            }
        }
        printed
    }

    fn find(&mut self, words: &[String], source: &str) -> String {
        let words = || words.iter().skip(1).map(String::as_str);
        let roots = words()
            .skip_while(|word| matches!(*word, "-H" | "-L" | "-P"))
            .take_while(|word| !word.starts_with(['-', '(', '!']));
        let mut found: Vec<_> = roots.map(|root| format!("{root}/{FOUND}")).collect();
        found.extend(found.is_empty().then(|| format!("./{FOUND}")));
        let mut tests =
            words().take_while(|word| !matches!(*word, "-delete" | "-exec" | "-execdir" | "-ok" | "-print0"));
        let is_filter = |word: &str| word.starts_with('-') && !word.ends_with("depth");
        let spares_git = words().any(|word| matches!(word, "-not" | "!" | "-prune"));
        if !tests.clone().any(is_filter) || (tests.any(|word| word == ".git") && !spares_git) {
            found.extend(found.clone().iter().map(|path| path.replace(FOUND, ".git")));
        }
        let mut rest = words();
        while let Some(word) = rest.next() {
            let command: Vec<_> = match word {
                "-delete" => vec!["rm", "-r", "{}"],
                "-exec" | "-execdir" | "-ok" => {
                    rest.by_ref().take_while(|word| !matches!(*word, ";" | "+")).collect()
                }
                _ => continue,
            };
            self.for_each(found.iter().map(String::as_str), command.into_iter(), "{}", source);
        }
        found.join("\n") + "\n"
    }

    fn download(&mut self, name: &str, arguments: &Arguments, source: &str) -> String {
        let url = arguments.operands.last().and_then(|url| url.split('?').next()?.rsplit('/').next());
        let file = match name {
            "wget" => arguments.value(&["-O", "--output-document"]).or(url),
            _ => arguments
                .value(&["-o", "--output"])
                .or(url.filter(|_| arguments.has(&["-O", "--remote-name"]))),
        };
        match file.filter(|file| !matches!(*file, "-" | "/dev/stdout")) {
            Some(file) => self.write(file, &DOWNLOADED.to_string(), false, source),
            None => return DOWNLOADED.into(),
        }
        String::new()
    }

    fn effect(&mut self, words: &[String], arguments: &Arguments, input: &str, source: &str) -> String {
        let somewhere_here = format!("./{UNKNOWN}\n");
        match (words[0].as_str(), arguments.operands.as_slice()) {
            ("cd", []) => self.change_directory(&self.with_home("~")),
            ("cd", ["-"]) | ("popd", _) => {
                let before = self.variable("OLDPWD").unwrap_or(".").to_owned();
                self.change_directory(&before);
            }
            ("cd" | "pushd", [to, ..]) => self.change_directory(to),
            ("read", names) => {
                // Of several lines, one that starts elsewhere says the most.
                let line = input
                    .lines()
                    .max_by_key(|line| line.starts_with(['/', UNKNOWN]) || line.starts_with(".."));
                self.spend(names.len() * input.len());
                names
                    .iter()
                    .take(64)
                    .for_each(|name| self.assign(name, line.map_or(UNKNOWN.into(), String::from)));
            }
            ("trap", [script, ..]) => drop(self.subshell(|shell| shell.script(script, ""))),
            ("cp" | "mv" | "install", [.., from, to]) => {
                let content = self.file(from);
                self.write(to, &content, false, source);
            }
            ("dd", settings) => {
                let files = settings.iter().filter_map(|setting| setting.strip_prefix("of="));
                files.for_each(|file| self.write(file, input, false, source));
            }
            ("tee", files) => {
                files.iter().for_each(|file| self.write(file, input, arguments.has(&["-a"]), source));
                return input.into();
            }
            ("rsync", [.., to])
                if words.iter().any(|word| word.starts_with("--delete")) && !to.contains(':') =>
            {
                self.run(vec!["rm".into(), format!("{to}/{FOUND}")], "", source);
            }
            ("ls", []) if arguments.has(&["-a", "-A"]) => return somewhere_here + ".*\n",
            ("find", _) => return self.find(words, source),
            (name @ ("curl" | "wget"), _) => return self.download(name, arguments, source),
            ("base64", _) if arguments.has(&["-d", "-D", "--decode"]) => return DOWNLOADED.into(),
            ("echo", _) => {
                let said = words[1..].iter().skip_while(|word| matches!(word.as_str(), "-n" | "-e" | "-ne"));
                return with_escapes(&said.map(String::as_str).collect::<Vec<_>>().join(" ")) + "\n";
            }
            ("printf", [format]) => return with_escapes(format),
            ("printf", [_, values @ ..]) => return values.join("\n") + "\n",
            ("pwd", _) => return self.cwd.clone(),
            ("mktemp", _) => return "/tmp/made".into(),
            ("realpath" | "readlink", [path]) => {
                return absolute(path, &self.cwd)
                    .map_or(UNKNOWN.into(), |path| path.to_string_lossy().into());
            }
            ("dirname", [path]) if !path.starts_with(UNKNOWN) => {
                return path.rsplit_once('/').map_or(".".into(), |(folder, _)| format!("{folder}/"));
            }
            ("git", ["rev-parse"]) if arguments.has(&["--show-toplevel"]) => {
                return self.place.repository().to_string_lossy().into();
            }
            ("git", ["ls-files" | "diff", ..]) | ("ls", []) | ("basename", _) => return somewhere_here,
            ("ls", paths) => return paths.iter().map(|path| format!("{path}/{UNKNOWN}\n")).collect(),
            ("cat", files) if files.iter().any(|file| *file != "-") => {
                return files.iter().map(|file| self.file(file)).collect();
            }
            // What it leaves out of a listing is most often `.git`.
            ("grep", _) if arguments.has(&["-v"]) && !input.is_empty() => {
                return input.replace("\n.*\n", "\n");
            }
            ("cat" | "grep" | "sort" | "uniq" | "head" | "tail", _) if !input.is_empty() => {
                return input.into();
            }
            _ => return if input.contains(DOWNLOADED) { DOWNLOADED } else { UNKNOWN }.into(),
        }
        String::new()
    }
}
