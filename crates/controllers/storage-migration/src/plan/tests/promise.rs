//! Success means that no object is stored in the old form, whatever the history; and a quiet cluster gets there.

use std::time::Duration;

use super::cluster::{Cluster, failed};
use crate::plan::{Action, ActionResult, Failure, Migration, Observation, Progress, REQUEST_TIMEOUT, Settings, Ticket};

const KEYS: u32 = 40;

struct Run {
    seed: u64,
    rng: fastrand::Rng,
    cluster: Cluster,
    settings: Settings,
    migration: Migration,
    saved: Option<String>,
    requests: Vec<(Ticket, Action)>,
    /// With whether everything was migrated when the server answered.
    replies: Vec<(Ticket, ActionResult, bool)>,
    backup: Option<(Cluster, Option<String>)>,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut cluster = Cluster::new(rng.bool(), rng.u32(..KEYS));
        cluster.page_size = rng.usize(1..12);
        if rng.u8(..8) == 0 {
            cluster.refusing.insert(rng.u32(..KEYS));
        }
        let settings = Settings {
            concurrency: rng.usize(1..8),
            give_up_after: None,
            dry_run: false,
            request_timeout: REQUEST_TIMEOUT,
        };
        let migration = Migration::new(settings.clone(), None, Duration::ZERO, cluster.now);
        Self { seed, rng, cluster, settings, migration, saved: None, requests: vec![], replies: vec![], backup: None }
    }

    fn disturb(&mut self) {
        let key = self.rng.u32(..KEYS);
        match self.rng.u16(..1000) {
            0..60 => self.cluster.write(key),
            60..80 => drop(self.cluster.objects.remove(&key)),
            80..110 => self.cluster.write_late(key),
            110..120 => self.cluster.compact(),
            120..125 => self.cluster.edit_crd(),
            125..128 => self.cluster.switch_to(3 - self.cluster.version),
            128..131 => {
                self.cluster.switch_to(3 - self.cluster.version);
                self.cluster.write_as(key, self.cluster.version);
                self.cluster.switch_to(3 - self.cluster.version);
            }
            131..230 => self.saved = self.save(),
            230..240 => {
                let saved = self.saved.as_ref().map(|text| Progress::load(text, "m", None).unwrap());
                self.migration = Migration::new(self.settings.clone(), saved, Duration::ZERO, self.cluster.now);
                self.requests.clear();
                self.replies.clear();
            }
            240..300 => self.cluster.now += Duration::from_millis(self.rng.u64(..400)),
            300..310 => self.backup = Some((self.cluster.clone(), self.saved.clone())),
            310..320 => self.restore(),
            _ => {}
        }
    }

    fn save(&self) -> Option<String> {
        self.migration.progress().map(|progress| progress.save("m", None))
    }

    /// The servers stop for it, which fails the requests in flight. A paused process sees no more than a silence.
    fn restore(&mut self) {
        // A change of form that is made and taken back between two observations leaves no trace.
        let is_seen = match (self.migration.progress(), self.cluster.observe()) {
            (Some(progress), Observation::Stored(storage)) => storage.form == progress.form,
            (progress, _) => progress.is_none(),
        };
        let Some((backup, saved)) = self.backup.take_if(|_| is_seen) else { return };
        self.cluster.restore(&backup, self.rng.u64(..200));
        self.saved = if self.rng.bool() { saved } else { self.save() };
        self.replies.iter_mut().for_each(|(.., migrated)| *migrated = self.cluster.is_migrated());
        let lost = self.requests.drain(..).map(|(ticket, action)| (ticket, failed(action), false));
        self.replies.extend(lost);
    }

    /// Serves one request or delivers one reply, in any order.
    fn step(&mut self, faulty: bool) {
        self.requests.extend(std::iter::from_fn(|| self.migration.next(self.cluster.now)));
        let pick = self.rng.usize(..(self.requests.len() + self.replies.len()).max(1));
        if pick < self.requests.len() {
            let (ticket, action) = self.requests.swap_remove(pick);
            let reply = match self.rng.u8(..20) {
                0 if faulty => failed(action),
                1 if faulty => {
                    self.cluster.serve(action.clone());
                    failed(action)
                }
                _ => self.cluster.serve(action),
            };
            self.replies.push((ticket, reply, self.cluster.is_migrated()));
        } else if self.replies.is_empty() {
            self.cluster.now = self.migration.wake_at().expect("an idle migration has a timer").max(self.cluster.now);
        } else {
            let (ticket, reply, migrated) = self.replies.swap_remove(pick - self.requests.len());
            self.migration.handle(ticket, reply, self.cluster.now);
            assert!(migrated || self.migration.result() != Some(&Ok(())), "seed {}: a false success", self.seed);
        }
    }
}

#[test]
fn success_means_that_nothing_is_stored_in_the_old_form() {
    let mut successes = 0;
    for seed in 0..1500 {
        let mut run = Run::new(seed);
        let turbulent = run.rng.u32(..1200);
        for step in 0.. {
            assert!(step < turbulent + 5000, "seed {seed}: stuck at {:?}", run.migration);
            if step < turbulent {
                run.disturb();
            }
            run.step(step < turbulent);
            match run.migration.result() {
                None => continue,
                Some(Ok(())) => successes += 1,
                Some(Err(Failure::Refused(tally))) => {
                    let refusing: Vec<_> = run.cluster.refusing.iter().map(|key| format!("ns/{key}")).collect();
                    let named: Vec<_> = tally.named.iter().map(|refusal| refusal.object.clone()).collect();
                    assert_eq!((tally.refused, named), (1, refusing), "seed {seed}");
                }
                Some(Err(other)) => panic!("seed {seed}: {other}"),
            }
            break;
        }
    }
    assert!(successes > 1200, "only {successes} histories put the promise to the test");
}
