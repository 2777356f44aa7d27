//! `explain delete`.

mod reach;
mod rehearsal;
mod tree;

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use garbage_collector::Propagation;

use self::rehearsal::Rehearsal;
use crate::cluster::{Inventory, Source, Unread};
use crate::output::{Answer, Format, Warnings, some_of};
use crate::simulation::{self, Index};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// The object, named as for kubectl: deploy/web, or deploy web
    #[arg(value_name = "KIND/NAME")]
    object: String,
    #[arg(hide = true)]
    name: Option<String>,

    /// What becomes of its dependents
    #[arg(long, value_name = "POLICY", default_value = "background")]
    cascade: Cascade,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Cascade {
    #[value(alias = "true")]
    Background,
    Foreground,
    #[value(alias = "false")]
    Orphan,
}

pub(crate) async fn explain(args: &Args, source: &Source, format: Format, warnings: &mut Warnings) -> Result<Answer> {
    let (kind, name) = match (args.object.split_once('/'), &args.name) {
        (Some(parts), None) => parts,
        (None, Some(name)) => (args.object.as_str(), name.as_str()),
        _ => bail!("expected one KIND/NAME, such as deployment/web"),
    };
    let Inventory { named, unread: unlisted, snapshot } = Inventory::read(source, kind, warnings).await?;
    let snapshot = Arc::new(snapshot);
    let candidates = snapshot.objects.of(&named.group, &named.kind);
    let target = source.find(&named.kind.to_lowercase(), name, candidates, |it| it.meta())?;
    ensure!(!target.meta().uid.is_empty(), "{} {} has no UID, so nothing can depend on it", named.kind, target.meta());
    if source.is_dump() {
        let mut kinds: Vec<_> = snapshot.objects.resources().map(|resource| &resource.plural).collect();
        kinds.sort();
        warnings.add(format!("the answer is incomplete unless the dump has every kind; it has {}", some_of(kinds)));
    }
    let propagation = match args.cascade {
        Cascade::Background => Propagation::Background,
        Cascade::Foreground => Propagation::Foreground,
        Cascade::Orphan => Propagation::Orphan,
    };
    let rehearsal = simulation::run(async || Rehearsal::run(&Index::new(&snapshot), target, propagation).await)?;
    rehearsal.webhook_warning.iter().for_each(|warning| warnings.add(warning));
    let unread: Vec<_> = unlisted.iter().map(|unread| unread.name.clone()).collect();
    if !unread.is_empty() {
        warnings.add(format!("the answer is incomplete: cannot read {}", some_of(&unread)));
    }
    let decides = |unread: &&Unread| unread.only_as_owner.as_ref().is_none_or(|owner| rehearsal.refers_to(owner));
    let deciding = some_of(unlisted.iter().filter(decides).map(|unread| &unread.name));
    let gap = (!deciding.is_empty()).then(|| format!("cannot tell all that the delete would do without {deciding}"));
    Ok(tree::answer(&rehearsal, !source.is_dump() && unread.is_empty(), &unread, format).with_gap(gap))
}
