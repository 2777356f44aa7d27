//! Reads the files that a configuration comes from, and tells when one of them has changed.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use http::HeaderValue;

use super::settings::bearer;

/// A file's inode, size and time of change. `None` while it is missing.
type Stamp = Option<(u64, u64, i64, i64)>;

#[derive(Clone, Default)]
pub(super) struct Files(Vec<File>);

#[derive(Clone, Default)]
struct File {
    path: PathBuf,
    stamp: Stamp,
    /// A pipe can be read only once.
    piped: Option<Vec<u8>>,
    last_token: Option<HeaderValue>,
}

impl Files {
    pub(super) fn read(&mut self, path: &Path) -> io::Result<Vec<u8>> {
        self.entry(path).read()
    }

    /// While the file is missing or empty, as it may be halfway through a rotation, its last token stays.
    pub(super) fn read_token(&mut self, path: &Path) -> Result<HeaderValue> {
        let (file, name) = (self.entry(path), path.display());
        let token = file.read().with_context(|| format!("token file {name}")).and_then(|token| {
            bearer(&String::from_utf8_lossy(&token)).with_context(|| format!("token file {name} does not hold a token"))
        });
        match (token, &file.last_token) {
            (Err(error), Some(last)) => {
                tracing::warn!("keeping the last token: {error:#}");
                Ok(last.clone())
            }
            (token, _) => Ok(file.last_token.insert(token?).clone()),
        }
    }

    /// Whether any has changed since it was read, or since the last call.
    pub(super) fn changed(&mut self) -> bool {
        let mut changed = false;
        for file in self.0.iter_mut().filter(|file| file.piped.is_none()) {
            let before = std::mem::replace(&mut file.stamp, stamp(&file.path));
            changed |= before != file.stamp;
        }
        changed
    }

    fn entry(&mut self, path: &Path) -> &mut File {
        let known = self.0.iter().position(|file| file.path == path);
        let index = known.unwrap_or_else(|| {
            self.0.push(File { path: path.into(), ..File::default() });
            self.0.len() - 1
        });
        &mut self.0[index]
    }
}

impl File {
    fn read(&mut self) -> io::Result<Vec<u8>> {
        if let Some(contents) = &self.piped {
            return Ok(contents.clone());
        }
        // Taken first, so that no change during the read is missed.
        self.stamp = stamp(&self.path);
        let is_regular = fs::metadata(&self.path)?.is_file();
        let contents = fs::read(&self.path)?;
        self.piped = (!is_regular).then(|| contents.clone());
        Ok(contents)
    }
}

fn stamp(path: &Path) -> Stamp {
    fs::metadata(path).ok().map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}
