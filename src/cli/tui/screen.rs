//! The terminal, from taking it over to giving it back.

use std::io::{self, Stdout};

use crossterm::{
    cursor::Show,
    event::{DisableBracketedPaste, EnableBracketedPaste, EventStream},
    execute,
    terminal::{self, EnterAlternateScreen, LeaveAlternateScreen},
};
use ratatui::{Terminal, backend::CrosstermBackend};

/// Dropping it restores the terminal, and stops reading it.
pub struct Screen {
    pub terminal: Terminal<CrosstermBackend<io::BufWriter<Stdout>>>,
    pub input: EventStream,
}

impl Screen {
    pub fn enter() -> io::Result<Self> {
        static HOOK: std::sync::Once = std::sync::Once::new();
        // Before the panic's message, which would else go with the screen.
        HOOK.call_once(|| {
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                restore();
                report(panic);
            }));
        });
        let output = io::BufWriter::with_capacity(64 << 10, io::stdout());
        let screen =
            Self { terminal: Terminal::new(CrosstermBackend::new(output))?, input: EventStream::new() };
        terminal::enable_raw_mode()?;
        execute!(io::stdout(), EnterAlternateScreen, EnableBracketedPaste)?;
        Ok(screen)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // Or ratatui would try it, and print to a terminal that may be gone.
        let _ = self.terminal.show_cursor();
        restore();
    }
}

fn restore() {
    if terminal::is_raw_mode_enabled().unwrap_or_default() {
        let _ = terminal::disable_raw_mode();
        let _ = execute!(io::stdout(), DisableBracketedPaste, LeaveAlternateScreen, Show);
    }
}
