//! The files of a directory.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// Like [`files_under`], for manifests. Fails on what another tool must render first.
pub(crate) fn files(path: &Path) -> Result<Vec<PathBuf>> {
    if path.starts_with("http:") || path.starts_with("https:") {
        bail!("{0} is a URL; fetch it with `curl -L {0} | sternpost what-if -f -`", path.display());
    }
    let files = files_under(path)?;
    let unrendered = files.iter().filter_map(|file| {
        let (what, command) = match file.file_name()?.to_str()? {
            "Chart.yaml" => ("a Helm chart", "helm template"),
            name if KUSTOMIZATIONS.contains(&name) => ("a kustomization", "kubectl kustomize"),
            _ => return None,
        };
        Some((file.parent().filter(|directory| *directory != "").unwrap_or(Path::new(".")), what, command))
    });
    match unrendered.min_by_key(|(directory, ..)| directory.components().count()) {
        Some((directory, what, command)) => {
            bail!("{0} is {what}; render it with `{command} {0} | sternpost what-if -f -`", directory.display())
        }
        None => Ok(files),
    }
}

/// A directory gives its YAML and JSON files at any depth, in order of name. Links to directories are not followed.
pub(crate) fn files_under(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut found = Vec::new();
    for entry in path.read_dir().with_context(|| path.display().to_string())? {
        let entry = entry?;
        let (name, path) = (entry.file_name(), entry.path());
        let ends_with = |known| path.extension().is_some_and(|end| end.eq_ignore_ascii_case(known));
        if name.as_encoded_bytes().starts_with(b".") {
            continue;
        } else if entry.file_type()?.is_dir() {
            found.extend(files_under(&path)?);
        } else if ["yaml", "yml", "json"].into_iter().any(ends_with) || KUSTOMIZATIONS.iter().any(|it| name == *it) {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}
