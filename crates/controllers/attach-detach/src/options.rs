//! The controller's flags.

use crate::planner::Policy;
use std::time::Duration;

#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "attach-detach")]
#[command(next_help_heading = "Attach-detach controller")]
pub struct Options {
    /// Never detach a volume that is in use just because its node has not been ready for a long time
    #[arg(long, value_name = "BOOL", action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value_t = false, default_missing_value = "true")]
    pub disable_force_detach_on_timeout: bool,

    /// Keep a volume in its node's status even if its VolumeAttachment stops saying that it is attached
    #[arg(long, value_name = "BOOL", action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value_t = false, default_missing_value = "true")]
    pub disable_attach_detach_reconcile_sync: bool,

    /// Has no effect: attachments are verified whenever they change
    #[arg(long, value_name = "DURATION", value_parser = parse_sync_period)]
    pub attach_detach_reconcile_sync_period: Option<Duration>,

    /// The feature gate `InTreePluginPortworxUnregister`.
    #[arg(skip)]
    pub portworx_unregistered: bool,
}

fn parse_sync_period(text: &str) -> anyhow::Result<Duration> {
    let period = model::parse_go_duration(text)?;
    anyhow::ensure!(period >= Duration::from_secs(1), "must be at least 1s");
    Ok(period)
}

impl Options {
    pub(crate) fn policy(&self, write_timeout: Duration) -> Policy {
        Policy {
            force_detach: !self.disable_force_detach_on_timeout,
            verify: !self.disable_attach_detach_reconcile_sync,
            write_timeout,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::{Args, FromArgMatches};

    fn parse(flag: &str) -> Result<Options, clap::Error> {
        let matches = Options::augment_args(clap::Command::new("test")).try_get_matches_from(["test", flag])?;
        Options::from_arg_matches(&matches)
    }

    #[test]
    fn each_switch_turns_off_its_own_rule() {
        for (flag, force_detach, verify) in [
            ("--disable-force-detach-on-timeout", false, true),
            ("--disable-force-detach-on-timeout=false", true, true),
            ("--disable-attach-detach-reconcile-sync=true", true, false),
        ] {
            let policy = parse(flag).unwrap().policy(Duration::ZERO);
            assert_eq!((policy.force_detach, policy.verify), (force_detach, verify), "{flag}");
        }
    }

    #[test]
    fn a_sync_period_under_a_second_is_refused() {
        assert!(parse("--attach-detach-reconcile-sync-period=1m0s").is_ok());
        let error = parse("--attach-detach-reconcile-sync-period=999ms").unwrap_err();
        assert!(error.to_string().contains("at least 1s"), "{error}");
    }
}
