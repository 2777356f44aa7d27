//! A collector process beside the cluster, with every delay and failure chosen by a seed.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use fastrand::Rng;
use garbage_collector::{
    Change, Collector, Ledger, Live, ObjectId, Phase, Reply, Request, Round, Scope, Step, Task, Verb,
};

use crate::cluster::{Cluster, KINDS, Key, Objects, apply, key_of, resource};

const WORKERS: usize = 4;

/// A safeguard to take away.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Removed {
    VersionPrecondition,
    BothPreconditions,
    /// Reads are answered from the watches.
    LiveReads,
    /// A failed read passes for NotFound.
    ProofOfAbsence,
    CatchUp,
    ForegroundCatchUp,
    /// A restart forgets the ledger.
    Ledger,
}

#[derive(Default)]
struct Watch {
    /// The next position in the history; `None` before the first list.
    position: Option<usize>,
    broken: bool,
}

struct Call {
    id: ObjectId,
    request: Request,
    task: Task,
    reply: Option<Reply>,
}

/// Everything that a restart loses.
#[derive(Default)]
struct Process {
    collector: Collector,
    watches: [Watch; KINDS.len()],
    cache: Objects,
    due: BTreeSet<ObjectId>,
    delayed: BTreeSet<ObjectId>,
    calls: Vec<Call>,
    /// A round, or none if only the ledger is being settled, and the position that the watches must reach.
    catching_up: Option<(Option<Round>, usize)>,
    /// The same for a round of foreground deletions.
    foreground: Option<(Round, usize)>,
}

pub(crate) struct World {
    rng: Rng,
    removed: Option<Removed>,
    faulty: bool,
    pub(crate) cluster: Cluster,
    ledger: Ledger,
    pub(crate) recorded: usize,
    process: Process,
    /// Requests of dead processes, still on their way.
    strays: Vec<Request>,
}

impl World {
    pub(crate) fn run(seed: u64, removed: Option<Removed>) -> Result<Self, String> {
        let (cluster, ledger, process, strays) = <_>::default();
        let rng = Rng::with_seed(seed);
        let mut world = Self { rng, removed, faulty: true, cluster, ledger, recorded: 0, process, strays };
        world.restart();
        for _ in 0..1500 {
            world.step()?;
        }
        world.quiesce()?;
        world.judge_rest().map(|()| world)
    }

    fn step(&mut self) -> Result<(), String> {
        let kind = self.rng.usize(..KINDS.len());
        match self.rng.u16(..1000) {
            0..2 => self.restart(),
            2..4 => self.restart_watch(kind),
            4..6 => self.take_over(),
            6..12 => self.process.watches[kind].broken = true,
            12..30 => self.relist(kind),
            30..50 => self.process.due.append(&mut self.process.delayed),
            50..60 => self.land_stray()?,
            60..170 => self.cluster.act_as_user(&mut self.rng),
            170..215 => self.catch_up(),
            215..250 => self.catch_up_for_foreground(),
            250..480 => self.deliver(kind),
            480..630 => self.begin(),
            _ => self.advance()?,
        }
        self.process.due.extend(self.process.collector.take_effects().due);
        Ok(())
    }

    /// Ends the faults and runs until a whole pass, retries included, changes nothing.
    fn quiesce(&mut self) -> Result<(), String> {
        self.faulty = false;
        self.cluster.release_holds();
        (0..KINDS.len()).for_each(|kind| self.relist(kind));
        let mut calm = 0;
        for _ in 0..200 {
            let before = self.cluster.history.len();
            (0..KINDS.len()).for_each(|kind| self.relist(kind));
            for _ in 0..2 {
                self.catch_up();
                self.catch_up_for_foreground();
            }
            self.process.due.append(&mut self.process.delayed);
            for _ in 0..10_000 {
                self.process.due.extend(self.process.collector.take_effects().due);
                if self.process.due.is_empty() && self.process.calls.is_empty() {
                    break;
                }
                self.begin();
                self.advance()?;
            }
            let idle = self.process.due.is_empty() && self.process.calls.is_empty();
            calm = if idle && self.cluster.history.len() == before { calm + 1 } else { 0 };
            if calm == 3 {
                return Ok(());
            }
        }
        Err("never came to rest".into())
    }

    fn judge_rest(&self) -> Result<(), String> {
        self.cluster.judge_rest()?;
        let named = |(key, Live { meta, .. }): (&Key, &Live)| {
            let own = ObjectId::new(&resource(key.0), &meta.uid);
            meta.owners.iter().map(ObjectId::of_owner).chain([own]).collect::<Vec<_>>()
        };
        let expected: BTreeSet<_> = self.cluster.objects.iter().flat_map(named).collect();
        if expected != self.process.collector.graph().vertices().map(|vertex| vertex.id()).collect() {
            return Err("the graph differs from the cluster".into());
        }
        if self.ledger.is_empty() { Ok(()) } else { Err(format!("left in the ledger: {:?}", self.ledger)) }
    }

    fn fails(&mut self) -> bool {
        self.faulty && self.rng.u8(..10) == 0
    }

    fn restart(&mut self) {
        let unsent = std::mem::take(&mut self.process).calls.into_iter().filter(|call| call.reply.is_none());
        self.strays.extend(unsent.map(|call| call.request));
        if self.removed == Some(Removed::Ledger) {
            self.ledger = Ledger::default();
        }
        self.process.collector.set_catalog((0..KINDS.len()).map(resource).collect());
        self.process.collector.set_ledger(self.ledger.clone());
    }

    /// As a standby does, which has followed the watches and kept no queue.
    fn take_over(&mut self) {
        self.process.due.clear();
        self.process.delayed.clear();
        self.process.collector.review();
    }

    /// The resource leaves discovery and comes back.
    fn restart_watch(&mut self, kind: usize) {
        self.process.cache.retain(|key, _| key.0 != kind);
        self.process.watches[kind] = Watch::default();
        self.process.collector.apply(Change::Unwatched(resource(kind)));
    }

    fn relist(&mut self, kind: usize) {
        let known = self.process.cache.keys().chain(self.cluster.objects.keys());
        let mut keys: Vec<_> = known.filter(|key| key.0 == kind).cloned().collect();
        self.rng.shuffle(&mut keys);
        for key in keys {
            self.show(&key, &self.cluster.objects.get(&key).cloned());
        }
        self.process.watches[kind] = Watch { position: Some(self.cluster.history.len()), broken: false };
    }

    fn deliver(&mut self, kind: usize) {
        let Watch { position: Some(from), broken: false } = self.process.watches[kind] else { return };
        let next = (from..self.cluster.history.len()).find(|&at| self.cluster.history[at].0.0 == kind);
        if let Some((key, live)) = next.map(|at| self.cluster.history[at].clone()) {
            self.show(&key, &live);
        }
        self.process.watches[kind].position = Some(next.map_or(self.cluster.history.len(), |at| at + 1));
    }

    /// As an informer does: a new UID is a delete and an add, and an equal record is no event.
    fn show(&mut self, key: &Key, live: &Option<Live>) {
        let old = apply(&mut self.process.cache, key, live).map(|old| old.meta);
        let new = live.as_ref().map(|live| &live.meta);
        if let Some(old) = old.as_ref().filter(|old| new.is_none_or(|new| new.uid != old.uid)) {
            self.process.collector.apply(Change::Removed(ObjectId::new(&resource(key.0), &old.uid)));
        }
        if let Some(new) = new.filter(|&new| old.as_ref() != Some(new)) {
            self.process.collector.apply(Change::Observed(resource(key.0), Arc::new(new.clone())));
        }
    }

    fn catch_up(&mut self) {
        let Some((round, wanted)) = self.process.catching_up.take() else {
            self.process.catching_up =
                Some((self.process.collector.begin_round(Phase::Orphaning), self.cluster.history.len()));
            return;
        };
        let wanted = if self.removed == Some(Removed::CatchUp) { 0 } else { wanted };
        let scopes = |caught_up: bool| -> Vec<_> {
            let needed =
                (0..KINDS.len()).filter(|&kind| KINDS[kind].2 || round.as_ref().is_none_or(Round::is_cluster_wide));
            let kinds = needed.filter(|&kind| (self.process.watches[kind].position >= Some(wanted)) == caught_up);
            kinds.map(|kind| Scope::resource(&*resource(kind))).collect()
        };
        let (read, unread) = (scopes(true), scopes(false));
        match round {
            Some(round) => {
                self.recorded += usize::from(!unread.is_empty());
                self.save(self.ledger.with(&round.entries(&unread)).unwrap());
                self.process.collector.finish_round(round, &unread);
            }
            None => self.save(self.ledger.without(&self.process.collector.settled(&HashSet::from_iter(read)))),
        }
    }

    fn catch_up_for_foreground(&mut self) {
        let Process { collector, watches, foreground, .. } = &mut self.process;
        let is_careless = self.removed == Some(Removed::ForegroundCatchUp);
        match foreground.take() {
            None => *foreground = collector.begin_round(Phase::Waiting).map(|it| (it, self.cluster.history.len())),
            Some((round, wanted)) if is_careless || watches.iter().all(|watch| watch.position >= Some(wanted)) => {
                collector.finish_round(round, &[]);
            }
            unfinished => *foreground = unfinished,
        }
    }

    fn save(&mut self, ledger: Ledger) {
        if !self.fails() {
            self.ledger = ledger;
            if !self.fails() {
                self.process.collector.set_ledger(self.ledger.clone());
            }
        }
    }

    fn begin(&mut self) {
        let Process { due, calls, .. } = &mut self.process;
        let free: Vec<_> = due.iter().filter(|id| calls.iter().all(|call| call.id != **id)).cloned().collect();
        if let Some(id) = self.rng.choice(free).filter(|_| calls.len() < WORKERS) {
            due.remove(&id);
            let step = self.process.collector.begin(&id);
            self.follow(id, step);
        }
    }

    /// Moves one request to the server, or one reply back.
    fn advance(&mut self) -> Result<(), String> {
        let Some(at) = self.rng.choice(0..self.process.calls.len()) else { return Ok(()) };
        let mut call = self.process.calls.swap_remove(at);
        if let Some(reply) = call.reply {
            let step = self.process.collector.resume(call.task, reply);
            self.follow(call.id, step);
        } else {
            call.reply = Some(self.exchange(&call.request)?);
            self.process.calls.push(call);
        }
        Ok(())
    }

    fn follow(&mut self, id: ObjectId, step: Step) {
        match step {
            // A task may be dropped, as long as its object is begun again.
            Step::Send(..) if self.fails() => drop(self.process.due.insert(id)),
            Step::Send(request, task) => self.process.calls.push(Call { id, request, task, reply: None }),
            Step::Recheck | Step::Retry => drop(self.process.delayed.insert(id)),
            Step::Done => {}
        }
    }

    fn land_stray(&mut self) -> Result<(), String> {
        self.strays.pop().map_or(Ok(()), |request| self.exchange(&request).map(drop))
    }

    fn exchange(&mut self, request: &Request) -> Result<Reply, String> {
        let reading = request.verb == Verb::Get;
        if reading && self.removed == Some(Removed::LiveReads) {
            return Ok(self.process.cache.get(&key_of(request)).cloned().map_or(Reply::NotFound, Reply::Found));
        }
        if self.fails() {
            let misread = reading && self.removed == Some(Removed::ProofOfAbsence);
            return Ok(if misread { Reply::NotFound } else { Reply::Failed });
        }
        let check_uid = self.removed != Some(Removed::BothPreconditions);
        let check_version = check_uid && self.removed != Some(Removed::VersionPrecondition);
        let reply = self.cluster.serve(request, check_uid, check_version)?;
        Ok(if self.fails() { Reply::Failed } else { reply })
    }
}
