use std::{fs::Metadata, os::unix::fs::MetadataExt};

use sha2::{Digest as _, Sha256};

/// A fingerprint of a sequence of values.
#[derive(Clone, Default)]
pub struct Digest(Sha256);

impl Digest {
    pub fn of(value: impl AsRef<[u8]>) -> String {
        Self::default().add(value).finish()
    }

    pub fn add(&mut self, value: impl AsRef<[u8]>) -> &mut Self {
        let value = value.as_ref();
        self.0.update(value.len().to_le_bytes());
        self.0.update(value);
        self
    }

    /// Stands in for the content of a file that is too large, or too unimportant, to read.
    pub fn add_stamp(&mut self, file: &Metadata) -> &mut Self {
        self.add(format!("{} {} {} {}", file.ino(), file.len(), file.mtime(), file.mtime_nsec()))
    }

    pub fn finish(&self) -> String {
        self.0.clone().finalize().iter().map(|byte| format!("{byte:02x}")).collect()
    }
}
