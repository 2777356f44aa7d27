//! The containers' logs that `kubectl cluster-info dump` prints between its lists.

use std::io::{BufRead, Error, Result};

const START: &[u8] = b"==== START logs for container ";
const END: &[u8] = b"==== END logs for container ";

/// If `first` is the line that starts a log, reads the rest of that log, and says how many lines it had in all.
pub(super) fn skip(first: &[u8], text: &mut dyn BufRead) -> Result<Option<usize>> {
    let Some(container) = first.strip_prefix(START) else { return Ok(None) };
    // A log need not end its last line, and may hold anything, such as another dump.
    let (end, mut line, mut lines) = ([END, container.trim_ascii_end()].concat(), Vec::new(), 1);
    while !line.trim_ascii_end().ends_with(&end) {
        line.clear();
        if text.read_until(b'\n', &mut line)? == 0 {
            return Err(Error::other("a container's log has no end; was the file cut short?"));
        }
        lines += 1;
    }
    Ok(Some(lines))
}
