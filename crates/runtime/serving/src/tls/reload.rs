//! A value that follows its files.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use client::{Files, lock};
use tokio::time::Instant;

const FRESH_FOR: Duration = Duration::from_secs(1);

/// Given the first file's name and every file's contents.
type Parse<T> = fn(&str, &[Vec<u8>]) -> Result<T>;

/// While the files are missing or invalid, as they are halfway through a renewal, the last good value stays.
pub(crate) struct Reloading<T> {
    paths: Vec<PathBuf>,
    parse: Parse<T>,
    state: Mutex<State<T>>,
}

struct State<T> {
    value: Arc<T>,
    files: Files,
    read_at: Instant,
}

impl<T> Reloading<T> {
    pub(crate) fn new(paths: &[&Path], parse: Parse<T>) -> Result<Self> {
        let paths: Vec<_> = paths.iter().map(PathBuf::from).collect();
        let mut files = Files::default();
        let contents = read(&mut files, &paths)?;
        let value = Arc::new(parse(&name(&paths[..1]), &contents).with_context(|| name(&paths))?);
        Ok(Self { paths, parse, state: Mutex::new(State { value, files, read_at: Instant::now() }) })
    }

    pub(crate) fn current(&self) -> Arc<T> {
        let mut state = lock(&self.state);
        if state.read_at.elapsed() < FRESH_FOR {
            return state.value.clone();
        }
        state.read_at = Instant::now();
        if state.files.changed() {
            match read(&mut state.files, &self.paths)
                .and_then(|contents| (self.parse)(&name(&self.paths[..1]), &contents))
            {
                Ok(value) => {
                    state.value = Arc::new(value);
                    tracing::info!("reloaded {}", name(&self.paths));
                }
                Err(error) => tracing::warn!("keeping the last good {}: {error:#}", name(&self.paths)),
            }
        }
        state.value.clone()
    }
}

fn read(files: &mut Files, paths: &[PathBuf]) -> Result<Vec<Vec<u8>>> {
    let read = |path: &PathBuf| {
        let bytes = files.read(path).with_context(|| format!("cannot read {}", path.display()))?;
        // A byte order mark would hide the first certificate of a bundle.
        Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
    };
    paths.iter().map(read).collect()
}

fn name(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(" and ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_good_file_replaces_the_value() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("number");
        std::fs::write(&path, "\u{feff}1").unwrap();
        let number = Reloading::<u8>::new(&[&path], |_, files| Ok(str::from_utf8(&files[0])?.parse()?)).unwrap();
        for (contents, expected) in [(Some("2"), 2), (Some(""), 2), (None, 2), (Some("3"), 3)] {
            contents.map_or_else(|| std::fs::remove_file(&path), |text| std::fs::write(&path, text)).unwrap();
            tokio::time::advance(FRESH_FOR).await;
            assert_eq!(*number.current(), expected);
        }
    }
}
