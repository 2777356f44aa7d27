//! Whether a command line runs a controller. Upstream's rule is in `k8s.io/controller-manager/app/helper.go`.

use crate::{MANAGER, StockController};

fn words<'a>(command: impl Iterator<Item = &'a str>) -> Vec<String> {
    command.flat_map(str::split_whitespace).map(|word| word.replace(['\'', '"'], "")).collect()
}

fn is_program(word: &str, name: &str) -> bool {
    !word.starts_with('-') && word.rsplit('/').next() == Some(name)
}

/// The words that follow `program` in a container's command and arguments, if they start it.
pub fn arguments<'a>(command: impl Iterator<Item = &'a str>, program: &str) -> Option<Vec<String>> {
    let mut words = words(command).into_iter();
    words.find(|word| is_program(word, program)).map(|_| words.collect())
}

/// `command` is a container's command and arguments. It may start the manager through a wrapper or a shell.
///
/// A command line whose flags come from a variable proves nothing, and gives `None`.
pub(crate) fn runs<'a>(command: impl Iterator<Item = &'a str>, controller: &StockController) -> Option<bool> {
    let words = words(command);
    let start = words.iter().position(|word| is_program(word, MANAGER))?;
    if words[..start].iter().any(|word| is_program(word, "sternpost")) {
        return Some(false);
    }

    let (mut flags, mut choices) = (words[start + 1..].iter(), None::<Vec<&str>>);
    while let Some(flag) = flags.next() {
        let list = match flag.strip_prefix("--controllers") {
            Some("") => flags.next().map(String::as_str),
            Some(rest) => rest.strip_prefix('='),
            None if flag.starts_with('$') => return None,
            None => None,
        };
        match list {
            Some(list) if list.contains('$') => return None,
            Some(list) => choices.get_or_insert_default().extend(list.split(',')),
            None => {}
        }
    }
    let Some(choices) = choices else { return Some(controller.on_by_default) };
    match choices.iter().find(|choice| controller.names.contains(&choice.strip_prefix('-').unwrap_or(choice))) {
        Some(choice) => Some(!choice.starts_with('-')),
        None => Some(controller.on_by_default && choices.contains(&"*")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TTL: StockController =
        StockController { names: &["ttl-controller", "ttl"], on_by_default: true, event_source: "" };

    #[test]
    fn the_first_choice_that_names_a_controller_decides_and_the_wildcard_decides_the_rest() {
        for (flags, by_default, by_name) in [
            ("--v=2", true, false),
            ("--controllers=*,tokencleaner", true, false),
            ("--controllers=*,-ttl", false, false),
            ("--controllers=*,-ttl-after-finished", true, false),
            ("--controllers * --controllers -ttl-controller", false, false),
            ("--controllers=ttl,-ttl-controller", true, true),
            ("--controllers=job", false, false),
            ("--controllers=", false, false),
        ] {
            let runs = |on_by_default| runs([MANAGER, flags].into_iter(), &StockController { on_by_default, ..TTL });
            assert_eq!((runs(true), runs(false)), (Some(by_default), Some(by_name)), "{flags}");
        }
    }

    #[test]
    fn wrappers_are_seen_through_and_what_is_hidden_proves_nothing() {
        let cases: [(&[&str], Option<bool>); 7] = [
            (&["/go-runner", "--log-file=/log/kube-controller-manager", "/bin/kube-controller-manager"], Some(true)),
            (&["sh", "-c", "exec kube-controller-manager --controllers='*,job' >>/log 2>&1"], Some(true)),
            (&["sh", "-c", "exec kube-controller-manager \"--controllers=*,-ttl\""], Some(false)),
            (&["sh", "-c", "exec kube-controller-manager $FLAGS"], None),
            (&[MANAGER, "--controllers=*,$(OFF)"], None),
            (&["/start.sh", "--log-file=/log/kube-controller-manager"], None),
            (&["/sternpost", MANAGER], Some(false)),
        ];
        for (command, expected) in cases {
            assert_eq!(runs(command.iter().copied(), &TTL), expected, "{command:?}");
        }
    }
}
