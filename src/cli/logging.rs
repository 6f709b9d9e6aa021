//! Diagnostics on stderr, which for a host is its log file. Every line is cleaned.

use std::io::{self, Write};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use crate::text::Cleaner;

struct CleanStderr(Cleaner);

impl Write for CleanStderr {
    /// The subscriber writes each record whole.
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        io::stderr()
            .write_all(self.0.clean(&String::from_utf8_lossy(record)).as_bytes())
            .map(|()| record.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn start(level: &str, secrets: &[String]) {
    let cleaner = Cleaner::new(secrets);
    // Only our own records: a library's could hold a header or a body.
    let filter =
        Targets::new().with_target(env!("CARGO_CRATE_NAME"), level.parse().unwrap_or(LevelFilter::INFO));
    let layer = fmt::layer()
        .with_target(false)
        .log_internal_errors(false)
        .with_writer(move || CleanStderr(cleaner.clone()));
    tracing_subscriber::registry().with(layer).with(filter).init();
}
