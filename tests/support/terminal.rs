//! Runs the binary in a pseudo-terminal and reads the screen as a person would see it.

use std::{
    io::{Read, Write},
    sync::mpsc::{self, Receiver},
};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize};

use super::{World, process::DEADLINE, world::AGENTPROXY};

pub struct Terminal {
    child: Box<dyn Child + Send + Sync>,
    master: Box<dyn MasterPty + Send>,
    keyboard: Box<dyn Write + Send>,
    output: Receiver<Vec<u8>>,
    pub parser: vt100::Parser,
}

impl Terminal {
    pub fn start(world: &World, args: &[&str]) -> Self {
        let size = PtySize { rows: 40, cols: 100, ..PtySize::default() };
        let pty = portable_pty::native_pty_system().openpty(size).expect("open a terminal");
        let mut command = CommandBuilder::new(AGENTPROXY);
        command.args(args);
        command.cwd(&world.workspace);
        command.env_clear();
        command.env("TERM", "xterm-256color");
        world.vars.iter().for_each(|(name, value)| command.env(name, value));
        let child = pty.slave.spawn_command(command).expect("start the command");
        let (sender, output) = mpsc::channel();
        let mut screen = pty.master.try_clone_reader().expect("read the terminal");
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = screen.read(&mut buffer) {
                let _ = sender.send(buffer[..length].to_vec());
            }
        });
        let keyboard = pty.master.take_writer().expect("write to the terminal");
        let [rows, columns] = [size.rows, size.cols].map(|count| count.try_into().expect("not zero"));
        Self { child, master: pty.master, keyboard, output, parser: vt100::Parser::new(rows, columns, 0) }
    }

    pub fn screen(&self) -> String {
        self.parser.screen().contents()
    }

    pub fn resize(&mut self, cols: u16, rows: u16) {
        self.master.resize(PtySize { rows, cols, ..PtySize::default() }).expect("resize");
        let [rows, columns] = [rows, cols].map(|count| count.try_into().expect("not zero"));
        self.parser.screen_mut().set_size(rows, columns);
    }

    pub fn pid(&self) -> u32 {
        self.child.process_id().expect("its id")
    }

    /// Whether a shell would find it as it left it.
    pub fn is_restored(&self) -> bool {
        let (screen, modes) = (
            self.parser.screen(),
            format!("{:?}", self.master.get_termios().expect("its modes").local_flags),
        );
        !screen.alternate_screen()
            && !screen.hide_cursor()
            && !screen.bracketed_paste()
            && modes.contains("ICANON")
    }

    pub fn has_colour(&self) -> bool {
        let mut cells =
            (0..24).flat_map(|row| (0..80).filter_map(move |column| self.parser.screen().cell(row, column)));
        cells.any(|cell| cell.fgcolor() != vt100::Color::Default)
    }

    #[track_caller]
    pub fn wait_until_gone(&mut self, text: &str) {
        self.wait_until(&format!("the end of {text}"), |parser| !parser.screen().contents().contains(text));
    }

    /// Types a line once the cursor stands after `invitation`, and returns the screen as it was then.
    #[track_caller]
    pub fn answer(&mut self, invitation: &str, line: &str) -> String {
        let invites = |parser: &vt100::Parser| {
            let (row, column) = parser.screen().cursor_position();
            parser.screen().contents_between(row, 0, row, column).ends_with(&format!("{invitation} › "))
        };
        self.wait_until(invitation, invites);
        let screen = self.screen();
        self.press(&format!("{line}\r"));
        // The echo moves the cursor, so that the next call waits for the next invitation.
        let echo = self.output.recv_timeout(DEADLINE).expect("the echo");
        self.parser.process(&echo);
        screen
    }

    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        self.wait_until(text, |parser| parser.screen().contents().contains(text));
    }

    #[track_caller]
    fn wait_until(&mut self, text: &str, holds: impl Fn(&vt100::Parser) -> bool) {
        let deadline = std::time::Instant::now() + DEADLINE;
        while !holds(&self.parser) {
            match self.output.recv_timeout(deadline.saturating_duration_since(std::time::Instant::now())) {
                Ok(bytes) if std::time::Instant::now() < deadline => self.parser.process(&bytes),
                _ => panic!("`{text}` never appeared on:\n{}", self.screen()),
            }
        }
    }

    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).expect("type");
    }

    /// Waits for the end, and returns the last screen.
    #[track_caller]
    pub fn exits(&mut self, code: u32) -> String {
        super::eventually("the command ends", || self.child.try_wait().is_ok_and(|status| status.is_some()));
        while let Ok(bytes) = self.output.recv_timeout(DEADLINE) {
            self.parser.process(&bytes);
        }
        assert_eq!(self.child.wait().expect("wait").exit_code(), code, "{}", self.screen());
        self.screen()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if self.child.try_wait().is_ok_and(|status| status.is_none()) {
            let _ = self.child.kill();
        }
    }
}
