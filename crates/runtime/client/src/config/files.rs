//! Reads the files that a configuration comes from, and tells when one of them has changed.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use http::HeaderValue;

use super::settings::bearer;

/// Contents are compared, not times, so it does not matter how a file is replaced.
#[derive(Clone, Default)]
pub struct Files(Vec<File>);

#[derive(Clone, Default)]
struct File {
    path: PathBuf,
    /// `None` while it cannot be read.
    contents: Option<Vec<u8>>,
    /// A pipe can be read only once.
    is_pipe: bool,
    last_token: Option<HeaderValue>,
}

impl Files {
    pub fn read(&mut self, path: &Path) -> io::Result<Vec<u8>> {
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
    pub fn changed(&mut self) -> bool {
        let mut changed = false;
        for file in &mut self.0 {
            changed |= file.contents.clone() != file.read().ok();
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
        if let Some(contents) = self.contents.as_ref().filter(|_| self.is_pipe) {
            return Ok(contents.clone());
        }
        self.contents = None;
        self.is_pipe = !fs::metadata(&self.path)?.is_file();
        Ok(self.contents.insert(fs::read(&self.path)?).clone())
    }
}
