//! The prompt: the argument, stdin and attached files, byte for byte and within the limit.

use std::{
    io::{self, IsTerminal, Read},
    path::Path,
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use tokio::{sync::mpsc, time::timeout};

use super::{context::Context, turn::args::TurnArgs};
use crate::model::{Attachment, Code, Error, MAX_PROMPT_BYTES, Prompt, Result};

const SILENT_PIPE: Duration = Duration::from_secs(3);

/// Stdin, read on a thread because a blocked read cannot be cancelled.
pub struct Stdin(mpsc::Receiver<io::Result<Vec<u8>>>);

impl Stdin {
    fn start() -> Self {
        let (sender, receiver) = mpsc::channel(4);
        std::thread::spawn(move || {
            let mut buffer = vec![0; 64 << 10];
            loop {
                let chunk = match io::stdin().read(&mut buffer) {
                    Ok(0) => return,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    // A parent such as Node.js can hand over a pipe that does not block.
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                        let _ = rustix::event::poll(
                            &mut [rustix::event::PollFd::new(&io::stdin(), rustix::event::PollFlags::IN)],
                            None,
                        );
                        continue;
                    }
                    read => read.map(|length| buffer[..length].to_vec()),
                };
                let failed = chunk.is_err();
                if sender.blocking_send(chunk).is_err() || failed {
                    return;
                }
            }
        });
        Self(receiver)
    }

    /// Ends only if bytes arrive after all.
    pub async fn late_bytes(mut self) {
        if !matches!(self.0.recv().await, Some(Ok(_))) {
            std::future::pending().await
        }
    }
}

/// The prompt, and stdin if it was left out for its silence. `patience` bounds any other silence.
pub async fn read(
    context: &Context<'_>,
    argument: Option<String>,
    args: &TurnArgs,
    patience: Option<Duration>,
) -> Result<(Prompt, Option<Stdin>)> {
    let mut text = argument.unwrap_or_default();
    let mut room = MAX_PROMPT_BYTES.checked_sub(text.len()).ok_or_else(too_large)?;
    let files = args.file.iter().map(|path| attach(path, &mut room)).collect::<Result<_>>()?;
    let mut left_out = None;
    if args.stdin || !(args.no_stdin || io::stdin().is_terminal()) {
        let (mut stdin, mut bytes, mut has_said) = (Stdin::start(), Vec::new(), args.stdin);
        loop {
            let limit = if has_said {
                patience.filter(|_| !args.stdin).unwrap_or(Duration::MAX)
            } else {
                SILENT_PIPE
            };
            match timeout(limit, stdin.0.recv()).await {
                Ok(None) => break,
                Ok(Some(chunk)) => bytes.extend(chunk.map_err(|error| {
                    bad_input(format!("Cannot read stdin: {error}"), "Pass --no-stdin to ignore it.")
                })?),
                Err(_) if has_said => {
                    return Err(bad_input(
                        "Stdin stayed open and silent.",
                        "Close it, or pass --stdin or --no-stdin.",
                    ));
                }
                Err(_) if bytes.is_empty() && !text.is_empty() => {
                    context.progress("Nothing came on stdin for 3s, so it is left out. Use --stdin to wait, or --no-stdin to skip it.");
                    left_out = Some(stdin);
                    break;
                }
                Err(_) => {
                    context.progress("Waiting for stdin to end.");
                    has_said = true;
                }
            }
            if bytes.len() > room {
                return Err(too_large());
            }
        }
        let piped = String::from_utf8(bytes).map_err(|error| {
            let message = format!("Stdin is not UTF-8 text (at byte {}).", error.utf8_error().valid_up_to());
            bad_input(message, "Convert it, for example with iconv. Attach an image or a PDF with --file.")
        })?;
        text = if text.is_empty() || piped.is_empty() { piped + &text } else { format!("{text}\n\n{piped}") };
    }
    if text.trim().is_empty() {
        return Err(bad_input("The prompt is empty.", "Give one on the command line, or pipe it in."));
    }
    Ok((Prompt { text, files }, left_out))
}

fn attach(path: &Path, room: &mut usize) -> Result<Attachment> {
    let mut bytes = Vec::new();
    let read = fs_err::File::open(path).and_then(|file| file.take(*room as u64 + 1).read_to_end(&mut bytes));
    read.map_err(|error| bad_input(error, "Give --file the path of a readable file."))?;
    *room = room.checked_sub(bytes.len()).ok_or_else(too_large)?;
    let mime = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("png") => "image/png",
        Some("jpg" | "jpeg") => "image/jpeg",
        Some("gif") => "image/gif",
        Some("webp") => "image/webp",
        Some("pdf") => "application/pdf",
        _ if str::from_utf8(&bytes).is_ok() && !bytes.contains(&0) => "text/plain",
        _ => {
            let message =
                format!("{} is not UTF-8 text, a PDF or a PNG, JPEG, GIF or WebP image.", path.display());
            return Err(bad_input(message, "Convert it, or name its path in the prompt."));
        }
    };
    let name = path.file_name().unwrap_or_default().to_string_lossy().into();
    Ok(Attachment { name, mime: mime.into(), base64: STANDARD.encode(bytes) })
}

fn bad_input(message: impl std::fmt::Display, next: &str) -> Error {
    Error::new(Code::Usage, message, next)
}

fn too_large() -> Error {
    let message = format!("The prompt and its files are larger than {} MiB.", MAX_PROMPT_BYTES >> 20);
    Error::new(Code::InputTooLarge, message, "Put the data in the workspace and name its path in the prompt.")
}
