//! The standard `process_*` metrics, read from `/proc` at each scrape, and the build's identity.

use std::{env::consts, fmt, fs};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{counter::ConstCounter, gauge::ConstGauge, info::Info},
};

/// Linux reports times in this unit whatever its own tick is.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Debug)]
pub(crate) struct Process;

impl Collector for Process {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut write = |name: &str, help: &str, metric: &dyn EncodeMetric| {
            metric.encode(encoder.encode_descriptor(name, help, None, metric.metric_type())?)
        };
        let platform = format!("{}/{}", consts::OS, consts::ARCH);
        let build = Info::new([("version", env!("CARGO_PKG_VERSION")), ("platform", &platform)]);
        write("sternpost_build", "Always 1; the labels identify the build.", &build)?;

        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let (stat, status) = (read("/proc/self/stat"), read("/proc/self/status"));
        let seconds = |field| Some(stat_field(&stat, field)? / TICKS_PER_SECOND);
        let bytes = |key| Some(number_after(&status, key)? * 1024.0);
        if let Some((user, system)) = seconds(14).zip(seconds(15)) {
            write("process_cpu_seconds", "User and system CPU time.", &ConstCounter::new(user + system))?;
        }
        let started = number_after(&read("/proc/stat"), "btime").zip(seconds(22)).map(|(boot, since)| boot + since);
        let open = fs::read_dir("/proc/self/fd").ok().map(|entries| entries.count() as f64);
        let most_open = number_after(&read("/proc/self/limits"), "Max open files");
        for (name, help, value) in [
            ("process_resident_memory_bytes", "Resident memory.", bytes("VmRSS:")),
            ("process_virtual_memory_bytes", "Virtual memory.", bytes("VmSize:")),
            ("process_start_time_seconds", "When the process started, in Unix time.", started),
            ("process_open_fds", "Open file descriptors.", open),
            ("process_max_fds", "The limit on open file descriptors.", most_open),
        ] {
            if let Some(value) = value {
                write(name, help, &ConstGauge::new(value))?;
            }
        }
        Ok(())
    }
}

/// Fields are numbered as in proc(5). The second, the program's name in parentheses, may hold anything.
fn stat_field(stat: &str, field: usize) -> Option<f64> {
    stat.rsplit_once(')')?.1.split_whitespace().nth(field - 3)?.parse().ok()
}

fn number_after(text: &str, key: &str) -> Option<f64> {
    text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn the_process_describes_itself() {
        let text = crate::encode();
        let value = |name| number_after(&text, name).unwrap_or_else(|| panic!("no {name} in:\n{text}"));
        let age = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() - value("process_start_time_seconds");
        assert!((-2.0..3600.0).contains(&age), "{age}");
        assert!((1e5..value("process_virtual_memory_bytes")).contains(&value("process_resident_memory_bytes")));
        assert!((3.0..value("process_max_fds")).contains(&value("process_open_fds")));
        assert!(value("process_cpu_seconds_total") < 3600.0);
        assert!(text.contains(concat!("sternpost_build_info{version=\"", env!("CARGO_PKG_VERSION"))));
    }
}
